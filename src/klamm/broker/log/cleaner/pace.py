"""Cleaning shares the event loop with requests. It works in short slices, and waits on the disk's threads.

A slice is measured in work rather than time, since the loop's clock counts only whole milliseconds.
"""

import asyncio
from collections.abc import Callable
from typing import Final, TypeVar

from klamm.broker.log.log import Log

T = TypeVar("T")

# In records. Compiled, a slice takes about a fifth of a millisecond.
SLICE_WORK: Final = 400
BATCH_WORK: Final = 12
BYTES_PER_WORK: Final = 1024


class Interrupted(Exception):
    """The log has changed beneath the cleaning. What was swapped in so far stays."""


class Pace:
    def __init__(self, log: Log, bytes_per_second: float) -> None:
        self._log = log
        self._truncations = log.contents.truncations.count
        self._bytes_per_second = bytes_per_second
        self._now = asyncio.get_running_loop().time
        self._paid_until = self._now()
        self._work = 0
        # The first offset whose segment the cleaning still needs.
        self.needs_from = log.end_offset

    def is_spent(self, work: int) -> bool:
        """Count some work. If this says so, `pause`."""
        self._work += work
        return self._work >= SLICE_WORK

    async def pause(self) -> None:
        await asyncio.sleep(0)
        self.resume()

    async def run(self, work: Callable[[], T], io_bytes: int = 0) -> T:
        """Wait for the disk, or for a codec, which lets go of the GIL too."""
        self._paid_until = max(self._paid_until, self._now()) + io_bytes / self._bytes_per_second
        try:
            result = await self._log.contents.files.disk.run(work)
        except OSError:
            self.resume()
            raise
        if self._paid_until > self._now():
            await asyncio.sleep(self._paid_until - self._now())
        self.resume()
        return result

    def resume(self) -> None:
        """Call it after every wait."""
        log, contents = self._log, self._log.contents
        if (
            log.failure is not None
            or contents.truncations.count != self._truncations
            or contents.segments[0].base_offset > self.needs_from
            or "compact" not in log.config.cleanup_policy
        ):
            raise Interrupted
        self._work = 0
