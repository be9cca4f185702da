"""Writes records into a batch. Compiled."""

from collections.abc import Sequence

from librt.strings import BytesWriter
from mypy_extensions import i64

from klamm.records.compression import NONE, compress
from klamm.records.header import CONTROL, NO_PRODUCER_ID, TRANSACTIONAL, BatchHeader, seal
from klamm.records.read import Cursor, Record


def write_varint(out: BytesWriter, number: i64) -> None:
    # The sign goes in the first byte's lowest bit. Shifting the whole number for it could overflow.
    rest = ~number if number < 0 else number
    byte = (rest & 0x3F) << 1 | (1 if number < 0 else 0)
    rest >>= 6
    while rest:
        # Given an i64, `append` is looked up and called as from Python, at ten times the cost.
        out.append(int(byte | 0x80))
        byte = rest & 0x7F
        rest >>= 7
    out.append(int(byte))


def varint_size(number: i64) -> i64:
    rest = (~number if number < 0 else number) >> 6
    size: i64 = 1
    while rest:
        size += 1
        rest >>= 7
    return size


def field_size(field: bytes | None) -> i64:
    return 1 if field is None else varint_size(len(field)) + len(field)


def write_field(out: BytesWriter, field: bytes | None) -> None:
    if field is None:
        write_varint(out, -1)
    else:
        write_varint(out, len(field))
        out.write(field)


def _start_record(timestamp_delta: i64, offset_delta: i64) -> BytesWriter:
    record = BytesWriter()
    record.append(0)
    write_varint(record, timestamp_delta)
    write_varint(record, offset_delta)
    return record


def build_batch(
    records: Sequence[Record],
    *,
    codec: int = NONE,
    producer_id: int = NO_PRODUCER_ID,
    producer_epoch: int = -1,
    base_sequence: int = -1,
    transactional: bool = False,
    control: bool = False,
) -> bytes:
    """A batch as a producer sends it: at offset 0, with its records numbered in order."""
    header = BatchHeader()
    header.attributes = codec | (TRANSACTIONAL if transactional else 0) | (CONTROL if control else 0)
    header.record_count = len(records)
    header.last_offset_delta = len(records) - 1
    header.base_timestamp = header.max_timestamp = records[0].timestamp
    header.producer_id = producer_id
    header.producer_epoch = producer_epoch
    header.base_sequence = base_sequence

    out = BytesWriter()
    for index, record in enumerate(records):
        header.max_timestamp = max(header.max_timestamp, record.timestamp)
        body = _start_record(record.timestamp - header.base_timestamp, index)
        write_field(body, record.key)
        write_field(body, record.value)
        write_varint(body, len(record.headers))
        for name, value in record.headers:
            write_field(body, name.encode())
            write_field(body, value)
        write_field(out, body.getvalue())
    return seal(header, compress(codec, out.getvalue()))


def write_record(out: BytesWriter, cursor: Cursor, timestamp_delta: i64, offset_delta: i64) -> None:
    """Write the record that the cursor last stepped over, with other deltas."""
    body = _start_record(timestamp_delta, offset_delta)
    body.write(cursor.data[cursor.fields_at : cursor.at])
    write_field(out, body.getvalue())


def renumber(cursor: Cursor) -> bytes:
    """The cursor's records, with offset deltas that count up from 0."""
    out = BytesWriter()
    cursor.at = cursor.start
    index: i64 = 0
    while cursor.at < cursor.end:
        cursor.advance()
        write_record(out, cursor, cursor.timestamp_delta, index)
        index += 1
    return out.getvalue()
