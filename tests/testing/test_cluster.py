"""Topics, records, and brokers that die."""

import errno
from pathlib import Path

import confluent_kafka
import pytest

import klamm
from klamm import errors
from klamm.net.sockets import SocketNetwork
from klamm.records.build import build_batch
from klamm.records.compression import LZ4
from klamm.records.read import Record
from klamm.testing import Cluster
from tests.support.leftovers import nothing_left_behind
from tests.support.transactions import RawProducer
from tests.support.wire import batch_of, now_ms
from tests.testing.conftest import connect, values


def test_records_come_with_all_their_fields_in_order(lone, wire):
    lone.create_topic("orders", partitions=2)
    now = now_ms()
    wire.produce("orders", build_batch([Record(b"k", None, now, [("h", b"1")])], codec=LZ4), 1)
    wire.produce("orders", batch_of(b"a", timestamp=now), 0)
    assert [
        (r.topic_partition, r.offset, r.timestamp, r.key, r.value, r.headers) for r in lone.records("orders")
    ] == [
        (("orders", 0), 0, now, None, b"a", []),
        (("orders", 1), 0, now, b"k", None, [("h", b"1")]),
    ]


def test_records_span_many_reads_and_begin_where_the_log_does(lone, wire, admin):
    lone.create_topic("orders")
    written = [bytes([number]) * 200_000 for number in range(18)]
    for first in range(0, 18, 3):
        wire.produce("orders", batch_of(*written[first : first + 3]))
    admin.delete_records({("orders", 0): 1})
    assert values(lone) == written[1:]


def test_records_leave_out_aborted_and_open_transactions_but_not_one_just_committed(lone, wire):
    lone.create_topic("orders")
    producer = RawProducer(wire, "billing", bumps=True).start()
    producer.write("orders", b"aborted").end(commit=False)
    producer.write("orders", b"committed").end(commit=True)
    assert values(lone) == [b"committed"]
    producer.write("orders", b"open")
    assert values(lone) == [b"committed"]


def test_each_broker_in_turn_is_killed_and_restarted_and_no_record_is_lost(three):
    three.create_topic("orders")
    written = []
    for number in range(6):
        leader = three.leader("orders", 0)
        three.kill(leader)
        with pytest.raises(ConnectionRefusedError):
            connect(three, leader)
        with connect(three, three.leader("orders", 0)) as wire:
            written.append(b"%d" % number)
            assert wire.produce("orders", batch_of(written[-1])).error_code == 0
        three.restart(leader)
        with connect(three, leader) as wire:
            assert sorted(wire.describe("orders").partitions[0].isr_nodes) == [1, 2, 3]
    assert values(three) == written


def test_a_stock_producer_carries_on_through_a_kill(three):
    three.create_topic("orders")
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": three.bootstrap_servers, "enable.idempotence": True}
    )
    for value in (b"before", b"after"):
        producer.produce("orders", value)
        assert producer.flush(60) == 0
        if value == b"before":
            three.kill(three.leader("orders", 0))
    assert values(three) == [b"before", b"after"]


def test_a_kill_writes_nothing_and_the_restart_recovers(lone, wire, admin):
    def files():
        return {
            path: path.read_bytes()
            for path in directory.rglob("*")
            if path.is_file() and "checkpoint" not in path.name and path.name != "klamm.state"
        }

    lone.create_topic("orders")
    directory = Path(admin.describe_log_dirs()[1][0].path)
    wire.produce("orders", batch_of(b"paid"))
    before = files()
    lone.kill(1)
    assert wire.is_closed_by_broker()
    assert files() == before
    assert b'"is_clean":false' in (directory / "klamm.state").read_bytes()
    lone.restart(1)
    assert values(lone) == [b"paid"]


def test_all_brokers_come_back_in_any_order(three):
    three.create_topic("orders")
    with connect(three, three.leader("orders", 0)) as wire:
        wire.produce("orders", batch_of(b"paid"))
    for node_id in (1, 2, 3):
        three.kill(node_id)
    with pytest.raises(errors.KlammError, match="Every broker has been killed"):
        three.records("orders")
    three.restart(1)
    with pytest.raises(errors.LeaderNotAvailable, match="Restart a broker"):
        three.leader("orders", 0)
    three.restart(3)
    three.restart(2)
    assert values(three) == [b"paid"]


def test_mistakes_are_named(lone):
    lone.create_topic("orders")
    for error, complaint, call in [
        (ValueError, r"no broker 2. The cluster has \[1\]", lambda: lone.kill(2)),
        (ValueError, "Kill it first", lambda: lone.restart(1)),
        (errors.TopicAlreadyExists, "orders", lambda: lone.create_topic("orders")),
        (errors.UnknownTopicOrPartition, "no topic 'order'", lambda: lone.records("order")),
        (errors.UnknownTopicOrPartition, "no partition 1", lambda: lone.leader("orders", 1)),
        (errors.ConfigError, "1 or more", lambda: Cluster(brokers=0)),
        (errors.IllegalState, "closed", lambda: lone.close() or lone.records("orders")),
    ]:
        with pytest.raises(error, match=complaint):
            call()


def test_a_cluster_leaves_nothing_behind(tmp_path):
    with nothing_left_behind(tmp_path / "temporary"), klamm.testing.Cluster(brokers=3) as cluster:
        cluster.create_topic("orders", partitions=3, config={"cleanup.policy": "compact,delete"})
        with connect(cluster, cluster.leader("orders", 0)) as wire:
            wire.produce("orders", batch_of(b"paid", key=b"ann"))
        cluster.kill(1)
        cluster.restart(1)
        cluster.advance_time(days=8)
        cluster.kill(2)


def test_a_cluster_whose_last_broker_cannot_start_leaves_nothing_behind(tmp_path, monkeypatch):
    listen, turns = SocketNetwork.listen, iter([True, True, False])

    def listen_twice(network, address):
        if not next(turns):
            raise OSError(errno.EMFILE, "Too many open files")
        return listen(network, address)

    monkeypatch.setattr(SocketNetwork, "listen", listen_twice)
    with nothing_left_behind(tmp_path / "temporary"), pytest.raises(errors.KlammError, match="Too many"):
        Cluster(brokers=3)
