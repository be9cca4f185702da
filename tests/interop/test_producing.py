"""What each client library writes comes back unchanged, to itself and to others."""

import pytest

from tests.interop.clients.member import poll_until
from tests.interop.stored import CODECS, StoredBatch, stored_batches
from tests.support.topics import create_topic, numbered_records, produce, read_topic
from tests.support.waiting import wait_until


def varied_records():
    keyless, tombstone, empty, with_headers, large, *plain = numbered_records(40)
    return [
        keyless._replace(key=None),
        tombstone._replace(value=None),
        empty._replace(key=b"", value=b""),
        with_headers._replace(headers=(("trace", b"\x00\xff"), ("trace", b"again"), ("größe", b"1"))),
        large._replace(value=bytes(range(256)) * 600),  # Several blocks of snappy and of lz4.
        *plain,
    ]


@pytest.mark.parametrize("codec", ["none", *CODECS])
def test_keys_headers_tombstones_and_timestamps_survive_each_codec(broker, client, group, topic_name, codec):
    create_topic(broker, topic_name)
    records = varied_records()

    offsets = client.produce(topic_name, records, acks="all", codec=codec, idempotent=True)

    assert offsets == list(range(len(records)))
    # Some clients send a batch plain if it is too small to gain from compression.
    plain = StoredBatch("none", has_producer_id=True)
    assert StoredBatch(codec, has_producer_id=True) in stored_batches(broker, topic_name)
    assert stored_batches(broker, topic_name) <= {plain, plain._replace(codec=codec)}
    assert read_topic(broker, topic_name) == records
    member = group.join(client)
    poll_until([member], lambda: len(member.records) >= len(records), "all records")
    assert member.records == records


@pytest.mark.parametrize("acks", [1, "all"])
def test_a_producer_without_idempotence_is_told_its_offsets(broker, client, topic_name, acks):
    create_topic(broker, topic_name, partitions=2)
    records = numbered_records(200) + numbered_records(100, partition=1)

    offsets = client.produce(topic_name, records, acks=acks, codec="none", idempotent=False)

    assert offsets == [record.offset for record in records]
    assert stored_batches(broker, topic_name) == {StoredBatch("none", has_producer_id=False)}
    assert read_topic(broker, topic_name) == records


def test_records_sent_with_acks_0_arrive(broker, client, topic_name):
    create_topic(broker, topic_name)
    records = numbered_records(20)

    client.produce(topic_name, records, acks=0, codec="none", idempotent=False)

    wait_until(lambda: len(read_topic(broker, topic_name)) >= len(records), "all records")
    assert read_topic(broker, topic_name) == records


def test_producing_to_an_unknown_topic_creates_it(broker, client, topic_name):
    records = numbered_records(3)

    client.produce(topic_name, records, acks="all", codec="none", idempotent=True)

    assert read_topic(broker, topic_name) == records


def test_a_time_lookup_finds_the_first_record_at_or_after_the_time(broker, client, topic_name):
    create_topic(broker, topic_name)
    start = numbered_records(1)[0].timestamp
    delays = [0, 10, 50, 20, 60, 60, 90]
    records = [
        record._replace(timestamp=start + delay)
        for record, delay in zip(numbered_records(7), delays, strict=True)
    ]
    produce(broker, topic_name, records, {"compression.type": "lz4", "batch.num.messages": 4})

    found = {delay: client.offset_for_time(topic_name, start + delay) for delay in (-5, 10, 20, 60, 61, 91)}

    assert found == {-5: 0, 10: 1, 20: 2, 60: 4, 61: 6, 91: None}
