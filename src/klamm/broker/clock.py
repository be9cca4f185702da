"""Wall time, for what is stored: record timestamps, retention and expiry.

Timeouts never use it. They run on the event loop's monotonic time, which does not step back.
"""

import time
from typing import Protocol


class Clock(Protocol):
    def wall_ms(self) -> int:
        """Milliseconds since 1970."""


class SystemClock:
    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000
