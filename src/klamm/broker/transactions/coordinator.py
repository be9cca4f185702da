"""The transaction coordinator: it finds the shard that a transactional id belongs to, and asks it.

As with groups, the id picks a partition of an internal topic, and that partition's leader coordinates it.
"""

from collections.abc import Sequence

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.coordinator import partition_for
from klamm.broker.metadata.image import TRANSACTIONS_TOPIC
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.metadata.producer_ids import ProducerIds
from klamm.broker.replication.coordinator_log import CoordinatorLog
from klamm.broker.tasks import Tasks
from klamm.broker.transactions import state
from klamm.broker.transactions.markers import Markers
from klamm.broker.transactions.shard import Shard
from klamm.broker.transactions.state import Producer, TopicPartition, Transaction
from klamm.errors import (
    ConcurrentTransactions,
    InvalidRequest,
    InvalidTransactionTimeout,
    KafkaError,
    NotCoordinator,
    TransactionAbortable,
)


class TransactionCoordinator:
    def __init__(
        self,
        config: BrokerConfig,
        clock: Clock,
        metadata: MetadataLog,
        producer_ids: ProducerIds,
        markers: Markers,
        tasks: Tasks,
    ) -> None:
        self.markers = markers
        self._config = config
        self._clock = clock
        self._metadata = metadata
        self._producer_ids = producer_ids
        self._tasks = tasks
        self._shards: dict[int, Shard] = {}

    def lead(self, log: CoordinatorLog, leader_epoch: int) -> None:
        """Start to load a partition that this broker now leads."""
        self._shards[log.index] = Shard(
            log, leader_epoch, self._config, self._clock, self._producer_ids, self.markers, self._tasks
        )

    def resign(self, index: int) -> None:
        self._shards.pop(index).close()

    def shards(self) -> Sequence[Shard]:
        return list(self._shards.values())

    def shard(self, transactional_id: str) -> Shard:
        if not transactional_id:
            raise InvalidRequest("The transactional id is empty. Set transactional.id.")
        topic = self._metadata.image.topics.get(TRANSACTIONS_TOPIC)
        shard = topic and self._shards.get(partition_for(transactional_id, len(topic.partitions)))
        if not shard:
            raise NotCoordinator(f"This broker does not coordinate {transactional_id!r}.")
        return shard

    async def initialize(self, transactional_id: str, claimed: Producer | None, timeout_ms: int) -> Producer:
        if not 0 < timeout_ms <= self._config.transaction_max_timeout_ms:
            raise InvalidTransactionTimeout(
                f"transaction.timeout.ms must be from 1 to {self._config.transaction_max_timeout_ms:,}."
            )
        shard = self.shard(transactional_id)
        await shard.settled(transactional_id)
        after = await shard.change(
            transactional_id,
            lambda known, now_ms, new_id: state.initialize(known, claimed, timeout_ms, now_ms, new_id),
        )
        if after.is_finishing:
            raise ConcurrentTransactions("The open transaction is being aborted first. Try again.")
        return after.producer

    async def enrol(
        self,
        transactional_id: str,
        producer: Producer,
        partitions: Sequence[TopicPartition],
        *,
        verify_only: bool,
    ) -> dict[TopicPartition, int]:
        """Add partitions to the open transaction, or check that they are in it. Returns their error codes."""
        try:
            shard = self.shard(transactional_id)
            if verify_only:
                missing = await shard.judge(
                    transactional_id, lambda known: state.not_enrolled(known, producer, partitions)
                )
                return dict.fromkeys(partitions, 0) | dict.fromkeys(missing, TransactionAbortable.code)
            await shard.settled(transactional_id)
            await shard.change(
                transactional_id, lambda known, now_ms, _: state.enrol(known, producer, partitions, now_ms)
            )
        except KafkaError as error:
            return dict.fromkeys(partitions, error.code)
        return dict.fromkeys(partitions, 0)

    async def end(
        self, transactional_id: str, producer: Producer, *, commit: bool, bumps_epoch: bool
    ) -> Producer:
        """Returns once the outcome is certain, with what the next transaction runs under."""

        def step(known: Transaction | None, now_ms: int, new_id: int | None) -> Transaction:
            if bumps_epoch:
                return state.end_with_bump(known, producer, now_ms, new_id, commit=commit)
            return state.end(known, producer, now_ms, commit=commit)

        shard = self.shard(transactional_id)
        await shard.settled(transactional_id)
        return (await shard.change(transactional_id, step)).successor
