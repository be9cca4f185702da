"""A member of a classic group: all join, one of them works out the assignment, and all fetch their share."""

from typing import Final

from klamm.client.brokers import GROUP
from klamm.client.consumer import embedded_protocol
from klamm.client.consumer.assignors import ASSIGNORS, COOPERATIVE_STICKY
from klamm.client.consumer.membership import Membership
from klamm.client.types import TopicPartition
from klamm.errors import InconsistentGroupProtocol, MemberIdRequired, RebalanceInProgress
from klamm.protocol.messages import heartbeat, join_group, leave_group, sync_group

_PROTOCOL_TYPE: Final = "consumer"
_STATIC_MEMBERS_SINCE: Final = 5


class ClassicMembership(Membership):
    _must_join = True
    _owned: frozenset[TopicPartition] = frozenset()
    # The last assignment and its generation, which the sticky assignor is told of.
    _previous: tuple[frozenset[TopicPartition], int] = (frozenset(), -1)
    _joined_with: frozenset[str] = frozenset()
    # For the leader: the number of partitions of each topic that it dealt out.
    _dealt: dict[str, int] | None = None

    def _start_over(self, *, is_forgotten: bool) -> None:
        member_id = "" if is_forgotten else self.identity.member_id
        self.identity = self.identity._replace(generation=-1, member_id=member_id)
        self._must_join, self._owned, self._previous = True, frozenset(), (frozenset(), -1)

    async def _follow_group(self) -> None:
        # A member may keep partitions through a rebalance only if every assignor it offers allows for that.
        is_cooperative = set(self._state.options["partition_assignment_strategy"]) == {COOPERATIVE_STICKY}
        while True:
            await self._jobs.until(self._is_outdated)
            await self._know_topics()
            await self._keep_only(
                frozenset(p for p in self._owned if is_cooperative and p.topic in self._topics.subscribed)
            )
            self.is_joining = True
            share = None
            while share is None:
                share = await self._persist(self._join)
            self.is_joining = False
            self._previous = (share, self.identity.generation)
            # What this member gives up reaches its new owner in a second round.
            self._must_join = not self._owned <= share
            await self._keep_only(share)
            added, self._owned = share - self._owned, share
            await self._assign(added)

    def _is_outdated(self) -> bool:
        topics = self._topics
        has_grown = self._dealt is not None and self._dealt != topics.sizes(topics.of_group)
        return self._must_join or has_grown or topics.subscribed != self._joined_with

    async def _keep_only(self, partitions: frozenset[TopicPartition]) -> None:
        await self._revoke(self._owned - partitions)
        self._owned &= partitions

    async def _join(self) -> frozenset[TopicPartition] | None:
        """This member's share, or None if it must ask again at once."""
        options, me = self._state.options, self.identity
        self._joined_with, self._dealt, self._topics.of_group = self._topics.subscribed, None, frozenset()
        previous, generation = self._previous
        protocols = [
            join_group.JoinGroupRequestProtocol(
                name,
                embedded_protocol.write_subscription(
                    name,
                    self._joined_with,
                    owned=self._owned,
                    previous=previous,
                    generation=me.generation if self._owned else generation,
                ),
            )
            for name in options["partition_assignment_strategy"]
        ]
        # The coordinator answers when the slowest member has joined.
        patience = (options["max_poll_interval_ms"] + options["request_timeout_ms"]) / 1000
        request = join_group.JoinGroupRequest(
            me.group_id,
            options["session_timeout_ms"],
            options["max_poll_interval_ms"],
            me.member_id,
            me.group_instance_id,
            _PROTOCOL_TYPE,
            protocols,
        )
        joined = await self._brokers.ask_coordinator(
            GROUP,
            me.group_id,
            join_group.API,
            request,
            lane="join",
            timeout=patience,
            min_version=1 if me.group_instance_id is None else _STATIC_MEMBERS_SINCE,
        )
        if joined.error_code == MemberIdRequired.code:
            self.identity = me._replace(member_id=joined.member_id)
        if joined.error_code in (MemberIdRequired.code, RebalanceInProgress.code):
            return None
        self._check(joined.error_code)
        me = self.identity = me._replace(generation=joined.generation_id, member_id=joined.member_id)

        shares = await self._lead(joined) if joined.leader == joined.member_id else []
        sync = sync_group.SyncGroupRequest(
            me.group_id,
            me.generation,
            me.member_id,
            me.group_instance_id,
            _PROTOCOL_TYPE,
            joined.protocol_name,
            shares,
        )
        synced = await self._brokers.ask_coordinator(
            GROUP, me.group_id, sync_group.API, sync, lane="join", timeout=patience
        )
        if synced.error_code == RebalanceInProgress.code:
            return None
        self._check(synced.error_code)
        return frozenset(embedded_protocol.read_assignment(synced.assignment))

    async def _lead(
        self, joined: join_group.JoinGroupResponse
    ) -> list[sync_group.SyncGroupRequestAssignment]:
        name = joined.protocol_name or ""
        if name not in ASSIGNORS:
            raise InconsistentGroupProtocol(
                f"{self._about} chose the assignor {name!r}, which was not offered."
            )
        members = [
            embedded_protocol.read_subscription(
                name, member.member_id, member.group_instance_id, member.metadata
            )
            for member in joined.members
        ]
        topics = self._topics.of_group = frozenset(topic for member in members for topic in member.topics)
        await self._brokers.refresh(sorted(topics))
        self._dealt = self._topics.sizes(topics)
        # A static leader that has restarted takes over the assignment as it stands (KIP-814).
        if joined.skip_assignment:
            return []
        return [
            sync_group.SyncGroupRequestAssignment(member_id, embedded_protocol.write_assignment(share))
            for member_id, share in ASSIGNORS[name](members, self._dealt).items()
        ]

    async def _send_heartbeats(self) -> None:
        while True:
            await self._rest(self._state.options["heartbeat_interval_ms"] / 1000)
            await self._persist(self._heartbeat)

    async def _heartbeat(self) -> None:
        me, options = self.identity, self._state.options
        # A coordinator does not expire a member whose join it is holding.
        if self.is_joining or me.generation < 0:
            return
        request = heartbeat.HeartbeatRequest(me.group_id, me.generation, me.member_id, me.group_instance_id)
        # A coordinator that hangs must be given up in time to reach its successor.
        timeout = min(options["request_timeout_ms"], options["session_timeout_ms"] / 2) / 1000
        response = await self._brokers.ask_coordinator(
            GROUP, me.group_id, heartbeat.API, request, lane="heartbeat", timeout=timeout
        )
        if self.is_joining or self.identity != me:
            return
        if response.error_code == RebalanceInProgress.code:
            self._must_join = True
            self._jobs.notify()
        else:
            self._check(response.error_code)

    async def _send_leave(self) -> None:
        me = self.identity
        # A static member's partitions wait for it until its session ends (KIP-345).
        if me.group_instance_id is None:
            request = leave_group.LeaveGroupRequest(
                me.group_id, me.member_id, [leave_group.MemberIdentity(me.member_id)]
            )
            response = await self._brokers.ask_coordinator(GROUP, me.group_id, leave_group.API, request)
            self._check(response.error_code)
