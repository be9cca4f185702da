"""Members that speak the classic protocol in a consumer group, while an application changes over.

The coordinator plays the leader for each of them alone. A member's generation is its epoch, Heartbeat tells
it to join again when it has a step to take, JoinGroup takes that step, and SyncGroup hands over the result.
"""

from collections.abc import Iterable, Sequence
from typing import Final

from klamm.broker.groups.consumer.group import ConsumerGroup
from klamm.broker.groups.consumer.holding import Partition, Progress, by_topic
from klamm.broker.groups.consumer.state import Member
from klamm.broker.groups.consumer.target import Moment
from klamm.broker.groups.effects import Join, JoinAgainAs, Joined, Sync, Synced
from klamm.broker.groups.members import CONSUMER_PROTOCOL_TYPE, Profile
from klamm.broker.metadata.image import Image
from klamm.errors import (
    IllegalGeneration,
    InconsistentGroupProtocol,
    KafkaError,
    ProtocolError,
    RebalanceInProgress,
    UnknownMemberId,
)
from klamm.protocol.codec import decode, encode
from klamm.protocol.messages.consumer_group_log import ClassicMemberMetadata, ClassicProtocol
from klamm.protocol.messages.consumer_protocol import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
    TopicPartition,
)

NEWEST_VERSION: Final = ConsumerProtocolSubscription.versions[-1]


def join(group: ConsumerGroup, join: Join, at: Moment, *, fresh_id: str) -> Joined:
    state, profile = group.state, join.profile
    member_id = join.member_id or fresh_id
    # Members need a protocol in common only so that the group can become a classic one again.
    has_shared = any(state.protocols[name] == state.classic_count for name in profile.protocols)
    if join.protocol_type != CONSUMER_PROTOCOL_TYPE or not has_shared:
        raise InconsistentGroupProtocol("A member needs a protocol that all the other classic ones support.")
    protocol, metadata = next(iter(profile.protocols.items()))
    try:
        subscription = read_subscription(metadata)
    except ProtocolError as error:
        raise InconsistentGroupProtocol(f"The subscription cannot be read: {error}") from None

    if join.member_id and profile.instance_id is not None:
        group.require(member_id, profile.instance_id)
    else:
        group.make_room(member_id, profile.instance_id, is_classic=True)
    if not join.member_id and profile.instance_id is None and join.can_retry_with_id:
        raise JoinAgainAs(fresh_id)
    owned = set(with_ids(subscription.owned_partitions, at.image))
    holding = group.advance(member_id, as_member(profile, subscription), owned, at)
    group.stop_awaiting(member_id)
    group.await_member(member_id, at.now)
    return Joined(member_id, holding.epoch, CONSUMER_PROTOCOL_TYPE, protocol, leader="")


def sync(group: ConsumerGroup, sync: Sync, at: Moment) -> Synced:
    protocol = _current(group, sync.member_id, sync.instance_id, sync.generation).supported_protocols[0]
    if sync.protocol_type not in (None, CONSUMER_PROTOCOL_TYPE) or sync.protocol not in (None, protocol.name):
        raise InconsistentGroupProtocol(f"The member uses {CONSUMER_PROTOCOL_TYPE!r} and {protocol.name!r}.")
    holding = group.state.holding(sync.member_id)
    # One that has partitions to give up is behind on purpose, and learns here which they are.
    if holding.epoch < group.state.target_epoch and holding.progress != Progress.UNREVOKED:
        group.await_member(sync.member_id, at.now)
        raise RebalanceInProgress
    group.stop_awaiting(sync.member_id)
    group.renew(sync.member_id, at.now)
    return Synced(
        CONSUMER_PROTOCOL_TYPE, protocol.name, write_assignment(holding.assigned, protocol, at.image)
    )


def heartbeat(
    group: ConsumerGroup, member_id: str, instance_id: str | None, generation: int, at: Moment
) -> bool:
    """Returns whether the member must join again."""
    _current(group, member_id, instance_id, generation)
    group.renew(member_id, at.now)
    group.planner.review(at, has_changed=False)
    group.planner.assign_if_due(at)
    state, holding = group.state, group.state.holding(member_id)
    if holding.has_reached(state.target_epoch):
        return False
    # An eager member drops everything to join, so it is called only once all that it lacks is free.
    is_waiting = holding.epoch == state.target_epoch and holding.progress == Progress.UNRELEASED
    if is_waiting and any(state.is_held_by_another(p, member_id) for p in state.targets.get(member_id, ())):
        return False
    group.await_member(member_id, at.now)
    return True


def leave(
    group: ConsumerGroup, leavers: Sequence[tuple[str, str | None]], at: Moment
) -> list[KafkaError | None]:
    """An administrator removes members of either protocol in this way, static ones by instance id alone."""
    verdicts: list[KafkaError | None] = []
    found: dict[str, None] = {}
    for given_id, instance_id in leavers:
        member_id = given_id or group.state.by_instance.get(instance_id or "", "")
        try:
            group.require(member_id, instance_id)
        except KafkaError as error:
            verdicts.append(error)
        else:
            verdicts.append(None)
            found[member_id] = None
    group.remove(list(found), at)
    return verdicts


def _current(
    group: ConsumerGroup, member_id: str, instance_id: str | None, generation: int
) -> ClassicMemberMetadata:
    classic = group.require(member_id, instance_id).classic_member_metadata
    if classic is None:
        raise UnknownMemberId(f"Member {member_id!r} does not use the classic protocol.")
    epoch = group.state.holding(member_id).epoch
    if generation != epoch:
        raise IllegalGeneration(f"The member is in generation {epoch}, not {generation}.")
    return classic


# What classic consumers put into the bytes that a classic group passes on unread


def as_member(profile: Profile, subscription: ConsumerProtocolSubscription) -> Member:
    protocols = [ClassicProtocol(name, metadata) for name, metadata in profile.protocols.items()]
    return Member(
        instance_id=profile.instance_id,
        rack_id=subscription.rack_id or None,
        client_id=profile.client_id,
        client_host=profile.client_host,
        subscribed_topic_names=sorted(set(subscription.topics)),
        rebalance_timeout_ms=profile.rebalance_timeout_ms,
        server_assignor=None,
        classic_member_metadata=ClassicMemberMetadata(profile.session_timeout_ms, protocols),
    )


def read_subscription(data: bytes) -> ConsumerProtocolSubscription:
    return decode(ConsumerProtocolSubscription, _version(data), data, 2)


def read_assignment(data: bytes) -> ConsumerProtocolAssignment:
    return (
        decode(ConsumerProtocolAssignment, _version(data), data, 2) if data else ConsumerProtocolAssignment()
    )


def write_assignment(partitions: Iterable[Partition], protocol: ClassicProtocol, image: Image) -> bytes:
    """In the version that the member subscribed in."""
    names, version = image.topic_names, _version(protocol.metadata)
    topics = [TopicPartition(names[id_], indexes) for id_, indexes in by_topic(partitions) if id_ in names]
    return version.to_bytes(2) + encode(ConsumerProtocolAssignment(topics), version)


def with_ids(topics: Iterable[TopicPartition], image: Image) -> list[Partition]:
    known = [(image.topics[each.topic].id, each.partitions) for each in topics if each.topic in image.topics]
    return [(topic_id, index) for topic_id, indexes in known for index in indexes]


def _version(data: bytes) -> int:
    # Later versions only add fields at the end.
    return min(int.from_bytes(data[:2]), NEWEST_VERSION)
