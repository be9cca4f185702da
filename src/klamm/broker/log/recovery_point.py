"""A recovery point: all that a log derives from its records, as of an offset below which it is synced.

A restart takes the newest one and reads only the records after it. Kafka's `.snapshot` files play this part
for producers, but hold one batch of each where retries need five, so this is a file of our own:
a CRC-32 and then MessagePack.
"""

from typing import TypeVar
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


class Compaction(msgspec.Struct):
    """How far cleaning has come, and what that forbids."""

    # Below this, no key has more than one record.
    clean_offset: int = 0
    # When the tombstones and markers below `clean_offset` can all go, or -1 if there are none.
    delete_horizon: int = -1
    # Records below this may have displaced others, so they cannot be truncated.
    rewritten_offset: int = 0
    # A tombstone or a marker may be missing below this, so a replica that ends there cannot just go on.
    purged_offset: int = 0
    swaps: int = 0


class Swap(msgspec.Struct):
    """A cleaned segment that replaces those from `base_offset` up to `end_offset`."""

    number: int
    base_offset: int
    end_offset: int
    draft_suffix: str
    # Whether this one lacks a tombstone or a marker that they had.
    purges: bool
    purged_offset: int
    rewritten_offset: int
    # All below `rewritten_offset`, as they are after the swap. Earlier recovery points are corrected by it.
    segments: list[SegmentSummary]


class RecoveryPoint(msgspec.Struct):
    offset: int
    segments: list[SegmentSummary]
    producers: ProducersSummary
    epochs: list[tuple[int, int]]
    compaction: Compaction


T = TypeVar("T", RecoveryPoint, Swap)


def encode(value: RecoveryPoint | Swap) -> bytes:
    body = msgspec.msgpack.encode(value)
    return crc32(body).to_bytes(4) + body


def decode(data: bytes, kind: type[T]) -> T | None:
    """None if the file is damaged."""
    if len(data) <= 4 or crc32(data[4:]).to_bytes(4) != data[:4]:
        return None
    try:
        return msgspec.msgpack.decode(data[4:], type=kind)
    except msgspec.DecodeError:
        return None
