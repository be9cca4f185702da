"""A segment's sparse indexes: sorted pairs of numbers, in Kafka's format.

    .index      a batch's last offset (less the segment's base) -> where the batch starts
    .timeindex  the largest timestamp so far -> the last offset (less the base) of the first batch with it

New entries wait in memory, which keeps them off the append path. Written ones stay in the page cache: all
that we hold is the first key of each block. An index can always be rebuilt, so a checksum decides its fate.
"""

from array import array
from bisect import bisect_left, bisect_right
from struct import Struct
from typing import Final
from zlib import crc32

from klamm.broker.disk.open_files import Handle

OFFSET_ENTRY: Final = Struct(">ii")
TIME_ENTRY: Final = Struct(">qi")
BLOCK_ENTRIES: Final = 512


class BadIndex(Exception):
    """The index is missing, or disagrees with its checksum or its segment."""


class Cold(Exception):
    """Bytes are not in the page cache. `position` is their place in the segment, or -1 for an index."""

    def __init__(self, position: int, count: int = 0) -> None:
        super().__init__()
        self.position = position
        self.count = count


def count_up_to(entries: bytes, layout: Struct, key: int) -> int:
    """How many of the entries have a key no larger than `key`."""
    size = layout.size
    return bisect_right(
        range(0, len(entries) - size + 1, size), key, key=lambda at: layout.unpack_from(entries, at)[0]
    )


class Index:
    def __init__(self, handle: Handle, layout: Struct) -> None:
        self.handle = handle
        self._layout = layout
        self.count = 0
        # The length and checksum of what is in the file. `unwritten` follows it.
        self.written = 0
        self.checksum = 0
        self.unwritten = bytearray()
        self.is_synced = True
        self._is_verified = True
        self._block_keys = array("q")
        # Whether the file may hold anything after `written`.
        self._has_leftovers = False

    def restore(self, written: int, checksum: int) -> None:
        """Take the file as an earlier run left it. It is checked when it is first searched."""
        self.count = written // self._layout.size
        self.written = written
        self.checksum = checksum
        self._is_verified = False

    def expect_leftovers(self) -> None:
        """A crash may have left entries after those that were restored."""
        self._has_leftovers = True

    def add(self, key: int, value: int) -> None:
        self.add_packed(key, self._layout.pack(key, value))

    def add_packed(self, key: int, entry: bytes) -> None:
        if self.count % BLOCK_ENTRIES == 0:
            self._block_keys.append(key)
        self.unwritten += entry
        self.count += 1

    def read(self, first: int, last: int, wait: bool) -> bytes:
        self._verify(wait)
        return self._load(first, last, wait)

    def entry(self, number: int, wait: bool) -> tuple[int, int]:
        key, value = self._layout.unpack(self.read(number, number + 1, wait))
        return key, value

    def floor(self, key: int, wait: bool) -> tuple[int, int] | None:
        """The last entry whose key is no larger than `key`."""
        _, entry = self._search(key, wait)
        return entry

    def ceiling(self, key: int, wait: bool) -> tuple[int, int] | None:
        """The first entry whose key is no smaller than `key`."""
        below = self.count_keys_below(key, wait)
        return self.entry(below, wait) if below < self.count else None

    def count_keys_below(self, key: int, wait: bool) -> int:
        return self._search(key - 1, wait)[0]

    def last_with_value_below(self, value: int, wait: bool) -> tuple[int, int] | None:
        count = self.count_values_below(value, wait)
        return self.entry(count - 1, wait) if count else None

    def count_values_below(self, value: int, wait: bool) -> int:
        return bisect_left(range(self.count), value, key=lambda number: self.entry(number, wait)[1])

    def is_sound(self) -> bool:
        self._is_verified = False
        try:
            self._verify(True)
        except BadIndex:
            return False
        return True

    def keep(self, count: int) -> None:
        """Drop all entries but the first `count`. The file follows at the next `write`."""
        if count:
            self._verify(True)
        entries = self._load(0, count, True)
        self.written = min(self.written, len(entries))
        self.checksum = crc32(entries[: self.written])
        self.unwritten = bytearray(entries[self.written :])
        self.count = count
        self._is_verified = self._has_leftovers = True
        self._note_blocks(entries)

    def write(self) -> None:
        if not self.unwritten and not self._has_leftovers:
            return
        entries = bytes(self.unwritten)
        file = self.handle.open_or_create()
        self.is_synced = False
        file.write([entries], self.written, len(entries))
        if self._has_leftovers:
            file.truncate(self.written + len(entries))
        self.written += len(entries)
        self.checksum = crc32(entries, self.checksum)
        self.unwritten = bytearray()
        self._has_leftovers = False

    def _search(self, key: int, wait: bool) -> tuple[int, tuple[int, int] | None]:
        self._verify(wait)
        first = (bisect_right(self._block_keys, key) - 1) * BLOCK_ENTRIES
        if first < 0:
            return 0, None
        block = self._load(first, min(first + BLOCK_ENTRIES, self.count), wait)
        found = count_up_to(block, self._layout, key)
        if not found:
            raise BadIndex
        found_key, value = self._layout.unpack_from(block, (found - 1) * self._layout.size)
        return first + found, (found_key, value)

    def _verify(self, wait: bool) -> None:
        if not self._is_verified:
            entries = self._load(0, self.count, wait)
            if crc32(entries[: self.written]) != self.checksum:
                raise BadIndex
            self._note_blocks(entries)
            self._is_verified = True

    def _note_blocks(self, entries: bytes) -> None:
        starts = range(0, len(entries), BLOCK_ENTRIES * self._layout.size)
        self._block_keys = array("q", [self._layout.unpack_from(entries, at)[0] for at in starts])

    def _load(self, first: int, last: int, wait: bool) -> bytes:
        start, end = first * self._layout.size, last * self._layout.size
        in_memory = bytes(self.unwritten[max(start - self.written, 0) : max(end - self.written, 0)])
        count = min(end, self.written) - start
        if count <= 0:
            return in_memory
        try:
            file = self.handle.open()
        except FileNotFoundError:
            raise BadIndex from None
        in_file = file.read(start, count) if wait else file.read_cached(start, count)
        if in_file is None:
            raise Cold(-1)
        if len(in_file) < count:
            raise BadIndex
        return in_file + in_memory
