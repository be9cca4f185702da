"""One partition of `__consumer_offsets` while this broker leads it: the shell around its groups.

It loads the log, owns the timers and the parked requests, and holds back answers until the log is committed.
"""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Final, TypeVar

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import ClassicGroup
from klamm.broker.groups.effects import Answer, Effects, Join, Joined, Sync, Synced, Ticket
from klamm.broker.groups.ledger import Ledger
from klamm.broker.groups.records import decode_record
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.replication.coordinator_log import CoordinatorLog
from klamm.errors import (
    CoordinatorLoadInProgress,
    CoordinatorNotAvailable,
    KafkaError,
    KlammError,
    NotCoordinator,
    UnknownMemberId,
)

logger = logging.getLogger(__name__)

# How many groups background work visits before it lets requests in.
GROUPS_PER_SLICE: Final = 100

T = TypeVar("T")


class Shard:
    def __init__(
        self, log: CoordinatorLog, config: BrokerConfig, clock: Clock, metadata: MetadataLog
    ) -> None:
        self._log = log
        self._config = config
        self._ledger = Ledger(config, clock, lambda: metadata.image, log.write)
        self._loop = asyncio.get_running_loop()
        # Why it cannot serve, while it cannot.
        self._refusal: type[KafkaError] | None = CoordinatorLoadInProgress
        self._tickets = itertools.count()
        self._parked: dict[Ticket, asyncio.Future[Answer]] = {}
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}
        self._topic_was_deleted = asyncio.Event()
        self._task = self._loop.create_task(self._run())
        # A bug in it must reach the loop's exception handler at once.
        self._task.add_done_callback(lambda task: task.cancelled() or task.result())

    def close(self) -> None:
        self._refusal = NotCoordinator
        self._task.cancel()
        for _, timer in self._timers.values():
            timer.cancel()
        self._answer(dict.fromkeys(self._parked, NotCoordinator()))

    def notice_topic_deletion(self) -> None:
        self._topic_was_deleted.set()

    async def run(self, operation: Callable[[Ledger, float], T]) -> T:
        """Read or change the ledger now. Return or raise only when all that this saw is committed."""
        self._check_serving()
        try:
            return operation(self._ledger, self._loop.time())
        finally:
            await self._log.committed()

    async def join(self, group_id: str, join: Join, *, fresh_id: str) -> Joined:
        self._check_serving()
        if not join.member_id:
            self._ledger.ensure(group_id)
        answer = await self._ask(
            group_id, lambda g, ticket, now: g.join(join, ticket, now, fresh_id=fresh_id)
        )
        assert isinstance(answer, Joined)
        return answer

    async def sync(self, group_id: str, sync: Sync) -> Synced:
        self._check_serving()
        answer = await self._ask(group_id, lambda group, ticket, now: group.sync(sync, ticket, now))
        assert isinstance(answer, Synced)
        return answer

    def heartbeat(self, group_id: str, member_id: str, instance_id: str | None, generation: int) -> None:
        """This alone does not wait for the log. Its answer grants nothing, and at worst ends a membership."""
        self._check_serving()
        self._log.check_leading()
        self._group(group_id).heartbeat(member_id, instance_id, generation, self._loop.time())

    async def leave(
        self, group_id: str, leavers: Sequence[tuple[str, str | None]]
    ) -> list[KafkaError | None]:
        def leave(ledger: Ledger, now: float) -> list[KafkaError | None]:
            if group_id not in ledger.groups:
                return [UnknownMemberId() for _ in leavers]
            effects, verdicts = ledger.groups[group_id].leave(leavers, now)
            if failure := self._carry_out(group_id, effects, now):
                raise failure
            return verdicts

        return await self.run(leave)

    def _check_serving(self) -> None:
        if self._refusal is not None:
            raise self._refusal

    def _group(self, group_id: str) -> ClassicGroup:
        group = self._ledger.groups.get(group_id)
        if group is None:
            raise UnknownMemberId(f"There is no group {group_id!r}. Join it again.")
        return group

    async def _ask(self, group_id: str, step: Callable[[ClassicGroup, Ticket, float], Effects]) -> Answer:
        group, ticket, now = self._group(group_id), next(self._tickets), self._loop.time()
        try:
            effects = step(group, ticket, now)
        except KafkaError as error:
            effects = Effects(answers={ticket: error})
        self._parked[ticket] = self._loop.create_future()
        future = self._parked[ticket]
        self._carry_out(group_id, effects, now)
        answer = await future
        self._check_serving()
        await self._log.committed()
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
            self._carry_out(group_id, group.tick(now), now)

    async def _run(self) -> None:
        try:
            await self._log.replay(self._replay)
        except KlammError as error:
            # Serving what was read so far would send consumers back to old offsets, or to none.
            logger.error(
                "Cannot load %s-%d, so its groups are unavailable: %s", OFFSETS_TOPIC, self._log.index, error
            )
            self._refusal = CoordinatorNotAvailable
            return
        await self._visit_groups(self._resume)
        self._refusal = None

        interval = self._config.offsets_retention_check_interval_ms / 1000
        expire_at = self._loop.time() + interval
        while True:
            self._topic_was_deleted.clear()
            await self._clean(self._ledger.drop_deleted_topics)
            try:
                async with asyncio.timeout_at(expire_at):
                    await self._topic_was_deleted.wait()
            except TimeoutError:
                await self._clean(self._ledger.expire)
                expire_at = self._loop.time() + interval

    def _replay(self, key: bytes, value: bytes | None) -> None:
        if record := decode_record(key, value):
            self._ledger.apply(*record, self._loop.time())

    def _resume(self, group_id: str, now: float) -> None:
        # Members could not reach us while we loaded, so their sessions start only now.
        self._ledger.groups[group_id] = self._ledger.groups[group_id].reloaded(now)
        self._carry_out(group_id, Effects(), now)

    async def _clean(self, clean: Callable[[str, float], None]) -> None:
        try:
            await self._visit_groups(clean)
        except KafkaError as error:
            logger.warning(
                "Could not delete old offsets from %s-%d, and will try again: %s",
                OFFSETS_TOPIC,
                self._log.index,
                error.message,
            )

    async def _visit_groups(self, visit: Callable[[str, float], None]) -> None:
        for count, group_id in enumerate(list(self._ledger.groups), start=1):
            if group_id in self._ledger.groups:
                visit(group_id, self._loop.time())
            if count % GROUPS_PER_SLICE == 0:
                await asyncio.sleep(0)
