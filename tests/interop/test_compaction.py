"""Compacted topics on real brokers, as confluent-kafka and Kafka's DumpLogSegments see them."""

import re
from contextlib import closing

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.interop.stored import CODECS
from tests.interop.test_dump_log_segments import dump
from tests.support.clusters import SupervisedCluster
from tests.support.kafka import KafkaServer
from tests.support.topics import (
    TIMEOUT,
    Record,
    admin_client,
    client_config,
    commit_offsets,
    committed_offsets,
    create_topic,
    new_consumer,
    produce,
    read_topic,
)
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, batches_in, records_in

PROMPT_CLEANER = {"log.cleaner.backoff.ms": 50}
COMPACTED = {"cleanup.policy": "compact", "max.compaction.lag.ms": 100, "delete.retention.ms": 200}
NUDGE = Record(b"", b"nudge")


def written(broker, topic):
    return [record for record in read_topic(broker, topic) if record.key != NUDGE.key]


def pairs(broker, topic):
    return [(record.key, record.value) for record in written(broker, topic)]


def wait_for_cleaning(broker, is_clean, nudge):
    """Klamm cleans an idle log. Kafka rolls it, and purges tombstones, only when more is written."""

    def look():
        if isinstance(broker, KafkaServer):
            nudge()
        return is_clean()

    # Longer than the lags and retentions here, so that each nudge lets the next step happen.
    wait_until(look, "the cleaning", interval=0.25)


def wait_for_pairs(broker, topic, expected):
    wait_for_cleaning(
        broker, lambda: pairs(broker, topic) == expected, lambda: produce(broker, topic, [NUDGE])
    )


def test_every_codec_is_compacted_and_tombstones_go_also_across_kill_9(new_broker):
    broker = new_broker(config=PROMPT_CLEANER)
    create_topic(broker, "t", config=COMPACTED)
    for codec in ["none", *CODECS]:
        values = [
            (b"shared", b"old" * 50),
            (codec.encode(), b"kept" * 50),
            (b"deleted", b"v"),
            (b"deleted", None),
        ]
        records = [Record(value, key) for key, value in values]
        produce(broker, "t", records, {"compression.type": codec, "enable.idempotence": True})
    produce(broker, "t", [Record(b"new", b"shared")])
    broker.kill()
    broker.start()
    wait_for_pairs(
        broker, "t", [*((codec.encode(), b"kept" * 50) for codec in ["none", *CODECS]), (b"shared", b"new")]
    )
    assert [record.offset for record in written(broker, "t")] == [1, 5, 9, 13, 17, 20]


def test_a_consumer_gets_past_many_segments_that_lost_all_their_records(new_broker):
    broker = new_broker(config=PROMPT_CLEANER)
    with Wire(broker.address) as wire:
        # Two of these do not fit in a segment, so the first cleaning merges none.
        value, config = bytes(600_000), {"segment.bytes": 1 << 20}
        wire.create_topic("t", config=config)
        for _ in range(20):
            assert wire.produce("t", batch_of(value, key=b"k")).error_code == 0
    compact = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    admin = admin_client(broker)
    [change] = admin.incremental_alter_configs(
        [ConfigResource("topic", "t", incremental_configs=[compact])]
    ).values()
    change.result(TIMEOUT)
    with Wire(broker.address) as wire:
        wait_until(
            lambda: 17 not in [r.offset for r in records_in(wire.fetch("t", 17).records)], "the cleaning"
        )

    assert len(list(broker.data_dir.glob("t-0/*.log"))) > 15
    assert [record.offset for record in read_topic(broker, "t")] == [18, 19]


def transact(producer, topic, values, *, commit):
    producer.begin_transaction()
    for key, value in values:
        producer.produce(topic, value, key)
    producer.flush(TIMEOUT)
    (producer.commit_transaction if commit else producer.abort_transaction)(TIMEOUT)


def test_transactional_and_compacted_segments_pass_kafkas_verification(new_broker):
    broker = new_broker(config=PROMPT_CLEANER | {"transaction.state.log.num.partitions": 1})
    create_topic(broker, "whole", config={"index.interval.bytes": 0})
    create_topic(
        broker, "compacted", config=COMPACTED | {"delete.retention.ms": 10**6, "index.interval.bytes": 0}
    )
    producer = Producer(client_config(broker, {"transactional.id": "t", "compression.type": "lz4"}))
    producer.init_transactions(TIMEOUT)
    for topic in ("whole", "compacted"):
        transact(producer, topic, [(b"a", b"1"), (b"b", b"1"), (b"c", b"1")], commit=True)
        transact(producer, topic, [(b"a", b"2"), (b"b", None)], commit=True)
        transact(producer, topic, [(b"a", b"aborted")], commit=False)
    wait_for_pairs(broker, "compacted", [(b"c", b"1"), (b"a", b"2"), (b"b", None)])
    with Wire(broker.address) as wire:
        wait_for_cleaning(
            broker,
            lambda: next(batches_in(wire.fetch("compacted", 7).records))[0].record_count == 0,
            lambda: produce(broker, "compacted", [NUDGE]),
        )
    broker.stop()

    files = [
        file
        for topic in ("whole", "compacted")
        for file in sorted((broker.data_dir / f"{topic}-0").glob("0*"))
    ]
    readable = (".log", ".index", ".timeindex", ".txnindex")
    dumped = dump(
        [file for file in files if file.suffix in readable and file.stat().st_size], "--deep-iteration"
    )
    # The tool remarks on every gap, in Kafka's compacted logs too.
    assert re.sub(r"Non-consecutive offsets in .*\n(  -?\d+ is followed by \d+\n)+", "", dumped.stderr) == ""
    assert set(re.findall(r"isvalid: (\w+)", dumped.stdout)) == {"true"}
    assert re.findall(r"endTxnMarker: (\w+)", dumped.stdout) == ["COMMIT", "COMMIT", "ABORT"] * 2
    assert (
        re.findall(r"firstOffset: (\d+) lastOffset: (\d+) lastStableOffset: (\d+)", dumped.stdout)
        == [("7", "8", "9")] * 2
    )
    assert len(re.findall(r"deleteHorizonMs: OptionalLong\[\d+\]", dumped.stdout)) == 1


def test_both_internal_topics_stay_small_and_load_again(new_broker):
    sizes = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    lags = {"log.cleaner.max.compaction.lag.ms": 100, "log.cleaner.delete.retention.ms": 100}
    broker = new_broker(config=PROMPT_CLEANER | sizes | lags)
    create_topic(broker, "t")
    commit_offsets(broker, "idle", "t", {0: 7})
    producer = Producer(client_config(broker, {"transactional.id": "t"}))
    producer.init_transactions(TIMEOUT)
    with closing(new_consumer(broker, "busy")) as consumer:
        for offset in range(60):
            producer.begin_transaction()
            producer.send_offsets_to_transaction(
                [TopicPartition("t", 0, offset)], consumer.consumer_group_metadata(), TIMEOUT
            )
            (producer.commit_transaction if offset % 2 == 0 else producer.abort_transaction)(TIMEOUT)

    def batches(topic):
        with Wire(broker.address) as wire:
            offset, count = 0, 0
            while found := [header for header, _ in batches_in(wire.fetch(topic, offset).records)]:
                offset, count = found[-1].last_offset + 1, count + len(found)
        return count

    def nudge():
        commit_offsets(broker, "nudge", "t", {0: 0})
        Producer(client_config(broker, {"transactional.id": "nudge"})).init_transactions(TIMEOUT)

    wait_for_cleaning(
        broker, lambda: max(batches("__consumer_offsets"), batches("__transaction_state")) < 8, nudge
    )
    broker.kill()
    broker.start()
    assert [committed_offsets(broker, group, "t") for group in ("idle", "busy")] == [{0: 7}, {0: 58}]
    transact(producer, "t", [(b"k", b"v")], commit=True)
    assert pairs(broker, "t") == [(b"k", b"v")]


def test_a_broker_that_slept_through_a_deletion_does_not_revive_the_key(tmp_path):
    settings = PROMPT_CLEANER | {"broker.session.timeout.ms": 1500, "min.insync.replicas": 1}
    with SupervisedCluster(tmp_path, 2, settings) as cluster:
        create_topic(cluster, "t", config=COMPACTED, replication_factor=2)
        produce(cluster, "t", [Record(b"1", b"kept"), Record(b"1", b"deleted")])
        leader = cluster.leader("t")
        sleeper = 3 - leader
        cluster.pause(sleeper)
        cluster.wait_until_fenced(sleeper)
        with cluster.wire(leader) as wire:
            # The first answers the fetch that the sleeper left waiting.
            for key, value in [(b"other", b"1"), (b"deleted", None), (b"other", b"2")]:
                assert wire.produce("t", batch_of(value, key=key)).error_code == 0
            wait_until(lambda: wire.values("t") == [b"1", b"2"], "the tombstone to be purged")
        cluster.resume(sleeper)
        cluster.wait_until_whole()
        cluster.pause(leader)
        cluster.wait_until_fenced(leader)
        with cluster.wire(sleeper) as wire:
            wait_until(lambda: wire.list_offset("t", -1).error_code == 0, "the sleeper to lead")
            assert wire.values("t") == [b"1", b"2"]
        cluster.resume(leader)
