"""Being in a group, under either protocol: staying alive, handing partitions over, and leaving."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from klamm.client.brokers import GROUP, Brokers
from klamm.client.consumer.jobs import Jobs
from klamm.client.consumer.state import Change, Offsets, State, Step
from klamm.client.consumer.topics import Topics
from klamm.client.types import GroupMetadata, TopicPartition
from klamm.errors import (
    FencedInstanceId,
    FencedMemberEpoch,
    IllegalGeneration,
    KafkaError,
    KlammError,
    UnknownMemberId,
)

logger = logging.getLogger("klamm.consumer")

T = TypeVar("T")


class Stalled(KlammError):
    """The application has asked for no records for too long."""


class Membership(ABC):
    """`auto_commit` is given the finished offsets of partitions before the group hears that they are free."""

    def __init__(
        self,
        group_id: str,
        state: State,
        brokers: Brokers,
        jobs: Jobs,
        topics: Topics,
        auto_commit: Callable[[Offsets], Awaitable[None]],
    ) -> None:
        # It outlasts the membership until the application has let go of its partitions. A commit without a
        # generation would be taken for an outsider's, and not be fenced.
        self.identity = GroupMetadata(group_id, group_instance_id=state.options["group_instance_id"])
        self.is_deposed = False
        # Whether the coordinator may know a later generation of this member than `identity` has.
        self.is_joining = False
        self._about = f"Group {group_id!r}"
        self._state = state
        self._brokers = brokers
        self._jobs = jobs
        self._topics = topics
        self._auto_commit = auto_commit
        self._is_heartbeat_due = False
        self._revocation: Change | None = None

    @property
    def is_committing(self) -> bool:
        """Whether the application has let go of partitions whose last offsets are still on their way."""
        return self._revocation is not None and self._revocation.is_done

    @abstractmethod
    async def _follow_group(self) -> None:
        """Take and give up partitions as the group decides, for ever."""

    @abstractmethod
    async def _send_heartbeats(self) -> None: ...

    @abstractmethod
    async def _send_leave(self) -> None: ...

    @abstractmethod
    def _start_over(self, *, is_forgotten: bool) -> None:
        """Be as before joining. `is_forgotten` if the coordinator no longer knows the member id."""

    def hurry(self) -> None:
        """Send the next heartbeat now, because it will bring news."""
        self._is_heartbeat_due = True
        self._jobs.notify()

    async def run(self) -> None:
        while True:
            why = await self._take_part()
            self.is_deposed = True
            is_passing = isinstance(why, Stalled | UnknownMemberId | IllegalGeneration | FencedMemberEpoch)
            change = Change(Step.LOSE, error=None if is_passing else why)
            self._post(change)
            if is_passing:
                logger.warning("%s The consumer gives up its partitions, and will join again.", why)
            if isinstance(why, Stalled):
                await self.leave()
            await self._jobs.until(lambda: change.is_done)  # noqa: B023
            # To join again would fence the successor in its turn.
            while isinstance(why, FencedInstanceId):
                await self._hand_over(Change(Step.LOSE, error=why))
            self._start_over(is_forgotten=isinstance(why, UnknownMemberId))
            self.is_deposed = self.is_joining = False
            if not is_passing:
                await asyncio.sleep(self._brokers.backoff.after(1))

    async def leave(self) -> None:
        """A courtesy: without it the group waits for the session to time out. So it is not insisted on."""
        if not self.identity.member_id:
            return
        # The first attempt may only find out that the coordinator has moved.
        for _ in range(2):
            try:
                await self._send_leave()
            except KafkaError as error:
                logger.info("Could not leave. %s", error)
                if error.retriable:
                    continue
            return

    async def _take_part(self) -> KlammError:
        """Returns what ended the membership."""
        tasks = [
            asyncio.create_task(duty())
            for duty in (self._follow_group, self._send_heartbeats, self._watch_polls)
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        why = next(outcome for outcome in outcomes if isinstance(outcome, Exception))
        if not isinstance(why, KlammError):
            raise why
        return why

    async def _watch_polls(self) -> None:
        """Heartbeats go on by themselves, so they would keep partitions with an application that hangs."""
        state, loop = self._state, asyncio.get_running_loop()
        limit_ms = state.options["max_poll_interval_ms"]
        asks, alive_at = state.reader.asks, loop.time()
        while loop.time() - alive_at <= limit_ms / 1000:
            await asyncio.sleep(min(limit_ms / 10_000, 1.0))
            if state.is_waiting or state.reader.asks != asks:
                asks, alive_at = state.reader.asks, loop.time()
        raise Stalled(
            f"{self._about}: no record was asked for in max_poll_interval_ms ({limit_ms:,}). Raise that, or "
            "lower max_poll_records."
        )

    async def _assign(self, partitions: Iterable[TopicPartition]) -> None:
        if added := sorted(partitions):
            await self._hand_over(Change(Step.ASSIGN, added))

    async def _revoke(self, partitions: Iterable[TopicPartition]) -> None:
        if revoked := sorted(partitions):
            change = self._revocation = Change(Step.REVOKE, revoked)
            try:
                await self._hand_over(change)
                await self._auto_commit(change.finished)
            finally:
                self._revocation = None
                self._jobs.notify()

    async def _hand_over(self, change: Change) -> None:
        self._post(change)
        await self._jobs.until(lambda: change.is_done)

    def _post(self, change: Change) -> None:
        for earlier in self._state.changes.copy():
            earlier.is_withdrawn = True
        self._state.changes.append(change)
        self._state.interrupt()

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat while the coordinator is away, however long that is."""

        async def logged() -> T:
            try:
                return await attempt()
            except KafkaError as error:
                if error.retriable:
                    self._jobs.warn(error)
                raise

        return await self._brokers.retry(logged, what="reaching the coordinator", deadline=None)

    async def _rest(self, seconds: float) -> None:
        await self._jobs.until(lambda: self._is_heartbeat_due, seconds)
        self._is_heartbeat_due = False

    async def _know_topics(self) -> None:
        await self._jobs.until(lambda: self._topics.subscription is self._state.subscription)

    def _check(self, code: int, message: str | None = None) -> None:
        self._brokers.check_coordinator(GROUP, self.identity.group_id, code, self._about, message)
