"""What a metadata store offers. It orders opaque entries; it knows nothing of topics or brokers."""

from collections.abc import AsyncGenerator
from typing import Final, NamedTuple, Protocol

from klamm.errors import KlammError

# ZooKeeper takes values of up to 1 MiB, and etcd requests of up to 1.5 MiB.
MAX_ENTRY_BYTES: Final = 512 * 1024


class StoreUnavailable(KlammError):
    """The store did not answer. What was asked of it may have happened, or may yet."""


class SessionTaken(KlammError):
    """Another data directory has a live session under this node id."""


class Entry(NamedTuple):
    position: int
    data: bytes


class Snapshot(NamedTuple):
    position: int
    data: bytes


class MetadataStore(Protocol):
    """One broker's handle on a log whose first entry has position 1, and on its own session.

    Any call may raise StoreUnavailable, and does so rather than wait for long. Any may be cancelled.
    """

    async def head(self) -> int:
        """The position of the last entry, counting every append that finished before this call."""

    async def append(self, entry: bytes, *, at: int) -> bool:
        """Add the entry at `at + 1` if the head is still at `at`. False means that it has moved."""

    def follow(self, after: int) -> AsyncGenerator[Entry | Snapshot, None]:
        """Yield all that follows a position, for ever and without gaps: a snapshot where it was trimmed."""

    async def snapshot(self, position: int, image: bytes) -> None:
        """Save the image at a position, unless a later one is saved, and trim entries up to there."""

    async def open_session(self, node_id: int, directory_id: str, timeout: float) -> float:
        """Mark a broker as alive, and return the timeout in seconds that the store granted.

        A live session of the same directory is taken over. One of another directory raises SessionTaken.
        """

    async def renew_session(self) -> bool:
        """Make the session last for its timeout from now. False if it has ended or was taken over.

        Nothing else renews it, so that it does not outlive a broker whose loop hangs.
        """

    async def end_session(self) -> None:
        """End the session now, unless it was taken over."""

    async def sessions(self) -> dict[int, str]:
        """The directory id of each node that is alive, counting every session opened before this call.

        Ask often: a store may time a silent session only from when this handle first saw it so.
        """

    async def close(self) -> None:
        """Let go of connections and files. The session is left to expire."""
