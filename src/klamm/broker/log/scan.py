"""Walks through a segment's bytes without trusting them, and finds its way past damage."""

from collections.abc import Iterator
from typing import Final

from klamm.broker.disk import File
from klamm.records.control import is_malformed
from klamm.records.header import (
    HEADER_BYTES,
    MAGIC,
    MAGIC_AT,
    MAX_OFFSET,
    BatchHeader,
    checksum_matches,
    read_header,
)

CHUNK_BYTES: Final = 1024 * 1024
# No batch is searched for beyond this many offsets, which is as far as a segment's index can count.
MAX_OFFSET_JUMP: Final = 2**31
NO_LIMIT: Final = 2**63 - 1


def is_plausible(header: BatchHeader, min_offset: int) -> bool:
    return (
        header.magic == MAGIC
        and header.size >= HEADER_BYTES
        and min_offset <= header.base_offset < MAX_OFFSET
        and header.last_offset_delta >= 0
    )


class Scanner:
    """Reads the batches between two positions, whose offsets must lie from `next_offset` up to `limit`."""

    def __init__(self, file: File, position: int, end: int, next_offset: int, limit: int) -> None:
        self._file = file
        self.position = position
        self.end = end
        self.next_offset = next_offset
        self._limit = limit
        self._chunk = b""
        self._chunk_position = 0

    def next(self) -> BatchHeader | None:
        """Step over the batch at `position`. None if there is no sound one."""
        header = self._sound_batch(self.position)
        if header is not None:
            self.position += header.size
            self.next_offset = header.base_offset + header.last_offset_delta + 1
        return header

    def next_if_ending_at(self, last_offset: int) -> BatchHeader | None:
        """As `next`, where an index vouches for the offset, so that the batch after it need not."""
        header = self._header(self.position)
        if header is None or header.last_offset != last_offset:
            return None
        self.next_offset = max(self.next_offset, header.base_offset)
        return self.next()

    def bytes_of(self, header: BatchHeader) -> tuple[bytes, int]:
        """Bytes that hold the batch that `next` has just stepped over, and where."""
        at = self._load(self.position - header.size, header.size)
        return self._chunk, at

    def sound_batches(self) -> Iterator[tuple[BatchHeader, bytes, int]]:
        """Each batch from here on, and its bytes. Damage is passed over."""
        while self.position < self.end:
            header = self.next()
            if header is not None:
                data, at = self.bytes_of(header)
                yield header, data, at
            elif self.skip_damage() is None:
                return

    def at_incomplete_batch(self) -> bool:
        """Whether the rest is what an interrupted append leaves: the beginning of one batch."""
        header = self._header(self.position)
        if header is None:
            return True
        return is_plausible(header, self.next_offset) and header.size > self.end - self.position

    def skip_damage(self) -> BatchHeader | None:
        """Move to the next sound batch and return its header, or stay if there is none."""
        start = self.position
        damaged = self._header(start)
        if damaged is None:
            return None
        if is_plausible(damaged, self.next_offset):
            found = self._sound_batch(start + damaged.size)
            if found is not None and found.base_offset == damaged.last_offset + 1:
                self.position = start + damaged.size
                return found

        # A record's value can itself be a batch. Within what looks like an interrupted append we therefore
        # believe in a further batch only if the checksum shows that the first one really ended there.
        needs_proof = self.at_incomplete_batch()
        position = start + 1
        while position + HEADER_BYTES <= self.end:
            at = self._load(position, HEADER_BYTES)
            magic_at = self._chunk.find(MAGIC, at + MAGIC_AT)
            if magic_at < 0:
                position += max(len(self._chunk) - at - MAGIC_AT, 1)
                continue
            position += magic_at - MAGIC_AT - at
            header = self._header(position)
            if header is not None and 0 <= header.base_offset - self.next_offset < MAX_OFFSET_JUMP:
                found = self._sound_batch(position)
                if found is not None and (not needs_proof or self._is_intact(start, position - start)):
                    self.position = position
                    return found
            position += 1
        return None

    def _sound_batch(self, position: int) -> BatchHeader | None:
        header = self._header(position)
        if header is None or not is_plausible(header, self.next_offset) or header.size > self.end - position:
            return None
        if header.last_offset >= self._limit or not self._is_intact(position, header.size):
            return None
        if header.is_control and is_malformed(self._chunk, position - self._chunk_position):
            return None
        if header.base_offset > self.next_offset:
            # The checksum does not cover the offset. A jump is false if the next batch does not follow it.
            following = self._header(position + header.size)
            if following is not None and is_plausible(
                following, self.next_offset + header.last_offset_delta + 1
            ):
                return header if following.base_offset > header.last_offset else None
        return header

    def _is_intact(self, position: int, size: int) -> bool:
        at = self._load(position, size)
        return checksum_matches(self._chunk, at, size)

    def _header(self, position: int) -> BatchHeader | None:
        if position + HEADER_BYTES > self.end:
            return None
        at = self._load(position, HEADER_BYTES)
        return read_header(self._chunk, at) if at + HEADER_BYTES <= len(self._chunk) else None

    def _load(self, position: int, count: int) -> int:
        """Have these bytes in the chunk, and return where."""
        at = position - self._chunk_position
        if at >= 0 and at + count <= len(self._chunk):
            return at
        self._chunk = self._file.read(position, min(max(count, CHUNK_BYTES), self.end - position))
        self._chunk_position = position
        return 0
