"""ConsumerGroupHeartbeat and ConsumerGroupDescribe: the consumer group protocol (KIP-848)."""

from collections.abc import Iterable
from typing import Final

from klamm.broker.api.authorized_operations import GROUP_OPERATIONS
from klamm.broker.api.context import Call, Services
from klamm.broker.groups.consumer.group import ConsumerGroup, Heartbeat
from klamm.broker.groups.consumer.holding import AWAY, JOINING, Partition, by_topic, flatten
from klamm.broker.groups.ledger import Group
from klamm.broker.metadata.image import Image
from klamm.errors import GroupIdNotFound, InvalidRequest, KafkaError, UnsupportedAssignor
from klamm.protocol.messages import consumer_group_describe as describe
from klamm.protocol.messages.consumer_group_describe import (
    ConsumerGroupDescribeRequest,
    ConsumerGroupDescribeResponse,
    DescribedGroup,
)
from klamm.protocol.messages.consumer_group_heartbeat import (
    Assignment,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    TopicPartitions,
)

# Members choose their own ids, so that one whose first answer is lost can still leave (KIP-1082).
OWN_MEMBER_IDS_SINCE: Final = 1
CLASSIC_MEMBER: Final = 0
CONSUMER_MEMBER: Final = 1


async def handle_consumer_group_heartbeat(
    broker: Services, request: ConsumerGroupHeartbeatRequest, call: Call
) -> ConsumerGroupHeartbeatResponse:
    try:
        _check(request, call.version, broker.config.group_consumer_assignors)
        beat = Heartbeat(
            member_id=request.member_id or broker.groups.random_id(),
            epoch=request.member_epoch,
            client_id=call.client_id,
            client_host=f"/{call.client_host}",
            instance_id=request.instance_id,
            rack_id=request.rack_id,
            rebalance_timeout_ms=None if request.rebalance_timeout_ms == -1 else request.rebalance_timeout_ms,
            topic_names=request.subscribed_topic_names,
            pattern=request.subscribed_topic_regex,
            assignor=request.server_assignor,
            owned=None if request.topic_partitions is None else frozenset(flatten(request.topic_partitions)),
            may_see=call.may_use,
        )
        reply = await broker.groups.shard(request.group_id).consumer_heartbeat(request.group_id, beat)
    except KafkaError as error:
        return ConsumerGroupHeartbeatResponse(error_code=error.code, error_message=error.message)
    response = ConsumerGroupHeartbeatResponse(member_id=beat.member_id, member_epoch=reply.epoch)
    if reply.epoch >= 0:
        response.heartbeat_interval_ms = broker.config.group_consumer_heartbeat_interval_ms
    if reply.assignment is not None:
        response.assignment = Assignment([TopicPartitions(*topic) for topic in by_topic(reply.assignment)])
    return response


def _check(request: ConsumerGroupHeartbeatRequest, version: int, assignors: tuple[str, ...]) -> None:
    epoch = request.member_epoch
    may_lack_id = version < OWN_MEMBER_IDS_SINCE and epoch in (JOINING, AWAY)
    names = {
        "member id": None if may_lack_id else request.member_id,
        "group.id": request.group_id,
        "group.instance.id": request.instance_id,
        "client.rack": request.rack_id,
    }
    for what, name in names.items():
        if name is not None and not name.strip():
            raise InvalidRequest(f"The {what} is empty.")
    if epoch == JOINING:
        has_subscription = (request.subscribed_topic_names, request.subscribed_topic_regex) != (None, None)
        if request.rebalance_timeout_ms == -1 or not has_subscription or request.topic_partitions != []:
            raise InvalidRequest("A member joins with a rebalance timeout, a subscription and no partitions.")
    elif epoch == AWAY and request.instance_id is None:
        raise InvalidRequest("Only a member with a group.instance.id can leave for a while.")
    elif epoch < AWAY:
        raise InvalidRequest(f"{epoch} is not a member epoch.")
    if request.server_assignor not in (None, *assignors):
        raise UnsupportedAssignor(
            f"Set group.remote.assignor to {' or '.join(assignors)}, not {request.server_assignor!r}."
        )


async def handle_consumer_group_describe(
    broker: Services, request: ConsumerGroupDescribeRequest, call: Call
) -> ConsumerGroupDescribeResponse:
    # Once each, or a short request could ask for a huge response.
    groups = [await _describe(broker, group_id) for group_id in dict.fromkeys(request.group_ids)]
    for group in groups:
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = GROUP_OPERATIONS
    return ConsumerGroupDescribeResponse(groups=groups)


async def _describe(broker: Services, group_id: str) -> DescribedGroup:
    try:
        shard = broker.groups.named_shard(group_id)
        return await shard.run(
            lambda ledger, _: _description(ledger.require(group_id), broker.metadata.image)
        )
    except KafkaError as error:
        return DescribedGroup(error.code, error.message, group_id)


def _description(group: Group, image: Image) -> DescribedGroup:
    if not isinstance(group, ConsumerGroup):
        # Admin clients then try DescribeGroups.
        raise GroupIdNotFound("The group is not a consumer group. Use DescribeGroups.")
    state = group.state
    members = [
        describe.Member(
            member_id=member_id,
            instance_id=member.instance_id,
            rack_id=member.rack_id,
            member_epoch=state.holding(member_id).epoch,
            client_id=member.client_id,
            client_host=member.client_host,
            subscribed_topic_names=member.subscribed_topic_names,
            subscribed_topic_regex=member.subscribed_topic_regex,
            assignment=_named(state.holding(member_id).held, image),
            target_assignment=_named(state.targets.get(member_id, ()), image),
            member_type=CLASSIC_MEMBER if member.classic_member_metadata else CONSUMER_MEMBER,
        )
        for member_id, member in state.members.items()
    ]
    return DescribedGroup(
        group_id=state.id,
        group_state=group.phase.value,
        group_epoch=state.epoch,
        assignment_epoch=state.target_epoch,
        assignor_name=group.planner.assignor,
        members=members,
    )


def _named(partitions: Iterable[Partition], image: Image) -> describe.Assignment:
    topics = [
        describe.TopicPartitions(topic_id, image.topic_names[topic_id], indexes)
        for topic_id, indexes in by_topic(partitions)
        if topic_id in image.topic_names
    ]
    return describe.Assignment(topics)
