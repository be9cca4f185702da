"""AddPartitionsToTxn, AddOffsetsToTxn, EndTxn and WriteTxnMarkers: a transaction from start to end."""

from typing import Final

from klamm.broker.api.auto_create import ensure_topic
from klamm.broker.api.context import Call, Services
from klamm.broker.groups.coordinator import partition_for
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.broker.transactions.markers import Marker
from klamm.broker.transactions.records import BUMPING_VERSION
from klamm.broker.transactions.state import Producer
from klamm.errors import (
    CoordinatorNotAvailable,
    InvalidProducerEpoch,
    KafkaError,
    OperationNotAttempted,
    ProducerFenced,
    UnknownTopicOrPartition,
)
from klamm.protocol.messages.add_offsets_to_txn import AddOffsetsToTxnRequest, AddOffsetsToTxnResponse
from klamm.protocol.messages.add_partitions_to_txn import (
    AddPartitionsToTxnPartitionResult,
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
    AddPartitionsToTxnResult,
    AddPartitionsToTxnTopicResult,
    AddPartitionsToTxnTransaction,
)
from klamm.protocol.messages.end_txn import EndTxnRequest, EndTxnResponse
from klamm.protocol.messages.write_txn_markers import (
    WritableTxnMarker,
    WritableTxnMarkerPartitionResult,
    WritableTxnMarkerResult,
    WritableTxnMarkerTopicResult,
    WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
)

FENCED_SINCE: Final = 2
# From this version on, AddPartitionsToTxn comes from brokers and not from clients.
BATCHED_SINCE: Final = 4
BUMPS_EPOCH_SINCE: Final = 5


def error_code(code: int, knows_fenced: bool) -> int:
    return InvalidProducerEpoch.code if code == ProducerFenced.code and not knows_fenced else code


async def handle_add_partitions_to_txn(
    broker: Services, request: AddPartitionsToTxnRequest, call: Call
) -> AddPartitionsToTxnResponse:
    if call.version >= BATCHED_SINCE:
        results = [
            AddPartitionsToTxnResult(wanted.transactional_id, await _add(broker, wanted, call.version))
            for wanted in request.transactions
        ]
        return AddPartitionsToTxnResponse(results_by_transaction=results)
    wanted = AddPartitionsToTxnTransaction(
        request.v3_and_below_transactional_id,
        request.v3_and_below_producer_id,
        request.v3_and_below_producer_epoch,
        topics=request.v3_and_below_topics,
    )
    return AddPartitionsToTxnResponse(results_by_topic_v3_and_below=await _add(broker, wanted, call.version))


async def _add(
    broker: Services, wanted: AddPartitionsToTxnTransaction, version: int
) -> list[AddPartitionsToTxnTopicResult]:
    partitions = [(topic.name, index) for topic in wanted.topics for index in topic.partitions]
    if unknown := [
        partition for partition in partitions if not broker.metadata.image.has_partition(*partition)
    ]:
        codes = dict.fromkeys(partitions, OperationNotAttempted.code)
        codes |= dict.fromkeys(unknown, UnknownTopicOrPartition.code)
    else:
        producer = Producer(wanted.producer_id, wanted.producer_epoch)
        codes = await broker.transactions.enrol(
            wanted.transactional_id, producer, partitions, verify_only=wanted.verify_only
        )
    return [
        AddPartitionsToTxnTopicResult(
            topic.name,
            [
                AddPartitionsToTxnPartitionResult(
                    index, error_code(codes[topic.name, index], version >= FENCED_SINCE)
                )
                for index in topic.partitions
            ],
        )
        for topic in wanted.topics
    ]


async def handle_add_offsets_to_txn(
    broker: Services, request: AddOffsetsToTxnRequest, call: Call
) -> AddOffsetsToTxnResponse:
    try:
        topic = await ensure_topic(broker, OFFSETS_TOPIC)
    except KafkaError:
        return AddOffsetsToTxnResponse(0, CoordinatorNotAvailable.code)
    partition = (OFFSETS_TOPIC, partition_for(request.group_id, len(topic.partitions)))
    producer = Producer(request.producer_id, request.producer_epoch)
    codes = await broker.transactions.enrol(
        request.transactional_id, producer, [partition], verify_only=False
    )
    return AddOffsetsToTxnResponse(0, error_code(codes[partition], call.version >= FENCED_SINCE))


async def handle_end_txn(broker: Services, request: EndTxnRequest, call: Call) -> EndTxnResponse:
    try:
        producer = await broker.transactions.end(
            request.transactional_id,
            Producer(request.producer_id, request.producer_epoch),
            commit=request.committed,
            bumps_epoch=call.version >= BUMPS_EPOCH_SINCE,
        )
    except KafkaError as error:
        return EndTxnResponse(0, error_code(error.code, call.version >= FENCED_SINCE))
    return EndTxnResponse(0, 0, *producer)


async def handle_write_txn_markers(
    broker: Services, request: WriteTxnMarkersRequest, call: Call
) -> WriteTxnMarkersResponse:
    """From a coordinator, or from an operator who aborts a hanging transaction."""
    return WriteTxnMarkersResponse([await _write(broker, wanted) for wanted in request.markers])


async def _write(broker: Services, wanted: WritableTxnMarker) -> WritableTxnMarkerResult:
    marker = Marker(
        Producer(wanted.producer_id, wanted.producer_epoch),
        wanted.coordinator_epoch,
        commit=wanted.transaction_result,
        bumps_epoch=wanted.transaction_version >= BUMPING_VERSION,
    )
    partitions = [(topic.name, index) for topic in wanted.topics for index in topic.partition_indexes]
    codes = await broker.transactions.markers.write(marker, partitions)
    topics = [
        WritableTxnMarkerTopicResult(
            topic.name,
            [
                WritableTxnMarkerPartitionResult(index, codes[topic.name, index])
                for index in topic.partition_indexes
            ],
        )
        for topic in wanted.topics
    ]
    return WritableTxnMarkerResult(wanted.producer_id, topics)
