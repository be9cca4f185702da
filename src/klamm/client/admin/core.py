"""What all admin calls share: finding the broker to ask, trying again, and collecting each item's outcome."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Final, Generic, TypeVar, Unpack

from klamm.client import arguments
from klamm.client.brokers import ANY, Brokers
from klamm.client.link import Link
from klamm.client.options import ClientOptions, Option, Servers, parse_servers, resolve
from klamm.client.retry import check, deadline_in, error_for
from klamm.client.types import TopicPartition
from klamm.errors import (
    ClientClosed,
    KafkaError,
    KlammError,
    LeaderNotAvailable,
    NetworkError,
    PartialFailure,
    RequestTimedOut,
    TimedOut,
    UnknownServerError,
    UnknownTopicOrPartition,
    UsedAfterFork,
)
from klamm.protocol.messages import find_coordinator, metadata
from klamm.protocol.schema import Api, RequestT, ResponseT

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")

# How many coordinators are asked about their groups at once.
MAX_CALLS_AT_ONCE: Final = 32
# The longest wait for a change of ACLs, users or quotas to show on every broker.
SPREADING_SECONDS: Final = 5.0
_LOOK_AGAIN_SECONDS: Final = 0.02


class AdminOptions(ClientOptions, total=False):
    """The options of `Admin` and `AsyncAdmin`."""

    default_api_timeout_ms: Annotated[int, Option(60_000, minimum=1)]


class Outcomes(Generic[K, V]):
    """The items of one call. Each is pending until it has a result, or an error that is not worth a retry.

    The errors in `final` count as retriable to a producer, but are the answer to an operator's question.
    """

    def __init__(self, items: Iterable[K], final: tuple[type[KafkaError], ...] = ()) -> None:
        # With the error of the last attempt.
        self.pending: dict[K, KafkaError | None] = dict.fromkeys(items)
        self._order = list(self.pending)
        self._final = final
        self._results: dict[K, V] = {}
        self._errors: dict[K, KlammError] = {}

    def succeed(self, item: K, result: V) -> None:
        if item in self.pending:
            del self.pending[item]
            self._results[item] = result

    def fail(self, item: K, error: KafkaError, *, for_good: bool = False) -> None:
        if item not in self.pending:
            return
        if error.retriable and not for_good and not isinstance(error, self._final):
            self.pending[item] = error
        else:
            del self.pending[item]
            self._errors[item] = error

    def settle(self, item: K, result: V, code: int, message: str | None = None) -> None:
        if code:
            self.fail(item, error_for(code, str(item), message))
        else:
            self.succeed(item, result)

    async def attempt(self, items: Iterable[K], work: Awaitable[object]) -> None:
        """Wait for a request. If it fails as a whole, so do its items."""
        try:
            await work
        except KafkaError as error:
            for item in items:
                self.fail(item, error)

    def time_out(self, what: str) -> None:
        for item, last in self.pending.items():
            error = self._errors[item] = TimedOut(f"Timed out while {what}. {last or 'No answer came.'}")
            error.__cause__ = last
        self.pending.clear()

    def all(self) -> dict[K, V]:
        results = {item: self._results[item] for item in self._order if item in self._results}
        if self._errors:
            errors = {item: self._errors[item] for item in self._order if item in self._errors}
            raise PartialFailure(results, errors)
        return results

    def only(self) -> V:
        (item,) = self._order
        if item in self._errors:
            raise self._errors[item]
        return self._results[item]


class Change:
    """A request that is not safe to repeat. `may_be_done` says whether an earlier attempt went unanswered."""

    may_be_done = False

    async def send(self, link: Link, api: Api[RequestT, ResponseT], request: RequestT) -> ResponseT:
        try:
            return await link.send(api, link.version(api), request)
        except NetworkError:
            self.may_be_done = True
            raise

    def verdict(self, code: int, if_repeated: type[KafkaError] | None) -> int:
        """The error code, unless it only says that an earlier attempt worked."""
        if code == RequestTimedOut.code:
            self.may_be_done = True
        return 0 if self.may_be_done and if_repeated is not None and code == if_repeated.code else code


class AdminCore:
    def __init__(self, bootstrap_servers: Servers, **options: Unpack[AdminOptions]) -> None:
        self._options = resolve(AdminOptions, options)
        self._brokers = Brokers(parse_servers(bootstrap_servers), self._options)
        self._process_id = os.getpid()
        self._is_closed = False
        # How long a broker may work on a request. Its answer should come before the link gives up.
        self._broker_timeout_ms = max(1, self._options["request_timeout_ms"] * 9 // 10)

    async def close(self) -> None:
        """Close the connections. Calls that are waiting raise ClientClosed."""
        if os.getpid() == self._process_id:
            self._is_closed = True
            await self._brokers.close()

    def _deadline(self, timeout: float | None) -> float | None:
        """Every call begins here."""
        if os.getpid() != self._process_id:
            raise UsedAfterFork(
                "This AsyncAdmin belongs to the process that forked. Create one in the child."
            )
        if self._is_closed:
            raise ClientClosed("The admin client is closed.")
        default = self._options["default_api_timeout_ms"] / 1000
        return deadline_in(default if timeout is None else arguments.seconds(timeout))

    async def _retry(self, what: str, deadline: float | None, attempt: Callable[[], Awaitable[T]]) -> T:
        return await self._brokers.retry(attempt, what=what, deadline=deadline)

    async def _collect(
        self,
        what: str,
        deadline: float | None,
        outcomes: Outcomes[K, V],
        ask: Callable[[list[K]], Awaitable[None]],
    ) -> Outcomes[K, V]:
        """Ask about the pending items until there are none, or time is up."""

        async def attempt() -> None:
            if items := list(outcomes.pending):
                await outcomes.attempt(items, ask(items))
            for item, error in list(outcomes.pending.items()):
                if error is None:
                    outcomes.fail(item, UnknownServerError(f"The broker's answer leaves out {item}."))
            if outcomes.pending:
                raise NetworkError("Some items are pending.")

        with suppress(TimedOut):
            await self._retry(what, deadline, attempt)
        outcomes.time_out(what)
        return outcomes

    async def _each(
        self, what: str, deadline: float | None, outcomes: Outcomes[K, V], ask: Callable[[K], Awaitable[V]]
    ) -> Outcomes[K, V]:
        """For items that take a request each."""
        turns = asyncio.Semaphore(MAX_CALLS_AT_ONCE)

        async def ask_one(item: K) -> None:
            async with turns:
                await outcomes.attempt([item], note(item))

        async def note(item: K) -> None:
            outcomes.succeed(item, await ask(item))

        return await self._collect(what, deadline, outcomes, lambda items: together(map(ask_one, items)))

    async def _from_brokers(
        self,
        what: str,
        deadline: float | None,
        node_ids: Iterable[int] | None,
        ask: Callable[[int], Awaitable[V]],
    ) -> dict[int, V]:
        if node_ids is None:
            await self._retry(what, deadline, self._brokers.refresh)
            node_ids = sorted(self._brokers.metadata.addresses)
        return (await self._each(what, deadline, Outcomes[int, V](node_ids), ask)).all()

    async def _from_every_coordinator(
        self, what: str, deadline: float | None, ask: Callable[[int], Awaitable[Mapping[str, V]]]
    ) -> dict[str, V]:
        """A broker that dies hands its part to another, which may have answered already. So start over."""
        found: dict[str, V] = {}
        outcomes = Outcomes[int, None]([])

        async def ask_one(node_id: int) -> None:
            found.update(await ask(node_id))
            outcomes.succeed(node_id, None)

        async def attempt() -> None:
            nonlocal outcomes
            await self._brokers.refresh()
            found.clear()
            outcomes = Outcomes(self._brokers.metadata.addresses)
            await together(outcomes.attempt([node], ask_one(node)) for node in list(outcomes.pending))
            for error in outcomes.pending.values():
                assert error is not None
                raise error

        try:
            await self._retry(what, deadline, attempt)
        except TimedOut:
            if not outcomes.pending:
                raise
            outcomes.time_out(what)
        try:
            outcomes.all()
        except PartialFailure as failure:
            raise PartialFailure(dict(sorted(found.items())), failure.errors) from None
        return dict(sorted(found.items()))

    async def _from_leaders(
        self,
        what: str,
        deadline: float | None,
        outcomes: Outcomes[TopicPartition, V],
        ask: Callable[[int, list[TopicPartition]], Awaitable[None]],
    ) -> Outcomes[TopicPartition, V]:
        async def route(partitions: list[TopicPartition]) -> None:
            response = await self._metadata(ANY, {partition.topic for partition in partitions})
            topics = {topic.name: topic for topic in response.topics}
            leaders = {
                (t.name, p.partition_index): p.leader_id for t in response.topics for p in t.partitions
            }
            by_leader: dict[int, list[TopicPartition]] = {}
            for partition in partitions:
                if partition in leaders and leaders[partition] >= 0:
                    by_leader.setdefault(leaders[partition], []).append(partition)
                    continue
                code = LeaderNotAvailable.code if partition in leaders else topics[partition.topic].error_code
                error = error_for(code or UnknownTopicOrPartition.code, str(partition))
                outcomes.fail(partition, error, for_good=isinstance(error, UnknownTopicOrPartition))
            await together(outcomes.attempt(led, ask(node_id, led)) for node_id, led in by_leader.items())

        return await self._collect(what, deadline, outcomes, route)

    async def _metadata(self, node_id: int, topics: Iterable[str] | None) -> metadata.MetadataResponse:
        if node_id == ANY:
            return await self._brokers.refresh(topics)
        wanted = None if topics is None else [metadata.MetadataRequestTopic(name=name) for name in topics]
        return await self._brokers.ask(node_id, metadata.API, metadata.MetadataRequest(wanted, False))

    async def _controller(self) -> Link:
        """Under ZooKeeper only the controller takes changes. Elsewhere this is whichever broker is named."""
        await self._brokers.refresh()
        # A change may take long, and should not hold up questions.
        return await self._brokers.link(self._brokers.metadata.controller_id, "changes")

    async def _coordinator_id(self, kind: int, key: str) -> int:
        request = find_coordinator.FindCoordinatorRequest(key, kind, [key])
        response = await self._brokers.ask(ANY, find_coordinator.API, request, min_version=kind)
        found = response.coordinators[0] if response.coordinators else response
        check(found.error_code, f"Finding the coordinator of {key!r}", found.error_message)
        return found.node_id

    async def _await_everywhere(
        self, deadline: float | None, is_current: Callable[[int], Awaitable[bool]]
    ) -> None:
        """Give the brokers time to learn of a change that is made, since the next client may ask any.

        It is no error if they never show it: somebody may have changed it again, or taken our right to look.
        """
        soon = deadline_in(SPREADING_SECONDS)
        assert soon is not None

        async def check_one(node_id: int) -> None:
            # One that we cannot reach will catch up before it serves anybody.
            with suppress(KafkaError):
                while not await is_current(node_id):
                    await asyncio.sleep(_LOOK_AGAIN_SECONDS)

        with suppress(TimeoutError):
            async with asyncio.timeout_at(soon if deadline is None else min(soon, deadline)):
                await together(map(check_one, list(self._brokers.metadata.addresses)))

    async def _ask_controller(self, api: Api[RequestT, ResponseT], request: RequestT) -> ResponseT:
        link = await self._controller()
        return await link.send(api, link.version(api), request)


async def together(work: Iterable[Awaitable[Any]]) -> None:
    """Unlike a task group, this raises an error as it is."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


def names(items: Iterable[str], what: str) -> list[str]:
    if isinstance(items, str):
        raise TypeError(f"Pass a list of {what}, as in [{items!r}].")
    return list(items)


def by_topic(
    partitions: Iterable[TopicPartition], item: Callable[[TopicPartition], T]
) -> list[tuple[str, list[T]]]:
    grouped: dict[str, list[T]] = {}
    for partition in partitions:
        grouped.setdefault(partition.topic, []).append(item(partition))
    return list(grouped.items())


def indexes_by_topic(partitions: Iterable[TopicPartition]) -> list[tuple[str, list[int]]]:
    return by_topic(partitions, lambda partition: partition.partition)


def known(number: int) -> int | None:
    return None if number < 0 else number
