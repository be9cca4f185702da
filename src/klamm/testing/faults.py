"""Faults in the requests of clients. They stand in front of the brokers' handlers, on the brokers' loop."""

import asyncio
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any, Final

from klamm import errors
from klamm.broker.api.context import Call, Services
from klamm.broker.api.refusals import refusal
from klamm.broker.api.routes import ROUTES, Route
from klamm.errors import FetchSessionIdNotFound, InvalidFetchSessionEpoch, KafkaError, ProtocolError
from klamm.protocol.messages.describe_log_dirs import DescribeLogDirsRequest, DescribeLogDirsResult
from klamm.protocol.messages.fetch import FetchRequest, FetchResponse
from klamm.protocol.messages.metadata import MetadataRequest
from klamm.protocol.messages.produce import ProduceRequest
from klamm.protocol.schema import Message

# The client ids under which brokers call each other.
_BROKERS: Final = ("klamm-replica-", "klamm-transactions-")
_APIS: Final = [route.api.name for route in ROUTES.values()]
_ERRORS: Final = {
    kind.name: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, KafkaError) and "code" in vars(kind)
}


@dataclass
class _Fault:
    # The call that asked for it.
    description: str
    api: str
    remaining: float
    # With neither an error nor a delay, the response is dropped.
    error: KafkaError | None = None
    seconds: float | None = None
    has_fired: bool = False

    def fire(self) -> None:
        self.remaining -= 1
        self.has_fired = True


class Faults:
    def __init__(self) -> None:
        self.routes = {key: r._replace(handle=partial(self._intercept, r)) for key, r in ROUTES.items()}
        # Failures and dropped responses, which take turns in the order in which they were asked for.
        self._queued: list[_Fault] = []
        self._delays: dict[str, _Fault] = {}
        self._cleared = asyncio.Event()

    async def fail_next(self, api: str, error: str | type[KafkaError], times: int) -> None:
        if isinstance(error, type) and issubclass(error, KafkaError):
            error = error.name
        _check_name("error", error, _ERRORS)
        failure = _ERRORS[error]("A test asked for this error, with fail_next.")
        self._queue(_Fault(f"fail_next({api!r}, error={error!r})", api, times, failure))

    async def drop_next_response(self, api: str, times: int) -> None:
        self._queue(_Fault(f"drop_next_response({api!r})", api, times))

    async def delay(self, api: str, seconds: float) -> None:
        _check_name("API", api, _APIS)
        if not 0 <= seconds < math.inf:
            raise ValueError(f"seconds must be 0 or more, not {seconds!r}.")
        self._delays[api] = _Fault(f"delay({api!r}, seconds={seconds})", api, math.inf, seconds=seconds)

    async def clear(self) -> None:
        self._queued.clear()
        self._delays.clear()
        self._cleared.set()
        self._cleared = asyncio.Event()

    def unfired(self) -> list[str]:
        return [fault.description for fault in [*self._queued, *self._delays.values()] if not fault.has_fired]

    def _queue(self, fault: _Fault) -> None:
        _check_name("API", fault.api, _APIS)
        if not isinstance(fault.remaining, int) or fault.remaining < 1:
            raise ValueError(f"times must be 1 or more, not {fault.remaining!r}.")
        self._queued.append(fault)

    def _intercept(self, route: Route, broker: Services, request: Any, call: Call) -> Any:
        if not (self._queued or self._delays) or call.client_id.startswith(_BROKERS):
            return route.handle(broker, request, call)
        name = route.api.name
        fault = next((fault for fault in self._queued if fault.api == name and fault.remaining), None)
        if isinstance(request, ProduceRequest) and request.acks == 0:
            return _without_response(route, broker, request, call, fault)
        if fault is None and name not in self._delays:
            return route.handle(broker, request, call)
        if fault is not None and fault.error is not None and not _can_carry(request, fault.error, broker):
            if isinstance(request, FetchRequest) and request.session_epoch > 0:
                # The client will ask again, naming its partitions.
                return FetchResponse(error_code=FetchSessionIdNotFound.code)
            fault = None
        if fault is not None:
            fault.fire()
        if delay := self._delays.get(name):
            delay.fire()
        return _respond(route, broker, request, call, fault, delay, self._cleared)


async def _respond(
    route: Route,
    broker: Services,
    request: Any,
    call: Call,
    fault: _Fault | None,
    delay: _Fault | None,
    cleared: asyncio.Event,
) -> Any:
    if fault is not None and fault.error is not None:
        response = await _refuse(route, broker, request, call, fault.error)
    else:
        response = await _handle(route, broker, request, call)
    if delay is not None:
        with suppress(TimeoutError):
            await asyncio.wait_for(cleared.wait(), delay.seconds)
    if fault is not None and fault.error is None:
        # A broker closes the connection of a request that is given up.
        raise asyncio.CancelledError
    return response


async def _handle(route: Route, broker: Services, request: Any, call: Call) -> Any:
    answer: Any = route.handle(broker, request, call)
    return answer if isinstance(answer, Message) else await answer


def _without_response(route: Route, broker: Services, request: Any, call: Call, fault: _Fault | None) -> None:
    """All that a producer with acks=0 can notice is that its connection closes."""
    if fault is None or fault.error is None:
        route.handle(broker, request, call)
    if fault is not None:
        fault.fire()
        raise ProtocolError(f"A test asked for {fault.description}.")


def _is_session_error(error: KafkaError) -> bool:
    return isinstance(error, FetchSessionIdNotFound | InvalidFetchSessionEpoch)


def _can_carry(request: Any, error: KafkaError, broker: Services) -> bool:
    """Whether the response will list anything to put the error on."""
    if isinstance(request, FetchRequest):
        return _is_session_error(error) or (bool(request.topics) and request.session_epoch <= 0)
    if isinstance(request, MetadataRequest):
        return bool(broker.metadata.image.topics if request.topics is None else request.topics)
    return True


async def _refuse(route: Route, broker: Services, request: Any, call: Call, error: KafkaError) -> Any:
    if isinstance(request, MetadataRequest):
        # Clients need the brokers even so.
        request.allow_auto_topic_creation = False
        response = await _handle(route, broker, request, call)
        for topic in response.topics:
            topic.error_code, topic.partitions = error.code, []
        return response
    if isinstance(request, FetchRequest) and _is_session_error(error):
        return FetchResponse(error_code=error.code)
    response = refusal(route.api, request, error)
    if isinstance(request, FetchRequest):
        # That one is for the session, and would hide the partitions' errors.
        response.error_code = 0
    elif isinstance(request, DescribeLogDirsRequest):
        response.results = [DescribeLogDirsResult(error.code, broker.config.data_dir)]
    return response


def _check_name(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        by_letters = {_letters(each): each for each in known}
        (nearest,) = get_close_matches(_letters(str(name)), by_letters, n=1, cutoff=0)
        raise ValueError(f"There is no {what} {name!r}. Did you mean {by_letters[nearest]!r}?")


def _letters(name: str) -> str:
    return name.lower().replace("_", "")
