"""The 61 bytes that open a record batch (format 2). Compiled.

     0 base offset      12 leader epoch   17 CRC-32C      23 last offset delta   43 producer id      57 record
     8 length of rest   16 magic          21 attributes   27 base timestamp      51 producer epoch      count
                                                          35 max timestamp       53 base sequence

The checksum covers everything from the attributes on. The base offset and the leader epoch lie before it,
so a broker can stamp them on a batch without reading the records again.
"""

from typing import Final

from fastcrc.crc32 import iscsi as crc32c
from librt.strings import (
    BytesWriter,
    read_i16_be,
    read_i32_be,
    read_i64_be,
    read_u32_be,
    write_i16_be,
    write_i32_be,
    write_i64_be,
    write_u32_be,
)

from klamm.errors import CorruptMessage

HEADER_BYTES: Final = 61
# The base offset and the length, which the length does not count.
LOG_OVERHEAD: Final = 12
MAGIC_AT: Final = 16
CHECKED_FROM: Final = 21
MAGIC: Final = 2

CODEC_MASK: Final = 0x07
LOG_APPEND_TIME: Final = 0x08
TRANSACTIONAL: Final = 0x10
CONTROL: Final = 0x20
DELETE_HORIZON: Final = 0x40

# No log gets this far. A damaged offset, which no checksum covers, must not leave it without room to count.
MAX_OFFSET: Final = 2**62
NO_PRODUCER_ID: Final = -1
NO_TIMESTAMP: Final = -1


class BatchHeader:
    def __init__(self) -> None:
        self.base_offset = 0
        # Of the whole batch, header included.
        self.size = HEADER_BYTES
        self.leader_epoch = -1
        self.magic = MAGIC
        self.attributes = 0
        self.last_offset_delta = 0
        self.base_timestamp = NO_TIMESTAMP
        self.max_timestamp = NO_TIMESTAMP
        self.producer_id = NO_PRODUCER_ID
        self.producer_epoch = -1
        self.base_sequence = -1
        self.record_count = 0

    @property
    def last_offset(self) -> int:
        return self.base_offset + self.last_offset_delta

    @property
    def codec(self) -> int:
        return self.attributes & CODEC_MASK

    @property
    def has_log_append_time(self) -> bool:
        return bool(self.attributes & LOG_APPEND_TIME)

    @property
    def is_transactional(self) -> bool:
        return bool(self.attributes & TRANSACTIONAL)

    @property
    def is_control(self) -> bool:
        return bool(self.attributes & CONTROL)


def read_header(data: bytes, at: int = 0) -> BatchHeader:
    """Read the fields as they are: nothing is checked but that they are there."""
    if len(data) - at < HEADER_BYTES:
        raise CorruptMessage(f"A batch header has {HEADER_BYTES} bytes, but only {len(data) - at} are left.")
    header = BatchHeader()
    header.base_offset = read_i64_be(data, at)
    header.size = int(read_i32_be(data, at + 8)) + LOG_OVERHEAD
    header.leader_epoch = read_i32_be(data, at + 12)
    header.magic = data[at + MAGIC_AT]
    header.attributes = read_i16_be(data, at + 21)
    header.last_offset_delta = read_i32_be(data, at + 23)
    header.base_timestamp = read_i64_be(data, at + 27)
    header.max_timestamp = read_i64_be(data, at + 35)
    header.producer_id = read_i64_be(data, at + 43)
    header.producer_epoch = read_i16_be(data, at + 51)
    header.base_sequence = read_i32_be(data, at + 53)
    header.record_count = read_i32_be(data, at + 57)
    return header


def checksum_matches(data: bytes, at: int, size: int) -> bool:
    """Whether the batch of `size` bytes at `data[at]` is as its writer sealed it."""
    stored = int(read_u32_be(data, at + CHECKED_FROM - 4))
    return stored == crc32c(memoryview(data)[at + CHECKED_FROM : at + size])


def stamp(base_offset: int, size: int, leader_epoch: int) -> bytes:
    """The bytes of a batch up to its magic: those that its log decides."""
    out = BytesWriter()
    write_i64_be(out, base_offset)
    write_i32_be(out, size - LOG_OVERHEAD)
    write_i32_be(out, leader_epoch)
    return out.getvalue()


def seal(header: BatchHeader, records: bytes) -> bytes:
    """Join a header and its (compressed) records into a batch, setting its size and checksum."""
    fields = BytesWriter()
    write_i16_be(fields, header.attributes)
    write_i32_be(fields, header.last_offset_delta)
    write_i64_be(fields, header.base_timestamp)
    write_i64_be(fields, header.max_timestamp)
    write_i64_be(fields, header.producer_id)
    write_i16_be(fields, header.producer_epoch)
    write_i32_be(fields, header.base_sequence)
    write_i32_be(fields, header.record_count)
    checked = fields.getvalue()

    header.size = HEADER_BYTES + len(records)
    out = BytesWriter()
    out.write(stamp(header.base_offset, header.size, header.leader_epoch))
    out.append(header.magic)
    write_u32_be(out, crc32c(records, crc32c(checked)))
    out.write(checked)
    return out.getvalue() + records
