"""Rules for the APIs of producers and transactions that take more than one right."""

from typing import Any

from klamm.broker.api.guards.gate import Gate, denial, rule, settled
from klamm.broker.api.guards.needs import (
    CLUSTER_ACTION,
    DESCRIBE_TOPIC,
    DESCRIBE_TRANSACTION,
    IDEMPOTENT_WRITE,
    WRITE_TOPIC,
    WRITE_TRANSACTION,
)
from klamm.broker.api.transactions import BATCHED_SINCE
from klamm.broker.metadata.image import INTERNAL_TOPICS
from klamm.errors import OperationNotAttempted, UnknownTopicOrPartition
from klamm.protocol.messages.add_partitions_to_txn import (
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
)
from klamm.protocol.messages.describe_transactions import (
    DescribeTransactionsRequest,
    DescribeTransactionsResponse,
)
from klamm.protocol.messages.init_producer_id import InitProducerIdRequest
from klamm.protocol.messages.list_transactions import ListTransactionsRequest, ListTransactionsResponse


@rule(WRITE_TRANSACTION, WRITE_TOPIC, IDEMPOTENT_WRITE)
def init_producer_id(gate: Gate, request: InitProducerIdRequest) -> Any:
    if request.transactional_id is not None:
        error = gate.check(WRITE_TRANSACTION, request.transactional_id)
    else:
        error = None if gate.allows_some(WRITE_TOPIC) else gate.check(IDEMPOTENT_WRITE)
    return gate.proceed(request) if error is None else gate.refuse(request, error)


@rule(WRITE_TRANSACTION, WRITE_TOPIC, CLUSTER_ACTION)
def add_partitions(gate: Gate, request: AddPartitionsToTxnRequest) -> Any:
    if gate.call.version >= BATCHED_SINCE:
        # The broker that sends it has checked its client's rights.
        error = gate.check(CLUSTER_ACTION)
        return gate.proceed(request) if error is None else AddPartitionsToTxnResponse(0, error.code)
    if error := gate.check(WRITE_TRANSACTION, request.v3_and_below_transactional_id):
        return gate.refuse(request, error)
    names = [topic.name for topic in request.v3_and_below_topics]
    # A marker in an internal topic is a write to it. AddOffsetsToTxn is the way there, and checks the group.
    denied = {name for name in names if name in INTERNAL_TOPICS or gate.check(WRITE_TOPIC, name)}
    if not denied:
        return gate.proceed(request)
    response: AddPartitionsToTxnResponse = gate.refuse(request, OperationNotAttempted())
    for topic in response.results_by_topic_v3_and_below:
        for result in topic.results_by_partition:
            if topic.name in denied:
                result.partition_error_code = denial(WRITE_TOPIC).code
            elif not gate.broker.metadata.image.has_partition(topic.name, result.partition_index):
                result.partition_error_code = UnknownTopicOrPartition.code
    return response


@rule(DESCRIBE_TOPIC)
async def enrolled_topics(gate: Gate, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse:
    response: DescribeTransactionsResponse = await settled(gate.proceed(request))
    for state in response.transaction_states:
        state.topics = [each for each in state.topics if gate.allows(DESCRIBE_TOPIC, each.topic)]
    return response


@rule(DESCRIBE_TRANSACTION)
async def list_transactions(gate: Gate, request: ListTransactionsRequest) -> ListTransactionsResponse:
    response: ListTransactionsResponse = await settled(gate.proceed(request))
    response.transaction_states = [
        state
        for state in response.transaction_states
        if gate.allows(DESCRIBE_TRANSACTION, state.transactional_id)
    ]
    return response
