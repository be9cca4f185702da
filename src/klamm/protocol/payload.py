"""Record bytes inside a message. They are most of the traffic, so the codec never copies them."""

from typing import Final, Protocol


class Span:
    """A stretch of a `bytes` object. Compiled code indexes `bytes` far faster than a memoryview."""

    def __init__(self, data: bytes, start: int = 0, end: int | None = None) -> None:
        self.data = data
        self.start = start
        self.end = len(data) if end is None else end
        self.size = self.end - start

    def to_bytes(self) -> bytes:
        return self.data[self.start : self.end]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Span) and self.to_bytes() == other.to_bytes()

    def __repr__(self) -> str:
        return f"<{self.size} bytes of records>"


EMPTY: Final = Span(b"")


class Region(Protocol):
    """A stretch of a file, which stays there until it is sent.

    Both methods raise OSError if the file was truncated since the region was chosen.
    """

    size: int

    def read(self, skip: int, count: int) -> bytes:
        """Copy `count` bytes, from `skip` bytes into the region."""

    def send_to(self, descriptor: int, skip: int) -> int:
        """Send what the socket takes of the region after its first `skip` bytes, and return how much."""
