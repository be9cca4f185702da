"""The files in one partition's directory: their names, and how they go away."""

import base64
import logging
import posixpath
import re
from random import Random
from typing import Final

from klamm.broker.disk import Disk
from klamm.broker.disk.open_files import Handle, OpenFiles
from klamm.broker.disk.whole_files import read_file, write_file

logger = logging.getLogger(__name__)

LOG: Final = ".log"
OFFSET_INDEX: Final = ".index"
TIME_INDEX: Final = ".timeindex"
ABORT_INDEX: Final = ".txnindex"
INDEXES: Final = (OFFSET_INDEX, TIME_INDEX, ABORT_INDEX)
RECOVERY_POINT: Final = ".recovery"
DELETED: Final = ".deleted"
CLEANED: Final = ".cleaned"
CUT: Final = ".cut"
PARTITION_METADATA: Final = "partition.metadata"
LAST_SWAP: Final = "compaction.swap"
EPOCH_CHECKPOINT: Final = "leader-epoch-checkpoint"


def format_id(raw: bytes) -> str:
    """Sixteen bytes as Kafka prints them."""
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def read_topic_id(disk: Disk, directory: str) -> bytes | None:
    try:
        text = read_file(disk, f"{directory}/{PARTITION_METADATA}")
    except FileNotFoundError:
        return None
    match = re.search(rb"topic_id: *([\w-]{22})", text)
    return base64.urlsafe_b64decode(match[1] + b"==") if match else None


def write_topic_id(disk: Disk, directory: str, topic_id: bytes) -> None:
    write_file(
        disk, f"{directory}/{PARTITION_METADATA}", f"version: 0\ntopic_id: {format_id(topic_id)}".encode()
    )


def offsets_named(names: list[str], suffix: str) -> list[int]:
    """The offsets in those of the sorted names that are an offset and this suffix."""
    return [int(name[:20]) for name in names if name[20:] == suffix and name[:20].isdecimal()]


def remove_for_good(disk: Disk, path: str) -> None:
    """Remove what is already out of use. If that fails, the next start tries again."""
    try:
        disk.remove(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        logger.warning("Cannot remove %r: %s", path, error.strerror)


class PartitionFiles:
    def __init__(self, path: str, open_files: OpenFiles, random: Random) -> None:
        self.path = path
        self.parent = posixpath.dirname(path)
        self.open_files = open_files
        self.disk = open_files.disk
        self.random = random

    def path_of(self, offset: int, suffix: str) -> str:
        return f"{self.path}/{offset:020}{suffix}"

    def handle(self, offset: int, suffix: str) -> Handle:
        return Handle(self.open_files, self.path_of(offset, suffix))

    def unique(self, path: str, suffix: str) -> str:
        return f"{path}.{self.random.getrandbits(32):08x}{suffix}"

    def sync(self) -> None:
        self.disk.sync_directory(self.path)

    def retire(self, base_offset: int) -> list[str]:
        """Rename a segment's files, which is quick, and return the new names for `remove_all`."""
        retired = []
        # The log goes last, so that a crash leaves no index without its segment.
        for suffix in (*INDEXES, LOG):
            path = self.path_of(base_offset, suffix)
            if self.disk.exists(path):
                retired.append(self.unique(path, DELETED))
                self.disk.rename(path, retired[-1])
        return retired

    def remove_all(self, paths: list[str]) -> None:
        for path in paths:
            remove_for_good(self.disk, path)
