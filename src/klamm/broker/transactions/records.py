"""The records of `__transaction_state`, in Kafka's format. Each holds the whole state of one id."""

from collections.abc import Iterable
from typing import Final

from klamm.broker.transactions.state import NO_PRODUCER_ID, Producer, Status, TopicPartition, Transaction
from klamm.errors import ProtocolError
from klamm.protocol.codec import decode, encode
from klamm.protocol.messages.transaction_log import PartitionsSchema, TransactionLogKey, TransactionLogValue

KEY_TYPE: Final = b"\x00\x00"
VALUE_VERSION: Final = 1
# The value of the feature transaction.version from which each transaction ends in a new epoch.
BUMPING_VERSION: Final = 2


def by_topic(partitions: Iterable[TopicPartition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, index in partitions:
        topics.setdefault(topic, []).append(index)
    return topics


def encode_record(transactional_id: str, known: Transaction | None) -> tuple[bytes, bytes | None]:
    key = KEY_TYPE + encode(TransactionLogKey(transactional_id), 0)
    if known is None:
        return key, None
    partitions = [PartitionsSchema(*topic) for topic in by_topic(known.partitions).items()]
    value = TransactionLogValue(
        producer_id=known.producer.id,
        previous_producer_id=known.previous_producer_id,
        next_producer_id=known.next_producer_id,
        producer_epoch=known.producer.epoch,
        next_producer_epoch=-1 if known.next_producer_id == NO_PRODUCER_ID else 0,
        transaction_timeout_ms=known.timeout_ms,
        transaction_status=known.status.value,
        transaction_partitions=None if known.status is Status.Empty else partitions,
        transaction_last_update_timestamp_ms=known.updated_ms,
        transaction_start_timestamp_ms=known.started_ms,
        client_transaction_version=BUMPING_VERSION if known.has_bumped_epoch else 0,
    )
    return key, VALUE_VERSION.to_bytes(2) + encode(value, VALUE_VERSION)


def decode_record(key: bytes, data: bytes | None) -> tuple[str, Transaction | None] | None:
    """None for a type of record that is not ours. Raises ProtocolError for one that cannot be read."""
    if not key.startswith(KEY_TYPE):
        return None
    transactional_id = decode(TransactionLogKey, 0, key, 2).transactional_id
    if data is None:
        return transactional_id, None
    value = decode(TransactionLogValue, int.from_bytes(data[:2]), data, 2)
    if value.transaction_status not in tuple(Status):
        raise ProtocolError(f"There is no transaction state {value.transaction_status}.")
    topics = value.transaction_partitions or []
    return transactional_id, Transaction(
        producer=Producer(value.producer_id, value.producer_epoch),
        timeout_ms=value.transaction_timeout_ms,
        updated_ms=value.transaction_last_update_timestamp_ms,
        status=Status(value.transaction_status),
        partitions=tuple((topic.topic, index) for topic in topics for index in topic.partition_ids),
        started_ms=value.transaction_start_timestamp_ms,
        previous_producer_id=value.previous_producer_id,
        next_producer_id=value.next_producer_id,
        has_bumped_epoch=value.client_transaction_version >= BUMPING_VERSION,
    )
