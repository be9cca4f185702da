"""One cleaning of one log.

It first maps each key in the dirty records to its latest offset, as far as the map's memory goes. Then it
rewrites the segments up to there without the records that have a later one. It swaps them in oldest first,
so wherever it stops, no tombstone or marker has gone before the records that it refers to.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, closing

from klamm.broker.log.cleaner.draft import Draft
from klamm.broker.log.cleaner.pace import SLICE_WORK, Interrupted, Pace
from klamm.broker.log.cleaner.source import Source
from klamm.broker.log.cleaner.verdicts import Verdicts
from klamm.broker.log.log import Log
from klamm.broker.log.segment import Segment
from klamm.errors import CorruptMessage, KafkaStorageError
from klamm.records.compact import KeyMap


class Cleaning:
    def __init__(self, log: Log, *, map_bytes: int, bytes_per_second: float) -> None:
        self._log = log
        self._pace = Pace(log, bytes_per_second)
        self._source = Source(log, self._pace)
        self._keys = KeyMap(map_bytes)

    async def run(self, end_offset: int, purge_limit: Callable[[], int], now_ms: int) -> bool:
        """Clean the segments below `end_offset`. False if the log changed meanwhile. Raises KafkaError."""
        failure, is_done = None, False
        try:
            await self._clean(end_offset, purge_limit, now_ms)
            is_done = True
        except Interrupted:
            pass
        except OSError as error:
            failure = self._log.react_to(error)
        await self._free_keys()
        if failure is not None:
            raise failure
        return is_done

    async def _clean(self, end_offset: int, purge_limit: Callable[[], int], now_ms: int) -> None:
        log, contents = self._log, self._log.contents
        await self._make_durable(end_offset)
        segments = [segment for segment in contents.segments if segment.base_offset < end_offset]
        for segment in segments:
            if segment.damage:
                raise CorruptMessage(segment.describe(segment.damage[0]))
        self._pace.needs_from = contents.segments[0].base_offset
        mapped_offset = await self._map_keys(segments, end_offset)

        segments = [segment for segment in segments if segment.base_offset < mapped_offset]
        end_offset = contents.segments[len(segments)].base_offset
        verdicts = Verdicts(log, self._source, self._pace, self._keys, mapped_offset, purge_limit, now_ms)
        while segments:
            self._pace.needs_from = segments[0].base_offset
            self._pace.resume()
            with closing(Draft(log, self._source, self._pace, segments[0], verdicts.transactions)) as draft:
                while await self._copy(segments.pop(0), segments[0] if segments else None, draft, verdicts):
                    await draft.add_source(segments[0])
                if draft.differs:
                    await draft.swap_in(end_offset, verdicts.purged_offset)
        contents.compaction.clean_offset = mapped_offset
        contents.compaction.delete_horizon = verdicts.delete_horizon
        log.request_recovery_point()

    async def _make_durable(self, end_offset: int) -> None:
        log, contents = self._log, self._log.contents
        # A power cut must not take the record for which another was dropped.
        await log.sync()
        # A swap can correct only a recovery point that lies beyond it.
        if contents.recovery_point < end_offset:
            log.request_recovery_point()
        await log.housekeeper.do_round()
        self._pace.resume()
        if contents.recovery_point < end_offset:
            raise KafkaStorageError("Its recovery point cannot be written. Free some space.")
        # A crash would bring these back, with records whose tombstones we might purge.
        if contents.expired:
            raise Interrupted

    async def _map_keys(self, segments: list[Segment], end_offset: int) -> int:
        """Returns the offset up to which the keys are mapped."""
        keys, source, pace = self._keys, self._source, self._pace
        start = self._log.contents.compaction.clean_offset
        for segment in segments:
            if segment.end_offset <= start:
                continue
            async with aclosing(source.batches(segment)) as batches:
                async for header, data, at in batches:
                    if header.last_offset < start or header.is_control or not header.record_count:
                        continue
                    if header.is_transactional and await source.is_aborted(header):
                        continue
                    cursor = await source.records(header, data, at)
                    for done in range(0, header.record_count, SLICE_WORK // 2):
                        count = min(header.record_count - done, SLICE_WORK // 2)
                        keys.add(cursor, count, header.base_offset, start)
                        if keys.full_at >= 0:
                            return int(keys.full_at)
                        if pace.is_spent(count):
                            await pace.pause()
        return end_offset

    async def _copy(
        self, segment: Segment, following: Segment | None, draft: Draft, verdicts: Verdicts
    ) -> bool:
        """Put what stays of a segment in the draft. True if the following one is to join it there."""
        merges = False
        async with aclosing(self._source.batches(segment)) as batches:
            async for header, data, at in batches:
                is_last = header.last_offset + 1 == segment.end_offset
                merges = is_last and following is not None and draft.has_room_for(following, header.size)
                cleaned = await verdicts.judge(header, data, at, ends_segment=is_last and not merges)
                if cleaned is None:
                    await draft.add(header, data, at)
                    continue
                await draft.diverge()
                if cleaned:
                    await draft.add(header, cleaned, 0)
        return merges

    async def _free_keys(self) -> None:
        for shard in self._keys.shards:
            work = len(shard) // 4
            shard.clear()
            if work > SLICE_WORK // 16:
                await asyncio.sleep(0)
