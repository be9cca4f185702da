"""The asking end of a connection: it sends requests, and pairs the responses with them.

Requests are held back, in their order, while the broker throttles the connection or its login is renewed.
Whoever sends bounds how many wait, as it does for those in flight.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Final, Protocol, TypeAlias

from klamm.errors import KlammError, NetworkError, ProtocolError
from klamm.net.connection import Connection
from klamm.net.network import Stream
from klamm.protocol.codec import Chunk, Reader
from klamm.protocol.frames import Exchange, exchange_for
from klamm.protocol.schema import Api, RequestT, ResponseT

# A fetch response holds at least one batch, however large, so only the length field bounds it.
MAX_RESPONSE_BYTES: Final = 2**31 - 1
# The rest of a session is for the requests that are under way.
RENEW_AFTER_SHARE: Final = 0.85

_Waiter: TypeAlias = tuple[int, Exchange, asyncio.Future[Any]]


class Ask(Protocol):
    def __call__(
        self, api: Api[RequestT, ResponseT], version: int, request: RequestT
    ) -> asyncio.Future[ResponseT]: ...


# Logs in, and returns the seconds that the session lasts, or None if it has no end.
Login: TypeAlias = Callable[[Ask], Coroutine[Any, Any, float | None]]


class Channel:
    def __init__(self, stream: Stream, client_id: str) -> None:
        # What closed the connection, unless one end simply hung up.
        self.error: Exception | None = None
        self._client_id = client_id
        self._correlation_id = 0
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Waiter] = deque()
        self._held: deque[tuple[list[Chunk], _Waiter | None]] = deque()
        self._pause: asyncio.TimerHandle | None = None
        # When to log in again, and how.
        self._session: tuple[float, Login] | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._connection = Connection(stream, MAX_RESPONSE_BYTES, self._on_frame, self._on_close, asks=True)

    @property
    def is_closed(self) -> bool:
        return self._connection.is_closed

    @property
    def has_unsent(self) -> bool:
        return bool(self._held) or self._connection.has_unsent

    def send(
        self, api: Api[RequestT, ResponseT], version: int, request: RequestT
    ) -> asyncio.Future[ResponseT]:
        """The future fails with NetworkError if the connection closes first."""
        frame = self._frame(api, version, request)
        response: asyncio.Future[ResponseT] = self._loop.create_future()
        self._held.append((frame, (self._correlation_id, exchange_for(api, version), response)))
        self._release()
        return response

    def post(self, api: Api[RequestT, ResponseT], version: int, request: RequestT) -> None:
        """Send a request that gets no response: a Produce with acks=0."""
        self._held.append((self._frame(api, version, request), None))
        self._release()

    async def log_in(self, login: Login) -> None:
        """Log in now, and again ahead of the first request that the session might not cover (KIP-368).

        A broker closes an expired session only when it is used, so an idle channel need not renew.
        """
        began = self._loop.time()
        seconds = await login(self._send_ahead)
        self._session = None if seconds is None else (began + seconds * RENEW_AFTER_SHARE, login)

    def pause(self, seconds: float) -> None:
        """Hold back further requests for this long."""
        if self._pause is not None:
            self._pause.cancel()
        if not self.is_closed:
            self._pause = self._loop.call_later(seconds, self._end_pause)

    def close(self) -> None:
        self._connection.close()

    def _frame(self, api: Api[RequestT, Any], version: int, request: RequestT) -> list[Chunk]:
        if self._connection.is_closed:
            raise NetworkError("The connection is closed.")
        self._correlation_id = (self._correlation_id + 1) % 2**31
        return exchange_for(api, version).write_request(request, self._correlation_id, self._client_id)

    def _send_ahead(
        self, api: Api[RequestT, ResponseT], version: int, request: RequestT
    ) -> asyncio.Future[ResponseT]:
        self._connection.send(self._frame(api, version, request))
        response: asyncio.Future[ResponseT] = self._loop.create_future()
        self._waiting.append((self._correlation_id, exchange_for(api, version), response))
        return response

    def _release(self) -> None:
        if self._pause is not None or self._renewal is not None or not self._held:
            return
        if self._session is not None and self._loop.time() >= self._session[0]:
            self._renewal = self._loop.create_task(self._renew(self._session[1]))
        else:
            self._write_held()

    def _write_held(self) -> None:
        while self._held:
            frame, waiter = self._held.popleft()
            self._connection.send(frame)
            if waiter is not None:
                self._waiting.append(waiter)

    def _end_pause(self) -> None:
        self._pause = None
        self._release()

    async def _renew(self, login: Login) -> None:
        try:
            await self.log_in(login)
        except KlammError as error:
            # The next connection's login tells whether the refusal is for good.
            self._connection.close(error)
        self._renewal = None
        # Even if the new session is due already, or nothing would ever be sent.
        if self._pause is None:
            self._write_held()

    def _on_frame(self, data: bytes, start: int, end: int) -> bool:
        reader = Reader(data, start, end)
        if not self._waiting or self._waiting[0][0] != reader.int32():
            raise ProtocolError("A response came that does not answer the oldest request.")
        _, exchange, future = self._waiting[0]
        response = exchange.read_response(reader)
        self._waiting.popleft()
        if not future.done():
            future.set_result(response)
        return True

    def _on_close(self, error: Exception | None) -> None:
        self.error = error
        if self._pause is not None:
            self._pause.cancel()
        if self._renewal is not None and self._renewal is not asyncio.current_task(self._loop):
            self._renewal.cancel()
        self._waiting.extend(waiter for _, waiter in self._held if waiter is not None)
        self._held.clear()
        while self._waiting:
            _, _, future = self._waiting.popleft()
            if not future.done():
                future.set_exception(NetworkError(str(error or "The connection was closed.")))
