"""A recovery point: all that a log derives from its records, as of an offset below which it is synced.

A restart takes the newest one and reads only the records after it. Kafka's `.snapshot` files play this part
for producers, but hold one batch of each where retries need five, so this is a file of our own:
a CRC-32 and then MessagePack.
"""

from zlib import crc32

import msgspec


class Damage(msgspec.Struct, frozen=True):
    """Bytes of a segment that are not sound batches, and the offsets that were lost with them."""

    position: int
    end: int
    first_offset: int
    next_offset: int


class SegmentSummary(msgspec.Struct):
    base_offset: int
    end_offset: int
    size: int
    max_timestamp: int
    max_timestamp_offset: int
    first_timestamp: int
    modified_ms: int
    indexed_position: int
    indexed_timestamp: int
    # Each index's length and checksum.
    offsets: tuple[int, int]
    times: tuple[int, int]
    aborts: tuple[int, int]
    open_before: dict[int, int]
    damage: list[Damage]


class ProducerSummary(msgspec.Struct, array_like=True):
    producer_id: int
    epoch: int
    seen_ms: int
    batches: list[tuple[int, int, int, int]]
    timestamp: int
    coordinator_epoch: int
    marker_offset: int


class ProducersSummary(msgspec.Struct):
    producers: list[ProducerSummary] = []
    last_offset: int = -1
    first_offsets: dict[int, int] = {}
    unconfirmed: list[tuple[int, int]] = []


class RecoveryPoint(msgspec.Struct):
    offset: int
    segments: list[SegmentSummary]
    producers: ProducersSummary
    epochs: list[tuple[int, int]]


def encode(point: RecoveryPoint) -> bytes:
    body = msgspec.msgpack.encode(point)
    return crc32(body).to_bytes(4) + body


def decode(data: bytes) -> RecoveryPoint | None:
    """None if the file is damaged."""
    if len(data) <= 4 or crc32(data[4:]).to_bytes(4) != data[:4]:
        return None
    try:
        return msgspec.msgpack.decode(data[4:], type=RecoveryPoint)
    except msgspec.DecodeError:
        return None
