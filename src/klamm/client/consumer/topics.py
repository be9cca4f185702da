"""Keeps fresh the metadata of the topics that matter to a consumer."""

import asyncio

from klamm.client.brokers import Brokers
from klamm.client.consumer.jobs import Jobs
from klamm.client.consumer.state import State, Subscription
from klamm.client.retry import deadline_in
from klamm.errors import NetworkError, TimedOut


class Topics:
    def __init__(self, state: State, brokers: Brokers, jobs: Jobs) -> None:
        # Those of the whole group, which its leader watches for new partitions.
        self.of_group: frozenset[str] = frozenset()
        # The subscription that the metadata was last asked for, and the topics that it comes to.
        self.subscription: Subscription | None = None
        self.subscribed: frozenset[str] = frozenset()
        self._state = state
        self._brokers = brokers
        self._jobs = jobs
        self._is_stale = False

    def doubt(self) -> None:
        """Ask again soon."""
        if not self._is_stale:
            self._is_stale = True
            self._jobs.notify()

    def sizes(self, names: frozenset[str]) -> dict[str, int]:
        known = self._brokers.metadata.topics
        return {name: len(known[name].leaders) for name in sorted(names) if name in known}

    async def watch(self) -> None:
        loop, state = asyncio.get_running_loop(), self._state
        await self._reach_cluster()
        hurried = 0
        while True:
            began = loop.time()
            await self._refresh()
            await self._jobs.until(
                lambda: self._is_stale or state.subscription is not self.subscription,
                state.options["metadata_max_age_ms"] / 1000,
            )
            pause = began + self._brokers.backoff.after(hurried + 1) - loop.time()
            hurried = hurried + 1 if pause > 0 else 0
            await self._jobs.until(lambda: state.subscription is not self.subscription, pause)

    async def _reach_cluster(self) -> None:
        """An outage is waited out, but a cluster that has never answered is likely a wrong address."""
        deadline = deadline_in(self._state.options["default_api_timeout_ms"] / 1000)

        async def attempt() -> None:
            try:
                await self._brokers.refresh()
            except NetworkError as error:
                self._jobs.warn(error)
                raise

        if self._brokers.metadata.cluster_id is None:
            try:
                await self._brokers.retry(attempt, what="reaching the cluster", deadline=deadline)
            except TimedOut as error:
                self._state.report(error)

    async def _refresh(self) -> None:
        state, cache = self._state, self._brokers.metadata
        subscription = state.subscription
        self._is_stale = False
        named = subscription.topics if subscription else {topic for topic, _ in state.assignment.feeds}
        if subscription is not None and subscription.pattern is not None:
            await self._brokers.refresh(None)
            public = (name for name, topic in cache.topics.items() if not topic.is_internal)
            self.subscribed = frozenset(filter(subscription.covers, public))
        else:
            await self._brokers.refresh(sorted(named), create=state.options["allow_auto_create_topics"])
            if others := self.of_group - named:
                await self._brokers.refresh(sorted(others))
            self.subscribed = frozenset(named)
        self.subscription = subscription
        self._jobs.notify()
        for name in sorted(named - cache.topics.keys()):
            self._is_stale = True
            error = cache.error(name)
            if error is not None and not error.retriable:
                state.report(error)
