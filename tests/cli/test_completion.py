"""Presses Tab in a real bash."""

import os
import pty
import socket
import subprocess

import pytest

import klamm
from klamm.testing import Cluster
from tests.support.cli import shell_environment
from tests.support.programs import require_program


@pytest.fixture(scope="module")
def servers():
    with Cluster() as cluster, klamm.Admin(cluster.bootstrap_servers) as admin:
        cluster.create_topic("orders")
        for group in ("billing", "bill; echo gotcha"):
            admin.alter_group_offsets(group, {klamm.TopicPartition("orders", 0): 0})
        yield cluster.bootstrap_servers


def completed(directory, *typed, servers=None, setup='eval "$(klamm --show-completion bash)"'):
    """What each line becomes by a Tab at its end."""
    # Ctrl-A goes to the start of the line, so that it is echoed and not run.
    keys = "".join(f"{line}\t\x01echo >>lines \n" for line in typed)
    keyboard, terminal = pty.openpty()
    try:
        (directory / "rc").write_text(f'{setup}; bind "set bell-style none"\n')
        os.write(keyboard, f"{keys}exit\n".encode())
        subprocess.run(
            [require_program("bash"), "--rcfile", "rc", "-i"],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            cwd=directory,
            env=shell_environment(directory, servers) | {"HOME": str(directory), "TERM": "dumb"},
            start_new_session=True,
            timeout=120,
        )
    finally:
        os.close(keyboard), os.close(terminal)
    return (directory / "lines").read_text().splitlines()


def test_commands_options_and_the_names_of_the_cluster_are_completed(tmp_path, servers):
    lines = {
        "klamm doc": "klamm doctor",
        "klamm topic create x --repl": "klamm topic create x --replication-factor",
        "klamm group reset x --topic o": "klamm group reset x --topic orders",
        # The other group's id is not offered, because the shell would not quote it.
        "klamm group describe b": "klamm group describe billing",
    }
    assert completed(tmp_path, *lines, servers=servers) == list(lines.values())


def test_installing_twice_adds_one_line_to_bashrc_and_then_files_are_completed(tmp_path, servers):
    (tmp_path / ".bashrc").write_text("true")
    (tmp_path / "client.properties").touch()
    install = "SHELL=/bin/bash klamm --install-completion"
    setup = f"{install}; {install}; . ~/.bashrc"
    lines = completed(tmp_path, "klamm doctor --command-config cli", servers=servers, setup=setup)
    assert lines == ["klamm doctor --command-config client.properties"]
    assert (tmp_path / ".bashrc").read_text() == "true\nsource ~/.local/share/klamm/completion.bash\n"


def test_the_line_says_which_cluster_to_ask_and_one_that_is_down_offers_nothing(tmp_path, servers):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{closed.getsockname()[1]}"
        lines = completed(
            tmp_path, f"klamm topic describe -b {servers} o", "klamm topic describe o", servers=down
        )
    assert lines == [f"klamm topic describe -b {servers} orders", "klamm topic describe o"]
