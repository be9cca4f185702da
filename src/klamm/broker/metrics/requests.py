"""Counts and times requests, by standing in front of their handlers.

No label is a client's own text: each is the name of an API, of an error, or of a topic that exists.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterator
from functools import cache, partial
from time import perf_counter
from typing import Any, Final, get_args, get_type_hints

from klamm import errors
from klamm.broker.api.context import Call, Services
from klamm.broker.api.fetch import replica_id_of
from klamm.broker.api.routes import Route, Routes
from klamm.broker.metadata.delta import Delta
from klamm.broker.metadata.image import Image
from klamm.broker.metrics.series import Durations, Family, counter
from klamm.protocol.messages.fetch import FetchRequest, FetchResponse
from klamm.protocol.messages.produce import ProduceRequest
from klamm.protocol.schema import Message, Struct

# Kafka's metrics tell these from consumers' fetches too.
FOLLOWER_FETCH: Final = "FetchFollower"

_ERROR_NAMES: Final = {
    kind.code: kind.name
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.KafkaError) and "code" in vars(kind)
}


class Requests:
    def __init__(self) -> None:
        self._received: Counter[str] = Counter()
        self._durations: defaultdict[str, Durations] = defaultdict(Durations)
        self._errors: Counter[tuple[str, int]] = Counter()
        self._bytes_in: Counter[str] = Counter()
        self._bytes_out: Counter[str] = Counter()
        self._bytes_to_followers = 0

    def around(self, routes: Routes) -> Routes:
        return {key: route._replace(handle=partial(self._handle, route)) for key, route in routes.items()}

    def forget_deleted_topics(self, delta: Delta) -> None:
        for topic in delta.deleted:
            del self._bytes_in[topic.name], self._bytes_out[topic.name]

    def families(self) -> Iterator[Family]:
        def by(label: str, name: str, help: str, counts: Counter[str]) -> Family:
            return Family("counter", name, help, (label,), {(key,): n for key, n in counts.items()})

        yield by("api", "klamm_requests", "Requests received.", self._received)
        failed = {(api, _ERROR_NAMES.get(code, str(code))): n for (api, code), n in self._errors.items()}
        yield Family("counter", "klamm_request_errors", "Error codes in responses.", ("api", "error"), failed)
        yield Family(
            "histogram",
            "klamm_request_duration_seconds",
            "From a decoded request to its response, waits included.",
            ("api",),
            {(api,): durations for api, durations in self._durations.items()},
        )
        yield by("topic", "klamm_topic_received_bytes", "Batches that producers sent.", self._bytes_in)
        yield by("topic", "klamm_topic_sent_bytes", "Batches that consumers were sent.", self._bytes_out)
        yield counter(
            "klamm_replication_sent_bytes", "Batches that followers were sent.", self._bytes_to_followers
        )

    def _handle(self, route: Route, broker: Services, request: Any, call: Call) -> Any:
        api = route.api.name
        if isinstance(request, ProduceRequest):
            self._count_produced(broker.metadata.image, request)
        elif isinstance(request, FetchRequest) and replica_id_of(request) >= 0:
            api = FOLLOWER_FETCH
        self._received[api] += 1
        began = perf_counter()
        answer = route.handle(broker, request, call)
        # The dispatcher treats futures and coroutines differently, so each must stay what it is.
        if answer is None or isinstance(answer, Message):
            self._note(broker, api, began, answer)
        elif isinstance(answer, asyncio.Future):
            answer.add_done_callback(partial(self._note_future, broker, api, began))
        else:
            return self._note_awaited(broker, api, began, answer)
        return answer

    def _note_future(self, broker: Services, api: str, began: float, answer: "asyncio.Future[Any]") -> None:
        if not answer.cancelled() and answer.exception() is None:
            self._note(broker, api, began, answer.result())

    async def _note_awaited(self, broker: Services, api: str, began: float, answer: Awaitable[Any]) -> Any:
        response = await answer
        self._note(broker, api, began, response)
        return response

    def _note(self, broker: Services, api: str, began: float, response: Message | None) -> None:
        self._durations[api].add(perf_counter() - began)
        if response is not None:
            self._count_errors(api, response)
        if isinstance(response, FetchResponse):
            self._count_fetched(broker.metadata.image, api, response)

    def _count_errors(self, api: str, struct: Struct) -> None:
        codes, lists = _places_of_errors(type(struct))
        for field in codes:
            if code := getattr(struct, field):
                self._errors[api, code] += 1
        for field in lists:
            for item in getattr(struct, field) or ():
                self._count_errors(api, item)

    def _count_produced(self, image: Image, request: ProduceRequest) -> None:
        for topic in request.topic_data:
            name = topic.name or image.topic_names.get(topic.topic_id, "")
            if name in image.topics:
                for data in topic.partition_data:
                    self._bytes_in[name] += 0 if data.records is None else data.records.size

    def _count_fetched(self, image: Image, api: str, response: FetchResponse) -> None:
        for topic in response.responses:
            size = sum(data.records.size for data in topic.partitions if data.records is not None)
            name = topic.topic or image.topic_names.get(topic.topic_id, "")
            if api == FOLLOWER_FETCH:
                self._bytes_to_followers += size
            elif name in image.topics:
                self._bytes_out[name] += size


@cache
def _places_of_errors(kind: type[Struct]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The fields that are error codes, and those that are lists with error codes somewhere inside."""

    def has_errors(hint: Any) -> bool:
        if isinstance(hint, type) and issubclass(hint, Struct):
            return any(_places_of_errors(hint))
        return any(map(has_errors, get_args(hint)))

    hints = get_type_hints(kind)
    codes = tuple(field for field in kind.__struct_fields__ if field.endswith("error_code"))
    lists = tuple(field for field in kind.__struct_fields__ if any(map(has_errors, get_args(hints[field]))))
    return codes, lists
