"""A group under the classic protocol: a state machine with no clock and no I/O.

    Empty -> PreparingRebalance -> CompletingRebalance -> Stable
                 ^  JoinGroup            SyncGroup |        |
                 +---------------------------------+--------+  somebody joins, leaves or changes

A rebalance has two barriers. JoinGroup requests are parked until every member has sent one; then the
generation rises and one member, the leader, is shown all subscriptions. SyncGroup requests are parked until
the leader's brings the assignments. The coordinator never looks inside those, so cooperative rebalancing
asks nothing more of it than a second round.

Only Stable and Empty are stored. A group that is reloaded in mid-rebalance returns to the last of them,
which is safe because no assignment is handed out before it is stored.
"""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Final

from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.effects import Effects, Join, JoinAgainAs, Joined, Subscription, Sync, Synced, Ticket
from klamm.broker.groups.members import Member, Members
from klamm.errors import (
    FencedInstanceId,
    GroupMaxSizeReached,
    IllegalGeneration,
    InconsistentGroupProtocol,
    KafkaError,
    RebalanceInProgress,
    UnknownMemberId,
)
from klamm.protocol.messages.consumer_offsets import GroupMetadataValue

# Ids that were handed out and not used yet. Beyond this the oldest is forgotten, and its client asks again.
MAX_PENDING_MEMBERS: Final = 10_000
# A client that gives up on its first JoinGroup leaves a member that nobody else can remove.
NEW_MEMBER_JOIN_SECONDS: Final = 300.0
# The least time between looks at a group whose members are all static and all away.
ABSENT_RECHECK_SECONDS: Final = 1.0


class State(Enum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"


class ClassicGroup:
    def __init__(self, config: BrokerConfig) -> None:
        self.state = State.EMPTY
        self.generation = 0
        # Empty for a group that only keeps offsets.
        self.protocol_type = ""
        self.protocol = ""
        self.leader = ""
        self.members = Members()
        self.stored: GroupMetadataValue | None = None
        # `tick` has nothing to do before this. Heartbeats leave it alone, so it may come early.
        self.deadline = math.inf
        self._config = config
        self._pending: dict[str, float] = {}
        # Parked requests, one at most for each member.
        self._joining: dict[str, Ticket] = {}
        self._syncing: dict[str, Ticket] = {}
        # When the barrier in progress stops waiting for latecomers.
        self._phase_ends_at = math.inf
        # Set while the first rebalance is held open for more members, to the latest time it may end.
        self._gathering_until: float | None = None
        self._gathered_more = False

    @property
    def is_idle(self) -> bool:
        """Whether nobody is in it, or on the way in."""
        return self.state is State.EMPTY and not self._pending

    def apply(self, record: GroupMetadataValue, now: float) -> None:
        """Take on a record that is in the log, whether it was just written or is being replayed."""
        known, self.members = self.members, Members()
        self.stored = record
        self.state = State.STABLE if record.members else State.EMPTY
        self.generation, self.protocol_type = record.generation, record.protocol_type
        self.protocol, self.leader = record.protocol or "", record.leader or ""
        for stored in record.members:
            member = known.get(stored.member_id)
            if member is None:
                member = Member.from_stored(stored, self.protocol)
                self._renew(member, now)
            member.assignment = stored.assignment
            self.members.add(member)

    def reloaded(self, now: float) -> "ClassicGroup":
        """The group as its log has it, with every session starting now."""
        group = ClassicGroup(self._config)
        if self.stored is not None:
            group.apply(self.stored, now)
        # One that was a consumer group until now has no leader, and partitions that nobody reads.
        if len(group.members) > self._config.group_max_size or (group.members and not group.leader):
            group._rebalance(now, Effects())
        return group

    def parked(self) -> list[Ticket]:
        return [*self._joining.values(), *self._syncing.values()]

    def join(self, join: Join, ticket: Ticket, now: float, *, fresh_id: str) -> Effects:
        """`fresh_id` becomes the id of a client that has none."""
        out = Effects()
        if not self._has_room_for(join):
            out.answers[ticket] = GroupMaxSizeReached("The group is full. Raise group.max.size.")
            if member := self.members.get(join.member_id):
                self._drop([member], now, out)
            return out
        self._check_protocols(join)
        instance_id = join.profile.instance_id
        if join.member_id in self._pending and instance_id is None:
            del self._pending[join.member_id]
            self._admit(join.member_id, join, ticket, now, out)
        elif join.member_id:
            self._rejoin(self.members.require(join.member_id, instance_id), join, ticket, now, out)
        elif predecessor := self.members.of_instance(instance_id):
            self._take_over(predecessor, fresh_id, join, ticket, now, out)
        elif instance_id is None and join.can_retry_with_id:
            if len(self._pending) >= MAX_PENDING_MEMBERS:
                del self._pending[next(iter(self._pending))]
            self._pending[fresh_id] = self._watch(now + join.profile.session_timeout_ms / 1000)
            out.answers[ticket] = JoinAgainAs(fresh_id)
        else:
            self._admit(fresh_id, join, ticket, now, out)
        return out

    def sync(self, sync: Sync, ticket: Ticket, now: float) -> Effects:
        member = self._current_member(sync.member_id, sync.instance_id, sync.generation)
        if sync.protocol_type not in (None, self.protocol_type) or sync.protocol not in (None, self.protocol):
            raise InconsistentGroupProtocol(f"The group uses {self.protocol_type!r} and {self.protocol!r}.")
        if self.state is State.PREPARING:
            raise RebalanceInProgress
        out = Effects()
        member.owes_sync = False
        if self.state is State.STABLE:
            self._renew(member, now)
            out.answers[ticket] = Synced(self.protocol_type, self.protocol, member.assignment)
            return out
        self._park(self._syncing, member, ticket, out)
        if member.id == self.leader:
            out.record = self._record(sync.assignments)
            for waiting, its_ticket in self._release(self._syncing, now):
                assignment = sync.assignments.get(waiting.id, b"")
                out.answers[its_ticket] = Synced(self.protocol_type, self.protocol, assignment)
        return out

    def heartbeat(self, member_id: str, instance_id: str | None, generation: int, now: float) -> None:
        self._renew(self._current_member(member_id, instance_id, generation), now)
        if self.state is State.PREPARING:
            raise RebalanceInProgress

    def allow_commit(self, member_id: str, instance_id: str | None, generation: int, now: float) -> None:
        """Raise unless this client may commit offsets. A commit counts as a heartbeat."""
        if generation < 0 and self.state is State.EMPTY:
            return
        member = self._current_member(member_id, instance_id, generation)
        # While a rebalance is being prepared, members still own their partitions and commit as they let go.
        if self.state is State.COMPLETING:
            raise RebalanceInProgress
        self._renew(member, now)

    def allow_transactional_commit(self, member_id: str, instance_id: str | None, generation: int) -> None:
        """A producer sends it and cannot rejoin, so it is not refused for a rebalance in progress."""
        if generation >= 0 or self.state is not State.EMPTY:
            self._current_member(member_id, instance_id, generation)

    def leave(
        self, leavers: Sequence[tuple[str, str | None]], now: float
    ) -> tuple[Effects, list[KafkaError | None]]:
        """Remove members by id and instance id, or by instance id alone. Each gets its own verdict."""
        out, count = Effects(), len(self.members)
        verdicts: list[KafkaError | None] = []
        for member_id, instance_id in leavers:
            try:
                if self._pending.pop(member_id, None) is None:
                    named = None if member_id else self.members.of_instance(instance_id)
                    self._remove(
                        named or self.members.require(member_id, instance_id), UnknownMemberId(), out
                    )
            except KafkaError as error:
                verdicts.append(error)
            else:
                verdicts.append(None)
        self._review(now, out, has_changed=len(self.members) < count)
        return out, verdicts

    def tick(self, now: float) -> Effects:
        """Act on every timeout that has passed, and set the next deadline."""
        out = Effects()
        self._pending = {member_id: at for member_id, at in self._pending.items() if at > now}
        sync_is_late = self.state is not State.PREPARING and self._phase_ends_at <= now
        if sync_is_late:
            self._phase_ends_at = math.inf
        self._drop(
            [m for m in self.members if m.expires_at <= now or (sync_is_late and m.owes_sync)], now, out
        )
        if self.state is State.PREPARING and self._phase_ends_at <= now:
            if self._gathered_more and self._gathering_until is not None and now < self._gathering_until:
                self._gather(now, self._gathering_until)
            else:
                self._end_join_phase(now, out)
        expiries = [member.expires_at for member in self.members]
        self.deadline = min([self._phase_ends_at, *expiries, *self._pending.values()])
        return out

    # Ways to join

    def _has_room_for(self, join: Join) -> bool:
        # A restarted static member needs no room of its own: it takes its predecessor's.
        member = self.members.get(join.member_id) or self.members.of_instance(join.profile.instance_id)
        if self.state is State.PREPARING:
            # Places go to those who come first, which is how a group shrinks to a lowered limit.
            has_place, taken = member is not None and member.id in self._joining, len(self._joining)
        else:
            has_place, taken = member is not None, len(self.members)
        return has_place or taken < self._config.group_max_size

    def _check_protocols(self, join: Join) -> None:
        expected_type = join.protocol_type if self.state is State.EMPTY else self.protocol_type
        shared = self.members.favourite_shared_protocol(join.profile)
        if not join.protocol_type or join.protocol_type != expected_type or shared is None:
            raise InconsistentGroupProtocol("A member needs a protocol that all the others support.")

    def _admit(self, member_id: str, join: Join, ticket: Ticket, now: float, out: Effects) -> None:
        member = Member(member_id, join.profile)
        self.protocol_type = join.protocol_type
        self.leader = self.leader or member_id
        self.members.add(member)
        self._park(self._joining, member, ticket, out)
        member.expires_at = self._watch(now + NEW_MEMBER_JOIN_SECONDS)
        self._gathered_more = True
        self._review(now, out, has_changed=True)

    def _rejoin(self, member: Member, join: Join, ticket: Ticket, now: float, out: Effects) -> None:
        # A stable group's leader joins to have partitions assigned anew. Anyone else only lost an answer.
        wants_rebalance = self.state is State.STABLE and member.id == self.leader
        if (
            self.state is State.PREPARING
            or wants_rebalance
            or not member.profile.has_protocols_of(join.profile)
        ):
            self.members.update(member, replace(join.profile, instance_id=member.profile.instance_id))
            self._park(self._joining, member, ticket, out)
            self._review(now, out, has_changed=True)
        else:
            self._renew(member, now)
            out.answers[ticket] = self._joined(member)

    def _take_over(
        self, old: Member, new_id: str, join: Join, ticket: Ticket, now: float, out: Effects
    ) -> None:
        """A static member has restarted. Its new id fences whatever still runs under the old one."""
        member, leader_before = Member(new_id, join.profile, old.assignment), self.leader
        self._remove(old, FencedInstanceId(), out)
        self.members.add(member)
        self.leader = new_id if leader_before == old.id else leader_before
        if self.state is not State.STABLE or self.members.vote() != self.protocol:
            self._park(self._joining, member, ticket, out)
            self._review(now, out, has_changed=True)
            return
        self._renew(member, now)
        out.record = self._record({each.id: each.assignment for each in self.members})
        if join.can_skip_assignment:
            out.answers[ticket] = replace(self._joined(member), skip_assignment=new_id == self.leader)
        else:
            # An older client that heard that it leads would assign, and a stable group would ignore that.
            out.answers[ticket] = replace(self._joined(member), leader=leader_before, subscriptions=[])

    # The rebalance

    def _review(self, now: float, out: Effects, *, has_changed: bool) -> None:
        """Start a rebalance if one is called for, and end its join phase if nobody is missing."""
        if has_changed and self.state is not State.PREPARING:
            self._rebalance(now, out)
        if self.state is State.PREPARING and self._gathering_until is None:
            is_complete = len(self._joining) == len(self.members) and not self._pending
            if is_complete or self._phase_ends_at <= now:
                self._end_join_phase(now, out)

    def _rebalance(self, now: float, out: Effects) -> None:
        for _, ticket in self._release(self._syncing, now):
            out.answers[ticket] = RebalanceInProgress()
        if self.state is State.COMPLETING:
            # This generation ends without assignments, and those of the one before are void.
            for member in self.members:
                member.assignment = b""
        ends_at = now + self.members.rebalance_timeout()
        if self.state is not State.EMPTY:
            self._phase_ends_at = self._watch(ends_at)
        elif self._config.group_initial_rebalance_delay_ms:
            self._gather(now, ends_at)
        else:
            self._phase_ends_at = now
        self.state = State.PREPARING

    def _gather(self, now: float, until: float) -> None:
        """Members tend to start together, and waiting for them saves a rebalance for each (KIP-134)."""
        self._gathering_until, self._gathered_more = until, False
        delay = self._config.group_initial_rebalance_delay_ms / 1000
        self._phase_ends_at = self._watch(min(now + delay, until))

    def _end_join_phase(self, now: float, out: Effects) -> None:
        self._gathering_until = None
        # Static members keep their place until their session ends.
        for member in [
            m for m in self.members if m.id not in self._joining and m.profile.instance_id is None
        ]:
            self._remove(member, UnknownMemberId(), out)
        if not self.members:
            self._phase_ends_at = math.inf
            self.generation += 1
            self.state, self.protocol, self.leader = State.EMPTY, "", ""
            out.record = self._record({})
        elif not self._joining:
            wait = max(self.members.rebalance_timeout(), ABSENT_RECHECK_SECONDS)
            self._phase_ends_at = self._watch(now + wait)
        else:
            self._start_generation(now, out)

    def _start_generation(self, now: float, out: Effects) -> None:
        self.generation += 1
        self.state, self.protocol = State.COMPLETING, self.members.vote()
        if self.leader not in self._joining:
            self.leader = next(iter(self._joining))
        self._phase_ends_at = self._watch(now + self.members.rebalance_timeout())
        for member in self.members:
            member.owes_sync = True
        for member, ticket in self._release(self._joining, now):
            out.answers[ticket] = self._joined(member)

    def _joined(self, member: Member) -> Joined:
        shown = self.members if member.id == self.leader else ()
        subscriptions = [
            Subscription(each.id, each.profile.instance_id, each.profile.protocols[self.protocol])
            for each in shown
        ]
        return Joined(
            member.id, self.generation, self.protocol_type, self.protocol, self.leader, subscriptions
        )

    def _record(self, assignments: dict[str, bytes]) -> GroupMetadataValue:
        return GroupMetadataValue(
            protocol_type=self.protocol_type,
            generation=self.generation,
            protocol=self.protocol if self.members else None,
            leader=self.leader or None,
            members=[each.to_stored(self.protocol, assignments.get(each.id, b"")) for each in self.members],
        )

    # Members, their sessions and their parked requests

    def _current_member(self, member_id: str, instance_id: str | None, generation: int) -> Member:
        member = self.members.require(member_id, instance_id)
        if generation != self.generation:
            raise IllegalGeneration(f"The group is in generation {self.generation}, not {generation}.")
        return member

    def _drop(self, members: list[Member], now: float, out: Effects) -> None:
        for member in members:
            self._remove(member, UnknownMemberId(), out)
        self._review(now, out, has_changed=bool(members))

    def _remove(self, member: Member, answer: KafkaError, out: Effects) -> None:
        self.members.remove(member)
        for parked in (self._joining, self._syncing):
            if member.id in parked:
                out.answers[parked.pop(member.id)] = answer

    def _park(self, parked: dict[str, Ticket], member: Member, ticket: Ticket, out: Effects) -> None:
        if member.id in parked:
            # The client gave up on the earlier request, but its connection is still owed an answer.
            out.answers[parked[member.id]] = RebalanceInProgress()
        parked[member.id] = ticket
        # It cannot heartbeat while it waits. The end of the phase bounds the wait instead.
        member.expires_at = math.inf

    def _release(self, parked: dict[str, Ticket], now: float) -> list[tuple[Member, Ticket]]:
        released = [(self.members.require(member_id), ticket) for member_id, ticket in parked.items()]
        parked.clear()
        for member, _ in released:
            self._renew(member, now)
        return released

    def _renew(self, member: Member, now: float) -> None:
        if member.id not in self._joining and member.id not in self._syncing:
            member.expires_at = self._watch(now + member.profile.session_timeout_ms / 1000)

    def _watch(self, time: float) -> float:
        self.deadline = min(self.deadline, time)
        return time
