"""Keys must land where other clients put them."""

import itertools
import random
from collections import Counter

import confluent_kafka
import pytest

import klamm
from klamm import errors
from klamm.client.producer.hashes import murmur2
from tests.interop.clients.java import JavaClient, java_process
from tests.support.topics import Record, create_topic, read_topic
from tests.support.waiting import wait_until

WAIT = 30
# Every length modulo 4, and bytes that are negative in Java.
KEYS = [random.Random(n).randbytes(1 + n % 13) for n in range(200)]


def test_keys_go_where_javas_producer_puts_them_and_java_reads_ours(broker, topic_name):
    create_topic(broker, topic_name, partitions=7)
    with klamm.Producer(broker.bootstrap_servers, compression_type="lz4") as producer:
        for key in [b"", *KEYS]:
            producer.send(topic_name, b"ours", key=key)
    with java_process() as call:
        java = JavaClient(broker, call)
        theirs = [Record(b"theirs", key, timestamp=1, partition=None) for key in [b"", *KEYS]]
        java.produce(topic_name, theirs, acks=-1, codec="none", idempotent=True)
        member = java.join(topic_name, topic_name, cooperative=False, instance_id=None)
        wait_until(lambda: member.poll() or len(member.records) == 2 * len(theirs))
    ours, theirs = (
        {r.key: r.partition for r in member.records if r.value == who} for who in (b"ours", b"theirs")
    )
    assert ours == theirs


@pytest.mark.parametrize("name", [None, "consistent", "murmur2", "murmur2_random", "fnv1a", "fnv1a_random"])
def test_a_librdkafka_config_keeps_its_partitioner(broker, topic_name, name):
    create_topic(broker, topic_name, partitions=7)
    config = {"bootstrap.servers": broker.bootstrap_servers} | ({"partitioner": name} if name else {})
    keys = KEYS + ([] if name is None else [b""] if name.endswith("random") else [b"", None])
    theirs = confluent_kafka.Producer(config)
    theirs.list_topics(topic_name, WAIT)
    with klamm.Producer.from_config(config, dialect="librdkafka") as ours:
        for key in keys:
            theirs.produce(topic_name, b"theirs", key)
            ours.send(topic_name, b"ours", key=key)
    assert theirs.flush(WAIT) == 0
    stored = read_topic(broker, topic_name)
    ours, theirs = ({r.key: r.partition for r in stored if r.value == who} for who in (b"ours", b"theirs"))
    assert ours == theirs
    assert len(ours) == len(set(keys))


def partitions_of(cluster, keys, **options):
    cluster.create_topic("wide", partitions=4)
    with klamm.Producer(cluster.bootstrap_servers, **options) as producer:
        deliveries = [producer.send("wide", bytes(100), key=key) for key in keys]
    return [delivery.result(0).partition for delivery in deliveries]


def test_keyless_records_fill_one_batch_after_another(cluster):
    partitions = partitions_of(cluster, [None] * 360, batch_size=1100, linger_ms=10_000)
    assert sum(one != other for one, other in itertools.pairwise(partitions)) <= 360 / 8
    assert set(partitions) == {0, 1, 2, 3}


def test_round_robin_takes_one_step_a_record_even_when_a_batch_fills(cluster):
    partitions = partitions_of(cluster, [b"same"] * 400, partitioner="roundrobin", batch_size=300)
    assert partitions == [0, 1, 2, 3] * 100


def test_a_salted_key_is_spread_and_the_others_stay(cluster):
    partitioner = klamm.SaltedPartitioner(["hot"], spread=3)
    partitions = partitions_of(cluster, [b"hot"] * 30 + KEYS, partitioner=partitioner)
    assert list(Counter(partitions[:30]).values()) == [10, 10, 10]
    assert partitions[30:] == [murmur2(key) % 4 for key in KEYS]


def test_an_explicit_partition_wins_and_a_partitioners_mistake_fails_only_its_record(cluster):
    cluster.create_topic("wide", partitions=4)
    cluster.delay("Metadata", seconds=WAIT)
    with klamm.Producer(
        cluster.bootstrap_servers, partitioner=lambda topic, key, count: int(key)
    ) as producer:
        early, wrong = producer.send("wide", b"", key="2"), producer.send("wide", b"", key="4")
        wait_until(lambda: not cluster.unfired_faults())
        cluster.clear_faults()
        with pytest.raises(errors.DeliveryFailed, match="partitioner's result must be from 0 to 3, not 4"):
            wrong.result(WAIT)
        assert early.result(WAIT).partition == 2
        with pytest.raises(ValueError, match="partitioner's result must be from 0 to 3, not 4"):
            producer.send("wide", b"", key="4")
        assert producer.send("wide", b"", key="4", partition=1).result(WAIT).partition == 1


def test_a_key_waits_for_its_partition_while_keyless_records_avoid_it():
    with klamm.testing.Cluster(brokers=3) as cluster:
        cluster.create_topic("wide", partitions=3, replication_factor=1)
        down = murmur2(b"ann") % 3
        node = cluster.leader("wide", down)
        cluster.kill(node)
        with klamm.Producer(cluster.bootstrap_servers, linger_ms=0, delivery_timeout_ms=40_000) as producer:
            keyed = producer.send("wide", b"", key="ann")
            assert {producer.send("wide", b"").result(WAIT).partition for _ in range(6)} == {0, 1, 2} - {down}
            cluster.restart(node)
            assert keyed.result(WAIT).partition == down
