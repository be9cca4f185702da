"""One file of batches, named for its first offset, and what is derived from it as batches arrive."""

import logging
from array import array
from typing import Final

from klamm.broker.log.aborts import Aborts
from klamm.broker.log.files import ABORT_INDEX, LOG, OFFSET_INDEX, TIME_INDEX, PartitionFiles
from klamm.broker.log.index import OFFSET_ENTRY, TIME_ENTRY, BadIndex, Index
from klamm.broker.log.recovery_point import Damage, SegmentSummary
from klamm.broker.log.scan import Scanner
from klamm.broker.log.transactions import Transactions
from klamm.records.header import NO_TIMESTAMP, BatchHeader

logger = logging.getLogger(__name__)

# Between half this many and this many of the latest batches can be found without the index.
RECENT_BATCHES: Final = 512
# An index counts offsets from the segment's base, and positions, in 32 bits.
MAX_RELATIVE_OFFSET: Final = 2**31 - 1


class Segment:
    def __init__(self, files: PartitionFiles, base_offset: int, draft_suffix: str = "") -> None:
        self.base_offset = base_offset
        self.handle = files.handle(base_offset, LOG + draft_suffix)
        self.offsets = Index(files.handle(base_offset, OFFSET_INDEX + draft_suffix), OFFSET_ENTRY)
        self.times = Index(files.handle(base_offset, TIME_INDEX + draft_suffix), TIME_ENTRY)
        self.aborts = Aborts(files.handle(base_offset, ABORT_INDEX + draft_suffix))
        self.indexes = (self.offsets, self.times, self.aborts.index)
        # The first offset of each producer's transaction that was open when this segment began.
        self.open_before: dict[int, int] = {}
        self.end_offset = base_offset
        self.size = 0
        self.max_timestamp = NO_TIMESTAMP
        # The last offset of the first batch that has `max_timestamp`.
        self.max_timestamp_offset = base_offset
        # Of the first batch, or when it came if it has none. The segment's age counts from here.
        self.first_timestamp = NO_TIMESTAMP
        self.modified_ms = 0
        self.damage: list[Damage] = []
        self._indexed_position = 0
        self._indexed_timestamp = NO_TIMESTAMP
        # Boundaries between the latest batches: the offset after one, and the position after it.
        self.recent_offsets = array("q", [base_offset])
        self.recent_positions = array("q", [0])

    @property
    def newest_ms(self) -> int:
        return self.max_timestamp if self.max_timestamp >= 0 else self.modified_ms

    def note(self, header: BatchHeader, index_interval: int, now_ms: int) -> None:
        """Take in a batch that was written at `size`."""
        position = self.size
        last_offset = header.base_offset + header.last_offset_delta
        if header.max_timestamp > self.max_timestamp:
            self.max_timestamp = header.max_timestamp
            self.max_timestamp_offset = last_offset
        if position == 0:
            self.first_timestamp = header.max_timestamp if header.max_timestamp >= 0 else now_ms
        elif (
            position - self._indexed_position > index_interval
            and max(last_offset - self.base_offset, position) <= MAX_RELATIVE_OFFSET
        ):
            self.offsets.add(last_offset - self.base_offset, position)
            self._indexed_position = position
            self.index_max_timestamp()
        self.size = position + header.size
        self.end_offset = last_offset + 1
        self.modified_ms = now_ms

        if len(self.recent_offsets) >= RECENT_BATCHES:
            del self.recent_offsets[: RECENT_BATCHES // 2]
            del self.recent_positions[: RECENT_BATCHES // 2]
        self.recent_offsets.append(self.end_offset)
        self.recent_positions.append(self.size)

    def note_damage(self, end: int, next_offset: int) -> None:
        """Take in bytes, from `size` to `end`, that are not batches."""
        damage = Damage(self.size, end, self.end_offset, next_offset)
        logger.error("%s", self.describe(damage))
        self.damage.append(damage)
        self.size = end
        self.end_offset = next_offset
        self.forget_recent()

    def describe(self, damage: Damage) -> str:
        return (
            f"{self.handle.path!r} is damaged from position {damage.position} to {damage.end}. The bytes are "
            f"kept, but offsets from {damage.first_offset} cannot be read; reading can resume at "
            f"{damage.next_offset}."
        )

    def index_max_timestamp(self) -> None:
        relative_offset = self.max_timestamp_offset - self.base_offset
        if self.max_timestamp > self._indexed_timestamp and relative_offset <= MAX_RELATIVE_OFFSET:
            self.times.add(self.max_timestamp, relative_offset)
            self._indexed_timestamp = self.max_timestamp

    def forget_recent(self) -> None:
        self.recent_offsets = array("q", [self.end_offset])
        self.recent_positions = array("q", [self.size])

    def reindex(self, index_interval: int) -> None:
        """Derive everything anew from the bytes, finding whatever damage they have."""
        size, end_offset = self.size, self.end_offset
        self._go_back(0, self.base_offset)
        self._retrace(size, end_offset, end_offset, index_interval)
        # Sound batches that end too early: the offsets after them were given out all the same.
        if self.end_offset < end_offset:
            self.note_damage(size, end_offset)
        # A sound one is kept: it may be all that is left of a damaged marker.
        if not self.aborts.index.is_sound():
            self._find_aborts()

    def _find_aborts(self) -> None:
        self.aborts.index.keep(0)
        transactions = Transactions(dict(self.open_before), [])
        scanner = Scanner(self.handle.open(), 0, self.size, self.base_offset, self.end_offset)
        for header, data, at in scanner.sound_batches():
            if header.is_transactional and (aborted := transactions.replay(header, data, at)):
                self.aborts.add(aborted)

    def rewind(self, offset: int, index_interval: int) -> None:
        """Forget the batch that holds `offset`, and all after it. The file is left to the caller."""
        size, end_offset = self.size, self.end_offset
        self.aborts.keep_below(offset)
        entry = self.offsets.floor(offset - 1 - self.base_offset, True)
        if entry is None:
            self._go_back(0, self.base_offset)
        else:
            scanner = Scanner(self.handle.open(), entry[1], size, self.base_offset, end_offset)
            header = scanner.next_if_ending_at(self.base_offset + entry[0])
            if header is None:
                raise BadIndex
            self._go_back(self.offsets.count_values_below(entry[1] + 1, True), header.base_offset)
        self._retrace(size, end_offset, offset, index_interval)

    def _go_back(self, entries: int, offset: int) -> None:
        """Keep so many index entries, and stand before the batch of the last, which begins at `offset`."""
        relative_offset, position = self.offsets.entry(entries - 1, True) if entries else (-1, 0)
        self.times.keep(self.times.count_values_below(relative_offset + 1, True) if entries else 0)
        self.offsets.keep(entries)
        timestamp, relative_offset = (
            self.times.entry(self.times.count - 1, True) if self.times.count else (NO_TIMESTAMP, 0)
        )
        self.max_timestamp = self._indexed_timestamp = timestamp
        self.max_timestamp_offset = self.base_offset + relative_offset
        self.size = self._indexed_position = position
        self.damage = [damage for damage in self.damage if damage.end <= position]
        self.end_offset = offset
        self.forget_recent()

    def _retrace(self, size: int, end_offset: int, until: int, index_interval: int) -> None:
        scanner = Scanner(self.handle.open(), self.size, size, self.end_offset, end_offset)
        while scanner.position < size:
            header = scanner.next()
            if header is not None:
                if header.last_offset >= until:
                    return
                self.note(header, index_interval, self.modified_ms)
                continue
            found = scanner.skip_damage()
            if found is None:
                scanner.position = size
            next_offset = end_offset if found is None else found.base_offset
            if next_offset > until:
                return
            self.note_damage(scanner.position, next_offset)

    def write_indexes(self) -> None:
        for index in self.indexes:
            index.write()

    def release(self) -> None:
        self.handle.release()
        for index in self.indexes:
            index.handle.release()

    def summarize(self) -> SegmentSummary:
        """Call `write_indexes` first."""
        return SegmentSummary(
            base_offset=self.base_offset,
            end_offset=self.end_offset,
            size=self.size,
            max_timestamp=self.max_timestamp,
            max_timestamp_offset=self.max_timestamp_offset,
            first_timestamp=self.first_timestamp,
            modified_ms=self.modified_ms,
            indexed_position=self._indexed_position,
            indexed_timestamp=self._indexed_timestamp,
            offsets=(self.offsets.written, self.offsets.checksum),
            times=(self.times.written, self.times.checksum),
            aborts=(self.aborts.index.written, self.aborts.index.checksum),
            open_before=self.open_before,
            damage=self.damage,
        )

    def restore(self, summary: SegmentSummary) -> None:
        self.end_offset = summary.end_offset
        self.size = summary.size
        self.max_timestamp = summary.max_timestamp
        self.max_timestamp_offset = summary.max_timestamp_offset
        self.first_timestamp = summary.first_timestamp
        self.modified_ms = summary.modified_ms
        self._indexed_position = summary.indexed_position
        self._indexed_timestamp = summary.indexed_timestamp
        self.offsets.restore(*summary.offsets)
        self.times.restore(*summary.times)
        self.aborts.index.restore(*summary.aborts)
        self.open_before = summary.open_before
        self.damage = summary.damage
        self.forget_recent()


def create_segment(files: PartitionFiles, base_offset: int) -> Segment:
    # The log comes last: once it exists, it is the active segment after a restart.
    for suffix in (OFFSET_INDEX, TIME_INDEX, LOG):
        files.disk.create(files.path_of(base_offset, suffix))
    return Segment(files, base_offset)
