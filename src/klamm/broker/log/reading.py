"""Finds batches in a segment: from memory near its end, and elsewhere by the index and a short walk.

A restart does not read old segments, so this is also where damage in them comes to light. Small reads are
checked whole. Large ones leave by `sendfile` unseen, and whoever receives them checks them.
"""

import errno
from bisect import bisect_right
from contextlib import suppress
from typing import Final

from klamm.broker.disk import File
from klamm.broker.disk.open_files import OpenFiles
from klamm.broker.log.failures import DamagedRecords
from klamm.broker.log.index import OFFSET_ENTRY, BadIndex, Cold, count_up_to
from klamm.broker.log.scan import CHUNK_BYTES, is_plausible
from klamm.broker.log.segment import Segment
from klamm.protocol.payload import EMPTY, Region, Span
from klamm.records.header import HEADER_BYTES, checksum_matches, read_header

# Up to here a copy is cheaper than a system call of its own for `sendfile`.
MAX_COPY_BYTES: Final = 32 * 1024
# The default index interval and a header: as a rule, one read covers a whole walk.
WALK_BYTES: Final = 4096 + 256


class Truncations:
    """Counts a log's truncations, so that work begun before one can tell."""

    def __init__(self) -> None:
        self.count = 0


class FileRegion:
    """Batches on their way to a socket. Holding the file keeps them readable even if it is deleted."""

    def __init__(self, file: File, position: int, size: int, truncations: Truncations) -> None:
        self.size = size
        self._file = file
        self._position = position
        self._truncations = truncations
        self._truncations_seen = truncations.count

    def read(self, skip: int, count: int) -> bytes:
        count = min(count, self.size - skip)
        data = self._file.read(self._position + skip, count)
        if self._truncations.count != self._truncations_seen or len(data) < count:
            raise _stale()
        return data

    def send_to(self, descriptor: int, skip: int) -> int:
        if self._truncations.count != self._truncations_seen:
            raise _stale()
        sent = self._file.send_to(descriptor, self._position + skip, self.size - skip)
        if not sent:
            raise _stale()
        return sent


def _stale() -> OSError:
    return OSError(errno.ESTALE, "The log was truncated while it was being sent")


def read_bytes(segment: Segment, position: int, count: int, wait: bool) -> bytes:
    file = segment.handle.open()
    data = file.read(position, count) if wait else file.read_cached(position, count)
    if data is None:
        raise Cold(position, count)
    if len(data) < count:
        raise OSError(errno.EIO, f"{segment.handle.path!r} has become shorter than {position + count} bytes")
    return data


def locate(segment: Segment, offset: int, wait: bool) -> tuple[int, int]:
    """The position and size of the first batch that reaches `offset`, which is below the segment's end.

    Where that batch is lost to damage, the position of the damage and a size of 0.
    """
    if offset >= segment.recent_offsets[0]:
        after = bisect_right(segment.recent_offsets, offset)
        position = segment.recent_positions[after - 1]
        return position, segment.recent_positions[after] - position

    # It lies before the segment if the one before that is lost.
    offset = max(offset, segment.base_offset)
    entry = segment.offsets.floor(offset - segment.base_offset, wait)
    position = 0 if entry is None else entry[1]
    for damage in segment.damage:
        if damage.next_offset <= offset:
            position = max(position, damage.end)
        elif damage.first_offset <= offset:
            return damage.position, 0

    next_offset = segment.base_offset
    window, at = b"", 0
    while position + HEADER_BYTES <= segment.size:
        if at + HEADER_BYTES > len(window):
            window, at = read_bytes(segment, position, min(WALK_BYTES, segment.size - position), wait), 0
        header = read_header(window, at)
        if not is_plausible(header, next_offset) or header.size > segment.size - position:
            break
        next_offset = header.base_offset + header.last_offset_delta + 1
        if next_offset > segment.end_offset:
            break
        if next_offset > offset:
            return position, header.size
        position += header.size
        at += header.size
    raise BadIndex


def estimate_position(segment: Segment, offset: int) -> int:
    """About where `offset` lies, without touching the disk."""
    known_offset = segment.recent_offsets[0]
    if offset >= known_offset:
        return segment.recent_positions[bisect_right(segment.recent_offsets, offset) - 1]
    if offset <= segment.base_offset:
        return 0
    return (
        segment.recent_positions[0] * (offset - segment.base_offset) // (known_offset - segment.base_offset)
    )


def offset_after(segment: Segment, offset: int, size: int, wait: bool) -> int:
    """An offset above all that a read of `size` bytes from `offset` gave, and not far above."""
    end = locate(segment, offset, wait)[0] + size
    if end >= segment.recent_positions[0]:
        return segment.recent_offsets[bisect_right(segment.recent_positions, end) - 1]
    count = segment.offsets.count_values_below(end, wait)
    if count == segment.offsets.count:
        return segment.recent_offsets[0]
    return segment.base_offset + segment.offsets.entry(count, wait)[0]


def readable_end(segment: Segment, offset: int, position: int) -> int:
    """Where a read of `offset`, found at `position`, has to stop."""
    for damage in segment.damage:
        # Damage without bytes shares its position with the batch after it.
        if damage.position == position and (damage.end > position or offset < damage.next_offset):
            raise DamagedRecords(segment.describe(damage), max(damage.next_offset, offset + 1))
        if damage.position > position:
            return damage.position
    return segment.size


def check_batches(segment: Segment, data: bytes) -> None:
    """Raise BadIndex unless the whole batches in `data` are sound."""
    at, next_offset = 0, segment.base_offset
    while at + HEADER_BYTES <= len(data):
        header = read_header(data, at)
        if not is_plausible(header, next_offset) or header.last_offset >= segment.end_offset:
            raise BadIndex
        if at + header.size > len(data):
            return
        if not checksum_matches(data, at, header.size):
            raise BadIndex
        at += header.size
        next_offset = header.last_offset + 1


def warm(segment: Segment, offset: int, position: int, count: int) -> None:
    """Bring a read's bytes into the page cache. Runs away from the loop; the repeated read reports errors."""
    with suppress(OSError):
        if position < 0:
            for index in (segment.times, segment.offsets):
                entries = index.handle.borrow().read(0, index.written)
            found = count_up_to(entries, OFFSET_ENTRY, offset - segment.base_offset)
            position = (
                max(OFFSET_ENTRY.unpack_from(entries, (found - 1) * OFFSET_ENTRY.size)[1], 0) if found else 0
            )
        # One chunk more, for the batches between the index entry and the one that is wanted.
        segment.handle.borrow().load(position, count + CHUNK_BYTES)


def warm_aborts(segment: Segment) -> None:
    with suppress(OSError):
        segment.aborts.index.handle.borrow().load(0, segment.aborts.index.written)


class Reader:
    """Turns offsets into the bytes of one segment."""

    def __init__(self, open_files: OpenFiles, truncations: Truncations) -> None:
        self._open_files = open_files
        self._truncations = truncations
        self._last_offset = -1

    def read(
        self,
        segment: Segment,
        offset: int,
        until: int,
        max_bytes: int,
        at_least_one: bool,
        copy: bool,
        wait: bool,
    ) -> Span | Region:
        position, first_size = locate(segment, offset, wait)
        end = readable_end(segment, offset, position) if segment.damage else segment.size
        if until < segment.end_offset:
            end = min(end, locate(segment, until, wait)[0])
        if end <= position or (first_size > max_bytes and not at_least_one):
            return EMPTY
        if first_size > end - position:
            # Its length is damaged. Whoever got part of it would ask again for ever.
            raise BadIndex
        size = min(end - position, max(max_bytes, first_size))
        is_old = offset < segment.recent_offsets[0]

        if copy or size <= MAX_COPY_BYTES or self._open_files.is_crowded:
            data = read_bytes(segment, position, size, wait)
            if is_old:
                check_batches(segment, data)
            return Span(data)

        if not wait and not segment.handle.open().is_cached(position, size):
            raise Cold(position, size)
        # Checking a large batch would cost as much as sending it, so we wait until somebody asks again.
        if is_old and (first_size <= MAX_COPY_BYTES or offset == self._last_offset):
            check_batches(segment, read_bytes(segment, position, first_size, wait))
        self._last_offset = offset
        return FileRegion(segment.handle.open(), position, size, self._truncations)
