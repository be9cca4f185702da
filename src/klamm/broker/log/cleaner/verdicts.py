"""What becomes of each batch when its segment is cleaned.

A batch keeps its offsets, its producer and its sequence, however few of its records stay. Tombstones and
markers tell readers about earlier records, so they outstay those: the first cleaning that finds one with
nothing left to refer to stamps its batch with a *delete horizon*, and one after that time *purges* it
(KIP-534).
"""

from collections.abc import Callable
from functools import partial
from typing import Final

from klamm.broker.log.cleaner.pace import SLICE_WORK, Pace
from klamm.broker.log.cleaner.plan import horizon_reached
from klamm.broker.log.cleaner.source import Source
from klamm.broker.log.log import Log
from klamm.broker.log.transactions import Transactions
from klamm.records.compact import KeyMap, Rebaser, Sieve
from klamm.records.compression import GZIP, compress
from klamm.records.header import CODEC_MASK, DELETE_HORIZON, HEADER_BYTES, NO_TIMESTAMP, BatchHeader, seal

# Leaves room for the differences between it and the records' timestamps.
LATEST_HORIZON: Final = 2**62
# More than this is compressed away from the loop.
INLINE_BYTES: Final = 64 * 1024
INLINE_GZIP_BYTES: Final = 8 * 1024
DROPPED: Final = b""


class Verdicts:
    """Takes the batches of a log in order, from its first."""

    def __init__(
        self,
        log: Log,
        source: Source,
        pace: Pace,
        keys: KeyMap,
        mapped_offset: int,
        purge_limit: Callable[[], int],
        now_ms: int,
    ) -> None:
        self._log = log
        self._source = source
        self._pace = pace
        self._keys = keys
        self._mapped_offset = mapped_offset
        self._purge_limit = purge_limit
        self._horizon_reached = horizon_reached(log, now_ms)
        self._horizon = min(now_ms + log.config.delete_retention_ms, LATEST_HORIZON)
        self._clean_offset = log.contents.compaction.clean_offset
        self._leader_epoch: int | None = None
        # Producers whose current transaction has lost a batch in this cleaning.
        self._bereft: set[int] = set()
        # Those that have batches left. The caller notes each batch that stays.
        self.transactions = Transactions({}, [])
        # The offset after the last batch that lost a tombstone or a marker.
        self.purged_offset = 0
        # When all the tombstones and markers that wait for their horizon can go.
        self.delete_horizon = -1

    async def judge(self, header: BatchHeader, data: bytes, at: int, *, ends_segment: bool) -> bytes | None:
        """None if the batch stays as it is. Otherwise what takes its place, which `header` then describes."""
        if header.base_offset >= self._mapped_offset:
            return None
        # Replicas learn from the batches where a segment ends, and where an epoch begins.
        is_needed = (
            ends_segment or header.leader_epoch != self._leader_epoch or self._is_producers_last(header)
        )
        self._leader_epoch = header.leader_epoch
        if header.is_control:
            return await self._judge_marker(header, data, at, is_needed)
        if header.record_count and not (header.is_transactional and await self._source.is_aborted(header)):
            cleaned = await self._sift(header, data, at)
            if cleaned != DROPPED:
                return cleaned
        if is_needed:
            return _emptied(header) if header.record_count else None
        if header.is_transactional:
            self._bereft.add(header.producer_id)
        return DROPPED

    def _is_producers_last(self, header: BatchHeader) -> bool:
        """A new replica learns a producer's epoch from its last marker, its sequence from its last batch."""
        producer = self._log.contents.producers.by_id.get(header.producer_id)
        if producer is None:
            return False
        if header.is_control:
            return header.base_offset == producer.marker_offset
        # A later one does not count while it could be truncated.
        offsets = [batch[2] for batch in producer.batches if batch[2] < self._mapped_offset]
        return bool(offsets) and header.base_offset == offsets[-1]

    async def _judge_marker(self, header: BatchHeader, data: bytes, at: int, is_needed: bool) -> bytes | None:
        has_lost_batches = header.producer_id in self._bereft
        self._bereft.discard(header.producer_id)
        if is_needed or header.producer_id in self.transactions.first_offsets:
            return None
        if self._has_horizon(header) and not has_lost_batches:
            if self._can_purge(header):
                self.purged_offset = header.last_offset + 1
                return DROPPED
            self.delete_horizon = max(self.delete_horizon, header.base_timestamp)
            return None
        return seal(header, await self._stamp(header, data[at + HEADER_BYTES : at + header.size]))

    async def _sift(self, header: BatchHeader, data: bytes, at: int) -> bytes | None:
        cursor = await self._source.records(header, data, at)
        sieve = Sieve(cursor, header.base_offset, self._keys, self._can_purge(header))
        await in_slices(self._pace, sieve.sift, header.record_count)
        if sieve.has_dropped_tombstones:
            self.purged_offset = header.last_offset + 1
        if not sieve.kept:
            return DROPPED
        # If the map filled within the batch, a tombstone in it may still have records to delete.
        needs_stamp = sieve.has_tombstones and header.last_offset < self._mapped_offset
        if needs_stamp and self._has_horizon(header):
            needs_stamp = False
            self.delete_horizon = max(self.delete_horizon, header.base_timestamp)
        if int(sieve.kept) == header.record_count and not needs_stamp:
            return None
        header.record_count = int(sieve.kept)
        if not header.has_log_append_time:
            header.max_timestamp = max(header.base_timestamp + int(sieve.max_timestamp_delta), NO_TIMESTAMP)
        records = await self._stamp(header, sieve.records()) if needs_stamp else sieve.records()
        return seal(header, await self._compress(header.codec, records))

    def _has_horizon(self, header: BatchHeader) -> bool:
        """One that was copied from a leader does not count: here, the earlier records stayed until now."""
        return bool(header.attributes & DELETE_HORIZON) and header.last_offset < self._clean_offset

    def _can_purge(self, header: BatchHeader) -> bool:
        return (
            self._has_horizon(header)
            and header.base_timestamp <= self._horizon_reached
            and header.last_offset < self._purge_limit()
        )

    async def _stamp(self, header: BatchHeader, records: bytes) -> bytes:
        # The horizon takes the place of the base timestamp.
        rebaser = Rebaser(records, header.base_timestamp, self._horizon)
        await in_slices(self._pace, rebaser.rebase, header.record_count)
        header.attributes |= DELETE_HORIZON
        header.base_timestamp = self._horizon
        self.delete_horizon = max(self.delete_horizon, self._horizon)
        return rebaser.records()

    async def _compress(self, codec: int, records: bytes) -> bytes:
        if not codec:
            return records
        inline_bytes = INLINE_GZIP_BYTES if codec == GZIP else INLINE_BYTES
        if len(records) > inline_bytes:
            return await self._pace.run(partial(compress, codec, records))
        self._pace.is_spent(SLICE_WORK * len(records) // inline_bytes)
        return compress(codec, records)


async def in_slices(pace: Pace, step: Callable[[int], None], count: int) -> None:
    while count:
        some = min(count, SLICE_WORK // 2)
        step(some)
        count -= some
        if pace.is_spent(some):
            await pace.pause()


def _emptied(header: BatchHeader) -> bytes:
    header.attributes &= ~(CODEC_MASK | DELETE_HORIZON)
    header.record_count = 0
    header.base_timestamp = header.max_timestamp = NO_TIMESTAMP
    return seal(header, b"")
