"""Opens a partition's directory, in whatever state it was left.

The newest recovery point vouches for everything below it, so only the bytes after it are read: after a
clean stop, none. Bad bytes there are of two kinds, and the difference matters.

A *torn tail* is what a crash leaves of writes that were never synced. A killed process tears only its last
batch. A power cut can leave holes anywhere after the recovery point, and then what follows the first hole
must go too, or this replica would lack records in the middle of its log and never learn of it.

Anything else is *damage*. The records after it may have been acknowledged, so it stays where it is.
"""

import logging

from klamm.broker.disk.whole_files import DRAFT_SUFFIX
from klamm.broker.log import swap
from klamm.broker.log.contents import Contents
from klamm.broker.log.files import (
    ABORT_INDEX,
    CLEANED,
    CUT,
    DELETED,
    INDEXES,
    LOG,
    OFFSET_INDEX,
    RECOVERY_POINT,
    TIME_INDEX,
    PartitionFiles,
    offsets_named,
)
from klamm.broker.log.recovery_point import RecoveryPoint
from klamm.broker.log.scan import CHUNK_BYTES, NO_LIMIT, Scanner
from klamm.broker.log.segment import Segment, create_segment

logger = logging.getLogger(__name__)


class Recovery:
    def __init__(
        self, files: PartitionFiles, *, after_power_cut: bool, index_interval: int, now_ms: int
    ) -> None:
        self.contents = Contents(files)
        # How much was read that no recovery point covers.
        self.replayed_bytes = 0
        # Whether the newest recovery point on disk is not the one that the log should have.
        self.has_repaired = False
        self._files = files
        self._disk = files.disk
        self._index_interval = index_interval
        self._now_ms = now_ms
        self._names = self._disk.list_directory(files.path)
        self._swap = swap.recover(files, self._names)
        if self._swap is not None:
            self._names = self._disk.list_directory(files.path)
        self._sizes = {
            base_offset: self._disk.open(files.path_of(base_offset, LOG)).size()
            for base_offset in offsets_named(self._names, LOG)
        }
        self.contents.recovery_points = offsets_named(self._names, RECOVERY_POINT)
        # Even a recovery point that cannot be read shows by its name how much was synced.
        self._torn_from = self.contents.recovery_point if after_power_cut else NO_LIMIT

    def run(self) -> None:
        contents = self.contents
        self._remove_leftovers()
        self._restore()
        if self._swap is not None:
            compaction = contents.compaction
            compaction.swaps, compaction.rewritten_offset = self._swap.number, self._swap.rewritten_offset
            compaction.purged_offset = max(compaction.purged_offset, self._swap.purged_offset)
        later = [
            base for base in self._sizes if not contents.segments or base > contents.segments[-1].base_offset
        ]
        if not contents.segments:
            if not later:
                contents.add_segment(create_segment(self._files, 0))
                return
            self._add_segment(later.pop(0))
        while self._replay(later) and later:
            self._add_segment(later.pop(0))

    def _remove_leftovers(self) -> None:
        names = [name for name in self._names if name.endswith((DELETED, CLEANED, DRAFT_SUFFIX))]
        paths = [f"{self._files.path}/{name}" for name in names]
        for suffix in INDEXES:
            orphans = [base for base in offsets_named(self._names, suffix) if base not in self._sizes]
            paths += [self._files.path_of(base, suffix) for base in orphans]
        self._files.remove_all(paths)

    def _restore(self) -> None:
        contents = self.contents
        for offset in reversed(contents.recovery_points):
            point = contents.load_recovery_point(offset)
            if point is not None:
                point = swap.bring_up_to_date(point, self._swap)
            if point is not None and self._matches_files(point):
                contents.drop_recovery_points(above=offset)
                self._adopt(point)
                return
            logger.warning(
                "%r is damaged or does not match the segments, so their records are read again.",
                self._files.path_of(offset, RECOVERY_POINT),
            )
            self.has_repaired = True
        contents.drop_recovery_points(above=-1)

    def _matches_files(self, point: RecoveryPoint) -> bool:
        """Since then, retention may have removed the first segments, and the last may have grown."""
        last = point.segments[-1]
        found = [(base, size) for base, size in self._sizes.items() if base <= last.base_offset]
        if not found:
            return bool(self._sizes)
        expected = [(summary.base_offset, summary.size) for summary in point.segments[-len(found) :]]
        return found[:-1] == expected[:-1] and found[-1][0] == last.base_offset and found[-1][1] >= last.size

    def _adopt(self, point: RecoveryPoint) -> None:
        # If retention has removed batches that it never saw, it would refuse their producers' next ones.
        if point.offset >= min(self._sizes):
            self.contents.producers.restore(point.producers)
        self.contents.epochs.restore(point.epochs)
        self.contents.compaction = point.compaction
        names = frozenset(self._names)
        for summary in point.segments:
            if summary.base_offset not in self._sizes:
                continue
            segment = Segment(self._files, summary.base_offset)
            segment.restore(summary)
            self.contents.segments.append(segment)
            if segment.aborts.index.count:
                self.contents.last_abort_offset = segment.end_offset - 1
            if not all(
                f"{segment.base_offset:020}{suffix}" in names for suffix in (OFFSET_INDEX, TIME_INDEX)
            ):
                logger.warning("Rebuilding the missing indexes of %r.", segment.handle.path)
                segment.reindex(self._index_interval)
                if summary is not point.segments[-1]:
                    segment.index_max_timestamp()
                self.has_repaired = True
            else:
                for damage in segment.damage:
                    logger.error("%s", segment.describe(damage))

    def _add_segment(self, base_offset: int) -> None:
        segment = Segment(self._files, base_offset)
        self._expect_leftovers(segment)
        self.contents.add_segment(segment)

    def _expect_leftovers(self, segment: Segment) -> None:
        segment.offsets.expect_leftovers()
        segment.times.expect_leftovers()
        if f"{segment.base_offset:020}{ABORT_INDEX}" in self._names:
            segment.aborts.index.expect_leftovers()

    def _replay(self, later: list[int]) -> bool:
        """Read the rest of the last segment. False if the log was cut there, and the later ones with it."""
        segment = self.contents.segments[-1]
        size = self._sizes[segment.base_offset]
        if segment.size < size:
            self._expect_leftovers(segment)
            self.replayed_bytes += size - segment.size
            limit = later[0] if later else NO_LIMIT
            scanner = Scanner(segment.handle.open(), segment.size, size, segment.end_offset, limit)
            if not self._replay_batches(segment, scanner, later):
                self._cut(segment, later, is_plain=scanner.at_incomplete_batch())
                return False
        # A segment begins where the one before it ended, so a gap is a tail that was lost whole.
        if later and later[0] != segment.end_offset:
            if segment.end_offset >= self._torn_from:
                self._cut(segment, later, is_plain=True)
                return False
            logger.error(
                "Offsets %d to %d are missing after %r.",
                segment.end_offset,
                later[0] - 1,
                segment.handle.path,
            )
        return True

    def _replay_batches(self, segment: Segment, scanner: Scanner, later: list[int]) -> bool:
        """False if the segment's tail is torn."""
        while scanner.position < scanner.end:
            may_be_torn = segment.end_offset >= self._torn_from
            header = scanner.next()
            if header is not None:
                # Epochs only rise, so this batch was truncated, and a power cut brought it back.
                if may_be_torn and 0 <= header.leader_epoch < self.contents.epochs.latest:
                    scanner.position = segment.size
                    return False
                data, at = scanner.bytes_of(header)
                self.contents.note_holes(header)
                self.contents.note(header, data, at, self._index_interval, self._now_ms)
                continue
            if may_be_torn:
                return False
            found = scanner.skip_damage()
            if found is None and not later:
                return False
            if found is None:
                scanner.position = scanner.end
            segment.note_damage(scanner.position, later[0] if found is None else found.base_offset)
            self.has_repaired = True
        return True

    def _cut(self, segment: Segment, later: list[int], *, is_plain: bool) -> None:
        path, size = segment.handle.path, self._sizes[segment.base_offset]
        for base_offset in reversed(later):
            if self._sizes[base_offset]:
                later_path = self._files.path_of(base_offset, LOG)
                kept = self._files.unique(later_path, CUT)
                self._disk.rename(later_path, kept)
                logger.warning("%r follows a hole that a power cut left. It is kept as %r.", later_path, kept)
            self._files.remove_all(self._files.retire(base_offset))
            self._files.sync()
        if segment.size == size:
            return
        if is_plain:
            logger.warning("Cutting an incomplete batch from %r at position %d.", path, segment.size)
        else:
            kept = self._save_tail(segment, size)
            logger.warning("Cutting %r at position %d. The bytes are kept in %r.", path, segment.size, kept)
        segment.handle.open().truncate(segment.size)

    def _save_tail(self, segment: Segment, size: int) -> str:
        path = self._files.unique(f"{segment.handle.path}.{segment.size}", CUT)
        copy = self._disk.create(path + DRAFT_SUFFIX)
        for position in range(segment.size, size, CHUNK_BYTES):
            chunk = segment.handle.open().read(position, CHUNK_BYTES)
            copy.write([chunk], position - segment.size, len(chunk))
        copy.sync()
        self._disk.rename(path + DRAFT_SUFFIX, path)
        self._files.sync()
        return path
