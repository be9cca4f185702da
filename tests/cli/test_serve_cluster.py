"""`klamm serve --brokers` and `--store`: what they start, and what they refuse."""

import os
import signal
import socket
import sys

import psutil
import pytest

from tests.support.clusters import ExternalCluster, SupervisedCluster
from tests.support.process import LOOPBACK, free_ports
from tests.support.programs import run
from tests.support.stores import EtcdCluster
from tests.support.topics import commit_offsets, create_topic, numbered_records, produce, read_topic
from tests.support.waiting import wait_until
from tests.support.wire import Wire

QUICK = {"broker.session.timeout.ms": 1000}


def refusal(directory, *args, port=0):
    flags = ["--data-dir", directory, "--listen", f"{LOOPBACK}:{port}", *args]
    result = run(sys.executable, "-m", "klamm", "serve", *flags, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as servers:
        yield servers


def test_three_brokers_run_on_consecutive_ports_replicate_by_default_and_keep_their_data(tmp_path):
    records = numbered_records(10)
    with SupervisedCluster(tmp_path, config={"offsets.topic.num.partitions": 2}) as cluster:
        first = cluster.ports[1]
        assert cluster.parent.stdout == f"Klamm is ready on {LOOPBACK}:{first}\n"
        cluster.wait_until_whole()
        assert sorted(broker.port for broker in cluster.describe().brokers) == [first, first + 1, first + 2]
        produce(cluster, "implicit", records)
        commit_offsets(cluster, "group", "implicit", {0: 3})
        for topic in ("implicit", "__consumer_offsets"):
            wait_until(lambda name=topic: name in [entry.name for entry in cluster.describe().topics])
            assert {len(partition.replica_nodes) for partition in cluster.partitions(topic)} == {3}

        cluster.parent.stop()
        cluster.parent.start()
        cluster.wait_until_whole()
        assert read_topic(cluster, "implicit") == records


def test_ctrl_c_stops_every_broker_even_one_that_is_paused(new_broker):
    parent = new_broker("--brokers", 2, port=0)
    children = psutil.Process(parent.pid).children()
    children[0].suspend()
    os.kill(parent.pid, signal.SIGINT)
    assert parent.process.wait(60) == 0
    assert [child.is_running() for child in children] == [False, False]


def test_one_port_in_use_stops_them_all_with_the_reason(tmp_path):
    first, second = free_ports(2)
    with socket.create_server((LOOPBACK, second)):
        assert f"Cannot listen on {LOOPBACK}:{second}" in refusal(tmp_path, "--brokers", 2, port=first)
    socket.create_server((LOOPBACK, first)).close()


def test_the_directories_of_one_broker_and_of_several_are_not_taken_for_each_other(new_broker):
    lone, several = new_broker(), new_broker("--brokers", 2, port=0)
    assert "Stop the broker that uses it" in refusal(several.data_dir, "--brokers", 2)
    lone.stop()
    several.stop()
    assert "Leave out --brokers" in refusal(lone.data_dir, "--brokers", 2)
    assert "Pass --brokers" in refusal(several.data_dir)


def test_a_duplicate_node_id_is_refused_and_the_first_serves_on(etcd, tmp_path):
    with ExternalCluster(tmp_path, etcd, size=1, config=QUICK) as cluster:
        create_topic(cluster, "t")
        flags = ("--store", cluster.url, "--set", "broker.session.timeout.ms=1000")
        assert "Another broker is running as node 1" in refusal(tmp_path / "other", *flags)
        assert produce(cluster, "t", numbered_records(1)) == [0]


def test_a_directory_of_another_cluster_is_refused_and_left_whole(etcd, new_broker, tmp_path):
    lone, records = new_broker(), numbered_records(3)
    produce(lone, create_topic(lone, "t"), records)
    lone.stop()
    with ExternalCluster(tmp_path, etcd, size=1) as cluster:
        assert "but the metadata store holds cluster" in refusal(lone.data_dir, "--store", cluster.url)
        assert "but the metadata store is empty" in refusal(lone.data_dir, "--store", etcd.url("/unused"))
        cluster.stop(1)
        assert "Check --store" in refusal(cluster.data_dir(1))
        cluster.start(1)
    assert read_topic(lone.start(), "t") == records


def test_replicas_are_spread_over_racks(etcd, new_broker):
    url = etcd.url("/racks")
    racks = {1: "a", 2: "a", 3: "b", 4: "b"}
    brokers = [new_broker("--store", url, "--node-id", node, "--rack", rack) for node, rack in racks.items()]
    create_topic(brokers[-1], "t", 8, replication_factor=2)
    with Wire(brokers[-1].address) as wire:
        partitions = wait_until(lambda: wire.describe("t").partitions)
    assert all({racks[node] for node in partition.replica_nodes} == {"a", "b"} for partition in partitions)
    assert sorted(partition.leader_id for partition in partitions) == [1, 1, 2, 2, 3, 3, 4, 4]
