"""The records of `__consumer_offsets`, in Kafka's format.

A key starts with its type and a value with its version. The latest value for a key is all that counts, so
the topic can be compacted, and a null value (a tombstone) deletes the key.
"""

from typing import Final

from klamm.protocol.codec import decode, encode
from klamm.protocol.messages import consumer_group_log as consumer
from klamm.protocol.messages.consumer_offsets import (
    GroupMetadataKey,
    GroupMetadataValue,
    OffsetCommitKey,
    OffsetCommitValue,
)
from klamm.protocol.schema import Message

NO_TIMESTAMP: Final = -1
# About what a record takes in a batch, beside the names in its key.
RECORD_OVERHEAD_BYTES: Final = 32

ConsumerKey = (
    consumer.ConsumerGroupMetadataKey
    | consumer.ConsumerGroupMemberMetadataKey
    | consumer.ConsumerGroupTargetAssignmentMetadataKey
    | consumer.ConsumerGroupTargetAssignmentMemberKey
    | consumer.ConsumerGroupCurrentMemberAssignmentKey
    | consumer.ConsumerGroupRegularExpressionKey
)
Key = OffsetCommitKey | GroupMetadataKey | ConsumerKey
Value = Message
Record = tuple[Key, Value | None]

_TYPES: Final[dict[int, tuple[type[Key], type[Value]]]] = {
    # Only read. Old versions of Kafka wrote it.
    0: (OffsetCommitKey, OffsetCommitValue),
    1: (OffsetCommitKey, OffsetCommitValue),
    2: (GroupMetadataKey, GroupMetadataValue),
    3: (consumer.ConsumerGroupMetadataKey, consumer.ConsumerGroupMetadataValue),
    5: (consumer.ConsumerGroupMemberMetadataKey, consumer.ConsumerGroupMemberMetadataValue),
    6: (
        consumer.ConsumerGroupTargetAssignmentMetadataKey,
        consumer.ConsumerGroupTargetAssignmentMetadataValue,
    ),
    7: (consumer.ConsumerGroupTargetAssignmentMemberKey, consumer.ConsumerGroupTargetAssignmentMemberValue),
    8: (consumer.ConsumerGroupCurrentMemberAssignmentKey, consumer.ConsumerGroupCurrentMemberAssignmentValue),
    16: (consumer.ConsumerGroupRegularExpressionKey, consumer.ConsumerGroupRegularExpressionValue),
}
_NUMBERS: Final = {key: number for number, (key, _) in _TYPES.items()}


def encode_key(key: Key) -> bytes:
    return _NUMBERS[type(key)].to_bytes(2) + encode(key, 0)


def encode_value(value: Value | None) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, OffsetCommitValue):
        # Only version 1 has room for an offset's own time of expiry, and only version 4 for the topic's id.
        version = 4 if value.expire_timestamp == NO_TIMESTAMP else 1
    else:
        version = 3 if isinstance(value, GroupMetadataValue) else 0
    return version.to_bytes(2) + encode(value, version)


def decode_record(key: bytes, value: bytes | None) -> Record | None:
    """None for a type of record that is not ours. Raises ProtocolError for one that cannot be read."""
    types = _TYPES.get(int.from_bytes(key[:2]))
    if types is None:
        return None
    key_type, value_type = types
    decoded = None if value is None else decode(value_type, int.from_bytes(value[:2]), value, 2)
    return decode(key_type, 0, key, 2), decoded
