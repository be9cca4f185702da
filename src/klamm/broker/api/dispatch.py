"""One client's connection: its requests are applied, and answered, in the order in which they came.

While an answer is outstanding the next request waits, as in Kafka, with one exception. A Produce that waits
for replicas or for the disk has been applied already, so further ones may be applied behind it. That is
how a producer's requests in flight come to share one round of replication, or one sync.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Final, final

from msgspec import Struct

from klamm.broker.api.api_versions import refuse_version
from klamm.broker.api.context import Call, Services
from klamm.broker.api.login_gate import LoginGate
from klamm.broker.api.routes import Routes
from klamm.broker.api.throttling import COSTLY_SECONDS, SlowLane, Throttle, fetched_bytes
from klamm.broker.config.listener import ListenerConfig
from klamm.broker.security.login import Login
from klamm.broker.security.quotas import Meter, Quotas
from klamm.errors import ProtocolError
from klamm.net.budget import Budget
from klamm.net.connection import Connection
from klamm.net.network import Stream
from klamm.protocol.codec import Reader
from klamm.protocol.frames import API_VERSIONS_KEY, Exchange, RequestHeader, exchange_for
from klamm.protocol.messages import fetch, join_group, produce, sync_group
from klamm.protocol.schema import Message

logger = logging.getLogger(__name__)

PRODUCE_KEY: Final = produce.API.key
FETCH_KEY: Final = fetch.API.key
MAX_PRODUCES_IN_FLIGHT: Final = 64
# About how much more a request takes as objects than on the wire, unless it is mostly opaque bytes.
GROWTH_AS_OBJECTS: Final = 16
_MOSTLY_BYTES: Final = (PRODUCE_KEY, join_group.API.key, sync_group.API.key)


class Shared(Struct, frozen=True):
    """What all of a broker's connections have in common."""

    broker: Services
    routes: Routes
    budget: Budget
    quotas: Quotas
    slow_lane: SlowLane
    decoy_key: bytes
    start_task: Callable[[Any], "asyncio.Task[Any]"]


@final
class _Outstanding:
    def __init__(
        self,
        answer: Any,
        exchange: Exchange,
        correlation_id: int,
        held_bytes: int,
        throttle_ms: int,
        fetch_meter: Meter | None,
    ) -> None:
        # A response, or the future of one.
        self.answer = answer
        self.exchange = exchange
        self.correlation_id = correlation_id
        self.held_bytes = held_bytes
        # A Produce is metered as it comes, and a Fetch by what it is given.
        self.throttle_ms = throttle_ms
        self.fetch_meter = fetch_meter


class Dispatcher:
    def __init__(
        self,
        shared: Shared,
        listener: ListenerConfig,
        stream: Stream,
        principal: str,
        on_close: Callable[["Dispatcher", Exception | None], None],
    ) -> None:
        self.listener = listener
        self.host = stream.peer_host
        self._shared = shared
        self._broker = broker = shared.broker
        self._routes = shared.routes
        self._quotas = shared.quotas
        self._stopwatch = broker.clock.stopwatch
        self._principal = principal
        self._on_close = on_close
        self._outstanding: deque[_Outstanding] = deque()
        self._only_produces = True
        self.connection = Connection(
            stream,
            broker.config.socket_request_max_bytes,
            self._take if listener.sasl is None else self._take_at_gate,
            self._closed,
            shared.budget,
        )
        self._throttle = Throttle(shared.quotas, shared.slow_lane, self.connection.resume)
        self._gate: LoginGate | None = None
        if listener.sasl is not None:
            login = Login(listener.sasl, lambda: broker.metadata.image, shared.decoy_key)
            self._gate = LoginGate(broker.config, listener.sasl, login, self.connection)

    @property
    def is_waiting(self) -> bool:
        return bool(self._outstanding)

    @property
    def lacks_login(self) -> bool:
        return self._gate is not None and self._gate.login.user is None

    def _take_at_gate(self, data: bytes, start: int, end: int) -> bool:
        gate = self._gate
        assert gate is not None
        if gate.is_refusing:
            return False
        if gate.expects_bare_message:
            gate.take_bare(data[start:end])
        else:
            reader = Reader(data, start, end)
            header = RequestHeader(reader)
            if gate.lets_by(header.api_key):
                return self._take(data, start, end)
            if self._outstanding:
                return False
            gate.take(header, reader)
        if gate.login.user is not None:
            self._principal = f"User:{gate.login.user}"
        return True

    def _take(self, data: bytes, start: int, end: int) -> bool:
        throttle = self._throttle
        if throttle.is_waiting():
            return False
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
        meter: Meter | None = None
        throttle_ms = 0
        if key == API_VERSIONS_KEY and version not in route.api.versions:
            exchange, answer = exchange_for(route.api, 0), refuse_version()
        else:
            began = self._stopwatch()
            exchange = exchange_for(route.api, version)
            request = exchange.read_request(reader)
            if self._quotas.are_set and key in (PRODUCE_KEY, FETCH_KEY):
                meter = throttle.meter(request, self._principal, header.client_id)
                if throttle.is_waiting():
                    return False
                if meter is not None and key == PRODUCE_KEY:
                    throttle_ms = throttle.spend(meter, end - start)
                    meter = None
            call = Call(version, header.client_id, self.host, self.listener.name, self._principal)
            answer = route.handle(self._broker, request, call)
            if (cost := self._stopwatch() - began) > COSTLY_SECONDS:
                throttle.charge(request, cost)
            else:
                self._shared.slow_lane.has_company = True

        if answer is None:
            return True
        is_ready = isinstance(answer, Message)
        if is_ready and not (self._outstanding or throttle_ms or meter):
            self.connection.send(exchange.write_response(answer, header.correlation_id))
            return True
        held_bytes = 0
        if not is_ready:
            if not isinstance(answer, asyncio.Future):
                answer = self._shared.start_task(answer)
            answer.add_done_callback(self._answered)
            # A Produce that is a task has not been applied yet: it is asking a transaction coordinator.
            self._only_produces = key == PRODUCE_KEY and not isinstance(answer, asyncio.Task)
            if not self._only_produces:
                held_bytes = (end - start) * (1 if key in _MOSTLY_BYTES else GROWTH_AS_OBJECTS)
                self.connection.lent_bytes += held_bytes
        self._outstanding.append(
            _Outstanding(answer, exchange, header.correlation_id, held_bytes, throttle_ms, meter)
        )
        if is_ready:
            self._send_ready()
        return True

    def _answered(self, future: "asyncio.Future[Any]") -> None:
        if future.cancelled():
            self.connection.close(None)
            return
        error = future.exception()
        if error is not None:
            logger.error("A request from %s failed. This is a bug in Klamm.", self.host, exc_info=error)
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
            response: Any = first.answer
            if isinstance(response, asyncio.Future):
                if not response.done() or response.cancelled():
                    return
                response = response.result()
            self._outstanding.popleft()
            self.connection.lent_bytes -= first.held_bytes
            if first.fetch_meter is not None:
                response.throttle_time_ms = self._throttle.spend(first.fetch_meter, fetched_bytes(response))
            elif first.throttle_ms:
                response.throttle_time_ms = first.throttle_ms
            self.connection.send(first.exchange.write_response(response, first.correlation_id))

    def _closed(self, error: Exception | None) -> None:
        self._throttle.close()
        while self._outstanding:
            answer = self._outstanding.popleft().answer
            if isinstance(answer, asyncio.Future) and not isinstance(answer, asyncio.Task):
                answer.cancel()
        self._on_close(self, error)
