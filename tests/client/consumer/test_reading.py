"""Reading without a group, from Klamm and from Kafka. confluent-kafka writes."""

import asyncio
import json
import pickle
import threading
from itertools import islice

import pytest
from confluent_kafka import Producer

import klamm
from klamm import TopicPartition, errors
from tests.client.consumer.reading import QUICK, fill, offsets, read
from tests.support.topics import Record, admin_client, client_config, create_topic, numbered_records, produce
from tests.support.waiting import wait_until


def reader_of(new_consumer, server, topic, partitions=1, **options):
    consumer = new_consumer(server, **options)
    consumer.assign([TopicPartition(topic, number) for number in range(partitions)])
    return consumer


def as_written(record):
    return Record(
        record.value, record.key, tuple(record.headers), record.timestamp, record.partition, record.offset
    )


def test_records_come_back_as_another_library_wrote_them_in_each_codec(server, topic, new_consumer):
    written = []
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        records = numbered_records(30, start=len(written))
        records[0] = records[0]._replace(value=None, headers=(("é", b"1"), ("é", None), ("", b"")))
        records[1] = records[1]._replace(key=None, value=b"", timestamp=5)
        produce(server, topic, records, {"compression.type": codec})
        written += records

    records = list(islice(reader_of(new_consumer, server, topic), len(written)))

    assert [as_written(record) for record in records] == written
    assert (records[0].topic, records[0].topic_partition) == (topic, (topic, 0))
    assert pickle.loads(pickle.dumps(records)) == records


def test_small_fetches_starve_no_partition_and_skip_nothing(server, topic_name, new_consumer):
    create_topic(server, topic_name, partitions=3)
    written = [r for p in range(3) for r in numbered_records(40, partition=p)]
    produce(server, topic_name, written, {"batch.num.messages": 4})
    sizes = {"fetch_max_bytes": 1, "max_partition_fetch_bytes": 1, "prefetch_bytes": 1}

    records = read(reader_of(new_consumer, server, topic_name, 3, **sizes), 120)

    assert sorted(map(as_written, records), key=lambda record: record.partition) == written
    assert {record.partition for record in records[:40]} == {0, 1, 2}


def test_poll_keeps_to_its_limits(server, topic, new_consumer):
    fill(server, topic, 20)
    consumer = reader_of(new_consumer, server, topic, max_poll_records=7)
    read(consumer, 1)
    assert 0 < len(consumer.poll(timeout=None)) <= 7
    assert 0 < len(consumer.poll(timeout=None, max_records=2)) <= 2


def test_seeking_and_looking_up_offsets(server, topic, new_consumer):
    written = fill(server, topic, 20)
    partition = TopicPartition(topic, 0)
    consumer = reader_of(new_consumer, server, topic, auto_offset_reset="latest")

    assert consumer.position(partition) == 20
    assert (consumer.beginning_offsets(), consumer.end_offsets()) == ({partition: 0}, {partition: 20})
    assert consumer.offsets_for_times({partition: written[7].timestamp}) == {
        partition: (7, written[7].timestamp)
    }
    assert consumer.offsets_for_times({partition: written[-1].timestamp + 1}) == {partition: None}
    assert (consumer.partitions_for(topic), consumer.partitions_for(f"no-{topic}")) == ([partition], [])
    for offset in (5, 12, 3):
        consumer.seek(partition, offset)
        assert offsets(read(consumer, 2)) == [offset, offset + 1]
        assert consumer.position(partition) == offset + 2
    consumer.seek_to_beginning()
    assert offsets(read(consumer, 1)) == [0]
    consumer.seek_to_end([partition])
    assert consumer.position(partition) == 20


@pytest.mark.parametrize("prefetch_bytes", [1, 1_000_000])
def test_a_paused_partition_waits_and_loses_nothing(server, topic_name, new_consumer, prefetch_bytes):
    create_topic(server, topic_name, partitions=2)
    fill(server, topic_name, 10, partitions=2)
    consumer = reader_of(new_consumer, server, topic_name, 2, prefetch_bytes=prefetch_bytes)
    (first,) = read(consumer, 1)

    consumer.pause([first.topic_partition])
    assert {record.partition for record in read(consumer, 10)} == {1 - first.partition}
    assert (consumer.poll(timeout=0.05), consumer.paused()) == ([], [first.topic_partition])
    consumer.resume()

    assert offsets(read(consumer, 9)) == list(range(1, 10))


def test_a_position_that_does_not_exist_follows_auto_offset_reset(server, topic, new_consumer):
    fill(server, topic, 5)
    partition = TopicPartition(topic, 0)
    lenient = reader_of(new_consumer, server, topic)
    lenient.seek(partition, 99)
    assert offsets(read(lenient, 1)) == [0]

    strict = reader_of(new_consumer, server, topic, auto_offset_reset="none", group_id=topic)
    for call in (lambda: strict.poll(timeout=30), lambda: strict.position(partition)):
        with pytest.raises(errors.NoOffsetForPartition, match=f"{topic}-0"):
            call()
    strict.seek(partition, 99)
    for _ in range(2):
        with pytest.raises(errors.OffsetOutOfRange, match=f"Offset 99 .* {topic}-0"):
            strict.poll(timeout=30)
    strict.seek(partition, 4)
    assert offsets(read(strict, 1)) == [4]


def test_read_committed_hides_aborted_and_open_transactions(server, topic, new_consumer):
    producer = Producer(client_config(server, {"transactional.id": topic}))
    producer.init_transactions(30)
    for value, end in (
        (b"aborted", "abort"),
        (b"committed", "commit"),
        (b"aborted", "abort"),
        (b"open", None),
    ):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(30)
        if end:
            getattr(producer, f"{end}_transaction")(30)
    partition = TopicPartition(topic, 0)
    careful, seen = reader_of(new_consumer, server, topic), []
    careless = reader_of(new_consumer, server, topic, isolation_level="read_uncommitted")

    wait_until(lambda: seen.extend(careful.poll(timeout=0.05)) or careful.position(partition) == 6)

    assert [record.value for record in seen] == [b"committed"]
    assert offsets(read(careless, 4)) == [0, 2, 4, 6]
    assert (careful.end_offsets(), careless.end_offsets()) == ({partition: 6}, {partition: 7})
    producer.abort_transaction(30)


def test_a_record_that_fails_to_deserialize_is_named_and_can_be_stepped_over(server, topic, new_consumer):
    produce(server, topic, [Record(value, b"k") for value in (b"[1]", None, b"{", b"2")])
    consumer = reader_of(new_consumer, server, topic, key_deserializer="text", value_deserializer="json")
    assert [(record.key, record.value) for record in read(consumer, 2)] == [("k", [1]), ("k", None)]

    for call in (lambda: consumer.poll(timeout=30), lambda: next(iter(consumer))):
        with pytest.raises(
            errors.DeserializationError, match=f"^The value at offset 2 of {topic}-0"
        ) as caught:
            call()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.partition, error.offset, error.key, error.value) == (0, 2, b"k", b"{")
    assert isinstance(caught.value.__cause__, json.JSONDecodeError)

    consumer.seek(error.topic_partition, error.offset + 1)
    assert next(iter(consumer)).value == 2


def test_a_topic_that_is_made_again_is_read_from_its_start(server, topic, new_consumer):
    fill(server, topic, 3)
    consumer = reader_of(new_consumer, server, topic, allow_auto_create_topics=False)
    read(consumer, 3)
    admin = admin_client(server)
    admin.delete_topics([topic])[topic].result(30)
    wait_until(lambda: topic not in admin.list_topics(timeout=30).topics)

    fill(server, create_topic(server, topic), 5)

    assert offsets(read(consumer, 5)) == [0, 1, 2, 3, 4]


def test_stop_ends_an_iteration_once(server, topic, new_consumer):
    fill(server, topic, 3)
    consumer, seen = reader_of(new_consumer, server, topic), []
    for record in consumer:
        seen.append(record.offset)
        consumer.stop()
    assert seen == [0]

    for record in consumer:
        seen.append(record.offset)
        if record.offset == 2:
            threading.Timer(0.05, consumer.stop).start()
    assert seen == [0, 1, 2]


def test_the_async_consumer_reads_and_commits(server, topic):
    written = fill(server, topic, 2000)
    partition = TopicPartition(topic, 0)

    async def scenario():
        async with klamm.AsyncConsumer(server.bootstrap_servers, group_id=topic, **QUICK) as consumer:

            async def on_assign(partitions):
                consumer.seek(partitions[0], await consumer.position(partitions[0]) + 1)

            consumer.subscribe([topic], on_assign=on_assign)
            records = await consumer.poll(timeout=None, max_records=5)
            async for record in consumer:
                records.append(record)
                if record.offset == 1999:
                    consumer.stop()
            assert [as_written(record) for record in records] == written[1:]
            await consumer.commit()
            assert (await consumer.committed())[partition].offset == 2000
            assert await consumer.end_offsets() == {partition: 2000}
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(scenario())
