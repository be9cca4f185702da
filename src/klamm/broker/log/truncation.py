"""Takes records off the end of a log, and with them everything that was derived from them.

Only followers do this, and seldom. The order of the steps is what makes a crash between them harmless, so
where a name goes away we wait for the disk on the event loop.
"""

from klamm.broker.log import swap
from klamm.broker.log.contents import Contents
from klamm.broker.log.index import BadIndex
from klamm.broker.log.recovery_point import Compaction, ProducersSummary
from klamm.broker.log.scan import Scanner
from klamm.broker.log.segment import create_segment


def truncate(contents: Contents, offset: int, index_interval: int, now_ms: int) -> list[str]:
    """Remove the batch that holds `offset`, and all after it. Returns the files that can be removed."""
    contents.truncations.count += 1
    number = contents.number_of(offset)
    segment = contents.segments[number]
    try:
        segment.rewind(offset, index_interval)
    except BadIndex:
        segment.reindex(index_interval)
        segment.rewind(offset, index_interval)

    contents.drop_recovery_points(above=segment.end_offset)
    retired = _retire_segments(contents, keep=number + 1)
    segment.handle.open().truncate(segment.size)
    contents.epochs.restore(contents.epochs.below(segment.end_offset))
    compaction = contents.compaction
    compaction.clean_offset = min(compaction.clean_offset, segment.end_offset)
    compaction.purged_offset = min(compaction.purged_offset, segment.end_offset)
    if contents.producers.last_offset >= segment.end_offset:
        _rebuild_producers(contents, now_ms)
    return retired


def restart(contents: Contents, offset: int) -> list[str]:
    """Remove everything, and begin again at `offset`. Returns the files that can be removed."""
    contents.truncations.count += 1
    contents.drop_recovery_points(above=-1)
    swap.forget(contents.files)
    contents.compaction = Compaction()
    contents.segments[:0] = contents.expired
    contents.expired.clear()
    last = contents.segments[-1]
    try:
        retired = _retire_segments(contents, keep=0)
        last = create_segment(contents.files, offset)
    finally:
        # Even a log that has failed has an active segment.
        contents.segments[:] = [last]
    contents.producers.restore(ProducersSummary())
    contents.epochs.restore([])
    return retired


def _retire_segments(contents: Contents, keep: int) -> list[str]:
    retired = []
    while len(contents.segments) > keep:
        segment = contents.segments.pop()
        segment.release()
        retired += contents.files.retire(segment.base_offset)
        contents.files.sync()
    return retired


def _rebuild_producers(contents: Contents, now_ms: int) -> None:
    point = contents.load_recovery_point(contents.recovery_point) if contents.recovery_points else None
    segments = contents.expired + contents.segments
    if point is None or point.offset < max(segments[0].base_offset, contents.compaction.rewritten_offset):
        # Of batches that retention has removed, memory is the only record.
        contents.producers.forget_from(segments[0].base_offset)
        positions = {}
    else:
        contents.producers.restore(point.producers)
        segments = [segment for segment in segments if segment.end_offset > point.offset]
        positions = {summary.base_offset: summary.size for summary in point.segments}

    for segment in segments:
        position = positions.get(segment.base_offset, 0)
        scanner = Scanner(
            segment.handle.open(), position, segment.size, segment.base_offset, segment.end_offset
        )
        for header, data, at in scanner.sound_batches():
            if header.producer_id >= 0:
                contents.producers.note(header, data, at, now_ms)
