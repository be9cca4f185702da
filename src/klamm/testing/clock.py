"""A clock that can skip time without ever showing a wrong one.

Clients stamp records with the real time. To a broker whose clock ran eight days ahead, each new record would
be eight days old. So this clock stays real, and remembers the instants at which time was skipped: whatever
bears an earlier timestamp is older by that much. That holds through failovers and restarts too.
"""

import asyncio

from klamm.broker.clock import SystemClock


class SkippingClock(SystemClock):
    def __init__(self) -> None:
        # When, and how much.
        self._skips: list[tuple[int, int]] = []

    async def skip(self, skipped_ms: int) -> None:
        # The instant has a millisecond to itself, so that every timestamp is clearly before or after.
        self._skips.append((await self._next_ms(), skipped_ms))
        await self._next_ms()

    def span_ms(self, age_ms: int, now_ms: int) -> int:
        for at_ms, skipped_ms in reversed(self._skips):
            since_ms = max(0, now_ms - at_ms)
            if age_ms <= since_ms:
                break
            if age_ms <= since_ms + skipped_ms:
                return since_ms
            age_ms -= skipped_ms
        return age_ms

    async def _next_ms(self) -> int:
        await asyncio.sleep(0.002)
        return self.wall_ms()
