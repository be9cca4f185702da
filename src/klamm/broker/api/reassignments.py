"""Moving replicas between brokers, and retiring a broker."""

from functools import partial

from klamm.broker.api.admin import carry_out, error_of
from klamm.broker.api.context import Call, Services
from klamm.broker.metadata import membership, reassignments
from klamm.broker.metadata.changes import PartitionChanged
from klamm.broker.metadata.image import Image
from klamm.broker.metadata.outcomes import Outcome, decide_each
from klamm.errors import KafkaError
from klamm.protocol.messages.alter_partition_reassignments import (
    AlterPartitionReassignmentsRequest,
    AlterPartitionReassignmentsResponse,
    ReassignablePartitionResponse,
    ReassignableTopicResponse,
)
from klamm.protocol.messages.list_partition_reassignments import (
    ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse,
    OngoingPartitionReassignment,
    OngoingTopicReassignment,
)
from klamm.protocol.messages.unregister_broker import UnregisterBrokerRequest, UnregisterBrokerResponse


async def handle_alter_partition_reassignments(
    broker: Services, request: AlterPartitionReassignmentsRequest, call: Call
) -> AlterPartitionReassignmentsResponse:
    may_resize = request.allow_replication_factor_change
    # Of a partition that is named twice, the last counts.
    wanted = {
        (topic.name, p.partition_index): p.replicas for topic in request.topics for p in topic.partitions
    }

    def decide_one(image: Image, key: tuple[str, int]) -> list[PartitionChanged]:
        topic, index, target = image.topic(key[0]), key[1], wanted[key]
        if target is None:
            return reassignments.cancel(image, broker.config, topic, index)
        return reassignments.reassign(image, broker.config, topic, index, target, may_resize=may_resize)

    def decide(image: Image) -> list[Outcome]:
        return decide_each(wanted, partial(decide_one, image))

    outcomes = await carry_out(broker, decide, items=len(wanted), timeout_ms=request.timeout_ms)
    errors = dict(zip(wanted, map(error_of, outcomes), strict=True))
    response = AlterPartitionReassignmentsResponse(0, may_resize, 0, None)
    for topic in request.topics:
        indexes = [partition.partition_index for partition in topic.partitions]
        results = [ReassignablePartitionResponse(index, *errors[topic.name, index]) for index in indexes]
        response.responses.append(ReassignableTopicResponse(topic.name, results))
    return response


async def handle_list_partition_reassignments(
    broker: Services, request: ListPartitionReassignmentsRequest, call: Call
) -> ListPartitionReassignmentsResponse:
    try:
        # A stale answer would say that a move is over which has just begun.
        image = await broker.metadata.change(lambda image: [])
    except KafkaError as error:
        return ListPartitionReassignmentsResponse(0, error.code, error.message)
    wanted = None if request.topics is None else {t.name: set(t.partition_indexes) for t in request.topics}
    response = ListPartitionReassignmentsResponse(0, 0, None)
    for topic in image.topics.values():
        ongoing = [
            OngoingPartitionReassignment(
                index,
                list(state.replicas),
                adding_replicas=sorted(node for node in state.target if node not in state.original),
                removing_replicas=sorted(node for node in state.replicas if node not in state.target),
            )
            for index, state in enumerate(topic.partitions)
            if state.target and (wanted is None or index in wanted.get(topic.name, ()))
        ]
        if ongoing:
            response.topics.append(OngoingTopicReassignment(topic.name, ongoing))
    return response


async def handle_unregister_broker(
    broker: Services, request: UnregisterBrokerRequest, call: Call
) -> UnregisterBrokerResponse:
    try:
        await broker.metadata.change(partial(membership.unregister, node_id=request.broker_id))
    except KafkaError as error:
        return UnregisterBrokerResponse(0, error.code, error.message)
    return UnregisterBrokerResponse(0, 0, None)
