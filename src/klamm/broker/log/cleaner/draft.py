"""A cleaned segment while it is being written, and the steps by which it replaces its sources."""

from functools import partial
from typing import Final

from klamm.broker.disk import File
from klamm.broker.disk.whole_files import DRAFT_SUFFIX, write_file
from klamm.broker.log import swap
from klamm.broker.log.cleaner.pace import Pace
from klamm.broker.log.cleaner.source import Source
from klamm.broker.log.files import CLEANED, LAST_SWAP
from klamm.broker.log.log import Log
from klamm.broker.log.recovery_point import Swap, encode
from klamm.broker.log.scan import CHUNK_BYTES
from klamm.broker.log.segment import MAX_RELATIVE_OFFSET, Segment
from klamm.broker.log.transactions import Transactions
from klamm.records.header import BatchHeader

# The old files are renamed on the loop, all at once.
MAX_SOURCES: Final = 32
# A large backlog of unwritten pages would make the kernel hold up the producers' writes too.
SYNC_BYTES: Final = 32 * 1024 * 1024


class Draft:
    def __init__(
        self, log: Log, source: Source, pace: Pace, first: Segment, transactions: Transactions
    ) -> None:
        self._log = log
        self._files = log.contents.files
        self._source = source
        self._pace = pace
        self._transactions = transactions
        self._suffix = self._files.unique("", CLEANED)
        self._swap_path = self._files.unique(f"{self._files.path}/{LAST_SWAP}", DRAFT_SUFFIX)
        self._segment = Segment(self._files, first.base_offset, self._suffix)
        self._segment.open_before = dict(transactions.first_offsets)
        self._sources = [first]
        # Nothing is written until it differs from its first source, which then need not be rewritten.
        self.differs = False
        self._is_decided = False
        self._buffer = bytearray()
        self._written = self._synced = 0

    def has_room_for(self, source: Segment, extra_bytes: int) -> bool:
        config, segment = self._log.config, self._segment
        return (
            len(self._sources) < MAX_SOURCES
            and segment.size + extra_bytes + source.size <= config.segment_bytes
            and source.end_offset - 1 - segment.base_offset <= MAX_RELATIVE_OFFSET
            and segment.times.written + len(segment.times.unwritten) + source.times.written
            <= config.segment_index_bytes
        )

    async def add_source(self, source: Segment) -> None:
        await self.diverge()
        self._sources.append(source)

    async def diverge(self) -> None:
        if not self.differs:
            self.differs = True
            for index in (self._segment.offsets, self._segment.times):
                index.handle.open_or_create()
            self._segment.handle.open_or_create()
            while self._written < self._segment.size:
                count = min(CHUNK_BYTES, self._segment.size - self._written)
                await self._write(await self._source.read(self._sources[0], self._written, count))

    async def add(self, header: BatchHeader, data: bytes, at: int) -> None:
        self._segment.note(header, self._log.config.index_interval_bytes, self._sources[-1].modified_ms)
        if header.is_transactional and (aborted := self._transactions.replay(header, data, at)):
            self._segment.aborts.add(aborted)
        if self.differs:
            self._buffer += memoryview(data)[at : at + header.size]
            if len(self._buffer) >= CHUNK_BYTES:
                await self._flush()

    async def swap_in(self, rewritten_offset: int, purged_offset: int) -> None:
        """The cleaning goes up to `rewritten_offset`, and has so far purged up to `purged_offset`."""
        log, contents, segment = self._log, self._log.contents, self._segment
        segment.index_max_timestamp()
        await self._flush()
        handles = [segment.handle, *(index.handle for index in segment.indexes if index.written)]
        await self._pace.run(partial(_sync_all, [handle.open() for handle in handles]))
        segment.release()

        described = self._describe(rewritten_offset, purged_offset)
        await self._pace.run(write_file(self._files.disk, self._swap_path, encode(described)).sync)
        await self._pace.run(self._files.sync)
        swap.decide(contents, described, self._swap_path)
        self._is_decided = True
        try:
            await self._files.disk.run(self._files.sync)
        except OSError as error:
            if log.failure is None:
                log.react_to(error)
        else:
            log.finish_swap(is_durable=True)
        finally:
            log.finish_swap(is_durable=False)
        self._pace.resume()

    def close(self) -> None:
        self._segment.release()
        if self.differs and not self._is_decided:
            paths = [self._segment.handle.path, *(index.handle.path for index in self._segment.indexes)]
            self._log.housekeeper.remove_later([*paths, self._swap_path])

    def _describe(self, rewritten_offset: int, purged_offset: int) -> Swap:
        contents, base_offset = self._log.contents, self._segment.base_offset
        end_offset = contents.segments[contents.number_of(self._sources[-1].base_offset) + 1].base_offset
        rewritten_offset = max(rewritten_offset, contents.compaction.rewritten_offset)
        summaries = []
        for segment in contents.expired + contents.segments:
            if segment.base_offset == base_offset:
                summaries.append(self._segment.summarize())
            elif segment.base_offset < base_offset or end_offset <= segment.base_offset < rewritten_offset:
                segment.write_indexes()
                summaries.append(segment.summarize())
        return Swap(
            number=contents.compaction.swaps + 1,
            base_offset=base_offset,
            end_offset=end_offset,
            draft_suffix=self._suffix,
            purges=purged_offset > base_offset,
            purged_offset=max(purged_offset, contents.compaction.purged_offset),
            rewritten_offset=rewritten_offset,
            segments=summaries,
        )

    async def _flush(self) -> None:
        buffer, self._buffer = self._buffer, bytearray()
        await self._write(memoryview(buffer))
        self._segment.write_indexes()

    async def _write(self, data: bytes | memoryview) -> None:
        file = self._segment.handle.open()
        await self._pace.run(partial(file.write, [data], self._written, len(data)), len(data))
        self._written += len(data)
        if self._written - self._synced >= SYNC_BYTES:
            await self._pace.run(file.sync)
            self._synced = self._written


def _sync_all(files: list[File]) -> None:
    for file in files:
        file.sync()
