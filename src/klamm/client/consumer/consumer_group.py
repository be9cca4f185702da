"""A member of a consumer group (KIP-848): the coordinator assigns, and heartbeats carry everything."""

import base64
from collections.abc import Mapping
from typing import Final, TypeAlias

from klamm.client.brokers import GROUP
from klamm.client.consumer.membership import Membership
from klamm.client.types import TopicPartition
from klamm.errors import GroupIdNotFound, UnknownMemberId
from klamm.protocol.messages import consumer_group_heartbeat as heartbeat

_JOIN: Final = 0
_LEAVE: Final = -1
# A static member's partitions wait for it until its session ends.
_LEAVE_FOR_NOW: Final = -2

# A topic id and a partition's number.
Key: TypeAlias = tuple[bytes, int]


class ConsumerMembership(Membership):
    # What the coordinator wants this member to have.
    _target: frozenset[Key] = frozenset()
    # What the application has, or is being handed.
    _owned: Mapping[Key, TopicPartition] = {}
    _announced: frozenset[str] = frozenset()

    def _start_over(self, *, is_forgotten: bool) -> None:
        self.identity = self.identity._replace(generation=-1)
        self._target, self._owned = frozenset(), {}

    async def _follow_group(self) -> None:
        while True:
            if revoked := self._owned.keys() - self._target:
                await self._revoke(self._owned[key] for key in revoked)
                self._owned = {key: partition for key, partition in self._owned.items() if key not in revoked}
                self.hurry()
            elif added := self._name(self._target - self._owned.keys()):
                self._owned = {**self._owned, **added}
                await self._assign(added.values())
            else:
                if self._topics.subscribed != self._announced and not self._is_heartbeat_due:
                    self.hurry()
                await self._jobs.wait()

    def _name(self, keys: frozenset[Key]) -> dict[Key, TopicPartition]:
        """Those whose topics are known by now."""
        if not keys:
            return {}
        names = {topic.id: name for name, topic in self._brokers.metadata.topics.items()}
        named = {key: TopicPartition(names[key[0]], key[1]) for key in keys if key[0] in names}
        if len(named) < len(keys):
            self._topics.doubt()
        return named

    async def _send_heartbeats(self) -> None:
        await self._know_topics()
        if not self.identity.member_id:
            # The member makes up its id, so that a join whose answer was lost leaves no ghost (KIP-1082).
            chance = self._brokers.surroundings.random.randbytes(16)
            self.identity = self.identity._replace(
                member_id=base64.urlsafe_b64encode(chance).decode().rstrip("=")
            )
        while True:
            await self._rest(await self._persist(self._heartbeat))

    async def _heartbeat(self) -> float:
        """Says everything each time, so that no lost request or answer matters. Returns the next interval."""
        me, options = self.identity, self._state.options
        # The target counts as owned: the application may take it before the answer is here, and meanwhile the
        # coordinator would be free to give away whatever is not listed.
        owned: dict[bytes, list[int]] = {}
        for topic_id, number in sorted(self._target | self._owned.keys()):
            owned.setdefault(topic_id, []).append(number)
        self._announced, self._is_heartbeat_due = self._topics.subscribed, False
        request = heartbeat.ConsumerGroupHeartbeatRequest(
            me.group_id,
            me.member_id,
            max(me.generation, _JOIN),
            me.group_instance_id,
            rebalance_timeout_ms=options["max_poll_interval_ms"],
            subscribed_topic_names=sorted(self._announced),
            server_assignor=options["group_remote_assignor"],
            topic_partitions=[heartbeat.TopicPartitions(*topic) for topic in owned.items()],
        )
        response = await self._brokers.ask_coordinator(
            GROUP, me.group_id, heartbeat.API, request, lane="heartbeat"
        )
        if response.error_code == GroupIdNotFound.code and me.generation > _JOIN:
            # It was deleted or has expired while this member was away. Joining makes it again.
            raise UnknownMemberId(f"{self._about}: the coordinator no longer knows the group.")
        self._check(response.error_code, response.error_message)
        self.identity = me._replace(
            generation=response.member_epoch, member_id=response.member_id or me.member_id
        )
        if response.assignment is not None:
            topics = response.assignment.topic_partitions
            self._target = frozenset(
                (topic.topic_id, number) for topic in topics for number in topic.partitions
            )
        self._jobs.notify()
        return response.heartbeat_interval_ms / 1000

    async def _send_leave(self) -> None:
        me = self.identity
        epoch = _LEAVE if me.group_instance_id is None else _LEAVE_FOR_NOW
        request = heartbeat.ConsumerGroupHeartbeatRequest(
            me.group_id, me.member_id, epoch, me.group_instance_id
        )
        # On the heartbeats' lane, so that it cannot overtake a join.
        response = await self._brokers.ask_coordinator(
            GROUP, me.group_id, heartbeat.API, request, lane="heartbeat"
        )
        self._check(response.error_code, response.error_message)
