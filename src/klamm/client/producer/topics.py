"""Keeps the metadata of the producer's topics fresh, with one request at a time."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Final

from klamm.client.brokers import Brokers
from klamm.client.producer.accumulator import Accumulator
from klamm.client.producer.options import ProducerOptions
from klamm.client.producer.session import Sending
from klamm.client.types import TopicPartition
from klamm.errors import KafkaError, LeaderNotAvailable, UnknownTopicOrPartition

# How long news of an added partition may take to reach the broker that we ask.
NEW_PARTITION_SECONDS: Final = 2.0


class Topics:
    def __init__(
        self, brokers: Brokers, accumulator: Accumulator, sender: Sending, options: ProducerOptions
    ) -> None:
        self._brokers = brokers
        self._metadata = brokers.metadata
        self._accumulator = accumulator
        self._sender = sender
        self._options = options
        # For each topic, whether a record waits for it. Only then may asking create it.
        self._wanted: dict[str, bool] = {}
        self._is_refreshing = False
        self._has_new_topic = asyncio.Event()
        # When the request that last described each topic was sent.
        self._asked_at: dict[str, float] = {}
        self._refusals: dict[str, KafkaError] = {}
        self._all_asked_at: float | None = None

    def prepare(self, name: str) -> int:
        """Tell the accumulator of the topic's partitions, and return how many they are. 0 if unknown."""
        topic = self._metadata.topics.get(name)
        if topic is None:
            return 0
        has_leader = [leader.node_id in self._metadata.addresses for leader in topic.leaders]
        self._accumulator.set_partitions(name, has_leader, self._brokers.surroundings.random.randrange(2**31))
        return len(has_leader)

    def find_leader(self, partition: TopicPartition, since: float) -> KafkaError | None:
        """Ask after a partition that records have waited for `since`. Returns an error if it is hopeless."""
        name, number = partition
        topic = self._metadata.topics.get(name)
        asked_at = self._asked_at.get(name, -1.0)
        if name in self._refusals and asked_at >= since:
            return self._refusals[name]
        if topic is not None and number >= len(topic.leaders):
            if asked_at >= since + NEW_PARTITION_SECONDS:
                return UnknownTopicOrPartition(
                    f"Topic {name!r} has partitions 0 to {len(topic.leaders) - 1}, and no partition {number}."
                )
        elif topic is not None and self._sender.trouble is None:
            self._sender.note_trouble(LeaderNotAvailable(f"{partition} has no leader."))
        self.refresh([name])
        return None

    def refresh_if_old(self, now: float) -> None:
        """Only so does a producer learn of added partitions."""
        if self._all_asked_at is None:
            self._all_asked_at = now
        elif now - self._all_asked_at >= self._options["metadata_max_age_ms"] / 1000:
            self._all_asked_at = now
            self.refresh(list(self._accumulator.routes), is_needed=False)

    def refresh(self, names: Iterable[str], *, is_needed: bool = True) -> None:
        for name in names:
            if name not in self._asked_at:
                self._asked_at[name] = -1.0
                self._has_new_topic.set()
            self._wanted[name] = is_needed or self._wanted.get(name, False)
        if self._wanted and not self._is_refreshing:
            self._is_refreshing = True
            self._sender.start(self._refresh())

    async def _refresh(self) -> None:
        loop = asyncio.get_running_loop()
        rounds = 0
        while self._wanted:
            is_needed = any(self._wanted.values())
            names = [name for name, needed in self._wanted.items() if needed == is_needed]
            self._has_new_topic.clear()
            await self._ask(names, is_needed and self._options["allow_auto_create_topics"], loop.time())
            for name in names:
                del self._wanted[name]
            self._sender.wake()
            # The step that this wakes asks again if it must.
            rounds += 1
            await self._pause(self._brokers.backoff.after(min(rounds, 3)))
        self._is_refreshing = False

    async def _pause(self, seconds: float) -> None:
        """Wait before asking about a topic again, but not before asking about one for the first time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_new_topic.wait()

    async def _ask(self, names: list[str], create: bool, now: float) -> None:
        try:
            await self._brokers.refresh(names, create=create)
        except KafkaError as error:
            self._sender.note_trouble(error)
            if error.retriable:
                return
            errors: dict[str, KafkaError | None] = dict.fromkeys(names, error)
        else:
            errors = {name: self._metadata.error(name) for name in names}
        for name, problem in errors.items():
            self._asked_at[name] = now
            self._refusals.pop(name, None)
            if problem is None:
                self.prepare(name)
            elif problem.retriable:
                self._sender.note_trouble(problem)
            else:
                self._refusals[name] = problem
