"""A frame of which only the start has come. The rest is received in place. Compiled."""

from io import BytesIO
from typing import Final, final

from klamm.net.network import Stream

# Memory is taken as bytes arrive, so a length alone commits us to little: at most this many times what has
# come, and at most this much more, unless that is less than double.
GROWTH: Final = 64
MAX_AHEAD_BYTES: Final = 4 * 1024 * 1024


@final
class PartialFrame:
    def __init__(self, start: bytes, size: int) -> None:
        self.size = size
        self.filled = self.capacity = len(start)
        # Unlike a bytearray, it hands its contents over as `bytes` without a copy.
        self._buffer = BytesIO(start)

    def receive_from(self, stream: Stream) -> int:
        """Returns what `receive_into` did."""
        if self.filled == self.capacity:
            self.capacity = min(
                self.size, self.filled * GROWTH, max(2 * self.filled, self.filled + MAX_AHEAD_BYTES)
            )
            # Of the exact size. One that grew by itself would be fresh pages for every large frame.
            start, self._buffer = self._buffer.getvalue(), BytesIO(bytes(self.capacity))
            self._buffer.write(start)
        with self._buffer.getbuffer() as whole, whole[self.filled :] as rest:
            count = stream.receive_into(rest)
        self.filled += count
        return count

    def to_bytes(self) -> bytes:
        return self._buffer.getvalue()
