"""One partition of `__consumer_offsets` while this broker leads it: the shell around its groups.

It loads the log, owns the timers and the parked requests, and holds back answers until the log is committed.
"""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final, TypeVar

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import ClassicGroup
from klamm.broker.groups.consumer.group import ConsumerGroup, Heartbeat, Reply
from klamm.broker.groups.consumer_groups import ConsumerGroups
from klamm.broker.groups.effects import Answer, Effects, Join, Joined, Sync, Synced, Ticket
from klamm.broker.groups.ledger import Group, Ledger
from klamm.broker.groups.records import decode_record
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.replication.coordinator_log import CoordinatorLog, Transactions
from klamm.broker.slices import in_slices
from klamm.errors import (
    CoordinatorLoadInProgress,
    CoordinatorNotAvailable,
    KafkaError,
    KlammError,
    NotCoordinator,
    RebalanceInProgress,
    UnknownMemberId,
)

logger = logging.getLogger(__name__)

# How many groups background work visits before it lets requests in.
GROUPS_PER_SLICE: Final = 20

T = TypeVar("T")


class Shard:
    def __init__(
        self, log: CoordinatorLog, config: BrokerConfig, clock: Clock, metadata: MetadataLog
    ) -> None:
        self.log = log
        self._config = config
        self._ledger = Ledger(config, clock, lambda: metadata.image, log.write)
        self._consumers = ConsumerGroups(self._ledger, config)
        self._loop = asyncio.get_running_loop()
        # Why it cannot serve, while it cannot.
        self._refusal: type[KafkaError] | None = CoordinatorLoadInProgress
        self._tickets = itertools.count()
        self._parked: dict[Ticket, asyncio.Future[Answer]] = {}
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}
        # Groups that may have offsets in topics that are gone.
        self._orphaned: dict[str, None] = {}
        self._has_orphaned = asyncio.Event()
        self._task = self._loop.create_task(self._run())
        # A bug in it must reach the loop's exception handler at once.
        self._task.add_done_callback(lambda task: task.cancelled() or task.result())

    def close(self) -> None:
        self._refusal = NotCoordinator
        self._task.cancel()
        for _, timer in self._timers.values():
            timer.cancel()
        self._answer(dict.fromkeys(self._parked, NotCoordinator()))

    def notice_deletion(self, topics: Iterable[str]) -> None:
        if groups := self._ledger.offsets.groups_in(topics):
            self._orphaned.update(dict.fromkeys(groups))
            self._has_orphaned.set()

    async def run(self, operation: Callable[[Ledger, float], T]) -> T:
        """Read or change the ledger now. Return or raise only when all that this saw is committed."""
        self.check_serving()
        try:
            return operation(self._ledger, self._loop.time())
        finally:
            await self.log.committed()

    async def consumer_heartbeat(self, group_id: str, beat: Heartbeat) -> Reply:
        def heartbeat(ledger: Ledger, now: float) -> Reply:
            before = ledger.groups.get(group_id)
            reply = self._consumer_step(group_id, lambda: self._consumers.heartbeat(group_id, beat, now))
            if isinstance(before, ClassicGroup):
                # It has become a consumer group, in which nobody waits for the others.
                self._answer(dict.fromkeys(before.parked(), RebalanceInProgress()))
            return reply

        return await self.run(heartbeat)

    async def join(self, group_id: str, join: Join, *, fresh_id: str) -> Joined:
        self.check_serving()
        group = self._group(group_id) if join.member_id else self._ledger.ensure(group_id)
        if isinstance(group, ConsumerGroup):
            if not group.is_idle:
                step = partial(self._consumers.join, group, join, self._loop.time(), fresh_id=fresh_id)
                return await self.run(lambda *_: self._consumer_step(group_id, step))
            if join.member_id:
                raise UnknownMemberId(f"Group {group_id!r} has no members. Join it again.")
            group = self._consumers.downgrade(group, self._loop.time())
        answer = await self._ask(group_id, partial(group.join, join, fresh_id=fresh_id))
        assert isinstance(answer, Joined)
        return answer

    async def sync(self, group_id: str, sync: Sync) -> Synced:
        self.check_serving()
        group = self._group(group_id)
        if isinstance(group, ConsumerGroup):
            step = partial(self._consumers.sync, group, sync, self._loop.time())
            return await self.run(lambda *_: self._consumer_step(group_id, step))
        answer = await self._ask(group_id, partial(group.sync, sync))
        assert isinstance(answer, Synced)
        return answer

    def heartbeat(self, group_id: str, member_id: str, instance_id: str | None, generation: int) -> None:
        """This alone does not wait for the log. Its answer grants nothing, and at worst ends a membership."""
        self.check_serving()
        self.log.check_leading()
        group, who = self._group(group_id), (member_id, instance_id, generation)
        if isinstance(group, ClassicGroup):
            group.heartbeat(*who, self._loop.time())
        else:
            self._consumer_step(
                group_id, partial(self._consumers.classic_heartbeat, group, *who, self._loop.time())
            )

    async def leave(
        self, group_id: str, leavers: Sequence[tuple[str, str | None]]
    ) -> list[KafkaError | None]:
        def leave(ledger: Ledger, now: float) -> list[KafkaError | None]:
            group = ledger.groups.get(group_id)
            if group is None:
                return [UnknownMemberId() for _ in leavers]
            if isinstance(group, ConsumerGroup):
                return self._consumer_step(group_id, partial(self._consumers.leave, group, leavers, now))
            effects, verdicts = group.leave(leavers, now)
            if failure := self._carry_out(group_id, effects, now):
                raise failure
            return verdicts

        return await self.run(leave)

    async def expire(self) -> None:
        """Delete the offsets and groups whose retention is over."""
        await self._clean(self._ledger.groups, self._ledger.expire)

    def check_serving(self) -> None:
        if self._refusal is not None:
            raise self._refusal

    def _group(self, group_id: str) -> Group:
        group = self._ledger.groups.get(group_id)
        if group is None:
            raise UnknownMemberId(f"There is no group {group_id!r}. Join it again.")
        return group

    def _consumer_step(self, group_id: str, step: Callable[[], T]) -> T:
        try:
            return step()
        finally:
            if group_id in self._ledger.groups:
                self._set_timer(group_id)

    async def _ask(self, group_id: str, step: Callable[[Ticket, float], Effects]) -> Answer:
        ticket, now = next(self._tickets), self._loop.time()
        try:
            effects = step(ticket, now)
        except KafkaError as error:
            effects = Effects(answers={ticket: error})
        self._parked[ticket] = self._loop.create_future()
        future = self._parked[ticket]
        self._carry_out(group_id, effects, now)
        answer = await future
        self.check_serving()
        await self.log.committed()
        if isinstance(answer, KafkaError):
            raise answer
        return answer

    def _carry_out(self, group_id: str, effects: Effects, now: float) -> KafkaError | None:
        """Write, answer and set the timer. Returns the error if the write failed."""
        failure, answers = None, effects.answers
        if effects.record is not None:
            try:
                self._ledger.store_group(group_id, effects.record, now)
            except KafkaError as error:
                logger.warning("Group %r goes back to its last stored state: %s", group_id, error.message)
                # To this one group it is a failover, which every client knows how to survive.
                group = self._ledger.groups[group_id]
                assert isinstance(group, ClassicGroup)
                self._ledger.groups[group_id] = group.reloaded(now)
                failure, answers = error, dict.fromkeys([*answers, *group.parked()], error)
        self._answer(answers)
        self._set_timer(group_id)
        self._ledger.forget_if_unused(group_id)
        return failure

    def _answer(self, answers: dict[Ticket, Answer]) -> None:
        for ticket, answer in answers.items():
            future = self._parked.pop(ticket)
            if not future.cancelled():
                future.set_result(answer)

    def _set_timer(self, group_id: str) -> None:
        group = self._ledger.groups[group_id]
        deadline = math.inf if group.is_idle else group.deadline
        if group_id in self._timers:
            if self._timers[group_id][0] == deadline:
                return
            self._timers.pop(group_id)[1].cancel()
        if deadline < math.inf:
            self._timers[group_id] = deadline, self._loop.call_at(deadline, self._tick, group_id)

    def _tick(self, group_id: str) -> None:
        deadline, _ = self._timers.pop(group_id)
        # The group may have been deleted while a member was pending.
        if group := self._ledger.groups.get(group_id):
            # A timer may fire a fraction of a millisecond early.
            now = max(self._loop.time(), deadline)
            if isinstance(group, ClassicGroup):
                self._carry_out(group_id, group.tick(now), now)
            else:
                self._consumer_step(group_id, partial(self._consumers.tick, group, now))

    async def _run(self) -> None:
        try:
            await self.log.replay(
                self._replay, Transactions(self._stage, self._ledger.offsets.end_transaction)
            )
        except KlammError as error:
            # Serving what was read so far would send consumers back to old offsets, or to none.
            logger.error(
                "Cannot load %s-%d, so its groups are unavailable: %s", OFFSETS_TOPIC, self.log.index, error
            )
            self._refusal = CoordinatorNotAvailable
            return
        await self._visit(self._ledger.groups, self._resume)
        self._refusal = None

        interval = self._config.offsets_retention_check_interval_ms / 1000
        while True:
            # All of them, for deletions that came before this term or could not be written.
            await self._clean(self._ledger.groups, self._ledger.drop_deleted_topics)
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await self._drop_orphaned_offsets()
            await self.expire()

    async def _drop_orphaned_offsets(self) -> None:
        while True:
            await self._has_orphaned.wait()
            self._has_orphaned.clear()
            orphaned, self._orphaned = self._orphaned, {}
            await self._clean(orphaned, self._ledger.drop_deleted_topics)

    def _replay(self, key: bytes, value: bytes | None) -> None:
        if record := decode_record(key, value):
            self._ledger.apply(*record, self._loop.time())

    def _stage(self, producer_id: int, key: bytes, value: bytes | None) -> None:
        if record := decode_record(key, value):
            self._ledger.stage(producer_id, *record)

    def _resume(self, group_id: str, now: float) -> None:
        # Members could not reach us while we loaded, so their sessions start only now.
        group = self._ledger.groups[group_id]
        if isinstance(group, ClassicGroup):
            self._ledger.groups[group_id] = group.reloaded(now)
        else:
            group.resume(now)
        self._carry_out(group_id, Effects(), now)

    async def _clean(self, group_ids: Iterable[str], clean: Callable[[str, float], None]) -> None:
        try:
            await self._visit(group_ids, clean)
        except KafkaError as error:
            logger.warning(
                "Could not delete old offsets from %s-%d, and will try again: %s",
                OFFSETS_TOPIC,
                self.log.index,
                error.message,
            )

    async def _visit(self, group_ids: Iterable[str], visit: Callable[[str, float], None]) -> None:
        async for group_id in in_slices(group_ids, GROUPS_PER_SLICE, self.log.pause):
            if group_id in self._ledger.groups:
                visit(group_id, self._loop.time())
