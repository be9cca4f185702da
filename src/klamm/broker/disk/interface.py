"""What the broker asks of a disk. Every call may raise OSError.

A write survives the process once it returns, and a power cut only once its file is synced. A new, renamed
or removed name survives a power cut only once its directory is synced.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")


class File(Protocol):
    """An open file. It closes with its last reference, so a descriptor is never reused beneath a holder."""

    def size(self) -> int: ...

    def read(self, position: int, count: int) -> bytes:
        """Fewer than `count` bytes only at the end of the file."""

    def read_cached(self, position: int, count: int) -> bytes | None:
        """As `read`, but None where that would wait for the disk. A system that cannot tell just reads."""

    def is_cached(self, position: int, count: int) -> bool:
        """Whether these bytes of the file can be sent without waiting. True if the system cannot tell."""

    def load(self, position: int, count: int) -> None:
        """Wait until these bytes, as far as the file has them, are in the page cache."""

    def write(self, buffers: Sequence[bytes | memoryview], position: int, size: int) -> None:
        """Write all `size` bytes of the buffers. If this raises, some of them may be in the file."""

    def truncate(self, size: int) -> None: ...

    def sync(self) -> None: ...

    def send_to(self, descriptor: int, position: int, count: int) -> int:
        """Send what a non-blocking socket takes, and return how much. BlockingIOError if it is full."""


class Disk(Protocol):
    # How many files are worth keeping open.
    max_open_files: int

    def open(self, path: str) -> File: ...

    def create(self, path: str) -> File:
        """Open a file as empty, whether or not it exists."""

    def exists(self, path: str) -> bool: ...

    def list_directory(self, path: str) -> list[str]:
        """The names in a directory, sorted."""

    def make_directory(self, path: str) -> None: ...

    def sync_directory(self, path: str) -> None: ...

    def rename(self, path: str, new_path: str) -> None:
        """Give a file or directory another name in the same directory, replacing a file of that name."""

    def remove(self, path: str) -> None:
        """Remove a file, or a directory with all that is in it."""

    def lock(self, path: str) -> bool:
        """Hold a lock file until `unlock` or the end of the process. False if somebody else holds it."""

    def unlock(self, path: str) -> None: ...

    def boot_id(self) -> str | None:
        """A name that changes whenever the page cache is lost, or None if the system has none."""

    def space(self, path: str) -> tuple[int, int]:
        """Total and usable bytes."""

    def run(self, work: Callable[[], T], *, is_bulk: bool = False) -> asyncio.Future[T]:
        """Do work that waits for the disk, away from the event loop and in no promised order.

        Loading old records and removing files `is_bulk`. However much of that waits, other work does not.
        """

    def close(self) -> None:
        """Wait for the work that is under way, and drop the rest."""
