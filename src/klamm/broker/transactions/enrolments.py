"""A partition's leader asks the coordinator before it opens a transaction in its log (KIP-890).

A write that was delayed past its transaction's marker would otherwise open one that nobody ends, and stop
read_committed consumers and compaction for good.
"""

from collections.abc import Sequence
from typing import Final

from klamm.broker.groups.coordinator import partition_for
from klamm.broker.metadata.image import TRANSACTIONS_TOPIC
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.replication.leader import Leader
from klamm.broker.transactions.coordinator import TransactionCoordinator
from klamm.broker.transactions.peers import Peers
from klamm.broker.transactions.records import by_topic
from klamm.broker.transactions.state import Producer, TopicPartition
from klamm.errors import (
    ConcurrentTransactions,
    CoordinatorNotAvailable,
    InvalidProducerEpoch,
    InvalidProducerIdMapping,
    InvalidRequest,
    KafkaError,
    NetworkError,
    ProducerFenced,
    TransactionAbortable,
)
from klamm.protocol.messages import add_partitions_to_txn
from klamm.protocol.messages.add_partitions_to_txn import (
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnTopic,
    AddPartitionsToTxnTransaction,
)

# Any other code means that the coordinator cannot tell for now.
_REFUSALS: Final[dict[int, tuple[type[KafkaError], str]]] = {
    ProducerFenced.code: (InvalidProducerEpoch, "The producer was replaced, or its transaction timed out."),
    InvalidProducerIdMapping.code: (
        InvalidProducerIdMapping,
        "The producer does not hold this transactional id.",
    ),
    InvalidRequest.code: (InvalidRequest, "The transactional id is empty."),
    TransactionAbortable.code: (
        TransactionAbortable,
        "The partition is not in the producer's open transaction.",
    ),
    ConcurrentTransactions.code: (ConcurrentTransactions, "The last transaction is still being finished."),
}
_UNAVAILABLE: Final = (CoordinatorNotAvailable, "The transaction's coordinator cannot be asked now.")


class Enrolments:
    def __init__(
        self, node_id: int, metadata: MetadataLog, coordinator: TransactionCoordinator, peers: Peers
    ) -> None:
        self._node_id = node_id
        self._metadata = metadata
        self._coordinator = coordinator
        self._peers = peers

    async def confirm(
        self, transactional_id: str, producer: Producer, leaders: Sequence[Leader], *, enrols: bool
    ) -> dict[Leader, KafkaError | None]:
        """Why the producer may not write to each partition, or None. That holds until the next await."""
        partitions = [(leader.partition.topic, leader.partition.index) for leader in leaders]
        while True:
            markers = [leader.last_marker_offset(producer.id) for leader in leaders]
            codes = await self._ask(transactional_id, producer, partitions, enrols)
            # After a marker, the answer may be about a transaction that has ended.
            if markers == [leader.last_marker_offset(producer.id) for leader in leaders]:
                return {
                    leader: _refusal(codes.get(partition))
                    for leader, partition in zip(leaders, partitions, strict=True)
                }

    async def _ask(
        self, transactional_id: str, producer: Producer, partitions: list[TopicPartition], enrols: bool
    ) -> dict[TopicPartition, int]:
        image = self._metadata.image
        topic = image.topics.get(TRANSACTIONS_TOPIC)
        state = topic and topic.partitions[partition_for(transactional_id, len(topic.partitions))]
        if not state or state.leader not in image.brokers:
            return {}
        if state.leader == self._node_id:
            return await self._coordinator.enrol(
                transactional_id, producer, partitions, verify_only=not enrols
            )

        topics = [AddPartitionsToTxnTopic(*topic) for topic in by_topic(partitions).items()]
        request = AddPartitionsToTxnRequest(
            [AddPartitionsToTxnTransaction(transactional_id, *producer, not enrols, topics)]
        )
        try:
            response = await self._peers.call(image.brokers[state.leader], add_partitions_to_txn.API, request)
        except NetworkError:
            return {}
        return {
            (result.name, partition.partition_index): partition.partition_error_code
            for transaction in response.results_by_transaction
            for result in transaction.topic_results
            for partition in result.results_by_partition
        }


def _refusal(code: int | None) -> KafkaError | None:
    if code == 0:
        return None
    kind, message = _UNAVAILABLE if code is None else _REFUSALS.get(code, _UNAVAILABLE)
    return kind(message)
