"""Turns a classic group into a consumer group and back, while its members go on reading."""

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import ClassicGroup, State
from klamm.broker.groups.consumer.classic_members import (
    as_member,
    read_assignment,
    read_subscription,
    with_ids,
    write_assignment,
)
from klamm.broker.groups.consumer.group import ConsumerGroup
from klamm.broker.groups.consumer.holding import Holding, Progress
from klamm.broker.groups.consumer.target import Moment
from klamm.broker.groups.members import CONSUMER_PROTOCOL_TYPE
from klamm.errors import GroupIdNotFound, ProtocolError
from klamm.protocol.messages.consumer_offsets import GroupMetadataValue, MemberMetadata


def upgrade(group_id: str, classic: ClassicGroup | None, config: BrokerConfig, at: Moment) -> ConsumerGroup:
    """A consumer group, not yet written, in which the classic one's members hold what they held there."""
    group = ConsumerGroup(group_id, config)
    if classic is None or classic.state is State.EMPTY:
        group.planner.set_epoch(group.state.epoch, 0)
        return group
    if config.group_consumer_migration_policy not in ("bidirectional", "upgrade"):
        raise _refusal(group_id, "group.consumer.migration.policy forbids it")
    if classic.protocol_type != CONSUMER_PROTOCOL_TYPE:
        raise _refusal(group_id, "its members are not consumers")
    if len(classic.members) > config.group_consumer_max_size:
        raise _refusal(group_id, "it has more members than group.consumer.max.size")

    epoch = classic.generation
    for member in classic.members:
        protocols = member.profile.protocols
        try:
            subscription = read_subscription(protocols.get(classic.protocol, next(iter(protocols.values()))))
            assignment = read_assignment(member.assignment)
        except ProtocolError:
            raise _refusal(group_id, "a subscription or an assignment cannot be read") from None
        if assignment.user_data:
            raise _refusal(group_id, "its assignor hands out data of its own")
        assigned = dict.fromkeys(with_ids(assignment.assigned_partitions, at.image), epoch)
        # In the middle of a cooperative rebalance, a member still has partitions that are assigned to nobody.
        revoking = {p: epoch for p in with_ids(subscription.owned_partitions, at.image) if p not in assigned}
        progress = Progress.UNREVOKED if revoking else Progress.STABLE
        group.set_member(member.id, as_member(member.profile, subscription))
        group.planner.set_target(member.id, list(assigned))
        group.set_holding(member.id, Holding(epoch, epoch, progress, assigned, revoking))
    # The hash of no topics makes the next look at them raise the epoch.
    group.planner.set_epoch(epoch, 0)
    group.planner.set_target_epoch(at)
    group.resume(at.now)
    return group


def may_downgrade(group: ConsumerGroup, config: BrokerConfig) -> bool:
    """Whether only classic members are left, and all in one generation, as a classic group needs them."""
    state = group.state
    return (
        0 < len(state.members) == state.classic_count <= config.group_max_size
        and config.group_consumer_migration_policy in ("bidirectional", "downgrade")
        and len({state.holding(member_id).epoch for member_id in state.members}) == 1
    )


def downgrade(group: ConsumerGroup, at: Moment) -> GroupMetadataValue:
    """The record of a classic group with the same members. It has no leader, so it must rebalance."""
    state = group.state
    record = GroupMetadataValue(CONSUMER_PROTOCOL_TYPE, protocol=None, leader=None)
    record.current_state_timestamp = at.wall_ms
    shared = sorted(name for name, count in state.protocols.items() if count == len(state.members))
    for member_id, member in state.members.items():
        classic, holding = member.classic_member_metadata, state.holding(member_id)
        assert classic is not None, "only classic members are left"
        protocols = {each.name: each for each in classic.supported_protocols}
        record.generation = holding.epoch
        record.protocol = record.protocol or next(name for name in protocols if name in shared)
        stored = MemberMetadata(
            member_id=member_id,
            group_instance_id=member.instance_id,
            client_id=member.client_id,
            client_host=member.client_host,
            rebalance_timeout=member.rebalance_timeout_ms,
            session_timeout=classic.session_timeout_ms,
            subscription=protocols[record.protocol].metadata,
            assignment=write_assignment(holding.held, protocols[record.protocol], at.image),
        )
        record.members.append(stored)
    return record


def _refusal(group_id: str, reason: str) -> GroupIdNotFound:
    return GroupIdNotFound(
        f"The classic group {group_id!r} cannot become a consumer group while it has members: {reason}."
    )
