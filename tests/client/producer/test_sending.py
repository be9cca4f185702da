"""What the producer writes, read back by confluent-kafka, from Klamm and from Kafka."""

import asyncio
import random
import threading
import time

import pytest

import klamm
from klamm import errors
from tests.support.topics import Record, admin_client, create_topic, read_topic
from tests.support.waiting import wait_until

WAIT = 30


def test_the_three_ways_to_send(server, topic):
    reports = []
    with klamm.Producer(server.bootstrap_servers) as producer:
        producer.send(topic, b"forgotten", partition=1)
        awaited = producer.send(topic, "awaited", partition=1, timestamp_ms=1_700_000_000_000).result(WAIT)
        producer.send(topic, b"called back", partition=1, on_delivery=lambda *report: reports.append(report))
        producer.flush(WAIT)
        [(error, called_back)] = reports

    assert awaited == klamm.RecordMetadata(topic, 1, 1, 1_700_000_000_000)
    assert (error, called_back.offset) == (None, 2)
    stored = read_topic(server, topic)
    assert [record.value for record in stored] == [b"forgotten", b"awaited", b"called back"]
    assert stored[2].timestamp == called_back.timestamp == pytest.approx(time.time() * 1000, abs=120_000)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_every_field_of_a_record_arrives(server, topic, codec):
    chance = random.Random(codec)

    def field():
        return chance.choice([None, b"", chance.randbytes(chance.choice([1, 63, 64, 200, 8192]))])

    records = [
        Record(
            field(),
            field(),
            tuple((f"é{n}", field()) for n in range(chance.randrange(3))),
            1_700_000_000_000 + chance.randrange(-(10**10), 10**10),
            2,
            offset,
        )
        for offset in range(300)
    ]
    with klamm.Producer(server.bootstrap_servers, compression_type=codec) as producer:
        deliveries = [
            producer.send(topic, r.value, key=r.key, headers=r.headers, timestamp_ms=r.timestamp, partition=2)
            for r in records
        ]
    assert read_topic(server, topic) == records
    assert [delivery.result(0).offset for delivery in deliveries] == list(range(300))


@pytest.mark.parametrize("acks", [0, 1])
def test_lower_acks_turn_idempotence_off(server, topic, acks):
    with klamm.Producer(server.bootstrap_servers, acks=acks, batch_size=1000) as producer:
        deliveries = [producer.send(topic, b"%d" % n, partition=0) for n in range(2000)]
    wait_until(lambda: len(read_topic(server, topic)) == 2000)
    assert [record.value for record in read_topic(server, topic)] == [b"%d" % n for n in range(2000)]
    assert deliveries[-1].result(0).offset == (1999 if acks else -1)


def test_the_first_record_creates_its_topic(server, topic_name):
    with klamm.Producer(server.bootstrap_servers) as producer:
        assert producer.send(topic_name, b"first", key="k").result(WAIT).offset == 0


def test_a_topic_that_stamps_records_gives_its_time(server, topic_name):
    create_topic(server, topic_name, config={"message.timestamp.type": "LogAppendTime"})
    with klamm.Producer(server.bootstrap_servers) as producer:
        metadata = producer.send(topic_name, b"x", timestamp_ms=5).result(WAIT)
    assert metadata.timestamp == read_topic(server, topic_name)[0].timestamp != 5


def test_threads_share_a_small_buffer_and_each_keeps_its_order(server, topic):
    with klamm.Producer(server.bootstrap_servers, buffer_memory=30_000, batch_size=4000) as producer:

        def send(name):
            for n in range(1500):
                producer.send(topic, b"%d" % n, key=name)

        threads = [threading.Thread(target=send, args=[f"thread {n}"]) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        producer.flush()
        assert producer.buffered_bytes == 0
    by_key = {}
    for record in read_topic(server, topic):
        by_key.setdefault(record.key, []).append(int(record.value))
    assert list(by_key.values()) == [list(range(1500))] * 4


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_a_batch_too_large_for_its_topic_is_split_and_only_an_oversized_record_fails(
    server, topic_name, codec
):
    create_topic(server, topic_name, config={"max.message.bytes": 2000})
    values = [random.Random(n).randbytes(3000 if n == 17 else 300) for n in range(60)]
    with klamm.Producer(server.bootstrap_servers, compression_type=codec, batch_size=8000) as producer:
        deliveries = [producer.send(topic_name, value) for value in values]
        with pytest.raises(errors.DeliveryFailed, match="MESSAGE_TOO_LARGE") as failure:
            deliveries.pop(17).result(WAIT)
    assert not failure.value.maybe_written
    assert [record.value for record in read_topic(server, topic_name)] == values[:17] + values[18:]
    assert [delivery.result(0).offset for delivery in deliveries] == list(range(59))


def test_a_partition_that_was_just_added_can_be_named(server, topic):
    from confluent_kafka.admin import NewPartitions

    with klamm.Producer(server.bootstrap_servers) as producer:
        producer.send(topic, b"before").result(WAIT)
        admin = admin_client(server)
        admin.create_partitions([NewPartitions(topic, 4)])[topic].result(WAIT)
        assert producer.send(topic, b"after", partition=3).result(WAIT).partition == 3


def test_serializers_by_name_and_as_functions(server, topic):
    servers = server.bootstrap_servers
    with klamm.Producer(servers, key_serializer=lambda n: n.to_bytes(2), value_serializer="json") as producer:
        producer.send(topic, {"name": "é"}, key=1, partition=0, headers={"a": "text"})
        producer.send(topic, None, key=2, partition=0)
    assert [record[:3] for record in read_topic(server, topic)] == [
        ('{"name":"é"}'.encode(), b"\0\1", (("a", b"text"),)),
        (None, b"\0\2", ()),
    ]


def test_the_async_producer(server, topic):
    async def main():
        async with klamm.AsyncProducer(server.bootstrap_servers, buffer_memory=20_000) as producer:
            first = await producer.send_and_wait(topic, b"0", partition=0)
            # Started together, the sends keep their order even though most must wait for room.
            sends = [producer.send(topic, b"%d" % n, partition=0) for n in range(1, 3000)]
            return [first, *await asyncio.gather(*await asyncio.gather(*sends))]

    assert [metadata.offset for metadata in asyncio.run(main())] == list(range(3000))
    assert [int(record.value) for record in read_topic(server, topic)] == list(range(3000))


def test_a_blocking_producers_delivery_can_be_awaited(cluster):
    async def main(producer):
        return await producer.send("orders", b"x")

    with klamm.Producer(cluster.bootstrap_servers) as producer:
        assert asyncio.run(main(producer)).offset == 0


def test_a_pool_opens_producers_on_demand_and_keeps_each_keys_order(server, topic):
    def io_threads():
        return sum(thread.name == "klamm-Producer" for thread in threading.enumerate())

    with klamm.ProducerPool(server.bootstrap_servers, size=3, key_serializer="json") as pool:
        assert io_threads() == 0
        for n in range(50):
            pool.send(topic, b"%d" % n, key="one")
        assert io_threads() == 1
        for _ in range(3):
            pool.send(topic, b"keyless")
        assert io_threads() == 3
        pool.flush(WAIT)
        stored = read_topic(server, topic)
    assert io_threads() == 0
    assert [int(record.value) for record in stored if record.key == b'"one"'] == list(range(50))
    assert len(stored) == 53
    with pytest.raises(errors.ClientClosed):
        pool.send(topic, b"late")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"value": 5},
            errors.SerializationError,
            "value must be bytes, str or None, not int.*value_serializer",
        ),
        ({"key": "\ud800"}, errors.SerializationError, "key cannot be written as UTF-8"),
        ({"headers": ["ab"]}, errors.SerializationError, "header must be a pair"),
        ({"headers": [("a", 1)]}, errors.SerializationError, "header value must be bytes"),
        ({"partition": -1}, ValueError, "partition must be from 0"),
        ({"timestamp_ms": 1.5}, TypeError, "timestamp_ms must be an int, not float"),
        ({"timestamp_ms": 2**70}, ValueError, "timestamp_ms must be from 0"),
        ({"on_delivery": 1}, TypeError, "on_delivery must be a function"),
        ({"topic": b"orders"}, TypeError, "topic must be a str"),
        ({"topic": "two words"}, ValueError, "not a topic's name"),
        ({"value": bytes(2**20)}, errors.MessageTooLarge, "max_request_size is 1,048,576"),
    ],
)
def test_a_bad_argument_is_refused_at_once_and_spoils_no_batch(cluster, arguments, error, message):
    with klamm.Producer(cluster.bootstrap_servers, linger_ms=1000) as producer:
        producer.send("orders", b"first")
        producer.flush()
        producer.send("orders", b"before")
        with pytest.raises(error, match=message):
            producer.send(**{"topic": "orders", "value": b"x", **arguments})
        producer.send("orders", bytearray(b"after"))
    assert [record.value for record in cluster.records("orders")] == [b"first", b"before", b"after"]


def test_a_subclass_may_replace_send(cluster):
    class Shouting(klamm.Producer):
        def send(self, topic, value, **arguments):
            return super().send(topic, value.upper(), **arguments)

    with Shouting(cluster.bootstrap_servers) as producer:
        producer.send("orders", "paid")
    assert [record.value for record in cluster.records("orders")] == [b"PAID"]
