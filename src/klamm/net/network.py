"""The network as Klamm sees it. `sockets.py` is the real one; a simulator hands in its own."""

from collections.abc import Callable, Sequence
from typing import Protocol

from klamm.net.address import Address
from klamm.protocol.payload import Region


class Stream(Protocol):
    """One end of a connection. A call that would wait raises BlockingIOError, one that fails OSError."""

    peer_host: str

    def receive(self, limit: int) -> bytes:
        """Up to `limit` bytes, or none once the peer has closed."""

    def receive_into(self, buffer: memoryview) -> int:
        """The same into a buffer. Returns how many."""

    def send(self, buffers: Sequence[bytes | memoryview], more: bool) -> int:
        """Send what fits, and return how much. With `more`, another send follows at once."""

    def send_region(self, region: Region, skip: int) -> int: ...

    def watch_readable(self, callback: Callable[[], None] | None) -> None:
        """Call back for as long as `receive` would not block. None stops that."""

    def watch_writable(self, callback: Callable[[], None] | None) -> None: ...

    def close(self) -> None: ...


class Listener(Protocol):
    # With the port that was picked, if 0 was asked for.
    address: Address

    def accept(self, on_stream: Callable[[Stream], None]) -> None:
        """Start handing over connections. Those that came earlier have waited."""

    def close(self) -> None:
        """May be called twice."""


class Network(Protocol):
    def listen(self, address: Address) -> Listener:
        """Raises OSError if the address cannot be had."""

    async def connect(self, address: Address) -> Stream: ...
