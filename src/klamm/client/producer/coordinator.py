"""The requests of a transaction, each repeated until it is answered or its deadline passes."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Final, TypeVar

from klamm.client.brokers import GROUP, TRANSACTION, Brokers
from klamm.client.producer.options import ProducerOptions
from klamm.client.producer.outbox import ANONYMOUS, Identity
from klamm.client.retry import Backoff, retry
from klamm.client.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from klamm.errors import KafkaError, OperationNotAttempted
from klamm.protocol.messages import (
    add_offsets_to_txn,
    add_partitions_to_txn,
    end_txn,
    init_producer_id,
    txn_offset_commit,
)
from klamm.protocol.schema import Api, RequestT, ResponseT

T = TypeVar("T")

# CONCURRENT_TRANSACTIONS lasts only while the previous transaction's markers are written.
_FIRST_BACKOFF_MS: Final = 4
# From this version InitProducerId names the present epoch, and so cannot fence a successor (KIP-360).
_RESUME_SINCE: Final = 3
# From this version TxnOffsetCommit names the group's member and generation (KIP-447).
_MEMBERS_SINCE: Final = 3


class Coordinator:
    # The level of the feature "transaction.version" at which brokers add partitions to a transaction by
    # themselves, and every transaction has an epoch of its own.
    kip_890_level = 2

    def __init__(
        self, brokers: Brokers, options: ProducerOptions, note_trouble: Callable[[KafkaError], None]
    ) -> None:
        # A broker tells the protocols apart by the versions of the requests.
        self.uses_kip_890 = False
        self.can_resume = False
        # Requests that were sent and never answered. Each may still arrive, at any time.
        self.strays = 0
        self._brokers = brokers
        self._id = options["transactional_id"] or ""
        self._timeout_ms = options["transaction_timeout_ms"]
        self._note_trouble = note_trouble
        first_ms = min(_FIRST_BACKOFF_MS, options["retry_backoff_ms"])
        self._backoff = Backoff(first_ms, options["retry_backoff_max_ms"], brokers.surroundings.random)

    async def init(self, present: Identity | None, deadline: float | None) -> Identity:
        """Get the next epoch. Without a `present` one, that fences whoever had the transactional id."""

        async def attempt() -> Identity:
            link = await self._brokers.coordinator_link(TRANSACTION, self._id)
            if present is None:
                self.uses_kip_890 = link.features.get("transaction.version", 0) >= self.kip_890_level
                self.can_resume = link.supports(init_producer_id.API, _RESUME_SINCE)
            request = init_producer_id.InitProducerIdRequest(
                self._id, self._timeout_ms, *(present or ANONYMOUS)
            )
            lowest = 0 if present is None else _RESUME_SINCE
            response = await self._ask(TRANSACTION, self._id, init_producer_id.API, request, lowest, 5)
            self._check(response.error_code, "Initialising")
            return Identity(response.producer_id, response.producer_epoch)

        return await self._retry(attempt, "initialising transactions", deadline)

    async def add_partitions(self, identity: Identity, partitions: Iterable[TopicPartition]) -> None:
        topics: dict[str, list[int]] = {}
        for topic, partition in partitions:
            topics.setdefault(topic, []).append(partition)
        request = add_partitions_to_txn.AddPartitionsToTxnRequest(
            [],
            self._id,
            *identity,
            [
                add_partitions_to_txn.AddPartitionsToTxnTopic(name, numbers)
                for name, numbers in topics.items()
            ],
        )

        async def attempt() -> None:
            # Later versions are for brokers only.
            response = await self._ask(TRANSACTION, self._id, add_partitions_to_txn.API, request, 0, 3)
            codes = [
                (
                    result.partition_error_code,
                    f"Adding {topic.name}-{result.partition_index} to a transaction",
                )
                for topic in response.results_by_topic_v3_and_below
                for result in topic.results_by_partition
            ]
            # The partition that is at fault comes first.
            for code, doing in sorted(codes, key=lambda each: each[0] == OperationNotAttempted.code):
                self._check(code, doing)

        await self._retry(attempt, "adding partitions to the transaction", None)

    async def commit_offsets(
        self,
        identity: Identity,
        offsets: Mapping[TopicPartition, OffsetAndMetadata],
        group: GroupMetadata,
        deadline: float | None,
    ) -> None:
        topics: dict[str, list[txn_offset_commit.TxnOffsetCommitRequestPartition]] = {}
        for (topic, partition), (offset, metadata, leader_epoch) in offsets.items():
            entry = txn_offset_commit.TxnOffsetCommitRequestPartition(
                partition, offset, leader_epoch, metadata
            )
            topics.setdefault(topic, []).append(entry)
        request = txn_offset_commit.TxnOffsetCommitRequest(
            self._id,
            group.group_id,
            *identity,
            group.generation,
            group.member_id,
            group.group_instance_id,
            [
                txn_offset_commit.TxnOffsetCommitRequestTopic(name, partitions=each)
                for name, each in topics.items()
            ],
        )

        async def add_group() -> None:
            adding = add_offsets_to_txn.AddOffsetsToTxnRequest(self._id, *identity, group.group_id)
            response = await self._ask(TRANSACTION, self._id, add_offsets_to_txn.API, adding, 0, 4)
            self._check(response.error_code, f"Adding group {group.group_id!r} to a transaction")

        async def commit() -> None:
            lowest, highest = _MEMBERS_SINCE if group.member_id else 0, 5 if self.uses_kip_890 else 4
            response = await self._ask(GROUP, group.group_id, txn_offset_commit.API, request, lowest, highest)
            for topic in response.topics:
                for result in topic.partitions:
                    doing = f"Committing {topic.name}-{result.partition_index} for group {group.group_id!r}"
                    self._brokers.check_coordinator(GROUP, group.group_id, result.error_code, doing)

        if not self.uses_kip_890:
            await self._retry(add_group, "adding offsets to the transaction", deadline)
        await self._retry(commit, "adding offsets to the transaction", deadline)

    async def end(self, identity: Identity, *, commit: bool, deadline: float | None) -> Identity:
        """Returns the identity for the next transaction."""
        doing = "committing" if commit else "aborting"

        async def attempt() -> Identity:
            request = end_txn.EndTxnRequest(self._id, *identity, commit)
            response = await self._ask(
                TRANSACTION, self._id, end_txn.API, request, 0, 5 if self.uses_kip_890 else 4
            )
            self._check(response.error_code, doing.capitalize())
            return (
                identity
                if response.producer_id < 0
                else Identity(response.producer_id, response.producer_epoch)
            )

        return await self._retry(attempt, f"{doing} the transaction", deadline)

    async def _ask(
        self, kind: int, key: str, api: Api[RequestT, ResponseT], request: RequestT, lowest: int, highest: int
    ) -> ResponseT:
        await self._brokers.coordinator_link(kind, key)
        self.strays += 1
        response = await self._brokers.ask_coordinator(
            kind, key, api, request, min_version=lowest, max_version=highest
        )
        self.strays -= 1
        return response

    def _check(self, code: int, doing: str) -> None:
        self._brokers.check_coordinator(TRANSACTION, self._id, code, f"{doing}, as {self._id!r}")

    async def _retry(self, attempt: Callable[[], Awaitable[T]], what: str, deadline: float | None) -> T:
        return await retry(
            attempt, what=what, deadline=deadline, backoff=self._backoff, on_error=self._note_trouble
        )
