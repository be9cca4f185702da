"""Rules for the APIs of groups that take more than one right on one group."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from klamm.broker.api.find_coordinator import BATCHED_SINCE, GROUP_KEY, TRANSACTION_KEY
from klamm.broker.api.guards.gate import Gate, denial, rule, settled
from klamm.broker.api.guards.needs import (
    DESCRIBE_CLUSTER,
    DESCRIBE_GROUP,
    DESCRIBE_TOPIC,
    DESCRIBE_TRANSACTION,
)
from klamm.broker.api.offsets import GROUPS_SINCE
from klamm.broker.metadata.acls import Resource
from klamm.errors import KafkaError
from klamm.protocol.messages.consumer_group_describe import (
    ConsumerGroupDescribeRequest,
    ConsumerGroupDescribeResponse,
    DescribedGroup,
)
from klamm.protocol.messages.consumer_group_heartbeat import ConsumerGroupHeartbeatRequest
from klamm.protocol.messages.find_coordinator import FindCoordinatorRequest
from klamm.protocol.messages.list_groups import ListGroupsRequest, ListGroupsResponse
from klamm.protocol.messages.offset_fetch import OffsetFetchRequest, OffsetFetchRequestGroup


@rule(DESCRIBE_GROUP, DESCRIBE_TRANSACTION)
def find_coordinator(gate: Gate, request: FindCoordinatorRequest) -> Any:
    need = {GROUP_KEY: DESCRIBE_GROUP, TRANSACTION_KEY: DESCRIBE_TRANSACTION}.get(request.key_type)
    if need is None:
        return gate.proceed(request)
    if gate.call.version >= BATCHED_SINCE:
        return gate.screen(request, "coordinator_keys", partial(gate.check, need))
    error = gate.check(need, request.key)
    return gate.proceed(request) if error is None else gate.refuse(request, error)


@rule(DESCRIBE_TOPIC)
def subscription(gate: Gate, request: ConsumerGroupHeartbeatRequest) -> Any:
    for name in request.subscribed_topic_names or ():
        if error := gate.check(DESCRIBE_TOPIC, name):
            return gate.refuse(request, error)
    gate.limit_topics(partial(gate.allows, DESCRIBE_TOPIC))
    return gate.proceed(request)


@rule(DESCRIBE_GROUP, DESCRIBE_TOPIC)
def offset_fetch(gate: Gate, request: OffsetFetchRequest) -> Any:
    gate.limit_topics(partial(gate.allows, DESCRIBE_TOPIC))

    def verdict(group: OffsetFetchRequestGroup) -> KafkaError | None:
        if error := gate.check(DESCRIBE_GROUP, group.group_id):
            # A group's refusal lists no topics.
            group.topics = []
        return error

    if gate.call.version >= GROUPS_SINCE:
        return gate.screen(request, "groups", verdict)
    error = gate.check(DESCRIBE_GROUP, request.group_id)
    if error is None:
        return gate.proceed(request)
    # Version 1 has no place for the group's error but in each partition.
    return gate.refuse(request if gate.call.version < 2 else replace(request, topics=[]), error)


@rule(DESCRIBE_GROUP, DESCRIBE_CLUSTER)
async def list_groups(gate: Gate, request: ListGroupsRequest) -> ListGroupsResponse:
    response: ListGroupsResponse = await settled(gate.proceed(request))
    if not gate.allows(DESCRIBE_CLUSTER):
        response.groups = [group for group in response.groups if gate.allows(DESCRIBE_GROUP, group.group_id)]
    return response


@rule()
async def group_operations(gate: Gate, request: Any) -> Any:
    response = await settled(gate.proceed(request))
    for group in response.groups:
        group.authorized_operations = gate.narrowed(
            group.authorized_operations, Resource.GROUP, group.group_id
        )
    return response


@rule(DESCRIBE_TOPIC)
async def assignments(gate: Gate, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse:
    """A group is shown only to one who may see every topic that is assigned in it."""
    response: ConsumerGroupDescribeResponse = await settled(gate.proceed(request))
    error = denial(DESCRIBE_TOPIC)
    for at, group in enumerate(response.groups):
        if any(gate.check(DESCRIBE_TOPIC, name) for name in dict.fromkeys(_assigned_topics(group))):
            response.groups[at] = DescribedGroup(error.code, error.message, group.group_id)
    return response


def _assigned_topics(group: DescribedGroup) -> Iterator[str]:
    for member in group.members:
        for assignment in filter(None, (member.assignment, member.target_assignment)):
            yield from (topic.topic_name for topic in assignment.topic_partitions)
