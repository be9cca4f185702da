"""Wall time, for what is stored: record timestamps, retention and expiry.

Timeouts never use it. They run on the event loop's monotonic time, which does not step back.
"""

import time
from typing import Protocol


class Clock(Protocol):
    def wall_ms(self) -> int:
        """Milliseconds since 1970."""

    def span_ms(self, age_ms: int, now_ms: int) -> int:
        """How far back a timestamp must lie from `now_ms` to be this old.

        As far, unless a test has skipped some time. Its clock cannot just run ahead, as clients go on
        stamping records with the real time.
        """

    def stopwatch(self) -> float:
        """Seconds from some fixed moment. Unlike the loop's time, it goes on during a turn of the loop."""


class SystemClock:
    stopwatch = staticmethod(time.perf_counter)

    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def span_ms(self, age_ms: int, now_ms: int) -> int:
        return age_ms
