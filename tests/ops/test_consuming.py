"""Reading while the topic and the group change, which needs a hand between two polls."""

from contextlib import ExitStack
from functools import partial

import pytest

import klamm
from klamm.errors import KlammError
from klamm.ops import consuming
from tests.support.topics import Record, committed_offsets, create_topic, produce


@pytest.fixture
def open_reading(broker, topic_name, monkeypatch):
    monkeypatch.setattr(consuming, "LOOK_SECONDS", 0.05)
    create_topic(broker, topic_name)
    produce(broker, topic_name, [Record(b"a"), Record(b"b")])
    with ExitStack() as stack:
        admin = stack.enter_context(klamm.Admin(broker.bootstrap_servers))

        def open_one(**options):
            consumer = klamm.Consumer(broker.bootstrap_servers, auto_offset_reset="earliest", **options)
            starts = {klamm.TopicPartition(topic_name, 0): 0}
            return (
                admin,
                consumer,
                consuming.Reading(admin, stack.enter_context(consumer), topic_name, starts),
            )

        yield open_one


def values(batches):
    return [record.value for records in batches for record in records]


def test_records_that_came_after_the_start_are_neither_given_nor_committed(broker, topic_name, open_reading):
    _, consumer, reading = open_reading(group_id=topic_name)
    reading.with_group()
    start_new = reading._start_new

    def write_more(partitions):
        produce(broker, topic_name, [Record(b"late")])
        start_new(partitions)

    consumer.subscribe([topic_name], on_assign=write_more)

    assert values(reading.until_end(None, "read_committed")) == [b"a", b"b"]
    consumer.commit()
    assert committed_offsets(broker, topic_name, topic_name) == {0: 2}


def test_a_member_without_partitions_ends_once_its_group_is_at_the_end(topic_name, open_reading):
    # The range assignor gives the one partition to the first member by name.
    _, first, _ = open_reading(group_id=topic_name, client_id="a", heartbeat_interval_ms=50)
    first.subscribe([topic_name])
    assert len(first.poll(timeout=30)) == 2
    first.commit()
    _, _, reading = open_reading(group_id=topic_name, client_id="b")
    reading.with_group()

    assert values(reading.until_end(None, "read_committed")) == []


def test_a_topic_that_is_deleted_ends_the_reading_with_an_error(topic_name, open_reading, monkeypatch):
    admin, _, reading = open_reading(allow_auto_create_topics=False)
    list_offsets = admin.list_offsets

    def then_delete(*args, **options):
        found = list_offsets(*args, **options)
        admin.delete_topic(topic_name)
        reading.alone(takes_new_partitions=False)
        return found

    monkeypatch.setattr(admin, "list_offsets", then_delete)
    with pytest.raises(KlammError, match=topic_name):
        values(reading.until_end(None, "read_committed"))


def test_a_broker_that_goes_away_ends_the_reading_with_an_error(new_broker, monkeypatch):
    monkeypatch.setattr(consuming, "LOOK_SECONDS", 0.05)
    server = new_broker()
    create_topic(server, "orders")
    produce(server, "orders", [Record(b"a")])
    with klamm.Admin(server.bootstrap_servers) as admin, klamm.Consumer(server.bootstrap_servers) as consumer:
        reading = consuming.Reading(admin, consumer, "orders", {klamm.TopicPartition("orders", 0): 0})
        list_offsets = admin.list_offsets

        def then_kill(*args, **options):
            found = list_offsets(*args, **options)
            server.kill()
            monkeypatch.setattr(admin, "list_offsets", partial(list_offsets, timeout=0.2))
            reading.alone(takes_new_partitions=False)
            return found

        monkeypatch.setattr(admin, "list_offsets", then_kill)
        with pytest.raises(KlammError, match="stopped before the end of 'orders'"):
            values(reading.until_end(None, "read_committed"))


def test_a_partition_that_is_added_is_read_from_its_start(broker, topic_name, open_reading):
    admin, _, reading = open_reading()
    reading.alone(takes_new_partitions=True)
    batches = reading.follow(3)
    assert values([next(batches)]) == [b"a", b"b"]

    admin.create_partitions(topic_name, 2)
    with klamm.Producer(broker.bootstrap_servers) as producer:
        producer.send(topic_name, b"new", partition=1)

    assert values(batches) == [b"new"]
