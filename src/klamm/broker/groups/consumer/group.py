"""A group under the consumer protocol: a state machine with no clock and no I/O.

A step puts records into the group's state. Its caller then writes them as one batch, or takes them back.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from enum import Enum
from typing import Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.consumer.holding import AWAY, JOINING, Holding, Partition
from klamm.broker.groups.consumer.state import GroupState, Member
from klamm.broker.groups.consumer.target import Moment, Planner
from klamm.broker.groups.offsets import Committer
from klamm.broker.groups.records import RECORD_OVERHEAD_BYTES
from klamm.errors import (
    FencedInstanceId,
    FencedMemberEpoch,
    GroupMaxSizeReached,
    IllegalGeneration,
    InvalidRequest,
    KafkaError,
    StaleMemberEpoch,
    UnknownMemberId,
    UnreleasedInstanceId,
    UnsupportedVersion,
)
from klamm.protocol.messages.consumer_group_log import (
    ConsumerGroupCurrentMemberAssignmentKey,
    ConsumerGroupMemberMetadataKey,
    ConsumerGroupTargetAssignmentMemberKey,
)

# One tick removes members up to about this size of their ids, so that the batch fits however many are late.
REMOVAL_BYTES: Final = 16 * 1024

T = TypeVar("T")


class Phase(Enum):
    EMPTY = "Empty"
    ASSIGNING = "Assigning"
    RECONCILING = "Reconciling"
    STABLE = "Stable"


class Heartbeat(Struct, frozen=True, gc=False):
    """None stands for what has not changed since the member's last one."""

    member_id: str
    epoch: int
    client_id: str = ""
    client_host: str = ""
    instance_id: str | None = None
    rack_id: str | None = None
    rebalance_timeout_ms: int | None = None
    topic_names: list[str] | None = None
    # Empty to stop using one.
    pattern: str | None = None
    assignor: str | None = None
    owned: frozenset[Partition] | None = None
    # Under an authorizer: whether the member may know of a topic, so that its pattern may match it.
    may_see: Callable[[str], bool] | None = None

    @property
    def is_full(self) -> bool:
        """A member repeats everything when it joins, and after an error that may have cost it an answer."""
        has_subscription = self.topic_names is not None or self.pattern is not None
        return has_subscription and self.rebalance_timeout_ms is not None and self.owned is not None


class Reply(Struct, frozen=True, gc=False):
    epoch: int
    # None if the member knows it already.
    assignment: list[Partition] | None = None


class ConsumerGroup:
    def __init__(self, group_id: str, config: BrokerConfig) -> None:
        self.state = GroupState(group_id)
        self.planner = Planner(self.state, config)
        # `tick` has nothing to do before this. Heartbeats leave it alone, so it may come early.
        self.deadline = math.inf
        self._config = config
        # When each member goes if it stays silent, and when if it does not do its part of a rebalance.
        # A removal may be taken back, so the entries of former members stay until the next tick.
        self._session_ends: dict[str, float] = {}
        self._patience_ends: dict[str, float] = {}

    @property
    def is_idle(self) -> bool:
        return not self.state.members

    @property
    def phase(self) -> Phase:
        state = self.state
        if not state.members:
            return Phase.EMPTY
        if state.target_epoch < state.epoch:
            return Phase.ASSIGNING
        has_settled = all(state.holding(each).has_reached(state.target_epoch) for each in state.members)
        return Phase.STABLE if has_settled else Phase.RECONCILING

    def resume(self, now: float) -> None:
        """Start the timeouts of members that come from the log, or from a classic group."""
        for member_id in self.state.members:
            self.renew(member_id, now)
            if self.state.holding(member_id).revoking:
                self.await_member(member_id, now)

    def heartbeat(self, beat: Heartbeat, at: Moment) -> Reply:
        member_id = beat.member_id
        if beat.epoch < 0:
            self._leave(beat, at)
            return Reply(beat.epoch)
        if beat.epoch == JOINING:
            self.make_room(member_id, beat.instance_id, is_classic=False)
        else:
            self.require(member_id, beat.instance_id)
            self._check_epoch(beat)

        old = self.state.members.get(member_id) or Member(
            instance_id=None, rack_id=None, server_assignor=None
        )
        names = old.subscribed_topic_names if beat.topic_names is None else sorted(set(beat.topic_names))
        member = Member(
            instance_id=_updated(old.instance_id, beat.instance_id),
            rack_id=_updated(old.rack_id, beat.rack_id),
            client_id=beat.client_id,
            client_host=beat.client_host,
            subscribed_topic_names=names,
            subscribed_topic_regex=_updated(old.subscribed_topic_regex, beat.pattern),
            rebalance_timeout_ms=_updated(old.rebalance_timeout_ms, beat.rebalance_timeout_ms),
            server_assignor=_updated(old.server_assignor, beat.assignor),
        )
        if member.subscribed_topic_regex and beat.may_see is not None:
            self.planner.match_as(member.subscribed_topic_regex, beat.may_see)
        before = self.state.holding(member_id)
        after = self.advance(member_id, member, beat.owned, at)
        if after is not before or not after.revoking:
            self.stop_awaiting(member_id)
        if after.revoking:
            self.await_member(member_id, at.now)
        is_news = after is not before and after.assigned != before.assigned
        return Reply(after.epoch, list(after.assigned) if is_news or beat.is_full else None)

    def tick(self, at: Moment) -> None:
        """Remove the members whose time is up, and set the next deadline."""
        late: dict[str, None] = {}
        self.deadline, room = math.inf, REMOVAL_BYTES
        for ends in (self._session_ends, self._patience_ends):
            for member_id, end in list(ends.items()):
                if member_id not in self.state.members:
                    del ends[member_id]
                elif end <= at.now and room > 0:
                    late[member_id] = None
                    room -= len(self.state.id) + len(member_id) + RECORD_OVERHEAD_BYTES
                else:
                    self._watch(end)
        self.remove(list(late), at)

    def allow_commit(self, who: Committer, partitions: Iterable[Partition]) -> None:
        """Raise unless this client may commit offsets for these partitions."""
        if who.generation < 0 and self.is_idle:
            return
        member, holding = self.require(who.member_id), self.state.holding(who.member_id)
        if not who.knows_member_epochs and member.classic_member_metadata is None:
            raise UnsupportedVersion("A member of a consumer group needs OffsetCommit version 9 or later.")
        if who.generation != holding.epoch:
            # The epoch can rise while a commit is on its way. That is harmless for a partition that the
            # member has held all along, since nobody else can have committed for it meanwhile (KIP-1251).
            held = holding.held
            if who.generation > holding.epoch or any(
                who.generation < held.get(p, math.inf) for p in partitions
            ):
                raise _wrong_epoch(member, holding, who.generation)

    def allow_fetch(self, member_id: str | None, epoch: int) -> None:
        """Anyone may read offsets, but a member that names itself must be up to date."""
        if member_id is not None or epoch >= 0:
            member, holding = self.require(member_id or ""), self.state.holding(member_id or "")
            if epoch != holding.epoch:
                raise _wrong_epoch(member, holding, epoch)

    # What members of both protocols need

    def require(self, member_id: str, instance_id: str | None = None) -> Member:
        found = member_id if instance_id is None else self.state.by_instance.get(instance_id)
        if found is None or found not in self.state.members:
            raise UnknownMemberId(f"The group has no member {instance_id or member_id!r}. Join it again.")
        if found != member_id:
            raise FencedInstanceId(f"Another client has joined with group.instance.id {instance_id!r}.")
        return self.state.members[found]

    def make_room(self, member_id: str, instance_id: str | None, *, is_classic: bool) -> None:
        """For a member that joins. A static one takes over from its predecessor, without a rebalance."""
        state = self.state
        old_id = None if instance_id is None else state.by_instance.get(instance_id)
        if old_id is None:
            if member_id not in state.members:
                if len(state.members) >= self._config.group_consumer_max_size:
                    raise GroupMaxSizeReached("The group is full. Raise group.consumer.max.size.")
                self.stop_awaiting(member_id)
            return
        old, holding, target = state.members[old_id], state.holding(old_id), state.targets.get(old_id, [])
        # The classic protocol cannot say that a member is away, so there the newcomer always wins.
        if holding.epoch != AWAY and not is_classic and old.classic_member_metadata is None:
            # The same id again is a member that missed the answer to its joining, or was fenced.
            if old_id == member_id:
                return
            raise UnreleasedInstanceId(
                f"Member {old_id!r} has group.instance.id {instance_id!r}. Stop it first."
            )
        if member_id != old_id and member_id in state.members:
            raise InvalidRequest(f"The member id {member_id!r} is in use. Join with another.")
        self._erase(old_id)
        self.set_member(member_id, old)
        self.planner.set_target(member_id, target)
        self.set_holding(member_id, replace(holding, epoch=JOINING, previous_epoch=JOINING))

    def advance(
        self, member_id: str, member: Member, owned: AbstractSet[Partition] | None, at: Moment
    ) -> Holding:
        """Take in what a member says of itself, and move it as far towards its target as is safe."""
        state, planner = self.state, self.planner
        old, has_resubscribed, has_changed = state.members.get(member_id), False, False
        if member != old:
            assignor = planner.assignor
            self.set_member(member_id, member)
            has_resubscribed = _subscription(member) != _subscription(old or Member())
            has_changed = has_resubscribed or planner.assignor != assignor
        planner.review(at, has_changed=has_changed)
        planner.assign_if_due(at)
        self.renew(member_id, at.now)

        holding = state.holding(member_id)
        must_wait = holding.is_still_revoking(owned)
        if not has_resubscribed and (must_wait or holding.has_reached(state.target_epoch)):
            return holding
        # The target may be older than the subscription.
        topics, names = state.topics_of(member), at.image.topic_names
        if must_wait:
            step = holding.keeping({p for p in holding.assigned if names.get(p[0]) in topics})
        else:
            target = [p for p in state.targets.get(member_id, ()) if names.get(p[0]) in topics]
            step = holding.towards(
                target, state.target_epoch, owned, lambda p: state.is_held_by_another(p, member_id)
            )
        if step != holding:
            self.set_holding(member_id, step)
        return state.holding(member_id)

    def remove(self, member_ids: Sequence[str], at: Moment) -> None:
        if member_ids:
            for member_id in member_ids:
                self._erase(member_id)
            self.planner.review(at, has_changed=True)
            if self.is_idle:
                self.planner.assign_if_due(at)

    def set_member(self, member_id: str, member: Member) -> None:
        self.state.put(ConsumerGroupMemberMetadataKey(self.state.id, member_id), member)

    def set_holding(self, member_id: str, holding: Holding) -> None:
        self.state.put(ConsumerGroupCurrentMemberAssignmentKey(self.state.id, member_id), holding.to_stored())

    def renew(self, member_id: str, now: float) -> None:
        classic = self.state.members[member_id].classic_member_metadata
        timeout_ms = classic.session_timeout_ms if classic else self._config.group_consumer_session_timeout_ms
        self._session_ends[member_id] = self._watch(now + timeout_ms / 1000)

    def await_member(self, member_id: str, now: float) -> None:
        """Start the member's rebalance timeout, unless it is running."""
        if member_id not in self._patience_ends:
            timeout_ms = self.state.members[member_id].rebalance_timeout_ms
            self._patience_ends[member_id] = self._watch(now + timeout_ms / 1000)

    def stop_awaiting(self, member_id: str) -> None:
        self._patience_ends.pop(member_id, None)

    def _check_epoch(self, beat: Heartbeat) -> None:
        holding = self.state.holding(beat.member_id)
        if beat.epoch == holding.epoch:
            return
        owns_no_more = beat.owned is not None and holding.assigned.keys() >= beat.owned
        if not (beat.epoch == holding.previous_epoch < holding.epoch and owns_no_more):
            raise FencedMemberEpoch(
                f"The member is in epoch {holding.epoch}, not {beat.epoch}. Drop all partitions and rejoin."
            )

    def _leave(self, beat: Heartbeat, at: Moment) -> None:
        self.require(beat.member_id, beat.instance_id)
        if beat.epoch != AWAY:
            self.remove([beat.member_id], at)
            return
        # Its partitions wait for a successor until its session ends, and count as that one's from the start.
        holding = self.state.holding(beat.member_id)
        reserved = dict.fromkeys(holding.assigned, JOINING)
        self.set_holding(beat.member_id, replace(holding, epoch=AWAY, assigned=reserved, revoking={}))
        self.stop_awaiting(beat.member_id)

    def _erase(self, member_id: str) -> None:
        # Kafka's own replay insists on this order.
        self.state.put(ConsumerGroupCurrentMemberAssignmentKey(self.state.id, member_id), None)
        self.state.put(ConsumerGroupTargetAssignmentMemberKey(self.state.id, member_id), None)
        self.state.put(ConsumerGroupMemberMetadataKey(self.state.id, member_id), None)

    def _watch(self, time: float) -> float:
        self.deadline = min(self.deadline, time)
        return time


def _updated(old: T, new: T | None) -> T:
    return old if new is None else new


def _subscription(member: Member) -> tuple[list[str], str]:
    return member.subscribed_topic_names, member.subscribed_topic_regex or ""


def _wrong_epoch(member: Member, holding: Holding, epoch: int) -> KafkaError:
    error = StaleMemberEpoch if member.classic_member_metadata is None else IllegalGeneration
    return error(f"The member is in epoch {holding.epoch}, not {epoch}.")
