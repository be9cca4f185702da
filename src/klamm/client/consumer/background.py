"""The loop's side of a consumer, as the application's side calls it."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from klamm.client.brokers import Brokers
from klamm.client.consumer.classic_group import ClassicMembership
from klamm.client.consumer.commits import Commits
from klamm.client.consumer.consumer_group import ConsumerMembership
from klamm.client.consumer.feed import UNKNOWN, Feed
from klamm.client.consumer.fetcher import Fetcher
from klamm.client.consumer.jobs import Jobs
from klamm.client.consumer.membership import Membership
from klamm.client.consumer.offsets import fetch_committed, look_up
from klamm.client.consumer.state import Offsets, State
from klamm.client.consumer.topics import Topics
from klamm.client.retry import check, deadline_in
from klamm.client.types import OffsetAndMetadata, OffsetAndTimestamp, TopicPartition
from klamm.errors import LeaderNotAvailable, TimedOut, UnknownTopicOrPartition, UnstableOffsetCommit


class Background:
    def __init__(self, state: State, brokers: Brokers) -> None:
        self.membership: Membership | None = None
        self._is_closing = False
        self._state = state
        self._brokers = brokers
        self._jobs = Jobs(brokers.backoff, state.report)
        self._topics = Topics(state, brokers, self._jobs)
        self._fetcher = Fetcher(state, brokers, self._jobs, self._topics)
        self.commits = Commits(state, brokers, self._jobs, lambda: self.membership)
        brokers.metadata.listeners.append(self._jobs.notify)

    def look(self) -> None:
        """The application's side has changed something."""
        if self._state.has_polled and not self._is_closing:
            self._jobs.start("plan", self._plan)
        self._jobs.notify()

    async def _plan(self) -> None:
        state, jobs = self._state, self._jobs
        group_id = state.options["group_id"]
        while True:
            jobs.start("metadata", self._topics.watch)
            if state.auto_commits:
                jobs.start("auto-commit", self.commits.keep_committing)
            if state.subscription and state.has_polled and group_id is not None and self.membership is None:
                is_classic = state.options["group_protocol"] == "classic"
                self.membership = (ClassicMembership if is_classic else ConsumerMembership)(
                    group_id, state, self._brokers, jobs, self._topics, self.commits.commit_parting
                )
                jobs.start("membership", self.membership.run)
            await jobs.wait(self._fetcher.plan())

    async def position(self, feed: Feed, timeout: float) -> None:
        """Wait until the feed has a position or has failed."""
        self._jobs.start("plan", self._plan)
        self._jobs.notify()
        await self._jobs.until(lambda: feed.position != UNKNOWN or feed.failure or not feed.is_live, timeout)
        if feed.position == UNKNOWN and feed.failure is None and feed.is_live:
            why = self._brokers.metadata.error(feed.partition.topic) or self._jobs.last_warning
            raise TimedOut(f"Timed out while finding the position in {feed.partition}. {why or ''}".strip())

    async def committed(
        self, group_id: str, partitions: list[TopicPartition], timeout: float | None
    ) -> dict[TopicPartition, OffsetAndMetadata | None]:
        async def attempt() -> dict[TopicPartition, OffsetAndMetadata | None]:
            found = await fetch_committed(self._brokers, group_id, partitions) if partitions else {}
            for partition in partitions:
                if partition not in found:
                    raise UnstableOffsetCommit(f"An open transaction has an offset for {partition}.")
            return found

        return await self._brokers.retry(
            attempt, what="reading committed offsets", deadline=deadline_in(timeout)
        )

    async def look_up(
        self, timestamps: dict[TopicPartition, int], timeout: float
    ) -> dict[TopicPartition, OffsetAndTimestamp]:
        brokers = self._brokers
        read_committed = self._state.options["isolation_level"] == "read_committed"
        found: dict[TopicPartition, OffsetAndTimestamp] = {}
        is_first = True

        async def attempt() -> None:
            nonlocal is_first
            missing = [partition for partition in timestamps if partition not in found]
            trusts_cache, is_first = is_first, False
            if not (trusts_cache and all(map(brokers.metadata.leader, missing))):
                await brokers.refresh(sorted({partition.topic for partition in missing}))
            by_leader: dict[int, dict[TopicPartition, int]] = defaultdict(dict)
            for partition in missing:
                leader = brokers.metadata.leader(partition)
                if leader is None:
                    error = brokers.metadata.error(partition.topic)
                    raise error or LeaderNotAvailable(f"{partition} has no leader, or does not exist.")
                by_leader[leader.node_id][partition] = timestamps[partition]
            for node_id, asked in by_leader.items():
                answers = await look_up(brokers, node_id, asked, read_committed=read_committed)
                for partition in asked:
                    code = (
                        answers[partition].error_code
                        if partition in answers
                        else UnknownTopicOrPartition.code
                    )
                    check(code, f"Looking up an offset of {partition}")
                    found[partition] = OffsetAndTimestamp(
                        answers[partition].offset, answers[partition].timestamp
                    )

        await brokers.retry(attempt, what="looking up offsets", deadline=deadline_in(timeout))
        return {partition: found[partition] for partition in timestamps}

    async def partitions_for(self, topic: str, timeout: float) -> list[TopicPartition]:
        async def attempt() -> int:
            await self._brokers.refresh([topic])
            error = self._brokers.metadata.error(topic)
            if error is not None and not isinstance(error, UnknownTopicOrPartition):
                raise error
            return self._topics.sizes(frozenset([topic])).get(topic, 0)

        count = await self._brokers.retry(
            attempt, what=f"describing {topic!r}", deadline=deadline_in(timeout)
        )
        return [TopicPartition(topic, number) for number in range(count)]

    async def leave(self, finished: Offsets, timeout: float) -> None:
        """Commit what is finished, and then leave the group."""
        member, deadline = self.membership, deadline_in(timeout)
        try:
            # The membership goes on meanwhile: a commit may have to wait for the join that is under way.
            await self.commits.commit_parting(finished, timeout)
            if member is not None:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await self._jobs.until(lambda: not member.is_committing)
                        await self._jobs.cancel("membership")
                        await member.leave()
        finally:
            await self._jobs.cancel("membership")
            self.membership = None
            self._topics.of_group = frozenset()
            for change in self._state.changes.copy():
                change.is_withdrawn = True
            self._jobs.notify()

    async def close(self, finished: Offsets, timeout: float) -> None:
        self._is_closing = True
        try:
            await self._jobs.cancel("plan", "auto-commit")
            parting = {
                partition: entry for offsets in self._state.parting for partition, entry in offsets.items()
            }
            await self.leave(parting | finished, timeout)
        finally:
            try:
                await self._jobs.close()
            finally:
                await self._brokers.close()
