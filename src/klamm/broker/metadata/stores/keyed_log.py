"""The metadata log as keys and values, laid out alike in etcd and ZooKeeper. docs/stores.md has the format.

Each name begins with a character that a store's prefix cannot hold, so that no cluster's keys fall among
another's, even with the prefixes /a and /a/b.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from typing import Final, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from klamm.broker.config.store_url import StoreUrl
from klamm.broker.metadata.stores.contract import MAX_ENTRY_BYTES, Entry, Snapshot
from klamm.errors import KlammError

FORMAT_VERSION: Final = 1
HEAD: Final = "@head"
SNAPSHOT: Final = "@snapshot"
LOG: Final = "@log"
PARTS: Final = "@parts"
SESSIONS: Final = "@sessions"

PAGE_ENTRIES: Final = 32
PART_BYTES: Final = MAX_ENTRY_BYTES - 1024
# A watch on an isolated member stays silent. Only a read shows that the member is cut off.
POLL_SECONDS: Final = 0.5

T = TypeVar("T")


class Value(NamedTuple):
    data: bytes
    version: int


class Put(NamedTuple):
    key: str
    data: bytes
    # What the key must hold until now. None means that it must not exist.
    replacing: Value | None = None


class Signal:
    """Take `upcoming` before looking, and wait for it after: then no change falls between the two."""

    def __init__(self) -> None:
        self.upcoming = asyncio.Event()

    def fire(self) -> None:
        self.upcoming.set()
        self.upcoming = asyncio.Event()


class Keys(Protocol):
    """What the log needs of etcd or ZooKeeper. Keys are relative to the URL's prefix."""

    url: StoreUrl
    # Fires when the head key may have changed.
    head_moved: Signal

    async def get(self, key: str, *, by_quorum: bool = False) -> Value | None:
        """A small value. Without `by_quorum`, a leader that was just deposed may give an old one."""

    async def get_many(self, keys: Sequence[str]) -> list[Value | None]:
        """Values of any size, no older than what this handle has seen."""

    async def commit(self, *puts: Put) -> bool:
        """Do all of the puts, or none if one does not find what it replaces."""

    async def list_keys(self, directory: str) -> list[str]: ...

    async def delete(self, keys: Sequence[str]) -> None:
        """Delete those that exist, and free their space. Not atomic."""


class _Format(msgspec.Struct, frozen=True):
    format: int


class Head(_Format, frozen=True, omit_defaults=True):
    position: int
    # The cluster that `klamm store copy` brought here, and whether it is still at work.
    copied_from: str | None = None
    is_partial: bool = False


class _Manifest(msgspec.Struct, frozen=True):
    position: int = 0
    parts: tuple[str, ...] = ()


class KeyedLog:
    def __init__(self, keys: Keys) -> None:
        self.keys = keys

    async def head(self) -> int:
        return self._usable(await self.keys.get(HEAD, by_quorum=True)).position

    async def append(self, entry: bytes, *, at: int) -> bool:
        value = await self.keys.get(HEAD)
        head = self._usable(value, seen=at)
        if head.position != at:
            return False
        moved = msgspec.json.encode(replace(head, position=at + 1))
        return await self.keys.commit(Put(HEAD, moved, value), Put(_entry_key(at + 1), entry))

    async def follow(self, after: int) -> AsyncGenerator[Entry | Snapshot, None]:
        while True:
            moved = self.keys.head_moved.upcoming
            head = self._usable(await self.keys.get(HEAD), seen=after).position
            while after < head:
                for item in await self._read(after, head):
                    after = item.position
                    yield item
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await moved.wait()

    async def snapshot(self, position: int, image: bytes) -> None:
        value, saved = await self._manifest()
        if saved.position < position:
            # Nobody reads the parts until the manifest names them.
            stem = f"{PARTS}/{position:020}-{secrets.token_hex(8)}"
            parts = {f"{stem}-{n}": image[n : n + PART_BYTES] for n in range(0, len(image), PART_BYTES)}
            for key, data in parts.items():
                await self.keys.commit(Put(key, data))
            manifest = msgspec.json.encode(_Manifest(position, tuple(parts)))
            while saved.position < position:
                await self.keys.commit(Put(SNAPSHOT, manifest, value))
                value, saved = await self._manifest()
        # Parts at a later position may be another broker's work in progress. Earlier ones can no longer win.
        keys = await self.keys.list_keys(LOG) + await self.keys.list_keys(PARTS)
        await self.keys.delete([k for k in keys if _position(k) <= saved.position and k not in saved.parts])

    async def read_snapshot(self) -> Snapshot:
        """The latest snapshot: at position 0 if there is none."""
        _, manifest = await self._manifest()
        while True:
            values = [(await self.keys.get_many([key]))[0] for key in manifest.parts]
            if all(values):
                return Snapshot(manifest.position, b"".join(value.data for value in values if value))
            _, latest = await self._manifest()
            if latest == manifest:
                raise self._damaged(f"part of the snapshot at position {manifest.position} is missing")
            manifest = latest

    def decode_head(self, value: Value | None) -> Head:
        if value is None:
            return Head(FORMAT_VERSION, 0)
        version = self._decode(HEAD, value, _Format).format
        if version > FORMAT_VERSION:
            raise KlammError(
                f"{self.keys.url} has format {version}, and this Klamm reads only up to {FORMAT_VERSION}. "
                "Upgrade Klamm."
            )
        return self._decode(HEAD, value, Head)

    def _usable(self, value: Value | None, seen: int = 0) -> Head:
        head = self.decode_head(value)
        if head.is_partial:
            raise KlammError(
                f"The copy to {self.keys.url} has not finished. Run the same `klamm store copy` again."
            )
        if head.position < seen:
            raise KlammError(
                f"{self.keys.url} has gone back to position {head.position}, from {seen} or later. "
                "It was emptied or restored: restore a newer backup."
            )
        return head

    async def _read(self, after: int, head: int) -> Sequence[Entry | Snapshot]:
        positions = range(after + 1, min(head, after + PAGE_ENTRIES) + 1)
        entries: list[Entry] = []
        for value in await self.keys.get_many([_entry_key(position) for position in positions]):
            if value is None:
                break
            entries.append(Entry(positions[len(entries)], value.data))
        if entries:
            return entries
        snapshot = await self.read_snapshot()
        if snapshot.position <= after:
            raise self._damaged(f"the entry at position {after + 1} is missing")
        return [snapshot]

    async def _manifest(self) -> tuple[Value | None, _Manifest]:
        value = await self.keys.get(SNAPSHOT)
        return value, self._decode(SNAPSHOT, value, _Manifest) if value else _Manifest()

    def _decode(self, key: str, value: Value, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(value.data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._damaged(f"cannot read {key} ({error})") from None

    def _damaged(self, reason: str) -> KlammError:
        return KlammError(f"The metadata store {self.keys.url} is damaged: {reason}. Restore a backup.")


def _entry_key(position: int) -> str:
    return f"{LOG}/{position:020}"


def _position(key: str) -> float:
    """The position in the name of an entry or part. A key that is not ours is never old enough to delete."""
    digits = key.partition("/")[2].partition("-")[0]
    return int(digits) if digits.isdecimal() else float("inf")
