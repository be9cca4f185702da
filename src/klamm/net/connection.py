"""Cuts a stream into length-prefixed frames, and writes frames to it. Compiled.

What a connection holds is bounded: one read or one frame coming in, and going out MAX_UNSENT_BYTES plus
the responses that were already under way. A peer that does not read is not read from. The end that asks
reads regardless, or else each end could wait for the other.
"""

import asyncio
from collections.abc import Callable
from typing import Any, Final, final

from librt.strings import read_i32_be

from klamm.errors import ProtocolError
from klamm.net.budget import FREE_BYTES, Budget
from klamm.net.network import Stream
from klamm.net.partial_frame import PartialFrame
from klamm.protocol.codec import Chunk

# Just under the size from which malloc maps fresh pages for every buffer.
READ_BYTES: Final = 120 * 1024
MAX_UNSENT_BYTES: Final = 256 * 1024
# Well under IOV_MAX.
MAX_BUFFERS_PER_SEND: Final = 512


@final
class Connection:
    """Hands each frame to `on_frame(data, start, end)`, without its length.

    If that returns False, the frame is kept, and offered again after `resume`. If it raises ProtocolError,
    the connection closes. `on_close` is called once, with the error if there was one.
    """

    def __init__(
        self,
        stream: Stream,
        max_frame_bytes: int,
        on_frame: Callable[[bytes, int, int], bool],
        on_close: Callable[[Exception | None], None],
        budget: Budget | None = None,
        *,
        asks: bool = False,
    ) -> None:
        self.is_closed = False
        self.max_frame_bytes = max_frame_bytes
        # What the owner keeps of the frames that it has taken. It counts towards the budget.
        self.lent_bytes = 0
        # Set by any traffic; whoever looks for idle connections clears it.
        self.was_active = True
        self._stream = stream
        self._on_frame = on_frame
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._budget = budget
        self._asks = asks
        self._share = 0
        self._has_advanced = False

        self._data = b""
        self._at = 0
        self._partial: PartialFrame | None = None
        self._is_reading = False
        self._is_delivering = False

        self._unsent: list[Chunk] = []
        self._unsent_bytes = 0
        self._sent_of_first = 0
        self._flush_is_due = False
        self._is_blocked = False
        self._set_reading(True)

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def send(self, chunks: list[Chunk]) -> None:
        """Queue a frame. All that is queued in one turn of the loop leaves in one write."""
        if self.is_closed:
            return
        for chunk in chunks:
            self._unsent.append(chunk)
            self._unsent_bytes += _size(chunk)
        if not (self._is_delivering or self._flush_is_due or self._is_blocked):
            self._flush_is_due = True
            self._loop.call_soon(self.resume)

    def resume(self) -> None:
        """Write what is queued, and offer the frames that wait."""
        self._flush_is_due = False
        if self.is_closed or self._is_delivering:
            return
        self._is_delivering = True
        try:
            if self._is_blocked:
                self._flush()
            self._deliver()
            # While blocked, the socket's next room calls this again, and so frees a frame that is held back.
            if not self._is_blocked:
                self._flush()
            self._is_delivering = False
        except ProtocolError as error:
            # The requests before the bad one were applied, so their answers should still go out.
            self._flush()
            self.close(error)
        finally:
            # After a bug of ours the peer would wait for ever for the answer that is missing.
            if self._is_delivering:
                self.close(None)
        if self._share or self._data or self._partial is not None or self._is_blocked or self.lent_bytes:
            self._account()

    def close(self, error: Exception | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self._data = b""
        self._at = 0
        self._partial = None
        self._unsent.clear()
        self._account()
        self._stream.close()
        # Letting go of the owner frees both at once, without the garbage collector.
        on_close, self._on_close, self._on_frame = self._on_close, _ignore, _ignore
        on_close(error)

    def _account(self) -> None:
        if self._budget is None:
            return
        share = 0
        if not self.is_closed:
            share = (
                len(self._data) + self.lent_bytes + (0 if self._partial is None else self._partial.capacity)
            )
            for chunk in self._unsent:
                share += len(chunk) if isinstance(chunk, (bytes, memoryview)) else 0
        has_advanced, self._has_advanced = self._has_advanced, False
        was_counted, self._share = self._share, share if share > FREE_BYTES else 0
        if was_counted or self._share:
            self._budget.hold(self, self._share, has_advanced=has_advanced)

    def _read(self) -> None:
        partial, data = self._partial, b""
        try:
            if partial is None:
                data = self._stream.receive(READ_BYTES)
            count = len(data) if partial is None else partial.receive_from(self._stream)
        except BlockingIOError:
            self._account()
            return
        except OSError as error:
            self.close(error)
            return
        if not count:
            self._flush()
            self.close(None)
            return
        self.was_active = True
        if partial is not None:
            if partial.filled < partial.size:
                self._account()
                return
            data, self._partial = partial.to_bytes(), None
        elif self._data:
            data = self._data[self._at :] + data
        self._data = data
        self._at = 0
        self.resume()

    def _deliver(self) -> None:
        data = self._data
        while len(data) - self._at >= 4:
            size = int(read_i32_be(data, self._at))
            if not 0 < size <= self.max_frame_bytes:
                raise ProtocolError(
                    f"A frame's length of {size:,} is outside 1 to {self.max_frame_bytes:,}. Check that the "
                    "peer is not using TLS or HTTP on a plaintext port, or raise socket.request.max.bytes "
                    "(before a login, sasl.server.max.receive.size)."
                )
            end = self._at + 4 + size
            if end > len(data):
                self._partial = PartialFrame(data[self._at :], 4 + size)
                self._at = len(data)
                break
            if self._unsent_bytes >= MAX_UNSENT_BYTES:
                self._flush()
                if self.is_closed:
                    return
            is_backed_up = self._unsent_bytes >= MAX_UNSENT_BYTES and not self._asks
            if is_backed_up or not self._on_frame(data, self._at + 4, end):
                self._set_reading(False)
                return
            if self.is_closed:
                return
            self._at = end
            self._has_advanced = True
        if self._at == len(data):
            self._data = b""
            self._at = 0
        self._set_reading(True)

    def _set_reading(self, reading: bool) -> None:
        if reading != self._is_reading and not self.is_closed:
            self._is_reading = reading
            self._stream.watch_readable(self._read if reading else None)

    def _flush(self) -> None:
        try:
            while self._unsent:
                self._drop(self._send_some())
        except BlockingIOError:
            pass
        except OSError as error:
            self.close(error)
        if bool(self._unsent) != self._is_blocked and not self.is_closed:
            self._is_blocked = not self._is_blocked
            self._stream.watch_writable(self.resume if self._is_blocked else None)

    def _send_some(self) -> int:
        buffers: list[bytes | memoryview] = []
        for chunk in self._unsent:
            if isinstance(chunk, (bytes, memoryview)):
                buffers.append(chunk)
                if len(buffers) == MAX_BUFFERS_PER_SEND:
                    break
            elif buffers:
                break
            else:
                return self._stream.send_region(chunk, self._sent_of_first)
        if self._sent_of_first:
            buffers[0] = memoryview(buffers[0])[self._sent_of_first :]
        return self._stream.send(buffers, len(buffers) < len(self._unsent))

    def _drop(self, sent: int) -> None:
        self.was_active = True
        self._unsent_bytes -= sent
        if not self._unsent_bytes:
            self._unsent.clear()
            self._sent_of_first = 0
            return
        sent += self._sent_of_first
        done = 0
        while sent >= _size(self._unsent[done]):
            sent -= _size(self._unsent[done])
            done += 1
        del self._unsent[:done]
        self._sent_of_first = sent


def _ignore(*_: object) -> Any:
    pass


def _size(chunk: Chunk) -> int:
    return len(chunk) if isinstance(chunk, (bytes, memoryview)) else chunk.size
