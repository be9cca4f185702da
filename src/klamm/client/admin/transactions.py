"""Producers and transactions: looking at them, and ending those that hold consumers up."""

from collections.abc import Iterable
from typing import Final

from klamm.client import arguments
from klamm.client.admin.core import AdminCore, Outcomes, indexes_by_topic, known
from klamm.client.admin.results import ProducerDescription, TransactionDescription, TransactionListing
from klamm.client.brokers import TRANSACTION
from klamm.client.retry import check
from klamm.client.types import TopicPartition
from klamm.errors import InvalidTxnState
from klamm.protocol.messages import (
    describe_producers,
    describe_transactions,
    init_producer_id,
    list_transactions,
)
from klamm.protocol.messages import write_txn_markers as markers

_DURATION_FILTER_SINCE: Final = 1
# Version 2 adds the transaction version, which only a coordinator knows.
_MARKERS_VERSION: Final = 1

Producers = Outcomes[TopicPartition, list[ProducerDescription]]


class TransactionCalls(AdminCore):
    async def list_transactions(
        self, *, min_duration_ms: int | None = None, timeout: float | None = None
    ) -> dict[str, TransactionListing]:
        """Every transactional id, or those whose latest transaction began more than `min_duration_ms` ago."""
        return await self._list_transactions(min_duration_ms, [], self._deadline(timeout))

    async def describe_transaction(
        self, transactional_id: str, *, timeout: float | None = None
    ) -> TransactionDescription:
        """What the coordinator knows of a transactional id. Raises TransactionalIdNotFound if nothing."""
        return await self._describe_transaction(transactional_id, self._deadline(timeout))

    async def describe_producers(
        self, partitions: Iterable[TopicPartition], *, timeout: float | None = None
    ) -> dict[TopicPartition, list[ProducerDescription]]:
        """The idempotent and transactional producers that each partition's leader remembers."""
        return (
            await self._describe_producers(arguments.partitions(partitions), self._deadline(timeout))
        ).all()

    async def fence_producer(self, transactional_id: str, *, timeout: float | None = None) -> None:
        """Abort the open transaction of an id in all its partitions, and fence its producer."""
        deadline = self._deadline(timeout)
        # Asking first keeps a misspelt id from being created.
        known_as = await self._describe_transaction(transactional_id, deadline)
        request = init_producer_id.InitProducerIdRequest(transactional_id, known_as.timeout_ms)

        async def attempt() -> None:
            response = await self._brokers.ask_coordinator(
                TRANSACTION, transactional_id, init_producer_id.API, request
            )
            self._brokers.check_coordinator(
                TRANSACTION, transactional_id, response.error_code, f"Fencing {transactional_id!r}"
            )

        await self._retry(f"fencing {transactional_id!r}", deadline, attempt)

    async def abort_transaction(
        self,
        topic_partition: TopicPartition,
        start_offset: int,
        *,
        force: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Abort a hanging transaction: one that is open in a partition, though its coordinator has let it go.

        It acts on this partition alone, and so could undo half of a transaction that goes on to commit.
        Without `force`, it refuses one that its coordinator still has: use `fence_producer` for that.
        """
        deadline = self._deadline(timeout)
        partition = arguments.partition(topic_partition)
        producers = (await self._describe_producers([partition], deadline)).only()
        producer = next((p for p in producers if p.transaction_start_offset == start_offset), None)
        if producer is None:
            starts = sorted(
                p.transaction_start_offset for p in producers if p.transaction_start_offset is not None
            )
            raise InvalidTxnState(
                f"No transaction of {partition} is open from offset {start_offset}, only from {starts}."
            )
        if not force:
            await self._check_hanging(partition, producer, deadline)
        marker = markers.WritableTxnMarker(
            producer.producer_id,
            producer.producer_epoch,
            transaction_result=False,
            topics=[markers.WritableTxnMarkerTopic(partition.topic, [partition.partition])],
            coordinator_epoch=producer.coordinator_epoch or 0,
        )
        outcomes = Outcomes[TopicPartition, None]([partition])

        async def ask(node_id: int, _: list[TopicPartition]) -> None:
            request = markers.WriteTxnMarkersRequest([marker])
            response = await self._brokers.ask(node_id, markers.API, request, max_version=_MARKERS_VERSION)
            outcomes.settle(partition, None, response.markers[0].topics[0].partitions[0].error_code)

        (await self._from_leaders("aborting the transaction", deadline, outcomes, ask)).only()

    async def _list_transactions(
        self, min_duration_ms: int | None, producer_ids: list[int], deadline: float | None
    ) -> dict[str, TransactionListing]:
        request = list_transactions.ListTransactionsRequest(
            producer_id_filters=producer_ids,
            duration_filter=-1 if min_duration_ms is None else min_duration_ms,
        )
        min_version = 0 if min_duration_ms is None else _DURATION_FILTER_SINCE

        async def ask(node_id: int) -> dict[str, TransactionListing]:
            response = await self._brokers.ask(
                node_id, list_transactions.API, request, min_version=min_version
            )
            check(response.error_code, f"Listing the transactions of broker {node_id}")
            return {
                t.transactional_id: TransactionListing(
                    t.transactional_id, t.producer_id, t.transaction_state, node_id
                )
                for t in response.transaction_states
            }

        return await self._from_every_coordinator("listing transactions", deadline, ask)

    async def _check_hanging(
        self, partition: TopicPartition, producer: ProducerDescription, deadline: float | None
    ) -> None:
        for transactional_id in await self._list_transactions(None, [producer.producer_id], deadline):
            if partition in (await self._describe_transaction(transactional_id, deadline)).partitions:
                raise InvalidTxnState(
                    f"That transaction is not hanging: {transactional_id!r} may yet commit. "
                    "To abort it in all its partitions, fence that id."
                )

    async def _describe_transaction(
        self, transactional_id: str, deadline: float | None
    ) -> TransactionDescription:
        async def attempt() -> TransactionDescription:
            coordinator = await self._coordinator_id(TRANSACTION, transactional_id)
            request = describe_transactions.DescribeTransactionsRequest([transactional_id])
            (found,) = (
                await self._brokers.ask(coordinator, describe_transactions.API, request)
            ).transaction_states
            check(found.error_code, f"Transactional id {transactional_id!r}")
            return TransactionDescription(
                transactional_id,
                found.producer_id,
                found.producer_epoch,
                found.transaction_state,
                found.transaction_timeout_ms,
                known(found.transaction_start_time_ms),
                coordinator,
                sorted(
                    TopicPartition(topic.topic, index) for topic in found.topics for index in topic.partitions
                ),
            )

        return await self._retry(f"describing {transactional_id!r}", deadline, attempt)

    async def _describe_producers(
        self, partitions: list[TopicPartition], deadline: float | None
    ) -> Producers:
        outcomes = Producers(partitions)

        async def ask(node_id: int, led: list[TopicPartition]) -> None:
            topics = [describe_producers.TopicRequest(*entry) for entry in indexes_by_topic(led)]
            request = describe_producers.DescribeProducersRequest(topics)
            for topic in (await self._brokers.ask(node_id, describe_producers.API, request)).topics:
                for p in topic.partitions:
                    producers = sorted(map(_producer, p.active_producers), key=lambda each: each.producer_id)
                    partition = TopicPartition(topic.name, p.partition_index)
                    outcomes.settle(partition, producers, p.error_code, p.error_message)

        return await self._from_leaders("describing producers", deadline, outcomes, ask)


def _producer(state: describe_producers.ProducerState) -> ProducerDescription:
    return ProducerDescription(
        state.producer_id,
        state.producer_epoch,
        known(state.last_sequence),
        known(state.last_timestamp),
        known(state.coordinator_epoch),
        known(state.current_txn_start_offset),
    )
