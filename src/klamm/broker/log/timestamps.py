"""Finds records by time. Clients choose timestamps, so they are in no order, even within a batch.

The time index holds the running maximum, which tells where a search can begin. From there we read by
offset, a slice at a time, so the log is free to change while the loop serves others.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TYPE_CHECKING, Final, TypeVar

import msgspec

from klamm.broker.log.failures import DamagedRecords, NotInCache, storage_error
from klamm.broker.log.index import BadIndex, Cold
from klamm.broker.log.reading import warm
from klamm.broker.log.segment import Segment
from klamm.protocol.payload import Span
from klamm.records.header import HEADER_BYTES, NO_TIMESTAMP, BatchHeader, read_header
from klamm.records.read import open_records

if TYPE_CHECKING:
    from klamm.broker.log.log import Log

T = TypeVar("T")

# About a millisecond's work, if the batches are tiny.
SLICE_BYTES: Final = 32 * 1024


class TimestampOffset(msgspec.Struct, frozen=True):
    timestamp: int
    offset: int
    leader_epoch: int


async def first_from(log: "Log", timestamp: int, until: int) -> TimestampOffset | None:
    for segment in log.contents.segments[log.contents.number_of(log.start_offset) :]:
        if segment.base_offset >= until:
            break
        if segment.max_timestamp < timestamp:
            continue
        start = await _consult(log, segment, partial(_all_earlier_before, segment, timestamp))
        if start is None:
            continue
        async for header, data, at in _batches(log, start, min(until, segment.end_offset)):
            if header.max_timestamp >= timestamp:
                for found, offset in _records(header, data, at, log.start_offset):
                    if found >= timestamp:
                        return TimestampOffset(found, offset, header.leader_epoch)
    return None


async def first_of_largest(log: "Log", until: int) -> TimestampOffset | None:
    largest = NO_TIMESTAMP
    for segment in log.contents.segments[log.contents.number_of(log.start_offset) :]:
        if segment.base_offset >= until:
            break
        if segment.max_timestamp > largest:
            largest = max(largest, await _largest_in(log, segment, until))
    return await first_from(log, largest, until) if largest >= 0 else None


async def _largest_in(log: "Log", segment: Segment, until: int) -> int:
    largest, start = NO_TIMESTAMP, segment.base_offset
    # Summaries and indexes are of no use where they also cover records that have been deleted.
    if start >= log.start_offset:
        if segment.max_timestamp_offset < until:
            return segment.max_timestamp
        largest, start = await _consult(log, segment, partial(_indexed_below, segment, until)) or (
            largest,
            until,
        )
    async for header, data, at in _batches(log, start, min(until, segment.end_offset)):
        if header.base_offset >= log.start_offset:
            largest = max(largest, header.max_timestamp)
        else:
            largest = max([largest] + [found for found, _ in _records(header, data, at, log.start_offset)])
    return largest


def _all_earlier_before(segment: Segment, timestamp: int, wait: bool) -> int:
    """An offset below which the segment has no record as late as `timestamp`."""
    reached = segment.times.ceiling(timestamp, wait)
    # The maximum is indexed along with each offset entry, so at the one before, it had not been reached.
    before = segment.end_offset - segment.base_offset if reached is None else reached[1] - 1
    entry = segment.offsets.floor(before, wait) if timestamp >= 0 else None
    return segment.base_offset + (0 if entry is None else entry[0] + 1)


def _indexed_below(segment: Segment, until: int, wait: bool) -> tuple[int, int]:
    """The largest timestamp that is indexed below `until`, and the offset from which there may be larger."""
    largest = segment.times.last_with_value_below(until - segment.base_offset, wait)
    entry = segment.offsets.floor(until - 1 - segment.base_offset, wait)
    return NO_TIMESTAMP if largest is None else largest[0], segment.base_offset + (
        0 if entry is None else entry[0] + 1
    )


async def _consult(log: "Log", segment: Segment, look_up: Callable[[bool], T]) -> T | None:
    """Ask a segment's indexes. None if the segment has left the log."""
    wait = False
    while log.failure is None and log.contents.segment_from(segment.base_offset) is segment:
        try:
            return look_up(wait)
        except BadIndex:
            log.reindex(segment)
        except Cold:
            await log.contents.files.disk.run(
                partial(warm, segment, segment.base_offset, -1, 0), is_bulk=True
            )
        except OSError as error:
            raise storage_error(log.path, error) from error
        wait = True
    log.require_sound()
    return None


async def _batches(log: "Log", offset: int, until: int) -> AsyncIterator[tuple[BatchHeader, bytes, int]]:
    wait = False
    while (offset := max(offset, log.start_offset)) < min(until, log.end_offset):
        try:
            span = log.read(
                offset, until=until, max_bytes=SLICE_BYTES, at_least_one=True, copy=True, wait=wait
            )
        except NotInCache as cold:
            await cold.ready
            wait = True
            continue
        except DamagedRecords as damage:
            offset = damage.next_offset
            continue
        assert isinstance(span, Span), "a copy was asked for"
        if not span.size:
            return
        at, wait = span.start, False
        while at + HEADER_BYTES <= span.end and at + (header := read_header(span.data, at)).size <= span.end:
            yield header, span.data, at
            at += header.size
            offset = header.last_offset + 1
        await asyncio.sleep(0)


def _records(header: BatchHeader, data: bytes, at: int, start_offset: int) -> list[tuple[int, int]]:
    """The timestamp and offset of each record from `start_offset` on."""
    cursor = open_records(header, data, at)
    records = []
    for _ in range(header.record_count):
        cursor.advance()
        offset = header.base_offset + int(cursor.offset_delta)
        if offset >= start_offset:
            timestamp = header.base_timestamp + int(cursor.timestamp_delta)
            records.append((header.max_timestamp if header.has_log_append_time else timestamp, offset))
    return records
