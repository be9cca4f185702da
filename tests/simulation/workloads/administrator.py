"""An administrator who moves, throttles, trims, deletes and recreates things while all else goes on."""

import asyncio

from tests.simulation import requests

# Only this topic is deleted, and only that one trimmed, so that the checks on the others can be strict.
SHORT_LIVED = "short-lived"
TRIMMED = "trimmed"


class Administrator:
    def __init__(self, run, client):
        self._run = run
        self._client = client
        self._cluster = run.cluster
        self._random = client.random

    async def run(self):
        plan = self._run.plan
        while plan.chores and self._run.is_busy:
            chore = self._random.choice(plan.chores)
            self._cluster.trace.note("admin", chore)
            result = await CHORES[chore](self, self._client.any_broker())
            if result is not None and not result.error_code:
                self._cluster.trace.count(chore)
            await asyncio.sleep(self._random.expovariate(1 / plan.chore_interval))

    def _partitions(self):
        topics = self._cluster.image.topics.values()
        return [
            (topic.name, index, state) for topic in topics for index, state in enumerate(topic.partitions)
        ]

    async def _move(self, node):
        name, index, state = self._random.choice(self._partitions())
        replicas = self._random.sample(list(self._cluster.machines), len(state.target or state.replicas))
        return await requests.reassign(self._client, node, name, index, replicas)

    async def _move_and_return(self, node):
        """Faster than a broker that is slow to follow the metadata can tell."""
        name, index, state = self._random.choice(self._partitions())
        await requests.reassign(self._client, node, name, index, self._run.plan.replicas(self._random))
        await self._client.back_off()
        return await requests.reassign(self._client, node, name, index, list(state.target or state.replicas))

    async def _resize(self, node):
        name, index, _ = self._random.choice(self._partitions())
        return await requests.reassign(self._client, node, name, index, self._run.plan.replicas(self._random))

    async def _cancel(self, node):
        moving = [partition for partition in self._partitions() if partition[2].target]
        name, index, _ = self._random.choice(moving or self._partitions())
        return await requests.reassign(self._client, node, name, index, None)

    async def _throttle(self, node):
        side = self._random.choice(["leader", "follower"])
        name, _, _ = self._random.choice(self._partitions())
        await requests.set_config(self._client, node, name, {f"{side}.replication.throttled.replicas": "*"})
        rate = self._random.choice([20_000, 200_000])
        return await requests.set_config(
            self._client, node, None, {f"{side}.replication.throttled.rate": rate}
        )

    async def _change_min_isr(self, node):
        name, _, _ = self._random.choice(self._partitions())
        minimum = self._run.plan.min_isr + self._random.randint(0, 1)
        return await requests.set_config(self._client, node, name, {"min.insync.replicas": minimum})

    async def _elect_preferred(self, node):
        return await requests.elect_preferred(self._client, node)

    async def _delete_records(self, node):
        history = self._random.choice([h for h in self._run.histories if h.topic == TRIMMED])
        end = max(history.watermarks.values(), default=0)
        offset = self._random.choice([end, self._random.randint(0, end)])
        history.deletable_below = max(history.deletable_below, offset)
        leader = self._cluster.image.topics[TRIMMED].partitions[history.index].leader
        return await requests.delete_before(self._client, max(leader, 1), TRIMMED, history.index, offset)

    async def _recreate(self, node):
        topic_id = self._cluster.image.topics[SHORT_LIVED].id
        self._run.reused_names.add(SHORT_LIVED)
        for history in self._run.histories:
            history.is_deleted |= history.topic_id == topic_id
        result = None
        while topic_id in self._cluster.image.topic_names:
            result = await requests.delete_topic(self._client, self._client.any_broker(), topic_id)
            await self._client.back_off()
        await self._run.add_topic(self._client, SHORT_LIVED, 1)
        return result


CHORES = {
    "reassignment": Administrator._move,
    "reassignment and back": Administrator._move_and_return,
    "change of replication factor": Administrator._resize,
    "request to cancel a reassignment": Administrator._cancel,
    "throttle": Administrator._throttle,
    "change of min.insync.replicas": Administrator._change_min_isr,
    "request for preferred leaders": Administrator._elect_preferred,
    "DeleteRecords": Administrator._delete_records,
    "topic deleted and recreated": Administrator._recreate,
}
