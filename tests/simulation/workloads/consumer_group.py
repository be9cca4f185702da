"""Members of a KIP-848 group, who come and go, and count upwards in the offsets of what they own.

Two members may both think that they own a partition, but only if the coordinator has removed one of them.
No member id is used again, so that one will never have another commit acknowledged.
"""

import asyncio

from klamm import errors
from klamm.protocol.messages import consumer_group_heartbeat
from klamm.protocol.messages.consumer_group_heartbeat import ConsumerGroupHeartbeatRequest, TopicPartitions
from tests.simulation import requests
from tests.simulation.scheduler import Violation
from tests.simulation.workloads.groups import SESSION_MS, Counters

JOINING, LEAVING = 0, -1
LEAVE_CHANCE = 0.1
_MUST_JOIN = {
    error.code for error in (errors.UnknownMemberId, errors.FencedMemberEpoch, errors.GroupIdNotFound)
}


class SharedCounters(Counters):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.owned = {}
        # Pairs of members that owned a counter at once, each with those of the two that may be gone.
        self._overlaps = {}

    def note_assignment(self, member_id, indexes):
        for other, theirs in self.owned.items():
            if other != member_id and set(theirs) & set(indexes):
                self._overlaps.setdefault((other, member_id), {other, member_id})
        self.owned[member_id] = indexes

    def before_committing(self, member_id):
        return [pair for pair in self._overlaps if member_id in pair]

    def note_commit(self, member_id, index, number, overlaps):
        self.acknowledged[index] = max(self.acknowledged[index], number)
        self._run.cluster.trace.count("commit of a KIP-848 member")
        for pair in overlaps:
            self._overlaps[pair].discard(member_id)
            if not self._overlaps[pair] and not self._run.plan.is_reckless:
                raise Violation("partition owned twice", f"by {pair}, and both went on to commit")


class ConsumerMember:
    def __init__(self, run, client, counters):
        self._run = run
        self._client = client
        self._counters = counters
        self._id = None
        self._start_over()

    async def run(self):
        client = self._client
        while self._run.is_busy:
            found = await requests.find_coordinator_of(client, client.any_broker(), self._counters.group)
            if found is not None and not found.error_code:
                code = 0
                while self._run.is_busy and code == 0:
                    code = await self._step(found.node_id)
                    await asyncio.sleep(client.random.uniform(0.05, 0.4))
                # A request that got no answer may still be on its way. A new member id fences it.
                if code is None or code in _MUST_JOIN:
                    self._start_over()
            await client.back_off()

    def _start_over(self):
        self._counters.owned.pop(self._id, None)
        self._id, self._epoch = f"{self._client.random.getrandbits(48):x}", JOINING
        self._counters.owned[self._id] = []

    async def _step(self, node):
        random, owned = self._client.random, self._counters.owned[self._id]
        if owned and random.random() < 0.5:
            return await self._count(node, random.choice(owned))
        if owned and random.random() < LEAVE_CHANCE:
            request = ConsumerGroupHeartbeatRequest(self._counters.group, self._id, LEAVING)
            self._start_over()
            response = await self._client.call(node, consumer_group_heartbeat.API, 1, request)
            return response and response.error_code
        return await self._heartbeat(node, owned)

    async def _heartbeat(self, node, owned):
        counters = self._counters
        topic_id = self._run.cluster.image.topics[counters.topic].id
        request = ConsumerGroupHeartbeatRequest(
            counters.group,
            self._id,
            self._epoch,
            rebalance_timeout_ms=SESSION_MS,
            subscribed_topic_names=[counters.topic],
            topic_partitions=[TopicPartitions(topic_id, owned)] if owned else [],
        )
        response = await self._client.call(node, consumer_group_heartbeat.API, 1, request)
        if response is not None and not response.error_code:
            self._epoch = response.member_epoch
            topics = response.assignment.topic_partitions
            counters.note_assignment(self._id, [index for topic in topics for index in topic.partitions])
        return response and response.error_code

    async def _count(self, node, index):
        client, counters = self._client, self._counters
        if await counters.read(client, node, index) is None:
            return errors.NotCoordinator.code
        number, overlaps = counters.acknowledged[index] + 1, counters.before_committing(self._id)
        who = {"generation": self._epoch, "member_id": self._id, "version": 9}
        result = await requests.commit(client, node, counters.group, counters.topic, index, number, **who)
        if result is not None and not result.error_code:
            counters.note_commit(self._id, index, number, overlaps)
        return result and result.error_code
