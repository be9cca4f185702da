"""`advance_time`."""

from contextlib import closing

import confluent_kafka
import pytest

import klamm
from klamm import errors
from tests.support.transactions import RawProducer
from tests.support.waiting import wait_until
from tests.support.wire import batch_of, now_ms
from tests.testing.conftest import connect, values

FIRST = klamm.TopicPartition("orders", 0)


def write(cluster, value, key=None):
    with connect(cluster, cluster.leader(*FIRST)) as wire:
        assert wire.produce("orders", batch_of(value, key=key)).error_code == 0


@pytest.mark.parametrize("stamped_by", ["CreateTime", "LogAppendTime"])
def test_each_record_is_as_old_as_the_time_that_was_skipped_after_it(three, stamped_by):
    three.create_topic("orders", config={"message.timestamp.type": stamped_by})
    write(three, b"old")
    three.advance_time(days=4)
    write(three, b"middle")
    assert values(three) == [b"old", b"middle"]
    three.advance_time(days=3)
    write(three, b"new")
    assert values(three) == [b"middle", b"new"]
    assert three.records("orders")[-1].timestamp <= now_ms()
    three.kill(three.leader(*FIRST))
    three.advance_time(days=3, hours=23)
    assert values(three) == [b"middle", b"new"]
    three.advance_time(minutes=60)
    assert values(three) == [b"new"]


def test_what_is_written_after_a_long_skip_is_new(lone):
    lone.create_topic("orders", config={"message.timestamp.before.max.ms": 3_600_000})
    lone.advance_time(days=1000)
    write(lone, b"new")
    lone.advance_time(seconds=1)
    assert values(lone) == [b"new"]


def test_ages_outlast_a_restart(lone):
    lone.create_topic("orders")
    write(lone, b"old")
    lone.advance_time(days=6)
    lone.kill(1)
    lone.restart(1)
    lone.advance_time(days=1)
    assert values(lone) == []


def test_compaction_keeps_the_last_of_each_key_and_tombstones_for_their_time(three):
    three.create_topic("orders", config={"cleanup.policy": "compact"})
    for key, value in [(b"ann", b"1"), (b"bob", b"2"), (b"ann", b"3"), (b"bob", None)]:
        write(three, value, key)
    three.advance_time(hours=23)
    assert values(three) == [b"3", None]
    write(three, None, b"cy")
    three.advance_time(hours=2)
    assert [record.key for record in three.records("orders")] == [b"ann", b"cy"]
    write(three, None, b"ann")
    three.advance_time(days=2)
    assert values(three) == []


def test_compaction_waits_for_its_lag(lone):
    lone.create_topic("orders", config={"cleanup.policy": "compact", "min.compaction.lag.ms": 7_200_000})
    write(lone, b"1", b"ann")
    write(lone, b"2", b"ann")
    lone.advance_time(hours=1)
    assert values(lone) == [b"1", b"2"]
    lone.advance_time(hours=1)
    assert values(lone) == [b"2"]


def test_offsets_expire_by_their_own_age(lone, admin):
    lone.create_topic("orders")
    admin.alter_group_offsets("old", {FIRST: 1})
    lone.advance_time(days=5)
    admin.alter_group_offsets("new", {FIRST: 1})
    lone.kill(1)
    lone.restart(1)
    lone.advance_time(days=5)
    assert list(admin.list_groups()) == ["new"]
    assert admin.list_group_offsets("old") == {}


def test_a_live_member_keeps_its_place_and_its_offsets(lone, admin):
    lone.create_topic("orders")
    admin.alter_group_offsets("billing", {FIRST: 0})
    config = {"bootstrap.servers": lone.bootstrap_servers, "group.id": "billing", "enable.auto.commit": False}
    with closing(confluent_kafka.Consumer(config)) as consumer:
        consumer.subscribe(["orders"])
        wait_until(lambda: consumer.poll(0.05) or consumer.assignment())
        before = admin.describe_group("billing")
        lone.advance_time(days=30)
        assert admin.describe_group("billing") == before
        assert list(admin.list_group_offsets("billing")) == [FIRST]


def test_idle_producers_are_forgotten_but_an_open_transaction_goes_on(lone, wire, admin):
    lone.create_topic("orders", config={"retention.ms": -1})
    RawProducer(wire, "idle").start().write("orders", b"1").finish(commit=True)
    busy = RawProducer(wire, "busy").start().write("orders", b"2")
    lone.advance_time(days=8)
    with pytest.raises(errors.TransactionalIdNotFound):
        admin.describe_transaction("idle")
    assert [producer.producer_id for producer in admin.describe_producers([FIRST])[FIRST]] == [busy.id]
    busy.finish(commit=True)
    assert values(lone) == [b"1", b"2"]


def test_time_does_not_go_back(lone):
    with pytest.raises(ValueError, match="cannot go back"):
        lone.advance_time(days=-1)
