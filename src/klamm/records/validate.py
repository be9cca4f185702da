"""Checks a producer's batch, once, before it is stored. Compiled.

After this the broker trusts the bytes, and so does every consumer: one record that cannot be parsed would
stop them all. A batch is stored as it came unless something under its checksum has to change.
"""

from typing import Final, final

from librt.strings import read_i32_be
from mypy_extensions import i64

from klamm.errors import CorruptMessage, InvalidRecord, InvalidTimestamp, MessageTooLarge
from klamm.records.allowance import Allowance
from klamm.records.build import renumber
from klamm.records.compression import compress, java_can_read
from klamm.records.header import (
    CODEC_MASK,
    DELETE_HORIZON,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    LOG_OVERHEAD,
    MAGIC,
    MAGIC_AT,
    NO_TIMESTAMP,
    BatchHeader,
    checksum_matches,
    read_header,
    seal,
    stamp,
)
from klamm.records.read import MAX_DECOMPRESSED_BYTES, Cursor, open_records
from klamm.records.refusals import KeylessRecords, UntimelyRecords

INT64_MAX: Final = 2**63 - 1
MAX_BLAMED_RECORDS: Final = 1000
# The shortest record of the oldest format, by which Kafka tells garbage from an old batch.
_SHORTEST_LENGTH: Final = 14


@final
class BatchRules:
    """What a topic asks of the batches that it takes."""

    def __init__(
        self,
        *,
        max_bytes: int = INT64_MAX,
        max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES,
        max_decompressed_record_bytes: int = INT64_MAX,
        needs_keys: bool = False,
        needs_sequences: bool = True,
        log_append_time: bool = False,
        before_max_ms: int = INT64_MAX,
        after_max_ms: int = INT64_MAX,
        codec: int | None = None,
        level: int | None = None,
    ) -> None:
        self.max_bytes = max_bytes
        self.max_decompressed_bytes = max_decompressed_bytes
        self.max_decompressed_record_bytes = max_decompressed_record_bytes
        self.needs_keys = needs_keys
        # A coordinator writes in a producer's name, but not in its sequence.
        self.needs_sequences = needs_sequences
        self.log_append_time = log_append_time
        self.before_max_ms = before_max_ms
        self.after_max_ms = after_max_ms
        # None keeps the producer's codec.
        self.codec = codec
        self.level = level


@final
class ValidBatch:
    """A batch that lacks only its place in a log."""

    def __init__(self, header: BatchHeader, data: bytes, at: int, max_timestamp_delta: int) -> None:
        self.header = header
        self.data = data
        self.at = at
        # The offset delta of the first record that has the header's maximum timestamp.
        self.max_timestamp_delta = max_timestamp_delta

    def buffers(self, base_offset: int, leader_epoch: int) -> list[bytes | memoryview]:
        size = self.header.size
        return [
            stamp(base_offset, size, leader_epoch),
            memoryview(self.data)[self.at + MAGIC_AT : self.at + size],
        ]


def read_sole_header(data: bytes, start: int, end: int) -> BatchHeader:
    """The header of the one format-2 batch that `data[start:end]` must be."""
    size = int(read_i32_be(data, start + 8)) + LOG_OVERHEAD if end - start >= LOG_OVERHEAD else INT64_MAX
    if size < LOG_OVERHEAD + _SHORTEST_LENGTH:
        raise CorruptMessage(f"A batch cannot be {size:,} bytes long.")
    if size > end - start:
        raise InvalidRecord("The records do not hold a whole batch. Send exactly one for each partition.")
    magic = data[start + MAGIC_AT]
    if magic > MAGIC:
        raise CorruptMessage(f"There is no record format {magic}.")
    if magic < MAGIC:
        raise InvalidRecord(f"Record format {magic} is not accepted. Use a client that writes format 2.")
    if size < end - start:
        raise InvalidRecord("The records go on after their first batch. Send exactly one for each partition.")
    if size < HEADER_BYTES:
        raise CorruptMessage(f"A batch of {size} bytes is shorter than its header.")
    return read_header(data, start)


def validate_batch(
    header: BatchHeader,
    data: bytes,
    at: int,
    rules: BatchRules,
    now_ms: int,
    allowance: Allowance | None = None,
) -> ValidBatch:
    """Check the batch at `data[at]`, whose header `read_sole_header` gave."""
    if header.base_offset != 0:
        raise InvalidRecord(f"A producer's batch starts at offset 0, not {header.base_offset}.")
    _check_size(header, rules)
    if not checksum_matches(data, at, header.size):
        raise CorruptMessage("The batch does not match its checksum: it was damaged on its way here.")
    _check_header(header, rules)

    if allowance is not None and header.codec:
        cursor = allowance.expand(header, data, at, rules.max_decompressed_bytes)
    else:
        cursor = open_records(header, data, at, rules.max_decompressed_bytes)
    survey = _Survey(cursor, header.record_count)
    if header.codec and int(survey.largest) > rules.max_decompressed_record_bytes:
        raise InvalidRecord(
            f"A record expands to {survey.largest:,} bytes. Send smaller ones, or raise the topic's "
            f"max.decompressed.message.bytes from {rules.max_decompressed_record_bytes:,}."
        )
    if rules.needs_keys and survey.has_keyless:
        _refuse_keyless(cursor)

    codec = header.codec if rules.codec is None else rules.codec
    attributes = header.attributes & ~(CODEC_MASK | LOG_APPEND_TIME | DELETE_HORIZON) | codec
    if rules.log_append_time:
        attributes |= LOG_APPEND_TIME
        max_timestamp, max_timestamp_delta = now_ms, 0
    else:
        min_timestamp = header.base_timestamp + int(survey.earliest)
        max_timestamp = header.base_timestamp + int(survey.latest)
        max_timestamp_delta = int(survey.latest_index)
        if now_ms - min_timestamp > rules.before_max_ms or max_timestamp - now_ms > rules.after_max_ms:
            _refuse_untimely(cursor, header.base_timestamp, rules, now_ms)
        if max_timestamp > INT64_MAX:
            raise InvalidTimestamp("A record's timestamp does not fit in 64 bits.")
        max_timestamp = max(max_timestamp, NO_TIMESTAMP)

    if not survey.is_in_order:
        # Some old clients number their records wrongly. Stored as they are, records would share an offset.
        records = compress(codec, renumber(cursor), rules.level)
    elif codec != header.codec or not java_can_read(codec, data, at + HEADER_BYTES):
        records = compress(codec, cursor.data[cursor.start : cursor.end], rules.level)
    elif attributes != header.attributes or max_timestamp != header.max_timestamp:
        records = data[at + HEADER_BYTES : at + header.size]
    else:
        return ValidBatch(header, data, at, max_timestamp_delta)

    header.attributes = attributes
    header.max_timestamp = max_timestamp
    rewritten = seal(header, records)
    _check_size(header, rules)
    return ValidBatch(header, rewritten, 0, max_timestamp_delta)


def _check_size(header: BatchHeader, rules: BatchRules) -> None:
    if header.size > rules.max_bytes:
        raise MessageTooLarge(
            f"A batch of {header.size:,} bytes exceeds the {rules.max_bytes:,} that the topic allows. "
            "Send smaller batches, or raise its max.message.bytes."
        )


def _check_header(header: BatchHeader, rules: BatchRules) -> None:
    if header.record_count <= 0 or header.record_count != header.last_offset_delta + 1:
        raise InvalidRecord(
            f"{header.record_count:,} records cannot span {header.last_offset_delta + 1:,} offsets."
        )
    if header.is_control:
        raise InvalidRecord("Only brokers may write control batches.")
    if header.producer_id < 0 and header.is_transactional:
        raise InvalidRecord("A transactional batch needs a producer id.")
    if header.producer_id >= 0 and header.base_sequence < 0 and rules.needs_sequences:
        raise InvalidRecord(f"A batch with a producer id cannot have the sequence {header.base_sequence}.")


@final
class _Survey:
    """What one pass over the records finds. This loop is the broker's whole cost per record."""

    def __init__(self, cursor: Cursor, count: i64) -> None:
        self.is_in_order = True
        self.has_keyless = False
        self.largest: i64 = 0
        self.earliest: i64 = 0
        self.latest: i64 = 0
        self.latest_index: i64 = 0
        index: i64 = 0
        while index < count:
            cursor.advance()
            if cursor.offset_delta != index:
                self.is_in_order = False
            if cursor.key_size < 0:
                self.has_keyless = True
            if cursor.size > self.largest:
                self.largest = cursor.size
            if cursor.timestamp_delta < self.earliest or index == 0:
                self.earliest = cursor.timestamp_delta
            if cursor.timestamp_delta > self.latest or index == 0:
                self.latest = cursor.timestamp_delta
                self.latest_index = index
            index += 1
        if cursor.at != cursor.end:
            raise InvalidRecord(f"The batch goes on after the {count:,} records that it declares.")


def _refuse_keyless(cursor: Cursor) -> None:
    blamed: list[int] = []
    cursor.at = cursor.start
    index = 0
    while cursor.at < cursor.end and len(blamed) < MAX_BLAMED_RECORDS:
        cursor.advance()
        if cursor.key_size < 0:
            blamed.append(index)
        index += 1
    raise KeylessRecords("A compacted topic takes only records with a key.", blamed)


def _refuse_untimely(cursor: Cursor, base_timestamp: int, rules: BatchRules, now_ms: int) -> None:
    earliest, latest = now_ms - rules.before_max_ms, now_ms + rules.after_max_ms
    blamed: list[int] = []
    cursor.at = cursor.start
    index = 0
    while cursor.at < cursor.end and len(blamed) < MAX_BLAMED_RECORDS:
        cursor.advance()
        timestamp = base_timestamp + int(cursor.timestamp_delta)
        if timestamp != NO_TIMESTAMP and not earliest <= timestamp <= latest:
            blamed.append(index)
        index += 1
    if blamed:
        raise UntimelyRecords(
            f"A record's timestamp lies outside {earliest} to {latest}. Check the producer's clock, or "
            "raise the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms.",
            blamed,
        )
