"""Makes one connection wait: when it is over its quota, or when its requests hold up everybody else's."""

import asyncio
from collections.abc import Callable
from typing import Any, Final

from klamm.broker.api.fetch import replica_id_of
from klamm.broker.config.values import INT32_MAX
from klamm.broker.metadata.quotas import FETCH_RATE, PRODUCE_RATE
from klamm.broker.security.quotas import Meter, Quotas
from klamm.protocol.messages.fetch import FetchRequest, FetchResponse

# Ordinary requests take under a millisecond. One that is built to be costly can take hundreds.
COSTLY_SECONDS: Final = 0.03
# So that a machine which was suspended during a request does not punish the client for that.
MAX_CHARGED_SECONDS: Final = 0.5


class SlowLane:
    """Connections whose last request was costly take turns, and leave half of the time to any others."""

    def __init__(self) -> None:
        # Whether an ordinary request has come since the last costly one.
        self.has_company = False
        self._free_at = 0.0

    def next_turn(self, cost: float, now: float) -> float:
        share = 2 if self.has_company else 1
        self._free_at = max(self._free_at, now) + share * min(cost, MAX_CHARGED_SECONDS)
        self.has_company = False
        return self._free_at


class Throttle:
    def __init__(self, quotas: Quotas, slow_lane: SlowLane, resume: Callable[[], None]) -> None:
        self._timer: asyncio.TimerHandle | None = None
        self._quotas = quotas
        self._slow_lane = slow_lane
        self._resume = resume
        self._loop = asyncio.get_running_loop()
        self._until = 0.0
        self._has_been_metered = False

    def is_waiting(self) -> bool:
        """Meanwhile the connection's requests stay unread."""
        return self._timer is not None

    def meter(self, request: Any, principal: str, client_id: str) -> Meter | None:
        """For a Produce or a Fetch. If it `is_waiting` afterwards, so must the request."""
        if _is_from_follower(request):
            return None
        is_fetch = isinstance(request, FetchRequest)
        now = self._loop.time()
        user = principal.partition(":")[2]
        meter = self._quotas.meter(FETCH_RATE if is_fetch else PRODUCE_RATE, user, client_id, now)
        if meter is None:
            return None
        if is_fetch:
            request.max_bytes = min(request.max_bytes, meter.fetch_bytes(now))
        # Otherwise a new connection would be a way out of debt.
        if not self._has_been_metered:
            self._has_been_metered = True
            self._wait_until(now + meter.spend(0, now))
        return meter

    def spend(self, meter: Meter, count: int) -> int:
        """Returns the milliseconds that the client is to be told to wait."""
        now = self._loop.time()
        seconds = min(meter.spend(count, now), INT32_MAX // 1000)
        self._wait_until(now + seconds)
        return int(seconds * 1000)

    def charge(self, request: object, seconds: float) -> None:
        if not _is_from_follower(request):
            # The loop's time is that of the start of its turn.
            self._wait_until(self._slow_lane.next_turn(seconds, self._loop.time()))

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _wait_until(self, time: float) -> None:
        if time > max(self._until, self._loop.time()):
            self.close()
            self._until = time
            self._timer = self._loop.call_at(time, self._end_wait)

    def _end_wait(self) -> None:
        self._timer = None
        self._resume()


def _is_from_follower(request: object) -> bool:
    """Holding one back would slow every producer, and could cost it its place in the ISR."""
    return isinstance(request, FetchRequest) and replica_id_of(request) >= 0


def fetched_bytes(response: FetchResponse) -> int:
    return sum(
        partition.records.size
        for topic in response.responses
        for partition in topic.partitions
        if partition.records is not None
    )
