"""Every command is listed, and its help has examples that it would accept."""

import re
import shlex

import pytest

from klamm import cli
from tests.support.cli import run_klamm


def leaves(command=cli.app, path=()):
    if not hasattr(command, "list_commands"):
        return {path: command}
    names = command.list_commands(None)
    return {p: c for name in names for p, c in leaves(command.get_command(None, name), (*path, name)).items()}


LEAVES = leaves()


def help_of(path):
    command = LEAVES[path]
    return command.get_help(command.make_context(" ".join(path), [], resilient_parsing=True))


def examples_of(path):
    """The arguments of each use of this command, which may be part of a pipeline."""
    examples = "".join(re.findall(r"Examples?:\n((?:.+\n)+)", help_of(path)))
    for line in examples.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for start in range(len(words)):
            if words[start : start + len(path) + 1] == ["klamm", *path]:
                rest = [*words[start + len(path) + 1 :], "|"]
                yield rest[: next(i for i, word in enumerate(rest) if re.fullmatch("[|<>&;]+", word))]


def test_the_help_lists_every_command_with_its_whole_summary():
    listing = run_klamm("--help").stdout.decode().partition("Commands:\n")[2]
    assert re.findall(r"^  (\w+)", listing, re.MULTILINE) == list(cli.COMMANDS)
    assert "..." not in listing


@pytest.mark.parametrize("path", LEAVES, ids=" ".join)
def test_a_command_has_examples_and_accepts_them(path):
    examples = list(examples_of(path))
    assert examples
    for arguments in examples:
        LEAVES[path].make_context("klamm", arguments)


@pytest.mark.parametrize(
    "path", [path for path in LEAVES if path[0] not in ("serve", "log", "store")], ids=" ".join
)
def test_a_client_command_can_be_pointed_at_any_cluster(path):
    assert re.search(r"-b, --bootstrap-server.*--command-config", help_of(path), re.DOTALL)


@pytest.mark.parametrize("path", LEAVES, ids=" ".join)
def test_a_command_that_asks_has_a_dry_run_and_each_but_serve_has_json(path):
    flags = {flag for parameter in LEAVES[path].params for flag in parameter.opts}
    assert "--dry-run" in flags or "--yes" not in flags
    assert "--json" in flags or path == ("serve",)


def test_a_misspelt_command_gets_the_nearest():
    assert b"Did you mean 'topic'?" in run_klamm("topics", "list", status=2).stderr
