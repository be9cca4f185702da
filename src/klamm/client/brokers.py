"""A client's way to the cluster: connections, metadata and coordinators.

A broker answers one connection's requests in order. So each kind of traffic that may wait (a fetch, a join)
takes a *lane*, any name the caller likes, and gets a connection of its own.

Each call here is one attempt, which fails with a retriable error; `retry` repeats it until a deadline.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Final, TypeVar

from klamm.client.link import Link
from klamm.client.metadata import MetadataCache, Topic
from klamm.client.options import ClientOptions
from klamm.client.retry import Backoff, check, error_for, retry
from klamm.client.security import security_for
from klamm.errors import (
    ClientClosed,
    CoordinatorNotAvailable,
    KafkaError,
    NetworkError,
    NotCoordinator,
    RebootstrapRequired,
    UnknownTopicOrPartition,
)
from klamm.net import probes
from klamm.net.address import Address
from klamm.net.dial import Security
from klamm.net.network import Network
from klamm.net.sockets import SocketNetwork
from klamm.protocol.messages import find_coordinator, metadata
from klamm.protocol.schema import NEVER, Api, RequestT, ResponseT

T = TypeVar("T")

# In place of a node id: whichever broker can be reached.
ANY: Final = -1
# Kinds of coordinator, as FindCoordinator numbers them.
GROUP: Final = 0
TRANSACTION: Final = 1
# Before Kafka 2.4, the leader epochs in metadata went stale during a reassignment.
_RELIABLE_EPOCHS_SINCE: Final = 9


@dataclass(frozen=True)
class Surroundings:
    """All that a client takes from outside, but for the running loop. A simulator hands in its own."""

    network: Network = field(default_factory=SocketNetwork)
    # Nanoseconds since 1970, for record timestamps.
    wall_ns: Callable[[], int] = time.time_ns
    random: Random = field(default_factory=Random)


@dataclass
class _Trouble:
    failures: int = 0
    retry_at: float = 0.0


class Brokers:
    """May be made on any thread, and is then used on one loop only."""

    def __init__(
        self,
        bootstrap: list[Address],
        options: ClientOptions,
        surroundings: Surroundings | None = None,
        security: Security | None = None,
    ) -> None:
        """`security` is what `security_for` made of the options, if the caller has it already."""
        self._security = security or security_for(options)
        self.surroundings = surroundings or Surroundings()
        self.metadata = MetadataCache()
        random = self.surroundings.random
        self.backoff = Backoff(options["retry_backoff_ms"], options["retry_backoff_max_ms"], random)
        self._reconnect = Backoff(
            options["reconnect_backoff_ms"], options["reconnect_backoff_max_ms"], random
        )
        self._bootstrap = bootstrap
        self._options = options
        self._links: dict[tuple[Address, str], Link] = {}
        self._opening: dict[tuple[Address, str], asyncio.Task[Link | KafkaError]] = {}
        self._troubles: dict[Address, _Trouble] = {}
        self._coordinators: dict[tuple[int, str], Address] = {}
        self._is_closed = False

    async def ask(
        self,
        node_id: int,
        api: Api[RequestT, ResponseT],
        request: RequestT | Callable[[int], RequestT],
        *,
        lane: str = "",
        timeout: float | None = None,
        min_version: int = 0,
        max_version: int = NEVER,
    ) -> ResponseT:
        """Send one request, which may be given as a function of the version. The caller reads error codes."""
        link = await self.link(node_id, lane)
        version = link.version(api, min_version, max_version)
        return await link.send(api, version, request(version) if callable(request) else request, timeout)

    async def ask_coordinator(
        self,
        kind: int,
        key: str,
        api: Api[RequestT, ResponseT],
        request: RequestT | Callable[[int], RequestT],
        *,
        lane: str = "coordinator",
        timeout: float | None = None,
        min_version: int = 0,
        max_version: int = NEVER,
    ) -> ResponseT:
        """Like `ask`. Pass the response's error codes to `check_coordinator`."""
        link = await self.coordinator_link(kind, key, lane)
        version = link.version(api, min_version, max_version)
        try:
            return await link.send(api, version, request(version) if callable(request) else request, timeout)
        except NetworkError:
            self.forget_coordinator(kind, key)
            raise

    def check_coordinator(
        self, kind: int, key: str, code: int, about: str, message: str | None = None
    ) -> None:
        """Raise the error, if there is one. If it says that the coordinator moved, look it up next time."""
        if code in (NotCoordinator.code, CoordinatorNotAvailable.code):
            self.forget_coordinator(kind, key)
        check(code, about, message)

    def forget_coordinator(self, kind: int, key: str) -> None:
        self._coordinators.pop((kind, key), None)

    async def coordinator_link(self, kind: int, key: str, lane: str = "coordinator") -> Link:
        address = self._coordinators.get((kind, key))
        if address is None:
            request = find_coordinator.FindCoordinatorRequest(key, kind, [key])
            response = await self.ask(ANY, find_coordinator.API, request, min_version=kind)
            found = response.coordinators[0] if response.coordinators else response
            check(found.error_code, f"Finding the coordinator of {key!r}", found.error_message)
            address = self._coordinators[kind, key] = Address(found.host, found.port)
        try:
            return await self._link_to(address, lane)
        except NetworkError:
            self.forget_coordinator(kind, key)
            raise

    async def refresh(
        self, topics: Iterable[str] | None = (), *, create: bool = False
    ) -> metadata.MetadataResponse:
        """Update `metadata` for the brokers and these topics, or for all topics if None."""
        wanted = None if topics is None else [metadata.MetadataRequestTopic(name=name) for name in topics]
        link = await self.link(ANY)
        version = link.version(metadata.API, min_version=1)
        response = await link.send(metadata.API, version, metadata.MetadataRequest(wanted, create))
        if response.error_code == RebootstrapRequired.code:
            self.metadata.addresses.clear()
            self._close_links("The broker asked for a new bootstrap.")
        # A broker that is starting, or cut off from its cluster, may know no brokers. Ask another.
        if response.error_code or not response.brokers:
            link.close()
            raise NetworkError("The broker that was asked does not know the cluster's brokers.")
        self.metadata.update(
            response, is_complete=topics is None, has_epochs=version >= _RELIABLE_EPOCHS_SINCE
        )
        return response

    async def topic(self, name: str, *, create: bool = False) -> Topic:
        """The topic from the cache, or else from a broker."""
        if name not in self.metadata.topics:
            await self.refresh([name], create=create)
        if name not in self.metadata.topics:
            raise self.metadata.error(name) or error_for(UnknownTopicOrPartition.code, f"Topic {name!r}")
        return self.metadata.topics[name]

    async def retry(
        self,
        attempt: Callable[[], Awaitable[T]],
        *,
        what: str,
        deadline: float | None,
        also: tuple[type[KafkaError], ...] = (),
    ) -> T:
        """See `retry.retry`."""
        return await retry(attempt, what=what, deadline=deadline, backoff=self.backoff, also=also)

    def open_link(self, node_id: int, lane: str = "") -> Link | None:
        """The link to this broker, if it is open already."""
        address = self.metadata.addresses.get(node_id)
        return None if address is None else self._open_link_to(address, lane)

    async def link(self, node_id: int, lane: str = "") -> Link:
        if node_id == ANY:
            return await self._any_link(lane)
        if node_id not in self.metadata.addresses:
            await self.refresh()
        if node_id not in self.metadata.addresses:
            raise NetworkError(f"Broker {node_id} is not among the cluster's live brokers.")
        return await self._link_to(self.metadata.addresses[node_id], lane)

    async def close(self) -> None:
        """Fail all that waits. Never waits for the network, and may be called twice."""
        self._is_closed = True
        self._close_links("The client was closed.")
        for opening in self._opening.values():
            opening.cancel()
        if self._opening:
            await asyncio.wait(list(self._opening.values()))

    def _close_links(self, why: str) -> None:
        for link in self._links.values():
            link.close(why)
        self._links.clear()

    def _open_link_to(self, address: Address, lane: str) -> Link | None:
        link = self._links.get((address, lane))
        return None if link is None or link.is_closed else link

    async def _any_link(self, lane: str) -> Link:
        # The bootstrap addresses stay candidates, in case every known broker has moved (KIP-899).
        candidates = list(dict.fromkeys([*self.metadata.addresses.values(), *self._bootstrap]))
        for address in candidates:
            if link := self._open_link_to(address, lane):
                return link
        self.surroundings.random.shuffle(candidates)
        candidates.sort(key=lambda address: self._troubles.get(address, _Trouble()).retry_at)
        failures = []
        for address in candidates:
            try:
                return await self._link_to(address, lane)
            except NetworkError as error:
                failures.append(str(error))
        raise NetworkError(" ".join(failures))

    async def _link_to(self, address: Address, lane: str) -> Link:
        if self._is_closed:
            raise ClientClosed("The client is closed.")
        if link := self._open_link_to(address, lane):
            return link
        opening = self._opening.get((address, lane))
        if opening is None:
            opening = self._opening[address, lane] = asyncio.create_task(self._open(address, lane))
            opening.add_done_callback(lambda _: self._opening.pop((address, lane)))
        # Unlike a plain await, this leaves the attempt running for the others if this caller is cancelled.
        await asyncio.wait([opening])
        if opening.cancelled():
            raise ClientClosed("The client is closed.")
        outcome = opening.result()
        if isinstance(outcome, KafkaError):
            raise type(outcome)(*outcome.args)
        return outcome

    async def _open(self, address: Address, lane: str) -> Link | KafkaError:
        loop = asyncio.get_running_loop()
        trouble = self._troubles.get(address, _Trouble())
        if trouble.retry_at > loop.time():
            await asyncio.sleep(trouble.retry_at - loop.time())
        seconds = (
            min(self._options["socket_connection_setup_timeout_ms"], self._options["request_timeout_ms"])
            / 1000
        )
        try:
            async with asyncio.timeout(seconds):
                link = await self._dial(address)
        except (OSError, KafkaError) as error:
            trouble.failures += 1
            trouble.retry_at = loop.time() + self._reconnect.after(trouble.failures)
            self._troubles[address] = trouble
            if isinstance(error, OSError | NetworkError):
                return self._unreachable(address, str(error) or f"no answer in {seconds:g} s")
            return error
        self._troubles.pop(address, None)
        self._links = {key: link for key, link in self._links.items() if not link.is_closed}
        self._links[address, lane] = link
        return link

    async def _dial(self, address: Address) -> Link:
        """Until some broker has answered, one that hangs up may expect another security protocol."""
        network, security, client_id = self.surroundings.network, self._security, self._options["client_id"]
        links = self._links.values()
        if links and all(link.was_turned_away for link in links):
            await probes.check_protocol(network, address, client_id, security)
        try:
            return await Link.open(network, address, self._options, security)
        except (NetworkError, ConnectionResetError, BrokenPipeError):
            if not any(link.has_answered for link in links):
                await probes.check_protocol(network, address, client_id, security)
            raise

    def _unreachable(self, address: Address, why: str) -> NetworkError:
        text = f"Cannot connect to {address} ({why.rstrip('.')})."
        if address not in self._bootstrap:
            text += (
                " The cluster advertises that address for one of its brokers. If that broker is up, set its"
                " advertised.listeners (Klamm's --advertise) to an address that this client can reach."
            )
        return NetworkError(text)
