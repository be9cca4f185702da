"""The records of `__consumer_offsets`, in Kafka's format.

A key starts with its type and a value with its version. The latest value for a key is all that counts, so
the topic can be compacted, and a null value (a tombstone) deletes the key.
"""

from typing import Final, TypeVar

from klamm.protocol.codec import decode, encode
from klamm.protocol.messages.consumer_offsets import (
    GroupMetadataKey,
    GroupMetadataValue,
    OffsetCommitKey,
    OffsetCommitValue,
)
from klamm.protocol.schema import Message

LEGACY_OFFSET_KEY: Final = 0
OFFSET_KEY: Final = 1
GROUP_KEY: Final = 2
NO_TIMESTAMP: Final = -1

Key = OffsetCommitKey | GroupMetadataKey
Value = OffsetCommitValue | GroupMetadataValue
Record = tuple[Key, Value | None]
MessageT = TypeVar("MessageT", bound=Message)


def encode_key(key: Key) -> bytes:
    return (OFFSET_KEY if isinstance(key, OffsetCommitKey) else GROUP_KEY).to_bytes(2) + encode(key, 0)


def encode_value(value: Value | None) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, GroupMetadataValue):
        version = 3
    else:
        # Only version 1 has room for an offset's own time of expiry, and only version 4 for the topic's id.
        version = 4 if value.expire_timestamp == NO_TIMESTAMP else 1
    return version.to_bytes(2) + encode(value, version)


def decode_record(key: bytes, value: bytes | None) -> Record | None:
    """None for a type of record that is not ours. Raises ProtocolError for one that cannot be read."""
    kind = int.from_bytes(key[:2])
    if kind in (LEGACY_OFFSET_KEY, OFFSET_KEY):
        return decode(OffsetCommitKey, 0, key, 2), _decode_value(OffsetCommitValue, value)
    if kind == GROUP_KEY:
        return decode(GroupMetadataKey, 0, key, 2), _decode_value(GroupMetadataValue, value)
    return None


def _decode_value(message: type[MessageT], value: bytes | None) -> MessageT | None:
    return None if value is None else decode(message, int.from_bytes(value[:2]), value, 2)
