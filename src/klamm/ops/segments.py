"""Reads the files of a log, Klamm's or Kafka's, without a broker. Nothing here opens a file for writing."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple
from zlib import crc32

from klamm.broker.disk.local import LocalFile
from klamm.broker.log.aborts import ABORT_ENTRY
from klamm.broker.log.files import ABORT_INDEX, LOG, OFFSET_INDEX, TIME_INDEX
from klamm.broker.log.index import OFFSET_ENTRY, TIME_ENTRY
from klamm.broker.log.scan import CHUNK_BYTES, NO_LIMIT, Scanner
from klamm.records.header import (
    HEADER_BYTES,
    LOG_OVERHEAD,
    MAGIC,
    MAGIC_AT,
    BatchHeader,
    checksum_matches,
    read_header,
)

LAYOUTS: Final = {OFFSET_INDEX: OFFSET_ENTRY, TIME_INDEX: TIME_ENTRY, ABORT_INDEX: ABORT_ENTRY}
# Of a message from before Kafka 0.11, with neither key nor value.
_SMALLEST_OLD_MESSAGE: Final = 14
_OLD_FORMAT: Final = "The records are in a format from before Kafka 0.11, which Klamm does not read."


class Batch(NamedTuple):
    """Its checksum matches. Its bytes begin at `data[at]`."""

    position: int
    header: BatchHeader
    data: bytes
    at: int


class Unreadable(NamedTuple):
    """The bytes from `position` to the next sound batch, or to the end."""

    position: int
    size: int
    reason: str
    # Whether it is what a crash in the middle of an append leaves.
    is_incomplete: bool


def base_offset(path: Path) -> int:
    """0 for a file that has been given another name."""
    match = re.match(r"[0-9]{20}\.", path.name)
    return int(match[0][:-1]) if match else 0


def files_named(directory: Path, suffix: str) -> list[Path]:
    """In the order of their offsets."""
    pattern = re.compile(r"[0-9]{20}" + re.escape(suffix))
    return sorted(path for path in directory.iterdir() if pattern.fullmatch(path.name))


def partition_directories(root: Path) -> Iterator[Path]:
    """Those at or below `root` that have a segment or an index. Only links in `root` are followed."""

    def visit(directory: Path) -> Iterator[Path]:
        if any(files_named(directory, suffix) for suffix in (LOG, *LAYOUTS)):
            yield directory
        for child in sorted(directory.iterdir()):
            is_followed = directory == root or not child.is_symlink()
            if child.name != "lost+found" and is_followed and child.is_dir():
                yield from visit(child)

    return visit(root)


def read_segment(path: Path, limit: int = NO_LIMIT) -> Iterator[Batch | Unreadable]:
    """All of the file, in order. `limit` is where the next segment begins."""
    file = LocalFile(os.open(path, os.O_RDONLY))
    scanner = Scanner(file, 0, file.size(), base_offset(path), limit)
    while scanner.position < scanner.end:
        position = scanner.position
        if (header := scanner.next()) is not None:
            yield Batch(position, header, *scanner.bytes_of(header))
            continue
        # Kafka's `preallocate` fills the active segment with zeros.
        if limit == NO_LIMIT and _is_zeros(file, position, scanner.end):
            return
        reason = _why_unreadable(file, position, scanner.end, scanner.next_offset)
        is_incomplete = reason != _OLD_FORMAT and scanner.at_incomplete_batch()
        if scanner.skip_damage() is None:
            yield Unreadable(position, scanner.end - position, reason, is_incomplete)
            return
        yield Unreadable(position, scanner.position - position, reason, False)


def _is_zeros(file: LocalFile, start: int, end: int) -> bool:
    chunks = (file.read(at, CHUNK_BYTES) for at in range(start, end, CHUNK_BYTES))
    return all(chunk == bytes(len(chunk)) for chunk in chunks)


def _why_unreadable(file: LocalFile, position: int, end: int, next_offset: int) -> str:
    start = file.read(position, HEADER_BYTES)
    if _is_old_message(file, start, position, end):
        return _OLD_FORMAT
    if len(start) < HEADER_BYTES:
        return "The file ends inside a batch's header."
    header = read_header(start)
    if header.magic != MAGIC or header.size < HEADER_BYTES:
        return "No batch begins here."
    if header.size > end - position:
        return f"A batch declares {header.size:,} bytes, and the file has {end - position:,} left."
    if not checksum_matches(file.read(position, header.size), 0, header.size):
        return "A batch's checksum does not match."
    return (
        f"A batch has offsets {header.base_offset} to {header.last_offset}, where {next_offset} comes next."
    )


def _is_old_message(file: LocalFile, start: bytes, position: int, end: int) -> bool:
    """Such a message has a plain CRC-32 where a batch has its leader epoch, and is known by it."""
    size = int.from_bytes(start[8:LOG_OVERHEAD])
    if not _SMALLEST_OLD_MESSAGE <= size <= end - position - LOG_OVERHEAD or start[MAGIC_AT] >= MAGIC:
        return False
    return crc32(file.read(position + MAGIC_AT, size - 4)) == int.from_bytes(start[LOG_OVERHEAD:MAGIC_AT])


def read_index(path: Path, suffix: str) -> tuple[Iterator[tuple[int, ...]], int]:
    """The entries as they are stored, and how many bytes are left over after the last."""
    layout, data = LAYOUTS[suffix], path.read_bytes()
    whole = len(data) - len(data) % layout.size
    # Kafka gives the active segment's indexes their full size at once, in zeros.
    used = -(-len(data.rstrip(b"\0")) // layout.size) * layout.size
    return layout.iter_unpack(data[: min(used, whole)]), len(data) - whole
