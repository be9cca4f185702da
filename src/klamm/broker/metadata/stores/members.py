"""Keeps a connection to one member of etcd or ZooKeeper, and moves on when that member stops answering.

A paused or isolated member closes no socket, so silence has to count as failure. All members are then tried
at once, because trying them in turn could take longer than a session lasts.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Final, Generic, Protocol, TypeVar

from klamm.broker.config.store_url import StoreUrl
from klamm.broker.metadata.stores.contract import StoreUnavailable
from klamm.net.address import Address

# With the default session of 3 s, this leaves time to renew it through another member.
ANSWER_SECONDS: Final = 1.0
# For calls that may carry megabytes. A small call beside them still notices silence in a second.
BULK_SECONDS: Final = 5.0
CONNECT_SECONDS: Final = 2.0


class Connection(Protocol):
    """Its calls raise OSError for whatever another member, or a later attempt, might not."""

    address: Address
    is_open: bool

    async def open(self) -> None:
        """Return once the member has shown that it is part of a quorum."""

    async def close(self) -> None: ...


C = TypeVar("C", bound=Connection)
T = TypeVar("T")


class Members(Generic[C]):
    def __init__(self, url: StoreUrl, new_connection: Callable[[Address], C]) -> None:
        self._url = url
        self._new_connection = new_connection
        self._connection: C | None = None
        self._connecting: asyncio.Task[C] | None = None

    async def call(
        self,
        work: Callable[[C], Coroutine[object, None, T]],
        *,
        seconds: float = ANSWER_SECONDS,
        repeat: bool = True,
    ) -> T:
        """Run `work`. With `repeat`, for work that may be done twice, a failure leads to a second attempt."""
        connection = await self._connected()
        try:
            return await _within(seconds, work(connection))
        except OSError as error:
            connection.is_open = False
            if not repeat:
                raise StoreUnavailable(f"Lost {self._url} ({connection.address}: {_why(error)}).") from None
        return await self.call(work, seconds=seconds, repeat=False)

    async def close(self) -> None:
        if self._connecting is not None:
            self._connecting.cancel()
            await asyncio.wait([self._connecting])
        if self._connection is not None:
            await self._connection.close()

    async def _connected(self) -> C:
        if self._connection is not None and self._connection.is_open:
            return self._connection
        if self._connecting is None or self._connecting.done():
            self._connecting = _start(self._reconnect())
        return await asyncio.shield(self._connecting)

    async def _reconnect(self) -> C:
        if self._connection is not None:
            await self._connection.close()
            self._connection = None
        connections = [self._new_connection(address) for address in self._url.endpoints]
        attempts = {_start(_within(CONNECT_SECONDS, c.open())): c for c in connections}
        failures = []
        try:
            while attempts:
                done, _ = await asyncio.wait(attempts, return_when=asyncio.FIRST_COMPLETED)
                attempt = done.pop()
                connection = attempts.pop(attempt)
                try:
                    attempt.result()
                except OSError as error:
                    failures.append(f"{connection.address}: {_why(error)}")
                else:
                    self._connection = connection
                    return connection
            raise StoreUnavailable(f"Cannot reach {self._url} ({'; '.join(sorted(failures))}).")
        finally:
            for attempt in attempts:
                attempt.cancel()
            if attempts:
                await asyncio.wait(attempts)
            for connection in connections:
                if connection is not self._connection:
                    await connection.close()


async def _within(seconds: float, work: Coroutine[object, None, T]) -> T:
    # In a task, since closing a connection cancels the calls on it, and that must not cancel their callers.
    task = _start(work)
    try:
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            raise TimeoutError(f"no answer in {seconds:g} s")
    finally:
        task.cancel()
    if task.cancelled():
        raise ConnectionError("the connection was closed")
    return task.result()


def _start(work: Coroutine[object, None, T]) -> asyncio.Task[T]:
    """Start a task whose failure nobody may be waiting for any more, which asyncio would log."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task


def _why(error: OSError) -> str:
    return "connection refused" if isinstance(error, ConnectionRefusedError) else str(error)
