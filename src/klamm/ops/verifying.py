"""Finds damage in a partition's files: in batches, their records, and the indexes that point at them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from klamm.broker.log.files import ABORT_INDEX, LOG, OFFSET_INDEX, TIME_INDEX
from klamm.broker.log.scan import NO_LIMIT
from klamm.errors import CorruptMessage, InvalidRecord, MessageTooLarge
from klamm.ops.segments import LAYOUTS, Batch, Unreadable, base_offset, files_named, read_index, read_segment
from klamm.records.control import read_marker
from klamm.records.read import open_records

# Only a "note" leaves a log sound.
Kind: TypeAlias = Literal["damage", "incomplete", "index", "note"]
RECORD_ERRORS = (CorruptMessage, InvalidRecord, MessageTooLarge)


class Finding(NamedTuple):
    kind: Kind
    file: Path
    position: int | None
    message: str


@dataclass
class Counts:
    segments: int = 0
    batches: int = 0
    records: int = 0
    size_bytes: int = 0


def verify_partition(
    directory: Path, counts: Counts, on_progress: Callable[[int], None], only: Path | None = None
) -> Iterator[Finding]:
    """With `only`, just that segment and its indexes."""
    segments = files_named(directory, LOG)
    if only is not None and only not in segments:
        segments = [only]
    limits = [*map(base_offset, segments[1:]), NO_LIMIT]
    for segment, limit in zip(segments, limits, strict=False):
        if only in (None, segment):
            try:
                yield from _verify_segment(segment, limit, counts, on_progress)
            except OSError as error:
                yield Finding(
                    "damage", Path(error.filename or segment), None, f"Cannot read it: {error.strerror}."
                )
    if only is None:
        orphans = {index.with_suffix(LOG) for suffix in LAYOUTS for index in files_named(directory, suffix)}
        for segment in sorted(orphans.difference(segments)):
            yield Finding("damage", segment, None, "The segment is missing, though its index is there.")


def _verify_segment(
    path: Path, limit: int, counts: Counts, on_progress: Callable[[int], None]
) -> Iterator[Finding]:
    is_active = limit == NO_LIMIT
    # The indexes are read first, so that a running broker's cannot be ahead of what is seen of the log.
    checks = [kind(path, is_active) for kind in (_OffsetCheck, _TimeCheck, _AbortCheck)]
    next_offset, is_damaged = base_offset(path), False
    counts.segments += 1
    for piece in read_segment(path, limit):
        if isinstance(piece, Unreadable):
            is_damaged = True
            counts.size_bytes += piece.size
            kind: Kind = "incomplete" if piece.is_incomplete and is_active else "damage"
            lost = f"{piece.size:,} bytes cannot be read, from offset {next_offset} on."
            yield Finding(kind, path, piece.position, f"{piece.reason} {lost}")
            continue
        counts.batches += 1
        counts.size_bytes += piece.header.size
        on_progress(counts.size_bytes)
        next_offset = piece.header.last_offset + 1
        try:
            counts.records += _count_records(piece)
        except RECORD_ERRORS as error:
            is_damaged = True
            yield Finding(
                "damage", path, piece.position, f"{error} Its offset is {piece.header.base_offset}."
            )
        if not is_damaged:
            for check in checks:
                check.see(piece)
    # From damage on, an index cannot be told from the log.
    for check in checks:
        if not is_damaged:
            check.finish(next_offset)
        if check.finding is not None:
            yield check.finding
    if not is_active and not is_damaged and next_offset < limit:
        gap = f"Offsets {next_offset} to {limit - 1} are in no segment."
        yield Finding("note", path, None, f"{gap} Unless the topic is compacted, they are lost.")


def _count_records(batch: Batch) -> int:
    """Markers count as none."""
    header = batch.header
    cursor = open_records(header, batch.data, batch.at)
    count, delta = 0, -1
    while cursor.at < cursor.end:
        cursor.advance()
        if not delta < cursor.offset_delta <= header.last_offset_delta:
            raise InvalidRecord("A batch's records are out of order, or lie beyond its last offset.")
        count, delta = count + 1, cursor.offset_delta
    if count != header.record_count:
        raise InvalidRecord(f"A batch declares {header.record_count:,} records, and has {count:,}.")
    return 0 if header.is_control else count


class _IndexCheck:
    """Walks an index beside its segment's batches, up to its first fault."""

    suffix: str

    def __init__(self, segment: Path, is_active: bool) -> None:
        self.finding: Finding | None = None
        self._path = segment.with_suffix(self.suffix)
        self._base = base_offset(segment)
        self._is_active = is_active
        self._entries: Iterator[tuple[int, ...]] = iter(())
        self._number = -1
        # A missing index is rebuilt by either broker.
        if self._path.exists():
            self._entries, left_over = read_index(self._path, self.suffix)
            if left_over:
                self.finding = Finding("index", self._path, None, "It ends inside an entry.")
        self._take()

    def see(self, batch: Batch) -> None:
        raise NotImplementedError

    def finish(self, next_offset: int) -> None:
        if self._entry is not None:
            self._fail(f"points beyond the segment, which ends before offset {next_offset}")

    def _take(self) -> None:
        self._entry = next(self._entries, None)
        self._number += 1

    def _fail(self, fault: str) -> None:
        position = self._number * LAYOUTS[self.suffix].size
        self.finding = self.finding or Finding("index", self._path, position, f"An entry {fault}.")
        self._entry = None


class _OffsetCheck(_IndexCheck):
    """Kafka may give an entry the last offset of several batches, and the position of the first."""

    suffix = OFFSET_INDEX
    _last_indexed = -1
    _last_offset = -1

    def see(self, batch: Batch) -> None:
        if self._entry is not None and self._entry[1] <= batch.position:
            offset, position = self._base + self._entry[0], self._entry[1]
            if position != batch.position:
                self._fail(f"gives position {position}, where no batch begins")
            elif offset <= max(self._last_offset, self._last_indexed, self._base - 1):
                self._fail(f"gives position {position} for offset {offset}, which lies before it")
            else:
                self._last_indexed = offset
                self._take()
        self._last_offset = batch.header.last_offset

    def finish(self, next_offset: int) -> None:
        if self._entry is None and self._last_indexed >= next_offset:
            self._number -= 1
            self._fail(f"has offset {self._last_indexed}, and the segment ends before {next_offset}")
        super().finish(next_offset)


class _TimeCheck(_IndexCheck):
    suffix = TIME_INDEX
    _largest = -1

    def see(self, batch: Batch) -> None:
        self._largest = max(self._largest, batch.header.max_timestamp)
        if self._entry is not None and self._base + self._entry[1] <= batch.header.last_offset:
            timestamp, offset = self._entry[0], self._base + self._entry[1]
            if offset < batch.header.base_offset:
                self._fail(f"has offset {offset}, which is out of order or in no batch")
            elif timestamp != self._largest:
                self._fail(
                    f"has timestamp {timestamp}, but the largest up to offset {offset} is {self._largest}"
                )
            else:
                self._take()


class _AbortCheck(_IndexCheck):
    suffix = ABORT_INDEX

    def __init__(self, segment: Path, is_active: bool) -> None:
        super().__init__(segment, is_active)
        # The producers with records in this segment that no marker has ended yet.
        self._open: set[int] = set()

    def see(self, batch: Batch) -> None:
        header = batch.header
        # Compaction may have purged an entry's marker.
        while self._entry is not None and self._base <= self._entry[2] < header.base_offset:
            self._take()
        is_listed = self._entry is not None and self._entry[2] <= header.last_offset
        marker = read_marker(batch.data, batch.at) if header.is_control else None
        aborts = marker is not None and not marker.commit
        if self._entry is not None and is_listed:
            producer_id, first_offset, offset, _ = self._entry
            is_right = producer_id == header.producer_id and first_offset <= offset == header.base_offset
            if is_right and (aborts or not header.record_count):
                self._take()
            else:
                self._fail(
                    f"has producer {producer_id} abort at offset {offset}, and no such marker is there"
                )
        elif aborts and header.producer_id in self._open and not self._is_active:
            message = (
                f"It lacks the abort at offset {header.base_offset}, so consumers may get aborted records."
            )
            self.finding = self.finding or Finding("index", self._path, None, message)
        if header.is_control:
            self._open.discard(header.producer_id)
        elif header.is_transactional and header.record_count:
            self._open.add(header.producer_id)
