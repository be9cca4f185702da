"""Reads the records of a batch. Compiled.

A record is its length, an unused attributes byte, its timestamp and offset as differences from the batch's,
then a key, a value and headers. Every number is a zigzag varint, and a length of -1 means null.
"""

from typing import Final, final

from librt.strings import read_u16_le
from mypy_extensions import i64

from klamm.errors import CorruptMessage, InvalidRecord
from klamm.records.compression import NONE, ZSTD, decompress
from klamm.records.header import HEADER_BYTES, BatchHeader, read_header

# What a batch may expand to when nothing else is set: as much as a request could carry uncompressed.
MAX_DECOMPRESSED_BYTES: Final = 100 * 1024 * 1024


@final
class Cursor:
    """Steps through uncompressed records without copying anything, checking their structure."""

    def __init__(self, data: bytes, start: int, end: int) -> None:
        # Final lets compiled code read it without counting references.
        self.data: Final = data
        self.start: i64 = start
        self.end: i64 = end
        self.at: i64 = start
        # Of the record that `advance` last stepped over.
        self.size: i64 = 0
        self.timestamp_delta: i64 = 0
        self.offset_delta: i64 = 0
        self.fields_at: i64 = 0
        self.key_size: i64 = 0
        self.key_end: i64 = 0
        self.value_size: i64 = 0

    def varint(self) -> i64:
        # Nearly all have one or two bytes. This part is short enough for the C compiler to inline.
        at = self.at
        if at + 1 < self.end:
            zigzag = i64(read_u16_le(self.data, at))
            if not zigzag & 0x80:
                self.at = at + 1
                return ((zigzag & 0x7F) >> 1) ^ -(zigzag & 1)
            if zigzag < 0x8000:
                self.at = at + 2
                return ((zigzag & 0x7F | zigzag >> 8 << 7) >> 1) ^ -(zigzag & 1)
        return self._long_varint()

    def _long_varint(self) -> i64:
        # The sign is split off first, so that 64 bits never overflow, compiled or not.
        at = self.at
        if at >= self.end:
            raise InvalidRecord("A record is cut short, or the batch has fewer records than it declares.")
        byte: i64 = self.data[at]
        negative = byte & 1
        value = (byte & 0x7F) >> 1
        shift: i64 = 6
        while byte >= 0x80:
            at += 1
            if at >= self.end:
                raise InvalidRecord("A record is cut short.")
            byte = self.data[at]
            if shift == 62 and byte > 1:
                raise InvalidRecord("A number in a record is longer than 64 bits.")
            value |= (byte & 0x7F) << shift
            shift += 7
        self.at = at + 1
        return ~value if negative else value

    def _skip_field(self) -> i64:
        size = self.varint()
        if size > 0:
            if size > self.end - self.at:
                raise InvalidRecord("A field of a record is longer than its batch.")
            self.at += size
        return size

    def advance(self) -> None:
        self.size = self.varint()
        start = self.at
        self.at += 1
        self.timestamp_delta = self.varint()
        self.offset_delta = self.varint()
        self.fields_at = self.at
        self.key_size = self._skip_field()
        self.key_end = self.at
        self.value_size = self._skip_field()
        headers = self.varint()
        if headers < 0:
            raise InvalidRecord("A record has a negative number of headers.")
        while headers:
            if self._skip_field() < 0:
                raise InvalidRecord("A record has a header without a name.")
            self._skip_field()
            headers -= 1
        if self.at - start != self.size:
            raise InvalidRecord(f"A record declares {self.size:,} bytes, but has {self.at - start:,}.")

    def key(self) -> bytes:
        return self.data[self.key_end - self.key_size : self.key_end]

    def field(self) -> bytes | None:
        size = self._skip_field()
        return None if size < 0 else self.data[self.at - size : self.at]


@final
class Record:
    def __init__(
        self,
        key: bytes | None,
        value: bytes | None,
        timestamp: int,
        headers: list[tuple[str, bytes | None]] | None = None,
        offset: int = -1,
    ) -> None:
        self.key = key
        self.value = value
        self.timestamp = timestamp
        self.headers = headers or []
        self.offset = offset


def open_records(
    header: BatchHeader, data: bytes, at: int, max_bytes: int = MAX_DECOMPRESSED_BYTES
) -> Cursor:
    """A cursor before the first record of the batch at `data[at]`."""
    start, end = at + HEADER_BYTES, at + header.size
    if not start <= end <= len(data):
        raise CorruptMessage(f"A batch declares {header.size:,} bytes, but has {len(data) - at:,}.")
    if header.codec == NONE:
        return Cursor(data, start, end)
    if header.codec > ZSTD:
        raise CorruptMessage(f"A batch has the unknown compression codec {header.codec}.")
    records = decompress(header.codec, memoryview(data)[start:end], max_bytes)
    return Cursor(records, 0, len(records))


def read_records(data: bytes, at: int = 0) -> list[Record]:
    """The records of the batch at `data[at]`, with absolute offsets and timestamps."""
    header = read_header(data, at)
    cursor = open_records(header, data, at)
    records = []
    for _ in range(header.record_count):
        cursor.advance()
        cursor.at = cursor.fields_at
        key, value = cursor.field(), cursor.field()
        headers = []
        for _ in range(int(cursor.varint())):
            name = cursor.field() or b""
            headers.append((name.decode("utf-8", "replace"), cursor.field()))
        if header.has_log_append_time:
            timestamp = header.max_timestamp
        else:
            timestamp = header.base_timestamp + int(cursor.timestamp_delta)
        records.append(Record(key, value, timestamp, headers, header.base_offset + int(cursor.offset_delta)))
    return records
