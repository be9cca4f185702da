"""The README's walk-through and examples do what it says."""

import os
import re
import sys
from pathlib import Path

from tests.support.cli import shell_environment
from tests.support.programs import run
from tests.support.server import KlammServer

README = (Path(__file__).parents[1] / "README.md").read_text()


def blocks(language):
    return re.findall(f"^```{language}\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


def test_each_command_of_the_walk_through_prints_what_is_shown(tmp_path):
    (transcript,) = blocks("console")
    commands = re.findall(r"^\$ (.*)", transcript, re.MULTILINE)
    with KlammServer(tmp_path / "data") as server:
        environment = shell_environment(tmp_path, server.bootstrap_servers)
        outputs = [run("sh", "-c", f"{command} 2>&1", env=environment).stdout for command in commands]
    assert (
        "".join(f"$ {command}\n{output}" for command, output in zip(commands, outputs, strict=True))
        == transcript
    )


def test_the_script_prints_what_its_comment_says():
    script, _ = blocks("python")
    (promised,) = re.findall(r"print\(.*\)  # (.*)", script)
    ended = run(sys.executable, "-W", "error", "-c", script)
    assert (ended.stdout, ended.stderr) == (f"{promised}\n", "")


def test_the_test_passes(tmp_path):
    _, test = blocks("python")
    (tmp_path / "test_shown.py").write_text(test)
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert (
        "1 passed"
        in run(sys.executable, "-m", "pytest", "-p", "klamm.testing.plugin", tmp_path, env=environment).stdout
    )
