"""Small files that are read and written in one piece."""

import posixpath
from typing import Final

from klamm.broker.disk.interface import Disk, File

DRAFT_SUFFIX: Final = ".tmp"


def read_file(disk: Disk, path: str) -> bytes:
    file = disk.open(path)
    return file.read(0, file.size())


def write_file(disk: Disk, path: str, data: bytes) -> File:
    file = disk.create(path)
    file.write([data], 0, len(data))
    return file


def replace_durably(disk: Disk, path: str, data: bytes) -> None:
    """A crash leaves the old content or the new. This waits for the disk twice."""
    write_file(disk, path + DRAFT_SUFFIX, data).sync()
    disk.rename(path + DRAFT_SUFFIX, path)
    disk.sync_directory(posixpath.dirname(path))
