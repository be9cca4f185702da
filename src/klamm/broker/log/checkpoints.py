"""Kafka's checkpoint files: a version, a count, and that many lines."""

import asyncio
import logging
import posixpath
from contextlib import suppress
from typing import Final

from klamm.broker.disk import Disk
from klamm.broker.disk.whole_files import DRAFT_SUFFIX, read_file, replace_durably, write_file
from klamm.broker.log.epochs import Epochs
from klamm.broker.log.files import EPOCH_CHECKPOINT, PartitionFiles

logger = logging.getLogger(__name__)

RECOVERY_POINTS: Final = "recovery-point-offset-checkpoint"
START_OFFSETS: Final = "log-start-offset-checkpoint"
HIGH_WATERMARKS: Final = "replication-offset-checkpoint"

Partition = tuple[str, int]


def _encode(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in ["0", str(len(lines)), *lines]).encode()


def _encode_offsets(offsets: dict[Partition, int]) -> bytes:
    return _encode([f"{topic} {partition} {offset}" for (topic, partition), offset in offsets.items()])


def _decode_offsets(data: bytes) -> dict[Partition, int]:
    version, count, *words = data.decode("utf-8-sig").split()
    if version != "0" or len(words) != 3 * int(count):
        raise ValueError("wrong version or count")
    return {(words[at], int(words[at + 1])): int(words[at + 2]) for at in range(0, len(words), 3)}


class OffsetCheckpoint:
    """An offset for each partition. One that is not listed has 0."""

    def __init__(self, disk: Disk, path: str) -> None:
        self._disk = disk
        self._path = path
        self._stored: dict[Partition, int] = {}
        try:
            self._stored = _decode_offsets(read_file(disk, path))
        except FileNotFoundError:
            pass
        except ValueError:
            logger.warning("%r is damaged, and is ignored.", path)
        self._offsets = dict(self._stored)
        # Whether they may differ from the stored ones. Comparing takes as long as there are partitions.
        self._is_dirty = False
        # What a `save` that is under way will store.
        self._saving: dict[Partition, int] | None = None
        # Earlier contents, which a power cut can bring back until the directory is synced.
        self._replaced: list[dict[Partition, int]] = []
        self._turn = asyncio.Lock()

    def get(self, partition: Partition) -> int:
        return self._offsets.get(partition, 0)

    def set(self, partition: Partition, offset: int) -> None:
        self._is_dirty |= offset != self.get(partition)
        if offset > 0:
            self._offsets[partition] = offset
        else:
            self._offsets.pop(partition, None)

    def lower_now(self, partition: Partition, offset: int) -> None:
        """Make sure that no restart finds more than `offset`. Waits for the disk only if one could."""
        self.set(partition, min(offset, self.get(partition)))
        if self._saving is not None and self._saving.get(partition, 0) > offset:
            self._saving = None
        if any(stored.get(partition, 0) > offset for stored in [self._stored, *self._replaced]):
            replace_durably(self._disk, self._path, _encode_offsets(self._offsets))
            self._stored, self._saving, self._replaced = dict(self._offsets), None, []

    async def save(self) -> None:
        """Callers that wait together share a write, since the first stores what all of them have set."""
        async with self._turn:
            while self._is_dirty:
                if self._offsets == self._stored:
                    self._is_dirty = False
                    break
                saving = self._saving = dict(self._offsets)
                draft = f"{self._path}.next{DRAFT_SUFFIX}"
                await self._disk.run(write_file(self._disk, draft, _encode_offsets(saving)).sync)
                if self._saving is saving:
                    self._disk.rename(draft, self._path)
                    self._replaced.append(self._stored)
                    self._stored, self._saving = saving, None
                    break
            if self._replaced:
                await self._disk.run(lambda: self._disk.sync_directory(posixpath.dirname(self._path)))
                self._replaced = []


class EpochCheckpoint:
    """For people and for Kafka's tools. We never read it, since the records themselves cannot be stale."""

    def __init__(self, files: PartitionFiles) -> None:
        self._disk = files.disk
        self._path = f"{files.path}/{EPOCH_CHECKPOINT}"
        self._written: list[tuple[int, int]] | None = None

    def write(self, epochs: Epochs, start_offset: int) -> None:
        entries = epochs.since(start_offset)
        if entries == self._written:
            return
        data = _encode([f"{epoch} {offset}" for epoch, offset in entries])
        stored = b""
        with suppress(FileNotFoundError):
            stored = read_file(self._disk, self._path)
        if stored != data:
            write_file(self._disk, self._path, data)
        self._written = entries
