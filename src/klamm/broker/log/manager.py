"""All the logs in a data directory: opening, deleting and closing them, and their checkpoint files."""

import asyncio
import logging
import re
from collections.abc import Iterable, Mapping
from functools import partial
from random import Random
from typing import Final

from klamm.broker.clock import Clock
from klamm.broker.config.topic import TopicConfig
from klamm.broker.disk import Disk
from klamm.broker.disk.open_files import OpenFiles
from klamm.broker.log.checkpoints import (
    HIGH_WATERMARKS,
    RECOVERY_POINTS,
    START_OFFSETS,
    OffsetCheckpoint,
    Partition,
)
from klamm.broker.log.directory import DataDirectory, parse_partition
from klamm.broker.log.failures import storage_error
from klamm.broker.log.files import (
    RECOVERY_POINT,
    PartitionFiles,
    offsets_named,
    read_topic_id,
    remove_for_good,
    write_topic_id,
)
from klamm.broker.log.log import Log
from klamm.broker.log.recovery import Recovery
from klamm.broker.slices import in_slices
from klamm.errors import KafkaStorageError

logger = logging.getLogger(__name__)

MAX_NAME_BYTES: Final = 255
# A busy log gets a recovery point this often, which bounds what a restart after a crash has to read.
RECOVERY_POINT_BYTES: Final = 16 * 1024 * 1024
RECOVERY_POINT_SECONDS: Final = 60
# Index entries wait in memory until a checkpoint finds this much of them.
INDEX_WRITE_BYTES: Final = 4096
# How many logs a checkpoint visits before it lets the loop serve others, and how many are closed at once.
LOGS_PER_SLICE: Final = 32


class LogManager:
    def __init__(
        self,
        directory: DataDirectory,
        disk: Disk,
        clock: Clock,
        random: Random,
        *,
        fsync: bool,
        producer_id_expiration_ms: int,
    ) -> None:
        self._directory = directory
        self._disk = disk
        self._clock = clock
        self._random = random
        self._fsync = fsync
        self._producer_id_expiration_ms = producer_id_expiration_ms
        self._open_files = OpenFiles(disk)
        self._logs: dict[Partition, Log] = {}
        # Those that a checkpoint has to visit. An idle log costs nothing.
        self._changed: dict[Partition, Log] = {}
        self._removals: dict[asyncio.Future[None], None] = {}
        self._recovery_points_due = asyncio.get_running_loop().time() + RECOVERY_POINT_SECONDS
        path = directory.path
        try:
            self._recovery_points = OffsetCheckpoint(disk, f"{path}/{RECOVERY_POINTS}")
            self._start_offsets = OffsetCheckpoint(disk, f"{path}/{START_OFFSETS}")
            self._high_watermarks = OffsetCheckpoint(disk, f"{path}/{HIGH_WATERMARKS}")
            names = disk.list_directory(path)
        except OSError as error:
            raise storage_error(path, error) from error
        # Partitions on disk that this run has not opened.
        self._unopened = dict.fromkeys(filter(None, map(parse_partition, names)))
        for name in names:
            if re.fullmatch(r".+-\d+\.[0-9a-f]{32}-delete", name):
                self._remove_later(f"{path}/{name}")
        self._note_progress()

    def open(self, topic: str, partition: int, topic_id: bytes, config: TopicConfig) -> Log:
        """Recover the partition's log, or create it."""
        key = (topic, partition)
        path = self._path_of(key)
        try:
            if self._disk.exists(path) and not self._claim(key, topic_id):
                self.set_aside(topic, partition)
            if key in self._logs:
                return self._logs[key]
            exists = self._disk.exists(path)
            if not exists:
                self._forget(key)
                # Left by an earlier topic of this name, a start offset would hide the new one's records, and
                # a high watermark would pass them off as committed.
                self._start_offsets.lower_now(key, 0)
                self._high_watermarks.lower_now(key, 0)
                self._disk.make_directory(path)
                write_topic_id(self._disk, path, topic_id)
            log = self._recover(key, config, is_new=not exists)
        except OSError as error:
            raise storage_error(path, error) from error
        self._logs[key] = self._changed[key] = log
        log.on_change = partial(self._changed.__setitem__, key, log)
        self._unopened.pop(key, None)
        self._note_progress()
        return log

    def stored(self) -> list[tuple[str, int, bytes | None]]:
        """The topic, partition and topic id of every log on disk."""
        try:
            return [(*key, self._topic_id_of(key)) for key in [*self._unopened, *self._logs]]
        except OSError as error:
            raise storage_error(self._directory.path, error) from error

    def delete(self, topic: str, partition: int) -> None:
        path = self._move_away((topic, partition), "delete")
        if path is not None:
            self._remove_later(path)

    def set_aside(self, topic: str, partition: int) -> None:
        path = self._move_away((topic, partition), "stray")
        if path is not None:
            logger.warning("The metadata does not know the log in %r. Remove it if it is not needed.", path)

    def checkpointed_high_watermark(self, topic: str, partition: int) -> int:
        return self._high_watermarks.get((topic, partition))

    def changed(self) -> Iterable[Partition]:
        """Among them is every log that has records above its checkpointed high watermark."""
        return self._changed.keys()

    async def checkpoint(self, high_watermarks: Mapping[Partition, int]) -> None:
        """Write what has changed. What cannot be written is logged, and waits for the next call."""
        self._note_high_watermarks(high_watermarks)
        now = asyncio.get_running_loop().time()
        is_due = now >= self._recovery_points_due
        if is_due:
            self._recovery_points_due = now + RECOVERY_POINT_SECONDS
        async for key in in_slices(self._changed, LOGS_PER_SLICE):
            if (log := self._changed.pop(key, None)) is None:
                continue
            log.has_changed = False
            log.write_buffered(INDEX_WRITE_BYTES)
            # A recovery point costs little once the records are synced anyway.
            is_cheap = self._fsync or log.synced_offset == log.end_offset
            if log.bytes_to_replay >= RECOVERY_POINT_BYTES and (is_due or is_cheap):
                log.request_recovery_point()
            elif log.housekeeper.needs_recovery_point:
                log.housekeeper.wake()
            self._note_offsets(key, log)
            if not self._is_settled(key, log):
                log.note_change()
        await self._save_checkpoints()

    async def persist_start_offsets(self) -> None:
        # The checkpoint is of no use to a log that a power cut can take whole. One that fails says so itself.
        syncs = [log.sync() for log in self._changed.values() if log.start_offset > log.synced_offset]
        if syncs:
            await asyncio.wait(syncs)
        for key, log in self._changed.items():
            self._start_offsets.set(key, log.start_offset)
        try:
            await self._start_offsets.save()
        except OSError as error:
            raise storage_error(self._directory.path, error) from error

    def space(self) -> tuple[int, int]:
        """Total and usable bytes."""
        try:
            return self._disk.space(self._directory.path)
        except OSError as error:
            raise storage_error(self._directory.path, error) from error

    async def idle(self) -> None:
        """Wait for the background work that has been started: recovery points and removals."""
        for log in list(self._logs.values()):
            await log.housekeeper.idle()
        while self._removals:
            await asyncio.wait(list(self._removals))

    async def close(self, high_watermarks: Mapping[Partition, int]) -> None:
        self._note_high_watermarks(high_watermarks)
        # A log that we never opened is as sound as the last run left it.
        is_clean = self._directory.was_clean or not self._unopened
        logs = list(self._logs.values())
        for first in range(0, len(logs), LOGS_PER_SLICE):
            closed = await asyncio.gather(*(log.close() for log in logs[first : first + LOGS_PER_SLICE]))
            is_clean = is_clean and all(closed)
        await self.idle()
        for key, log in self._logs.items():
            self._note_offsets(key, log)
        if await self._save_checkpoints() and is_clean:
            try:
                self._disk.sync_directory(self._directory.path)
                self._directory.mark_clean()
            except OSError as error:
                logger.warning("%s", storage_error(self._directory.path, error))

    async def abandon(self) -> None:
        """Let go of the files as they are. The next start recovers them."""
        for log in self._logs.values():
            log.abandon(KafkaStorageError(f"{log.path!r} is closed."))
        await self.idle()

    def _path_of(self, key: Partition) -> str:
        return f"{self._directory.path}/{key[0]}-{key[1]}"

    def _topic_id_of(self, key: Partition) -> bytes | None:
        return read_topic_id(self._disk, self._path_of(key))

    def _claim(self, key: Partition, topic_id: bytes) -> bool:
        """Whether the directory of this name is this topic's."""
        stored_id = self._topic_id_of(key)
        if stored_id is not None:
            return stored_id == topic_id
        # The id is synced before any record is. So if a power cut took it, nothing here was ever durable,
        # and it may be left from an earlier topic of this name.
        path = self._path_of(key)
        if self._directory.may_have_holes and not offsets_named(
            self._disk.list_directory(path), RECOVERY_POINT
        ):
            return False
        write_topic_id(self._disk, path, topic_id)
        return True

    def _recover(self, key: Partition, config: TopicConfig, *, is_new: bool) -> Log:
        recovery = Recovery(
            PartitionFiles(self._path_of(key), self._open_files, self._random),
            after_power_cut=self._directory.may_have_holes,
            index_interval=config.index_interval_bytes,
            now_ms=self._clock.wall_ms(),
        )
        recovery.run()
        log = Log(
            recovery.contents,
            config,
            self._clock,
            producer_id_expiration_ms=self._producer_id_expiration_ms,
            on_start_lowered=partial(self._start_offsets.lower_now, key),
            on_possible_loss=self._directory.note_failure,
        )
        log.bytes_to_replay = recovery.replayed_bytes
        if not is_new and (recovery.replayed_bytes or not self._directory.was_clean):
            log.resync(at_once=self._fsync)
        start_offset = self._start_offsets.get(key)
        if start_offset > log.end_offset:
            log.restart_at(start_offset)
        log.advance_start_offset(start_offset)
        if recovery.has_repaired:
            log.request_recovery_point()
        self._high_watermarks.set(key, min(self._high_watermarks.get(key), log.end_offset))
        return log

    def _move_away(self, key: Partition, fate: str) -> str | None:
        """Give the partition's directory, if it has one, a name that no partition can have."""
        topic, partition = key
        path = self._path_of(key)
        log = self._logs.pop(key, None)
        if log is not None:
            self._changed.pop(key, None)
            log.on_change = None
            log.abandon(KafkaStorageError(f"{path!r} has been removed from this broker."))
        suffix = f"-{partition}.{self._random.getrandbits(128):032x}-{fate}"
        new_path = f"{self._directory.path}/{topic[: MAX_NAME_BYTES - len(suffix)]}{suffix}"
        exists = self._disk.exists(path)
        if exists:
            self._unopened[key] = None
            try:
                self._disk.rename(path, new_path)
            except OSError as error:
                raise storage_error(path, error) from error
        self._unopened.pop(key, None)
        self._forget(key)
        self._note_progress()
        return new_path if exists else None

    def _remove_later(self, path: str) -> None:
        removal = self._disk.run(partial(self._remove, path), is_bulk=True)
        self._removals[removal] = None
        removal.add_done_callback(self._removals.pop)

    def _remove(self, path: str) -> None:
        try:
            # First the rename must last, or a power cut could bring back a log with half its files.
            self._disk.sync_directory(self._directory.path)
        except OSError as error:
            logger.warning("%s", storage_error(path, error))
        else:
            remove_for_good(self._disk, path)

    def _forget(self, key: Partition) -> None:
        for checkpoint in (self._recovery_points, self._start_offsets, self._high_watermarks):
            checkpoint.set(key, 0)

    def _note_progress(self) -> None:
        if self._directory.may_have_holes and not self._unopened:
            self._directory.note_all_recovered()

    def _note_high_watermarks(self, high_watermarks: Mapping[Partition, int]) -> None:
        for key, offset in high_watermarks.items():
            if key in self._logs:
                self._high_watermarks.set(key, offset)
                # Even where nobody reads, this makes the log forget the markers that are replicated.
                self._logs[key].stable_offset(offset)

    def _note_offsets(self, key: Partition, log: Log) -> None:
        self._recovery_points.set(key, log.contents.recovery_point)
        self._start_offsets.set(key, log.start_offset)

    def _is_settled(self, key: Partition, log: Log) -> bool:
        """Whether no later checkpoint will have work for it, unless it changes again."""
        return log.failure is not None or (
            self._high_watermarks.get(key) == log.end_offset
            and log.start_offset <= log.synced_offset
            and log.bytes_to_replay < RECOVERY_POINT_BYTES
            and log.housekeeper.is_idle
            and not log.housekeeper.needs_recovery_point
        )

    async def _save_checkpoints(self) -> bool:
        try:
            for checkpoint in (self._start_offsets, self._high_watermarks, self._recovery_points):
                await checkpoint.save()
        except OSError as error:
            logger.warning("%s", storage_error(self._directory.path, error))
            return False
        return True
