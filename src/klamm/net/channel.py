"""The asking end of a connection: it sends requests, and pairs the responses with them."""

import asyncio
from collections import deque
from typing import Any, Final

from klamm.errors import NetworkError, ProtocolError
from klamm.net.connection import Connection
from klamm.net.network import Stream
from klamm.protocol.codec import Reader
from klamm.protocol.frames import Exchange, exchange_for
from klamm.protocol.schema import Api, RequestT, ResponseT

# A fetch response holds at least one batch, however large, so only the length field bounds it.
MAX_RESPONSE_BYTES: Final = 2**31 - 1


class Channel:
    def __init__(self, stream: Stream, client_id: str) -> None:
        self._client_id = client_id
        self._correlation_id = 0
        self._waiting: deque[tuple[int, Exchange, asyncio.Future[Any]]] = deque()
        self._connection = Connection(stream, MAX_RESPONSE_BYTES, self._on_frame, self._on_close)

    @property
    def is_closed(self) -> bool:
        return self._connection.is_closed

    def send(
        self, api: Api[RequestT, ResponseT], version: int, request: RequestT
    ) -> asyncio.Future[ResponseT]:
        """The future fails with NetworkError if the connection closes first."""
        self.post(api, version, request)
        response: asyncio.Future[ResponseT] = asyncio.get_running_loop().create_future()
        self._waiting.append((self._correlation_id, exchange_for(api, version), response))
        return response

    def post(self, api: Api[RequestT, ResponseT], version: int, request: RequestT) -> None:
        """Send a request that gets no response: a Produce with acks=0."""
        if self._connection.is_closed:
            raise NetworkError("The connection is closed.")
        self._correlation_id = (self._correlation_id + 1) % 2**31
        frame = exchange_for(api, version).write_request(request, self._correlation_id, self._client_id)
        self._connection.send(frame)

    @property
    def has_unsent(self) -> bool:
        return self._connection.has_unsent

    def close(self) -> None:
        self._connection.close()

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
        while self._waiting:
            _, _, future = self._waiting.popleft()
            if not future.done():
                future.set_exception(NetworkError(str(error or "The connection was closed.")))
