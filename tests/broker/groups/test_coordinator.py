"""Loading, failover, timers and failed writes, on a log whose commits and faults the test decides."""

import asyncio
import functools
from random import Random

import pytest

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.consumer.group import Heartbeat
from klamm.broker.groups.coordinator import GroupCoordinator, partition_for
from klamm.broker.groups.effects import Sync
from klamm.broker.groups.ledger import Commit
from klamm.broker.groups.offsets import Committer
from klamm.broker.metadata.changes import TopicCreated, TopicDeleted, apply
from klamm.broker.metadata.delta import delta_between
from klamm.broker.metadata.image import OFFSETS_TOPIC, Image
from klamm.errors import (
    CoordinatorLoadInProgress,
    CoordinatorNotAvailable,
    FencedInstanceId,
    InconsistentGroupProtocol,
    MessageTooLarge,
    NotCoordinator,
    RebalanceInProgress,
    UnknownServerError,
)
from tests.broker.groups.scenario import SetClock, joining, new_topic

ORDERS = new_topic("orders")


class ListLog:
    index = 0

    def __init__(self, records=()):
        self.records = list(records)
        self.failure = None
        # While this is clear, neither reads nor commits finish.
        self.moving = asyncio.Event()
        self.moving.set()

    def write(self, records, producer=None):
        if self.failure:
            raise self.failure
        self.records += records

    def check_leading(self):
        pass

    async def pause(self):
        pass

    async def committed(self):
        await self.moving.wait()

    async def replay(self, apply_record, transactions):
        await self.moving.wait()
        for record in self.records:
            apply_record(*record)


class Broker:
    def __init__(self, **config):
        self.image = apply(Image(), [TopicCreated(new_topic(OFFSETS_TOPIC, 1)), TopicCreated(ORDERS)])
        self.clock = SetClock()
        config = BrokerConfig(group_min_session_timeout_ms=1, **config)
        self.groups = GroupCoordinator(config, self.clock, Random(0), self)

    def subscribe(self, listener):
        self._listener = listener

    def change(self, *changes):
        before, self.image = self.image, apply(self.image, changes)
        self._listener(delta_between(before, self.image, changes))

    async def lead(self, records=()):
        self.log = ListLog(records)
        self.groups.lead(self.log)
        await asyncio.sleep(0)
        return self

    @property
    def shard(self):
        return self.groups.shard("g")

    async def commit(self, offset):
        await self.shard.run(
            lambda ledger, now: ledger.commit("g", Committer(), [Commit(ORDERS, 0, offset)], now)
        )

    async def offsets(self):
        return [
            value.offset
            for value in (await self.shard.run(lambda ledger, _: ledger.fetch("g", None))).values()
        ]

    async def group_ids(self):
        return await self.shard.run(lambda ledger, _: list(ledger.groups))

    def join(self, member_id="", **options):
        return asyncio.create_task(self.groups.join("g", joining(member_id, **options)))

    def sync(self, joined, assignments=None):
        sync = Sync(joined.member_id, None, joined.generation, assignments or {})
        return asyncio.create_task(self.shard.sync("g", sync))

    def join_consumer(self, name):
        beat = Heartbeat(name, 0, rebalance_timeout_ms=60_000, topic_names=["orders"], owned=frozenset())
        return asyncio.create_task(self.shard.consumer_heartbeat("g", beat))

    async def two_joined(self):
        leader = await self.join()
        follower = self.join()
        return await self.join(leader.member_id), await follower


def on_a_loop(test):
    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(asyncio.wait_for(test(**arguments), 30))

    return run


async def is_waiting(*tasks):
    for _ in range(10):
        await asyncio.sleep(0)
    return not any(task.done() for task in tasks)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    ("group_id", "java_hash"),
    [("", 0), ("hello", 99162322), ("my-group", -1906497762), ("😀", 1772899), ("polygenelubricants", 0)],
)
def test_a_groups_partition_comes_from_javas_hash_code(group_id, java_hash):
    # The last hashes to the least integer, which Kafka takes for zero.
    assert partition_for(group_id, 2**31 - 1) == abs(java_hash)


@on_a_loop
async def test_no_offset_is_served_before_the_log_is_loaded():
    broker = await Broker().lead()
    await broker.commit(5)
    log = ListLog(broker.log.records)
    log.moving.clear()
    broker.groups.lead(log)
    with pytest.raises(CoordinatorLoadInProgress):
        await broker.offsets()
    log.moving.set()
    await asyncio.sleep(0)
    assert await broker.offsets() == [5]


@on_a_loop
async def test_a_log_that_cannot_be_read_makes_its_groups_unavailable_rather_than_empty(caplog):
    broker = await Broker().lead()
    await broker.commit(5)
    [(key, value)] = broker.log.records
    await broker.lead([(key, value), (key, value[:5])])
    with pytest.raises(CoordinatorNotAvailable):
        await broker.offsets()
    assert "Cannot load __consumer_offsets-0" in caplog.text


@on_a_loop
async def test_an_offset_is_neither_acknowledged_nor_shown_before_it_is_committed():
    broker = await Broker().lead()
    broker.log.moving.clear()
    commit, fetch = asyncio.create_task(broker.commit(5)), asyncio.create_task(broker.offsets())
    assert await is_waiting(commit, fetch)
    broker.log.moving.set()
    assert await asyncio.gather(commit, fetch) == [None, [5]]


@on_a_loop
async def test_an_assignment_is_not_handed_out_before_it_is_committed():
    broker = await Broker().lead()
    leader, follower = await broker.two_joined()
    broker.log.moving.clear()
    syncs = broker.sync(leader, {follower.member_id: b"p0"}), broker.sync(follower)
    assert await is_waiting(*syncs)
    broker.log.moving.set()
    assert [synced.assignment for synced in await asyncio.gather(*syncs)] == [b"", b"p0"]


@on_a_loop
async def test_what_was_not_replicated_is_gone_when_the_partition_comes_back():
    broker = await Broker().lead()
    await broker.commit(5)
    await broker.commit(6)
    await broker.lead(broker.log.records[:1])
    assert await broker.offsets() == [5]


@on_a_loop
async def test_resigning_sends_parked_members_to_look_for_the_coordinator():
    broker = await Broker().lead()
    await broker.join()
    parked = broker.join()
    assert await is_waiting(parked)
    broker.groups.resign(0)
    for request in (parked, broker.offsets()):
        with pytest.raises(NotCoordinator):
            await request


@on_a_loop
async def test_a_stable_group_survives_a_failover_without_a_rebalance():
    old = await Broker().lead()
    leader, follower = await old.two_joined()
    await old.sync(leader, {follower.member_id: b"p0"})
    new = await Broker().lead(old.log.records)
    new.shard.heartbeat("g", leader.member_id, None, leader.generation)
    assert (await new.sync(follower)).assignment == b"p0"


@on_a_loop
async def test_a_member_that_never_reaches_the_new_coordinator_is_dropped():
    old = await Broker().lead()
    await old.sync(await old.join(session=0.05))
    old.groups.close()
    new = await Broker().lead(old.log.records)
    await until(lambda: len(new.log.records) == 2)
    assert await new.shard.run(lambda ledger, _: len(ledger.groups["g"].members)) == 0
    assert len(old.log.records) == 1


@pytest.mark.parametrize(
    ("failure", "answer"),
    [(CoordinatorNotAvailable, CoordinatorNotAvailable), (MessageTooLarge, UnknownServerError)],
)
@on_a_loop
async def test_when_an_assignment_cannot_be_stored_all_are_told_and_can_start_again(failure, answer):
    broker = await Broker().lead()
    leader, follower = await broker.two_joined()
    broker.log.failure = failure()
    results = await asyncio.gather(broker.sync(follower), broker.sync(leader), return_exceptions=True)
    assert [type(result) for result in results] == [answer, answer]
    broker.log.failure = None
    again = await broker.join()
    assert (await broker.sync(again, {again.member_id: b"all"})).assignment == b"all"


@on_a_loop
async def test_a_static_member_is_fenced_only_once_its_successor_is_stored():
    broker = await Broker().lead()
    old = await broker.join(instance="host")
    await broker.sync(old)
    broker.log.failure = CoordinatorNotAvailable()
    with pytest.raises(CoordinatorNotAvailable):
        await broker.join(instance="host")
    broker.shard.heartbeat("g", old.member_id, "host", old.generation)
    broker.log.failure = None
    await broker.join(instance="host")
    with pytest.raises(FencedInstanceId):
        broker.shard.heartbeat("g", old.member_id, "host", old.generation)


@on_a_loop
async def test_a_group_that_could_not_be_stored_as_empty_is_stored_later():
    broker = await Broker().lead()
    member = await broker.join(session=0.05)
    await broker.sync(member)
    broker.log.failure = NotCoordinator()
    with pytest.raises(NotCoordinator):
        await broker.shard.leave("g", [(member.member_id, None)])
    broker.log.failure = None
    await until(lambda: len(broker.log.records) == 2)
    assert await broker.shard.run(lambda ledger, _: ledger.groups["g"].is_idle)


@on_a_loop
async def test_a_refused_join_leaves_no_group_behind():
    broker = await Broker().lead()
    with pytest.raises(InconsistentGroupProtocol):
        await broker.join(protocols={})
    assert (await broker.group_ids(), broker.log.records) == ([], [])


@on_a_loop
async def test_tombstones_are_written_when_a_topic_is_deleted():
    broker = await Broker().lead()
    await broker.commit(5)
    broker.change(TopicDeleted("orders"))
    await until(lambda: len(broker.log.records) == 2)
    [(key, _), tombstone] = broker.log.records
    assert tombstone == (key, None)


@on_a_loop
async def test_expiry_carries_on_after_a_failed_write(caplog):
    broker = await Broker(offsets_retention_minutes=1, offsets_retention_check_interval_ms=5).lead()
    await broker.commit(5)
    broker.log.failure = NotCoordinator("The disk is full.")
    broker.clock.now_ms += 60_000
    await until(lambda: "The disk is full." in caplog.text)
    assert await broker.offsets() == [5]
    broker.log.failure = None
    await until(lambda: len(broker.log.records) == 3)
    assert await broker.group_ids() == []


@on_a_loop
async def test_a_consumer_gets_no_partitions_before_that_is_committed():
    broker = await Broker().lead()
    broker.log.moving.clear()
    joining = broker.join_consumer("ann")
    assert await is_waiting(joining)
    broker.log.moving.set()
    assert (await joining).assignment == [(ORDERS.id, 0), (ORDERS.id, 1)]


@pytest.mark.parametrize("failover", [False, True])
@on_a_loop
async def test_a_silent_consumer_is_removed(failover):
    broker = await Broker(group_consumer_session_timeout_ms=60_000 if failover else 50).lead()
    await broker.join_consumer("ann")
    if failover:
        broker = await Broker(group_consumer_session_timeout_ms=50).lead(broker.log.records)
    await until(lambda: any(value is None for _, value in broker.log.records))
    assert await broker.shard.run(lambda ledger, _: ledger.groups["g"].is_idle)


@on_a_loop
async def test_an_upgrade_sends_parked_members_to_join_again():
    broker = await Broker().lead()
    _, follower = await broker.two_joined()
    parked = broker.sync(follower)
    assert await is_waiting(parked)
    await broker.join_consumer("ann")
    with pytest.raises(RebalanceInProgress):
        await parked
    assert (await broker.join(follower.member_id)).generation > follower.generation


@on_a_loop
async def test_the_rebalance_after_a_downgrade_does_not_wait_for_ever():
    broker = await Broker().lead()
    await broker.join(session=0.05)
    await broker.join_consumer("ann")
    await broker.shard.consumer_heartbeat("g", Heartbeat("ann", -1))
    while not await broker.shard.run(lambda ledger, _: ledger.groups["g"].is_idle):
        await asyncio.sleep(0.005)
