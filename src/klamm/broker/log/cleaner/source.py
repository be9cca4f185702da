"""Reads the segments that are being cleaned."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import Final

from klamm.broker.log.cleaner.pace import BATCH_WORK, BYTES_PER_WORK, Pace
from klamm.broker.log.failures import NotInCache
from klamm.broker.log.log import Log
from klamm.broker.log.scan import CHUNK_BYTES, is_plausible
from klamm.broker.log.segment import Segment
from klamm.errors import CorruptMessage, MessageTooLarge
from klamm.records.header import HEADER_BYTES, BatchHeader, checksum_matches, read_header
from klamm.records.read import Cursor, open_records

# A batch that expands to more is decompressed away from the loop.
INLINE_BYTES: Final = 128 * 1024
# Each batch met the broker's limit when it was produced, whatever that is now.
ANY_SIZE: Final = 2**31 - 1
# Aborts are looked up for this many offsets at a time, which bounds their memory.
ABORT_WINDOW: Final = 500


class Source:
    def __init__(self, log: Log, pace: Pace) -> None:
        self._log = log
        self._pace = pace
        self._window = range(0)
        self._aborted: dict[int, list[range]] = {}

    async def batches(self, segment: Segment) -> AsyncGenerator[tuple[BatchHeader, bytes, int], None]:
        """Each is checked, since cleaning would give damaged records a sound checksum."""
        position, next_offset = 0, segment.base_offset
        data, at = b"", 0
        while position < segment.size:
            if at + HEADER_BYTES > len(data):
                data, at = await self.read(segment, position, CHUNK_BYTES), 0
            header = read_header(data, at) if at + HEADER_BYTES <= len(data) else None
            if (
                header is None
                or not is_plausible(header, next_offset)
                or header.size > segment.size - position
            ):
                raise _damaged(segment, position)
            if at + header.size > len(data):
                data, at = await self.read(segment, position, max(CHUNK_BYTES, header.size)), 0
            next_offset = header.base_offset + header.last_offset_delta + 1
            if next_offset > segment.end_offset or not checksum_matches(data, at, header.size):
                raise _damaged(segment, position)
            # The caller may rewrite the header.
            size = header.size
            yield header, data, at
            position += size
            at += size
            if self._pace.is_spent(BATCH_WORK + size // BYTES_PER_WORK):
                await self._pace.pause()

    async def read(self, segment: Segment, position: int, count: int) -> bytes:
        count = min(count, segment.size - position)
        data = await self._pace.run(partial(segment.handle.open().read, position, count), count)
        if len(data) < count:
            raise _damaged(segment, position + len(data))
        return data

    async def records(self, header: BatchHeader, data: bytes, at: int) -> Cursor:
        if not header.codec:
            return open_records(header, data, at)
        if header.size < INLINE_BYTES // 2:
            with suppress(MessageTooLarge):
                cursor = open_records(header, data, at, INLINE_BYTES)
                self._pace.is_spent(8 * int(cursor.end) // BYTES_PER_WORK)
                return cursor
        return await self._pace.run(partial(open_records, header, data, at, ANY_SIZE))

    async def is_aborted(self, header: BatchHeader) -> bool:
        """Of a transactional batch below the last stable offset."""
        offset = header.base_offset
        if offset not in self._window:
            window = range(offset, offset + ABORT_WINDOW)
            try:
                found = self._log.aborted_between(window.start, window.stop)
            except NotInCache as cold:
                await cold.ready
                self._pace.resume()
                found = self._log.aborted_between(window.start, window.stop, wait=True)
            self._window, self._aborted = window, {}
            for producer_id, first_offset, marker_offset, _ in found:
                self._aborted.setdefault(producer_id, []).append(range(first_offset, marker_offset))
        # What lies behind is let go, so going back needs a new look-up.
        self._window = range(offset, self._window.stop)
        transactions = self._aborted.get(header.producer_id)
        while transactions and transactions[0].stop < offset:
            del transactions[0]
        return bool(transactions and offset in transactions[0])


def _damaged(segment: Segment, position: int) -> CorruptMessage:
    return CorruptMessage(f"{segment.handle.path!r} is damaged at position {position}.")
