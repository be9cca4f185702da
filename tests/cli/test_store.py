"""`klamm store copy` between real brokers and real stores, following the advice that it prints."""

import json
import shlex
import sys
import uuid
from contextlib import ExitStack

import pytest

from tests.support.process import LOOPBACK, free_ports
from tests.support.programs import run
from tests.support.server import KlammServer
from tests.support.stores import EtcdCluster, ZooKeeperEnsemble
from tests.support.topics import (
    admin_client,
    commit_offsets,
    committed_offsets,
    create_topic,
    numbered_records,
    produce,
    read_topic,
)
from tests.support.waiting import wait_until

SETTINGS = {"offsets.topic.num.partitions": 3}


@pytest.fixture(scope="module", params=[EtcdCluster, ZooKeeperEnsemble], ids=["etcd", "zookeeper"])
def cluster(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("store")) as cluster:
        yield cluster


@pytest.fixture
def url(cluster):
    return cluster.url(uuid.uuid4().hex)


@pytest.fixture
def nowhere():
    return f"etcd://{LOOPBACK}:{free_ports(1)[0]}/klamm"


def klamm(*arguments):
    return run(sys.executable, "-m", "klamm", *arguments, check=False)


def refusal(*arguments, status=1):
    result = klamm(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("klamm: ")
    return line


def advised(output, program):
    return [shlex.split(line) for line in output.splitlines() if line.startswith(f"  {program}")]


def broker_from(command, data_dir=None):
    """The broker that a printed command starts, with a directory and a port where it has placeholders."""
    options = dict(zip(command[2::2], command[3::2], strict=True))
    printed_dir, port = options.pop("--data-dir"), options.pop("--listen").rpartition(":")[2]
    arguments = [word for option in options.items() for word in option]
    return KlammServer(
        data_dir if printed_dir == "DIR" else printed_dir,
        *arguments,
        port=0 if port == "PORT" else int(port),
        config=SETTINGS,
    )


def isr_sizes(broker):
    admin = admin_client(broker)
    topics = admin.list_topics(timeout=30).topics
    return {name: {len(p.isrs) for p in topic.partitions.values()} for name, topic in topics.items()}


def test_a_lone_broker_grows_into_a_cluster_that_outlives_it(url, tmp_path):
    directory, records = tmp_path / "it's data", numbered_records(200)
    with KlammServer(directory, config=SETTINGS) as lone:
        create_topic(lone, "orders", 2)
        produce(lone, "orders", records)
        commit_offsets(lone, "billing", "orders", {0: 120})
        assert "Stop the broker" in refusal("store", "copy", directory, url)

    copied = klamm("store", "copy", directory, url)

    assert (copied.returncode, copied.stderr) == (0, "")
    assert "fewer than three replicas: __consumer_offsets, orders\n" in copied.stdout
    assert f"--store {url}" in refusal("serve", "--data-dir", directory, "--listen", f"{LOOPBACK}:0")
    with ExitStack() as stack:
        first, second, third = (
            stack.enter_context(broker_from(command, tmp_path / f"new-{n}"))
            for n, command in enumerate(advised(copied.stdout, "klamm serve"))
        )
        assert read_topic(first, "orders") == records
        assert committed_offsets(first, "billing", "orders") == {0: 120}

        (execute,) = advised(copied.stdout, "klamm reassign")
        assert klamm(*execute[1:], "--yes").stdout.endswith("Done.\n")
        wait_until(lambda: isr_sizes(first) == {"orders": {3}, "__consumer_offsets": {3}}, "three replicas")
        first.stop()
        first.kill()

        assert read_topic(second, "orders") == records
        assert committed_offsets(third, "billing", "orders") == {0: 120}


def test_the_brokers_of_one_parent_go_on_as_a_cluster_of_their_own(url, tmp_path):
    records = numbered_records(50)
    with KlammServer(tmp_path, "--brokers", "2", config=SETTINGS) as parent:
        create_topic(parent, "orders", replication_factor=2)
        produce(parent, "orders", records)
        assert "Stop the broker" in refusal("store", "copy", tmp_path, url)

    result = json.loads(klamm("store", "copy", tmp_path, url, "--json").stdout)

    assert [(b["node_id"], b["data_dir"]) for b in result["brokers"]] == [
        (n, str(tmp_path / f"node-{n}")) for n in (1, 2)
    ]
    assert result["new_node_ids"] == [3]
    assert "orders" in result["topics_short_of_replicas"]
    assert json.loads((tmp_path / "reassignment.json").read_text()) == result["reassignment"]
    again = ["serve", "--data-dir", tmp_path, "--listen", f"{LOOPBACK}:0", "--brokers", "2"]
    assert f"--store {url}" in refusal(*again)
    one, two = map(broker_from, advised(klamm("store", "copy", tmp_path, url).stdout, "klamm serve")[:2])
    with one, two:
        assert read_topic(two, "orders") == records


def test_a_broker_waits_for_its_store_says_where_and_can_be_stopped_meanwhile(nowhere, tmp_path):
    broker = KlammServer(tmp_path, "--store", nowhere)
    broker.launch()
    try:
        wait_until(lambda: f"Cannot reach {nowhere}" in broker.log, "the warning")
        assert broker.stdout == ""
    finally:
        broker.close()


def test_a_copy_to_an_unreachable_store_changes_nothing(nowhere, tmp_path):
    with KlammServer(tmp_path) as broker:
        create_topic(broker, "orders")

    assert f"Cannot reach {nowhere}" in refusal("store", "copy", tmp_path, nowhere)

    with KlammServer(tmp_path) as broker:
        assert read_topic(broker, "orders") == []


def test_wrong_arguments_are_explained_and_create_nothing(nowhere, tmp_path):
    assert "is not a store" in refusal("store", "copy", tmp_path, "elsewhere", status=2)
    assert "holds no metadata.db" in refusal("store", "copy", tmp_path, nowhere)
    assert list(tmp_path.iterdir()) == []

    (tmp_path / "metadata.db").write_bytes(b"not a database" * 100)
    assert "Cannot open the metadata store" in refusal("store", "copy", tmp_path, nowhere)


def test_a_path_with_control_characters_is_printed_as_a_shell_reads_it(url, tmp_path):
    directory = tmp_path / "red\x1b[31m\n'ü"
    with KlammServer(directory):
        pass

    output = klamm("store", "copy", directory, url).stdout

    assert "\x1b" not in output
    command = next(line for line in output.splitlines() if "--node-id 1" in line)
    assert run("bash", "-c", f'set -- {command}; printf %s "$6"').stdout == str(directory)
