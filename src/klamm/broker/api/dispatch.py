"""One client's connection: its requests are applied, and answered, in the order in which they came.

While an answer is outstanding the next request waits, as in Kafka, with one exception. A Produce that waits
for replicas or for the disk has been applied already, so further ones may be applied behind it. That is
how a producer's requests in flight come to share one round of replication, or one sync.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from klamm.broker.api.api_versions import refuse_version
from klamm.broker.api.context import Call, Services
from klamm.broker.api.routes import Routes
from klamm.errors import ProtocolError
from klamm.net.connection import Connection
from klamm.net.network import Stream
from klamm.protocol.codec import Reader
from klamm.protocol.frames import API_VERSIONS_KEY, Exchange, RequestHeader, exchange_for
from klamm.protocol.schema import Message

logger = logging.getLogger(__name__)

PRODUCE_KEY: Final = 0
MAX_PRODUCES_IN_FLIGHT: Final = 64


class _Outstanding:
    def __init__(self, answer: Any, exchange: Exchange, correlation_id: int) -> None:
        # A response, or the future of one.
        self.answer = answer
        self.exchange = exchange
        self.correlation_id = correlation_id


class Dispatcher:
    def __init__(
        self,
        broker: Services,
        routes: Routes,
        stream: Stream,
        start_task: Callable[[Any], "asyncio.Task[Any]"],
        on_close: Callable[["Dispatcher"], None],
    ) -> None:
        self._broker = broker
        self._routes = routes
        self._host = stream.peer_host
        self._start_task = start_task
        self._on_close = on_close
        self._outstanding: deque[_Outstanding] = deque()
        self._only_produces = True
        self.connection = Connection(stream, broker.config.socket_request_max_bytes, self._take, self._closed)

    @property
    def is_waiting(self) -> bool:
        return bool(self._outstanding)

    def _take(self, data: bytes, start: int, end: int) -> bool:
        reader = Reader(data, start, end)
        header = RequestHeader(reader)
        key, version = header.api_key, header.version
        if self._outstanding and not (
            key == PRODUCE_KEY and self._only_produces and len(self._outstanding) < MAX_PRODUCES_IN_FLIGHT
        ):
            return False

        route = self._routes.get(key)
        if route is None:
            raise ProtocolError(f"API {key} is not served.")
        answer: Any
        if key == API_VERSIONS_KEY and version not in route.api.versions:
            exchange, answer = exchange_for(route.api, 0), refuse_version()
        else:
            exchange = exchange_for(route.api, version)
            call = Call(version, header.client_id, self._host)
            answer = route.handle(self._broker, exchange.read_request(reader), call)

        if answer is None:
            return True
        if not isinstance(answer, Message):
            if not isinstance(answer, asyncio.Future):
                answer = self._start_task(answer)
            answer.add_done_callback(self._answered)
        elif not self._outstanding:
            self.connection.send(exchange.write_response(answer, header.correlation_id))
            return True
        # One that is a task has not been applied yet: it is asking a transaction coordinator.
        self._only_produces = key == PRODUCE_KEY and not isinstance(answer, asyncio.Task)
        self._outstanding.append(_Outstanding(answer, exchange, header.correlation_id))
        return True

    def _answered(self, future: "asyncio.Future[Any]") -> None:
        if future.cancelled():
            self.connection.close(None)
            return
        error = future.exception()
        if error is not None:
            logger.error("A request from %s failed. This is a bug in Klamm.", self._host, exc_info=error)
            self.connection.close(None)
        if not self._outstanding:
            return
        try:
            self._send_ready()
        except ProtocolError as unsendable:
            self.connection.close(unsendable)
        self.connection.resume()

    def _send_ready(self) -> None:
        while self._outstanding:
            first = self._outstanding[0]
            response = first.answer
            if not isinstance(response, Message):
                if not response.done() or response.cancelled():
                    return
                response = response.result()
            self._outstanding.popleft()
            self.connection.send(first.exchange.write_response(response, first.correlation_id))

    def _closed(self, error: Exception | None) -> None:
        if isinstance(error, ProtocolError):
            logger.info("Closed the connection from %s: %s", self._host, error)
        while self._outstanding:
            answer = self._outstanding.popleft().answer
            if isinstance(answer, asyncio.Future) and not isinstance(answer, asyncio.Task):
                answer.cancel()
        self._on_close(self)
