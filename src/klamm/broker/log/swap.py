"""Puts a cleaned segment in the place of those that it was made from, so that no crash mixes the two.

The cleaned files are written and synced under draft names. One rename then puts a `Swap` in the partition's
directory, and that decides it: once the directory is synced, the old files go and the drafts take their
names. Recovery repeats those last steps, whichever of them a crash has left undone.
"""

import errno
import logging

from msgspec.structs import replace

from klamm.broker.disk.whole_files import read_file
from klamm.broker.log.contents import Contents
from klamm.broker.log.files import CLEANED, INDEXES, LAST_SWAP, LOG, PartitionFiles, offsets_named
from klamm.broker.log.recovery_point import RecoveryPoint, Swap, decode
from klamm.broker.log.segment import Segment

logger = logging.getLogger(__name__)


def decide(contents: Contents, swap: Swap, draft_path: str) -> None:
    """`draft_path` holds the swap. It and the cleaned files are durable."""
    contents.files.disk.rename(draft_path, f"{contents.files.path}/{LAST_SWAP}")
    contents.swap = swap
    contents.compaction.rewritten_offset = swap.rewritten_offset


def carry_out(contents: Contents, swap: Swap) -> list[str]:
    """Call it once the decision is durable. Returns the files that can be removed."""
    first, last = contents.number_of(swap.base_offset), contents.number_of(swap.end_offset)
    retired = []
    for old in contents.segments[first:last]:
        # A fetch that is being sent holds its file, which no longer changes.
        old.release()
        retired += contents.files.retire(old.base_offset)
    _rename_drafts(contents.files, swap)
    cleaned = Segment(contents.files, swap.base_offset)
    cleaned.restore(next(summary for summary in swap.segments if summary.base_offset == swap.base_offset))
    contents.segments[first:last] = [cleaned]
    contents.swap = None
    contents.compaction.swaps = swap.number
    contents.compaction.purged_offset = max(contents.compaction.purged_offset, swap.purged_offset)
    contents.purges += swap.purges
    return retired


def recover(files: PartitionFiles, names: list[str]) -> Swap | None:
    """Finish the last swap, if there was one, and return it."""
    if LAST_SWAP not in names:
        return None
    path = f"{files.path}/{LAST_SWAP}"
    swap = decode(read_file(files.disk, path), Swap)
    if swap is None:
        if any(name.endswith(CLEANED) for name in names):
            raise OSError(errno.EIO, f"{LAST_SWAP} is damaged, and the {CLEANED} files may be the only copy")
        logger.warning("%r is damaged, and is ignored.", path)
        return None
    merged = [base for base in offsets_named(names, LOG) if swap.base_offset < base < swap.end_offset]
    if merged or any(name.endswith(swap.draft_suffix) for name in names):
        files.sync()
        for base_offset in merged:
            files.retire(base_offset)
        _rename_drafts(files, swap)
        files.sync()
    return swap


def bring_up_to_date(point: RecoveryPoint, swap: Swap | None) -> RecoveryPoint | None:
    """A recovery point as it is after the swaps since. None if they changed the records that follow it."""
    if swap is None or point.compaction.swaps >= swap.number:
        return point
    if point.offset < swap.rewritten_offset:
        return None
    later = [summary for summary in point.segments if summary.base_offset >= swap.rewritten_offset]
    return replace(point, segments=swap.segments + later)


def forget(files: PartitionFiles) -> None:
    """Before a log starts over, or recovery would take its new segments for ones that were merged."""
    path = f"{files.path}/{LAST_SWAP}"
    if files.disk.exists(path):
        files.sync()
        files.disk.remove(path)
        files.sync()


def _rename_drafts(files: PartitionFiles, swap: Swap) -> None:
    for suffix in (*INDEXES, LOG):
        path = files.path_of(swap.base_offset, suffix)
        if files.disk.exists(path + swap.draft_suffix):
            files.disk.rename(path + swap.draft_suffix, path)
