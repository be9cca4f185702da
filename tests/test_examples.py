"""Each example runs as a reader would run it, and prints what it should."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.programs import run

EXAMPLES = Path(__file__).parents[1] / "examples"
OUTPUTS = {
    "three_ways_to_send.py": ["waited for offset 1", "called back at offset 2"],
    "serializer_and_partitioner.py": ["partition 0 has Order(item='tea', quantity=900)"],
    "replay.py": [
        "from the start: ['4 h ago', '3 h ago', '2 h ago', '1 h ago']",
        "the last two hours: ['2 h ago', '1 h ago']",
    ],
    "exactly_once.py": [
        "aborted: the tax service is down",
        "[b'invoice for ann', b'invoice for bob', b'invoice for cy']",
    ],
    "offsets_in_sql.py": ["{'ann': 140, 'bob': 250}"],
}


@pytest.mark.parametrize(
    "name", sorted(path.name for path in EXAMPLES.glob("*.py") if not path.match("test_*"))
)
def test_a_script_prints_what_it_should_and_no_warning(name):
    ended = run(sys.executable, "-W", "error", EXAMPLES / name)
    assert (ended.stdout.splitlines(), ended.stderr) == (OUTPUTS[name], "")


def test_the_examples_that_are_tests_pass():
    # The same plugins, whether or not Klamm is installed.
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = ("-p", "klamm.testing.plugin", "-p", "no:cacheprovider", "--config-file", os.devnull)
    assert "2 passed" in run(sys.executable, "-m", "pytest", *options, EXAMPLES, env=environment).stdout
