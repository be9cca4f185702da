"""One partition's log: batches at rising offsets, in segments, of which only the last is written to.

An append is checked, then written, and only then noted, so one that fails changes nothing. It goes to the
page cache; `sync` makes it durable. The log knows nothing of leaders or high watermarks: callers pass
the offsets that they may not cross.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from klamm.broker.clock import Clock
from klamm.broker.config.topic import TopicConfig
from klamm.broker.log import retention, swap, timestamps, truncation
from klamm.broker.log.checkpoints import EpochCheckpoint
from klamm.broker.log.contents import AbortsUnread, Contents
from klamm.broker.log.failures import NotInCache, is_shortage, storage_error
from klamm.broker.log.housekeeping import Housekeeper
from klamm.broker.log.index import BadIndex, Cold
from klamm.broker.log.reading import Reader, estimate_position, offset_after, warm, warm_aborts
from klamm.broker.log.replicated import read_replicated
from klamm.broker.log.rolling import SegmentLimits
from klamm.broker.log.segment import Segment, create_segment
from klamm.broker.log.syncer import Syncer
from klamm.broker.log.timestamps import TimestampOffset
from klamm.broker.log.transactions import Ended
from klamm.errors import KafkaStorageError, OffsetOutOfRange, RecordListTooLarge
from klamm.protocol.payload import EMPTY, Region, Span
from klamm.records.control import Marker, build_marker
from klamm.records.header import CONTROL, HEADER_BYTES, BatchHeader, read_header
from klamm.records.validate import ValidBatch

logger = logging.getLogger(__name__)


class Log:
    def __init__(
        self,
        contents: Contents,
        config: TopicConfig,
        clock: Clock,
        *,
        producer_id_expiration_ms: int,
        on_start_lowered: Callable[[int], None],
        on_possible_loss: Callable[[], None],
    ) -> None:
        self.contents = contents
        self._config = config
        self._limits = SegmentLimits(config)
        self.path = contents.files.path
        self.start_offset = contents.segments[0].base_offset
        self.end_offset = contents.segments[-1].end_offset
        self.synced_offset = contents.recovery_point
        self.failure: KafkaStorageError | None = None
        self.on_failure: Callable[[], None] | None = None
        # Of batches that came since the manager last asked for a recovery point.
        self.bytes_to_replay = 0
        # After a cleaning has failed: when to try again, and how long that wait is.
        self.cleaning_retry: tuple[float, float] | None = None
        self.syncer = Syncer(contents, self._note_synced, self._fail)
        self.housekeeper = Housekeeper(contents, self.syncer, self.react_to)
        self.clock = clock
        self._producer_id_expiration_ms = producer_id_expiration_ms
        self._on_start_lowered = on_start_lowered
        self._on_possible_loss = on_possible_loss
        self._reader = Reader(contents.files.open_files, contents.truncations)
        self._epoch_checkpoint = EpochCheckpoint(contents.files)
        self._jitter = contents.files.random.getrandbits(62)
        self._is_short = False
        # Whether a checkpoint may have something to do for it, and whom to tell when that turns true.
        self.has_changed = True
        self.on_change: Callable[[], None] | None = None

    @property
    def config(self) -> TopicConfig:
        return self._config

    @config.setter
    def config(self, config: TopicConfig) -> None:
        self._config, self._limits = config, SegmentLimits(config)

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.contents.segments)

    @property
    def latest_epoch(self) -> int:
        return self.contents.epochs.latest

    @property
    def is_blank(self) -> bool:
        """Whether it holds nothing, and remembers nothing of records that it once held."""
        return not (self.size or self.contents.producers.by_id)

    # Writing

    def append(self, batch: ValidBatch, leader_epoch: int, now_ms: int) -> int:
        """Return the batch's base offset: for a producer's retry, the one that it was given before."""
        if self.failure is not None:
            raise KafkaStorageError(str(self.failure))
        header, limits, contents, offset = batch.header, self._limits, self.contents, self.end_offset
        if header.size > limits.max_bytes:
            raise RecordListTooLarge(
                f"A batch of {header.size:,} bytes does not fit in a segment of {limits.max_bytes:,}. "
                "Send smaller batches, or raise the topic's segment.bytes."
            )
        if header.producer_id >= 0 and not header.attributes & CONTROL:
            original = contents.producers.check(header, offset == 0)
            if original is not None:
                header.max_timestamp = original[1]
                return original[0]

        header.base_offset = offset
        header.leader_epoch = leader_epoch
        self._write(self._segment_for(header, now_ms), batch.buffers(offset, leader_epoch), header.size)
        contents.note(header, batch.data, batch.at, limits.index_interval, now_ms)
        self.end_offset = offset + header.last_offset_delta + 1
        return offset

    def append_marker(
        self,
        producer_id: int,
        producer_epoch: int,
        marker: Marker,
        leader_epoch: int,
        now_ms: int,
        *,
        bumps_epoch: bool,
    ) -> int:
        """End the producer's transaction, if it has one here, and return the marker's offset."""
        data = build_marker(
            producer_id, producer_epoch, marker.coordinator_epoch, commit=marker.commit, timestamp=now_ms
        )
        header = read_header(data)
        self.contents.producers.check_marker(header, marker.coordinator_epoch, bumps_epoch=bumps_epoch)
        return self.append(ValidBatch(header, data, 0, 0), leader_epoch, now_ms)

    def append_replicated(self, data: bytes, start: int, end: int, *, max_epoch: int, now_ms: int) -> None:
        """Append a leader's batches as they are, up to the first from a leader after `max_epoch`."""
        self.require_sound()
        headers = read_replicated(data, start, end, max_epoch)
        start_offset = self.start_offset
        if headers and headers[0].base_offset < self.end_offset:
            self._begin_within(headers[0])
        first = 0
        while first < len(headers):
            segment = self._segment_for(headers[first], now_ms)
            size, last = headers[first].size, first + 1
            while last < len(headers) and segment.size + size + headers[last].size <= self._limits.max_bytes:
                size += headers[last].size
                last += 1
            self._write(segment, [memoryview(data)[start : start + size]], size)
            for header in headers[first:last]:
                self.contents.note_holes(header)
                self.contents.note(header, data, start, self._limits.index_interval, now_ms)
                start += header.size
            self.end_offset = segment.end_offset
            self.start_offset = start_offset
            first = last

    def sync(self) -> asyncio.Future[None]:
        """Make all that was appended so far durable, and then move `synced_offset`."""
        return self.syncer.sync()

    def _begin_within(self, header: BatchHeader) -> None:
        """DeleteRecords can leave a leader's log starting in the middle of a batch, and ours with it."""
        if self.start_offset < self.end_offset or header.last_offset < self.end_offset:
            raise OffsetOutOfRange(
                f"The leader sent offset {header.base_offset}, but {self.path!r} is at {self.end_offset}."
            )
        self.restart_at(header.base_offset)

    def _segment_for(self, header: BatchHeader, now_ms: int) -> Segment:
        segment = self.contents.segments[-1]
        return self.roll() if self._limits.must_roll(segment, header, now_ms, self._jitter) else segment

    def roll(self) -> Segment:
        """Start a new segment. The old one is synced in the background."""
        try:
            if self.syncer.has_loose_truncation:
                # Otherwise a power cut could put the truncated batches back, between the old and the new.
                self._sync_now()
            segment = create_segment(self.contents.files, self.end_offset)
        except OSError as error:
            raise self.react_to(error) from error
        self.contents.add_segment(segment)
        self._jitter = self.contents.files.random.getrandbits(62)
        self.syncer.directory_changed = True
        self.request_recovery_point()
        return segment

    def _write(self, segment: Segment, buffers: Sequence[bytes | memoryview], size: int) -> None:
        file = segment.handle.file
        try:
            if file is None:
                file = segment.handle.open()
            file.write(buffers, segment.size, size)
        except OSError as error:
            try:
                if file is not None:
                    file.truncate(segment.size)
            except OSError as second_error:
                raise self._fail(second_error) from error
            raise self.react_to(error) from error
        self.bytes_to_replay += size
        self.note_change()

    # Reading

    def read(
        self,
        offset: int,
        *,
        until: int,
        max_bytes: int,
        at_least_one: bool,
        copy: bool = False,
        wait: bool = False,
    ) -> Span | Region:
        """Batches of one segment that lie below `until`, from the first that reaches `offset`.

        The last may be cut short by `max_bytes`. Unless told to `wait`, raises NotInCache rather than
        wait for the disk.
        """
        self.require_sound()
        if not self.start_offset <= offset <= self.end_offset:
            raise OffsetOutOfRange(f"Offset {offset} is outside {self.start_offset} to {self.end_offset}.")
        segment = self.contents.segment_from(offset) if offset < until else None
        if segment is None:
            return EMPTY
        try:
            try:
                return self._reader.read(segment, offset, until, max_bytes, at_least_one, copy, wait)
            except BadIndex:
                self.reindex(segment)
                return self._reader.read(segment, offset, until, max_bytes, at_least_one, copy, True)
        except Cold as cold:
            # The first batch is given whole, even beyond `max_bytes`.
            count = max(cold.count, max_bytes)
            raise self._after(partial(warm, segment, offset, cold.position, count)) from None
        except OSError as error:
            raise self.react_to(error) from error

    def skip_emptied(self, offset: int, *, until: int) -> int:
        """Where a consumer's read begins: after the segments of which compaction has left one bare header.

        librdkafka takes an answer without records for one that was cut short. Each time it doubles its fetch
        size, and after ten times it reports an error. The last such segment stays, to bring it to the end.
        """
        while self.start_offset <= offset < until and (segment := self.contents.segment_from(offset)):
            if segment.size != HEADER_BYTES or segment.damage or segment.end_offset >= until:
                break
            offset = segment.end_offset
        return offset

    def stable_offset(self, high_watermark: int) -> int:
        """Below this, every transaction has ended for good."""
        offset = self.contents.producers.transactions.stable_offset(high_watermark)
        # Retention does not wait for a transaction.
        return offset if offset >= self.start_offset else min(self.start_offset, high_watermark)

    def aborted_in_read(self, offset: int, size: int, *, until: int, wait: bool = False) -> list[Ended]:
        """The aborted transactions that may have records in the `size` bytes that `read` has just given."""
        segment = self.contents.segment_from(offset) if offset <= self.contents.last_abort_offset else None
        if segment is None:
            return []
        try:
            until = min(until, offset_after(segment, offset, size, wait))
        except Cold as cold:
            raise self._after(partial(warm, segment, offset, cold.position, 0)) from None
        except BadIndex:
            self.reindex(segment)
        except OSError as error:
            raise self.react_to(error) from error
        return self.aborted_between(offset, until, wait=wait)

    def aborted_between(self, start: int, end: int, *, wait: bool = False) -> list[Ended]:
        while True:
            try:
                return self.contents.aborted_between(start, end, wait)
            except AbortsUnread as unread:
                if not unread.is_bad:
                    raise self._after(partial(warm_aborts, unread.segment)) from None
                self.reindex(unread.segment)
            except OSError as error:
                raise self.react_to(error) from error

    def _after(self, warming: Callable[[], None]) -> NotInCache:
        return NotInCache(self.contents.files.disk.run(warming, is_bulk=True))

    def bytes_between(self, offset: int, until: int) -> int:
        """Exact near the end of the log, an estimate elsewhere, and 0 only if the range is empty."""
        until = min(until, self.end_offset)
        if offset >= until:
            return 0
        segments = self.contents.segments
        first, last = self.contents.number_of(offset), self.contents.number_of(until)
        total = estimate_position(segments[last], until) - estimate_position(segments[first], offset)
        for number in range(first, last):
            total += segments[number].size
        return max(total, 1)

    async def offset_for_timestamp(self, timestamp: int, *, until: int) -> TimestampOffset | None:
        """The first record whose timestamp is at least this one."""
        return await self._look_up(partial(timestamps.first_from, self, timestamp, until))

    async def offset_of_max_timestamp(self, *, until: int) -> TimestampOffset | None:
        """The first of the records that have the largest timestamp."""
        return await self._look_up(partial(timestamps.first_of_largest, self, until))

    async def _look_up(
        self, search: Callable[[], Awaitable[TimestampOffset | None]]
    ) -> TimestampOffset | None:
        while True:
            # A search passes over a segment that has left the log, though a cleaned one has taken its place.
            swaps = self.contents.compaction.swaps
            found = await search()
            if self.contents.compaction.swaps == swaps:
                return found

    def reindex(self, segment: Segment) -> None:
        logger.warning("%r and its indexes disagree, so it is read again.", segment.handle.path)
        try:
            segment.reindex(self.config.index_interval_bytes)
        except OSError as error:
            raise self._fail(error) from error
        if segment is not self.contents.segments[-1]:
            segment.index_max_timestamp()
        self.request_recovery_point()

    # Leader epochs

    def begin_epoch(self, epoch: int) -> None:
        self.contents.epochs.begin(epoch, self.end_offset)
        self.note_change()

    def epoch_at(self, offset: int) -> int:
        return self.contents.epochs.at(offset)

    def end_of_epoch(self, epoch: int) -> tuple[int, int]:
        """The largest epoch here up to `epoch` and the offset where it ends, or (-1, -1)."""
        return self.contents.epochs.end_of(epoch, self.start_offset, self.end_offset)

    # Removing records

    def truncate_to(self, offset: int) -> None:
        """Remove the batch that holds `offset` and all after it, so the log may end below `offset`."""
        self.require_sound()
        self.note_change()
        contents = self.contents
        if offset >= self.end_offset:
            contents.epochs.restore(contents.epochs.below(self.end_offset))
        elif offset < contents.segments[0].base_offset:
            self.restart_at(offset)
        elif offset < max(contents.compaction.rewritten_offset, contents.compaction.purged_offset):
            # Only an unclean election goes back so far. What these records displaced is needed again.
            logger.warning("%r was compacted beyond offset %d, so it starts over.", self.path, offset)
            self.restart_at(min(self.start_offset, offset))
        else:
            interval, now_ms = self.config.index_interval_bytes, self.clock.wall_ms()
            self._shorten(partial(truncation.truncate, contents, offset, interval, now_ms))
            self._lower_start(self.end_offset)

    def restart_at(self, offset: int) -> None:
        """Remove all records, and give the next one this offset."""
        self.finish_swap(is_durable=False)
        self.require_sound()
        if offset < self.start_offset:
            try:
                # First, as it needs room: a full disk then refuses the whole step, and the log stays sound.
                self._on_start_lowered(offset)
            except OSError as error:
                raise self.react_to(error) from error
        self._shorten(partial(truncation.restart, self.contents, offset))
        self.start_offset = offset

    def advance_start_offset(self, offset: int) -> None:
        """Hide the records below `offset`. Retention removes their segments."""
        self.require_sound()
        if offset > self.end_offset:
            raise OffsetOutOfRange(f"The log cannot start at {offset}: it ends at {self.end_offset}.")
        self.start_offset = max(self.start_offset, offset)
        self.note_change()

    def apply_retention(self, now_ms: int, high_watermark: int, *, delete: bool = True) -> None:
        """Forget idle producers and, if `delete`, let go of old segments. Errors are logged, not raised."""
        if self.failure is not None:
            return
        contents = self.contents
        contents.producers.expire(now_ms - self.clock.span_ms(self._producer_id_expiration_ms, now_ms))
        if not delete or contents.swap is not None:
            return
        keep_from_ms = now_ms - self.clock.span_ms(self.config.retention_ms, now_ms)
        count = retention.count_expired(
            contents.segments, self.config, self.start_offset, high_watermark, keep_from_ms
        )
        if count == len(contents.segments):
            try:
                self.roll()
            except KafkaStorageError:
                count -= 1
        if count:
            contents.expired += contents.segments[:count]
            del contents.segments[:count]
            self.start_offset = max(self.start_offset, contents.segments[0].base_offset)
            self.note_change()
        if contents.expired:
            self.housekeeper.wake()

    def finish_swap(self, *, is_durable: bool) -> None:
        """Carry out the swap that the cleaner has decided, if there is one."""
        contents = self.contents
        if contents.swap is None or self.failure is not None:
            return
        try:
            if not is_durable:
                contents.files.sync()
            self.housekeeper.remove_later(swap.carry_out(contents, contents.swap))
        except OSError as error:
            self._fail(error)
        self.syncer.directory_changed = True

    def _shorten(self, remove: Callable[[], list[str]]) -> None:
        self.note_change()
        try:
            if self.syncer.has_loose_truncation:
                # A recovery point that was removed just before a crash must not outlive this truncation.
                self.contents.files.sync()
            retired = remove()
        except OSError as error:
            raise self._fail(error) from error
        self.end_offset = self.contents.segments[-1].end_offset
        self.synced_offset = min(self.synced_offset, self.end_offset)
        self.syncer.note_truncation(self.end_offset)
        if retired:
            self.syncer.directory_changed = True
            self.housekeeper.remove_later(retired)
        self.sync()

    def _lower_start(self, offset: int) -> None:
        if offset < self.start_offset:
            try:
                self._on_start_lowered(offset)
            except OSError as error:
                raise self._fail(error) from error
            self.start_offset = offset

    # Upkeep

    def note_change(self) -> None:
        if not self.has_changed:
            self.has_changed = True
            if self.on_change is not None:
                self.on_change()

    def resync(self, *, at_once: bool) -> None:
        """After a crash, whatever the last run did to these files may be only in the page cache."""
        self.syncer.directory_changed = self.syncer.has_loose_truncation = True
        if at_once:
            self._sync_now()
        else:
            self.sync()

    def request_recovery_point(self) -> None:
        self.bytes_to_replay = 0
        self.housekeeper.request_recovery_point()
        self.note_change()

    def write_buffered(self, min_index_bytes: int = 0) -> None:
        """Write what waits in memory, and is needed by no restart: index entries and the epoch history."""
        if self.failure is not None:
            return
        self._is_short = False
        active = self.contents.segments[-1]
        try:
            if len(active.offsets.unwritten) >= min_index_bytes:
                active.write_indexes()
            self._epoch_checkpoint.write(self.contents.epochs, self.start_offset)
        except OSError as error:
            self.react_to(error)

    async def close(self) -> bool:
        """Stop serving. True if everything is durable, and the next start has nothing to read."""
        self.write_buffered()
        await self.housekeeper.idle()
        if self.end_offset != self.contents.recovery_point or self.housekeeper.needs_recovery_point:
            self.request_recovery_point()
            await self.housekeeper.idle()
        with suppress(KafkaStorageError):
            await self.sync()
        is_durable = (
            self.failure is None and self.synced_offset == self.end_offset == self.contents.recovery_point
        )
        self.abandon(KafkaStorageError(f"{self.path!r} is closed."))
        return is_durable

    def abandon(self, reason: KafkaStorageError) -> None:
        """Stop serving, and touch the files no more."""
        self.failure = self.failure or reason
        self.syncer.stop(self.failure)
        self.housekeeper.stop()
        for segment in self.contents.expired + self.contents.segments:
            segment.release()

    def _note_synced(self, offset: int) -> None:
        self.synced_offset = offset

    def _sync_now(self) -> None:
        try:
            self.syncer.sync_now()
        except OSError as error:
            raise self._fail(error) from error

    def require_sound(self) -> None:
        if self.failure is not None:
            raise KafkaStorageError(str(self.failure))

    def react_to(self, error: OSError) -> KafkaStorageError:
        if not is_shortage(error):
            return self._fail(error)
        refusal = storage_error(self.path, error)
        self.note_change()
        if not self._is_short:
            # Once between checkpoints, not once for each request.
            self._is_short = True
            logger.warning("%s", refusal)
        return refusal

    def _fail(self, error: OSError) -> KafkaStorageError:
        failure = storage_error(self.path, error)
        if self.failure is None:
            logger.error("%s", failure)
            self.abandon(KafkaStorageError(str(failure)))
            self._on_possible_loss()
            if self.on_failure is not None:
                self.on_failure()
        return failure
