"""DescribeTransactions and ListTransactions, for the ids that this broker coordinates."""

from collections.abc import Mapping

from klamm.broker.api.context import Call, Services
from klamm.broker.groups.consumer.patterns import matching
from klamm.broker.transactions.records import by_topic
from klamm.broker.transactions.state import Status, Transaction
from klamm.errors import KafkaError, TransactionalIdNotFound
from klamm.protocol.messages import describe_transactions, list_transactions
from klamm.protocol.messages.describe_transactions import (
    DescribeTransactionsRequest,
    DescribeTransactionsResponse,
    TopicData,
)
from klamm.protocol.messages.list_transactions import ListTransactionsRequest, ListTransactionsResponse

# Kafka passes through these two, and tools may ask for them. No id is ever in either here.
_STATE_NAMES = (*Status.__members__, "Dead", "PrepareEpochFence")


async def handle_describe_transactions(
    broker: Services, request: DescribeTransactionsRequest, call: Call
) -> DescribeTransactionsResponse:
    ids = dict.fromkeys(request.transactional_ids)
    return DescribeTransactionsResponse(
        0, [await _describe(broker, transactional_id) for transactional_id in ids]
    )


async def _describe(broker: Services, transactional_id: str) -> describe_transactions.TransactionState:
    try:
        known = await broker.transactions.shard(transactional_id).read(lambda ids: ids.get(transactional_id))
    except KafkaError as error:
        return describe_transactions.TransactionState(error.code, transactional_id)
    if known is None:
        return describe_transactions.TransactionState(TransactionalIdNotFound.code, transactional_id)
    return describe_transactions.TransactionState(
        0,
        transactional_id,
        known.status.name,
        known.timeout_ms,
        known.started_ms,
        *known.producer,
        topics=[TopicData(*topic) for topic in by_topic(known.partitions).items()],
    )


async def handle_list_transactions(
    broker: Services, request: ListTransactionsRequest, call: Call
) -> ListTransactionsResponse:
    states, producer_ids = frozenset(request.state_filters), frozenset(request.producer_id_filters)
    now_ms = broker.clock.wall_ms()

    def wanted(ids: Mapping[str, Transaction]) -> list[list_transactions.TransactionState]:
        return [
            list_transactions.TransactionState(name, known.producer.id, known.status.name)
            for name, known in ids.items()
            if (not states or known.status.name in states)
            and (not producer_ids or known.producer.id in producer_ids)
            and (request.duration_filter < 0 or now_ms - known.started_ms > request.duration_filter)
        ]

    unknown = [name for name in dict.fromkeys(request.state_filters) if name not in _STATE_NAMES]
    try:
        found = [entry for shard in broker.transactions.shards() for entry in await shard.read(wanted)]
        if request.transactional_id_pattern:
            names = frozenset(matching(request.transactional_id_pattern, (t.transactional_id for t in found)))
            found = [entry for entry in found if entry.transactional_id in names]
    except KafkaError as error:
        return ListTransactionsResponse(error_code=error.code)
    return ListTransactionsResponse(0, 0, unknown, found)
