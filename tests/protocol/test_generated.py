import subprocess
import sys
from pathlib import Path

from tests.support.kafka import kafka_jars

REPOSITORY = Path(__file__).parents[2]


def test_the_declarations_are_what_kafkas_specifications_give(tmp_path):
    subprocess.run(
        [sys.executable, REPOSITORY / "tools" / "generate_protocol.py", kafka_jars(), tmp_path], check=True
    )

    generated = list(tmp_path.rglob("*.py"))
    assert len(generated) > 30
    for path in generated:
        assert (REPOSITORY / "src" / "klamm" / path.relative_to(tmp_path)).read_text() == path.read_text()
