"""Imports are most of the time that a command takes to start, so these are kept from creeping back."""

import subprocess
import sys

import pytest

from tests.support.topics import create_topic

PROGRAM = [sys.executable, "-X", "importtime", "-m", "klamm"]
# Only tables, files, mistakes or flags that are not given need these.
UNNEEDED = {
    "rich",
    "javaproperties",
    "prometheus_client",
    "tempfile",
    "asn1crypto",
    "re2",
    "cramjam",
}


def imported(log):
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in modules
    # The log leaves out what `import_module` loads, which may be the package above a module.
    return modules | {module.rpartition(".")[0] for module in modules}


def test_a_broker_imports_no_client_and_no_other_store(new_broker):
    others = {"klamm.client", "klamm.ops", "aetcd", "kazoo"}
    assert not imported(new_broker(program=PROGRAM).log) & (UNNEEDED | others)


@pytest.mark.parametrize(
    ("command", "other"),
    [(["produce"], "klamm.client.consumer"), (["consume", "--until-end"], "klamm.client.producer")],
)
def test_a_filter_imports_neither_the_broker_nor_the_other_client(broker, topic_name, command, other):
    create_topic(broker, topic_name)
    arguments = [*command, topic_name, "-b", broker.bootstrap_servers]
    done = subprocess.run([*PROGRAM, *arguments], input="paid\n", capture_output=True, text=True, check=True)
    assert not imported(done.stderr) & (UNNEEDED | {"klamm.broker", other})
