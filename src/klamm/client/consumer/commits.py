"""Commits offsets, one commit at a time, so that a retried one never lands on top of a later one."""

import asyncio
import logging
from collections.abc import Callable

from klamm.client.brokers import Brokers
from klamm.client.consumer.jobs import Jobs
from klamm.client.consumer.membership import Membership
from klamm.client.consumer.offsets import send_commit
from klamm.client.consumer.state import Offsets, State
from klamm.client.retry import deadline_in
from klamm.client.types import GroupMetadata, TopicPartition
from klamm.errors import (
    CommitFailed,
    FencedInstanceId,
    FencedMemberEpoch,
    GroupIdNotFound,
    IllegalGeneration,
    KlammError,
    RebalanceInProgress,
    StaleMemberEpoch,
    TimedOut,
    UnknownMemberId,
)

logger = logging.getLogger("klamm.consumer")


class Commits:
    def __init__(
        self, state: State, brokers: Brokers, jobs: Jobs, membership: Callable[[], Membership | None]
    ) -> None:
        self._state = state
        self._brokers = brokers
        self._jobs = jobs
        self._membership = membership
        self._turn = asyncio.Lock()
        # The last commit, if it is known to have succeeded.
        self._last: Offsets = {}

    async def commit(self, offsets: Offsets, tenures: dict[TopicPartition, int], timeout: float) -> None:
        """Commit what the application asked for, as long as it has these partitions without a break."""

        def while_owned() -> Offsets:
            feeds = self._state.assignment.feeds
            for partition, tenure in tenures.items():
                if partition not in feeds or feeds[partition].tenure != tenure:
                    raise CommitFailed(f"{partition} was taken from this consumer before it was committed.")
            return offsets

        if unknown := await self._commit(while_owned, timeout):
            raise CommitFailed(f"{unknown[0]} does not exist. Offsets of partitions that do were committed.")

    async def commit_parting(self, offsets: Offsets, timeout: float | None = None) -> None:
        """Auto-commit partitions that are being given up. If that fails, their records are read again."""
        if not self._state.auto_commits:
            return
        options = self._state.options
        if timeout is None:
            timeout = min(options["default_api_timeout_ms"], options["max_poll_interval_ms"]) / 1000

        def if_news() -> Offsets:
            return {} if offsets.items() <= self._last.items() else offsets

        try:
            await self._commit(if_news, timeout)
        except KlammError as error:
            logger.warning("The last records that were finished may be read again. %s", error)

    async def keep_committing(self) -> None:
        state = self._state
        while True:
            await self._jobs.until(lambda: state.parting, state.options["auto_commit_interval_ms"] / 1000)
            while state.parting:
                await self.commit_parting(state.parting[0])
                state.parting.popleft()
            try:
                async with self._turn:
                    await self._attempt(state.assignment.finished())
            except (CommitFailed, RebalanceInProgress, StaleMemberEpoch) as error:
                # A membership deals with the cause by itself, and the next round covers these offsets too.
                level = logging.WARNING if self._membership() is None else logging.INFO
                logger.log(level, "An automatic commit failed. %s", error)

    async def _commit(self, offsets: Callable[[], Offsets], timeout: float) -> list[TopicPartition]:
        deadline = deadline_in(timeout)
        try:
            async with asyncio.timeout_at(deadline):
                await self._turn.acquire()
        except TimeoutError:
            raise TimedOut(
                "Timed out while committing offsets: an earlier commit has had no answer."
            ) from None
        try:
            return await self._brokers.retry(
                lambda: self._attempt(offsets()),
                what="committing offsets",
                deadline=deadline,
                also=(RebalanceInProgress, StaleMemberEpoch),
            )
        finally:
            self._turn.release()

    async def _attempt(self, offsets: Offsets) -> list[TopicPartition]:
        if not offsets:
            return []
        member = self._membership()
        if member is not None and (member.is_deposed or member.identity.generation < 0):
            raise CommitFailed("This consumer is no longer in its group. The next poll joins it again.")
        identity = member.identity if member else GroupMetadata(self._state.options["group_id"] or "")
        self._last = {}
        try:
            unknown = await send_commit(self._brokers, identity, offsets)
        except (
            StaleMemberEpoch,
            IllegalGeneration,
            UnknownMemberId,
            FencedMemberEpoch,
            FencedInstanceId,
            GroupIdNotFound,
        ) as error:
            if member is None:
                raise CommitFailed(
                    f"{error} Only members may commit to a group that has any. Subscribe, or use another."
                ) from error
            member.hurry()
            if isinstance(error, StaleMemberEpoch):
                raise
            if isinstance(error, IllegalGeneration) and (member.is_joining or member.identity != identity):
                raise RebalanceInProgress(str(error)) from error
            raise CommitFailed(f"{error} The group has gone on without this consumer.") from error
        self._last = offsets
        return unknown
