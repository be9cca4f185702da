"""Members of a group, who take turns to count upwards in its committed offsets.

Each partition of the topic is one counter. Its owner reads it, and then commits higher numbers one by one.
"""

import asyncio

from klamm import errors
from klamm.broker.groups.coordinator import partition_for
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.protocol.messages import heartbeat, join_group, sync_group
from tests.simulation import requests
from tests.simulation.scheduler import Violation

SESSION_MS = 2000


class Counters:
    """What the members of one group were told."""

    def __init__(self, run, group, topic, size):
        self.group = group
        self.topic = topic
        self.acknowledged = [-1] * size
        self._run = run

    async def read(self, client, node, index):
        at_least = self.acknowledged[index]
        answer = await requests.committed(client, node, self.group, self.topic, index)
        if answer is None or answer[0]:
            return None
        # As in Kafka, a coordinator answers reads from memory until it hears that it has been replaced.
        if answer[1] < at_least and self._coordinator() == node and not self._run.plan.is_reckless:
            detail = f"counter {index} of {self.group} was {at_least}, and broker {node} says {answer[1]}"
            raise Violation("committed offset went back", detail)
        self.acknowledged[index] = max(self.acknowledged[index], answer[1])
        return answer[1]

    async def check(self, client):
        for index in range(len(self.acknowledged)):
            while await self.read(client, self._coordinator(), index) is None:
                await client.back_off()

    def _coordinator(self):
        partitions = self._run.cluster.image.topics[OFFSETS_TOPIC].partitions
        return partitions[partition_for(self.group, len(partitions))].leader


class Member:
    def __init__(self, run, client, counters):
        self._run = run
        self._client = client
        self._counters = counters
        self._id = ""
        self._generation = -1
        self._owned = []

    async def run(self):
        client = self._client
        while self._run.is_busy:
            found = await requests.find_coordinator_of(client, client.any_broker(), self._counters.group)
            if found is not None and not found.error_code:
                while self._run.is_busy and await self._take_part(found.node_id):
                    pass
            await client.back_off()

    async def _take_part(self, node):
        """Returns whether to stay with this coordinator."""
        code = 0 if self._generation >= 0 else await self._join(node)
        while code == 0 and self._run.is_busy:
            code = await self._count(node)
            await self._run.think(self._client.random)
        if code == errors.UnknownMemberId.code:
            self._id = ""
        if code in _MUST_JOIN:
            self._generation = -1
        return code in _MUST_JOIN

    async def _join(self, node):
        client, group = self._client, self._counters.group
        protocols = [join_group.JoinGroupRequestProtocol("turns", b"")]
        request = join_group.JoinGroupRequest(
            group, SESSION_MS, SESSION_MS, self._id, None, "count", protocols
        )
        joined = await client.call(node, join_group.API, 7, request, timeout=5)
        if joined is None or joined.error_code not in (0, errors.MemberIdRequired.code):
            return joined and joined.error_code
        self._id = joined.member_id
        if joined.error_code:
            return joined.error_code
        counters = bytes(range(len(self._counters.acknowledged)))
        shares = [
            sync_group.SyncGroupRequestAssignment(member.member_id, counters[number :: len(joined.members)])
            for number, member in enumerate(joined.members)
        ]
        request = sync_group.SyncGroupRequest(group, joined.generation_id, self._id, assignments=shares)
        synced = await client.call(node, sync_group.API, 4, request)
        if synced is not None and not synced.error_code:
            self._generation, self._owned = joined.generation_id, list(synced.assignment)
        return synced and synced.error_code

    async def _count(self, node):
        client, counters = self._client, self._counters
        if not self._owned or client.random.random() < 0.3:
            request = heartbeat.HeartbeatRequest(counters.group, self._generation, self._id)
            response = await client.call(node, heartbeat.API, 4, request)
            await asyncio.sleep(0.05)
            return response and response.error_code
        index = client.random.choice(self._owned)
        if await counters.read(client, node, index) is None:
            return None
        number = counters.acknowledged[index] + 1
        result = await requests.commit(
            client,
            node,
            counters.group,
            counters.topic,
            index,
            number,
            generation=self._generation,
            member_id=self._id,
        )
        if result is not None and not result.error_code:
            counters.acknowledged[index] = max(counters.acknowledged[index], number)
        elif result is None:
            # That commit may still be on its way, and would undo later ones. A new member id fences it.
            return errors.UnknownMemberId.code
        return result.error_code


_MUST_JOIN = {
    error.code
    for error in (
        errors.MemberIdRequired,
        errors.UnknownMemberId,
        errors.IllegalGeneration,
        errors.RebalanceInProgress,
    )
}
