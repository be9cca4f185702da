"""What a metadata store offers. It orders opaque entries; it knows nothing of topics or brokers."""

from collections.abc import AsyncGenerator
from typing import Final, NamedTuple, Protocol

from klamm.errors import KlammError

# ZooKeeper takes values of up to 1 MiB, and etcd requests of up to 1.5 MiB.
MAX_ENTRY_BYTES: Final = 512 * 1024


class StoreUnavailable(KlammError):
    """The store did not answer. What was asked of it may have happened, or may yet."""


class Entry(NamedTuple):
    position: int
    data: bytes


class Snapshot(NamedTuple):
    position: int
    data: bytes


class MetadataStore(Protocol):
    """A log whose first entry has position 1. Any call may raise StoreUnavailable."""

    async def head(self) -> int:
        """The position of the last entry, counting every append that finished before this call."""

    async def append(self, entry: bytes, *, at: int) -> bool:
        """Add the entry at `at + 1` if the head is still at `at`. False means that it has moved."""

    def follow(self, after: int) -> AsyncGenerator[Entry | Snapshot, None]:
        """Yield all that comes after a position, for ever and without gaps: a snapshot where it was trimmed."""

    async def snapshot(self, position: int, image: bytes) -> None:
        """Save the image at a position, unless a later one is saved, and trim entries up to there."""

    async def close(self) -> None: ...
