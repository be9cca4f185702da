"""What can go wrong beneath a log, sorted by what the caller should do about it."""

import asyncio
import errno
from typing import Final

from klamm.errors import CorruptMessage, KafkaStorageError, KlammError

_DISK_FULL: Final = (errno.ENOSPC, errno.EDQUOT)
_NO_DESCRIPTORS: Final = (errno.EMFILE, errno.ENFILE)


class NotInCache(KlammError):
    """A read would wait for the disk. Once `ready` resolves, repeat it with `wait=True`."""

    def __init__(self, ready: asyncio.Future[None]) -> None:
        super().__init__("The records are not in the page cache.")
        self.ready = ready


class DamagedRecords(CorruptMessage):
    """A read began in damaged bytes. The log is readable again from `next_offset`."""

    def __init__(self, message: str, next_offset: int) -> None:
        super().__init__(message)
        self.next_offset = next_offset


def lacks_descriptors(error: OSError) -> bool:
    return error.errno in _NO_DESCRIPTORS


def is_shortage(error: OSError) -> bool:
    """Whether the disk is sound, and the same call may succeed later."""
    return error.errno in _DISK_FULL or lacks_descriptors(error)


def storage_error(path: str, error: OSError) -> KafkaStorageError:
    if error.errno in _DISK_FULL:
        remedy = "Free some space, or lower the retention."
    elif lacks_descriptors(error):
        remedy = "Raise the limit on open files (ulimit -n)."
    else:
        remedy = "Check the disk, then restart the broker."
    return KafkaStorageError(f"Cannot use {path!r}: {error.strerror or error}. {remedy}")
