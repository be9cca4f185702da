"""What the simulated clients share: connections to the brokers, and a view of who leads what."""

import asyncio
from random import Random

from klamm.errors import NetworkError
from klamm.net.channel import Channel
from klamm.protocol.messages import metadata
from tests.simulation.network import Interface

CONNECT_SECONDS = 1.0
REQUEST_SECONDS = 3.0


class Client:
    def __init__(self, cluster, process):
        self.process = process
        self.random = Random(cluster.random.getrandbits(64))
        self.clock = cluster.clock
        self._addresses = {node: machine.config.listen for node, machine in cluster.machines.items()}
        self._network = Interface(cluster.network, process)
        self._channels = {}
        # By topic id and index: the latest leader epoch that was heard of, and its leader.
        self._leaders = {}

    def start(self, work):
        """Run a coroutine in this client's process. If it fails, so does the simulation."""
        task = self.process.create_task(work)
        task.add_done_callback(lambda task: task.cancelled() or task.result())
        return task

    def any_broker(self):
        return self.random.choice(list(self._addresses))

    async def call(self, node, api, version, request, *, timeout=REQUEST_SECONDS):
        """The response, or None if there is none in time."""
        (response,) = await self.pipeline(node, api, version, [request], timeout=timeout)
        return response

    async def pipeline(self, node, api, version, requests, *, timeout=REQUEST_SECONDS, gap=0):
        """Send requests without waiting for responses. Those that get none have None."""
        futures = []
        try:
            if node not in self._channels:
                async with asyncio.timeout(CONNECT_SECONDS):
                    stream = await self._network.connect(self._addresses[node])
                self._channels[node] = Channel(stream, self.process.name)
            async with asyncio.timeout(timeout):
                for request in requests:
                    if futures and gap:
                        await asyncio.sleep(gap)
                    futures.append(self._channels[node].send(api, version, request))
                await futures[-1]
        except (OSError, NetworkError):
            if node in self._channels:
                self._channels.pop(node).close()
        responses = [None if f.cancelled() or f.exception() else f.result() for f in futures]
        return responses + [None] * (len(requests) - len(futures))

    async def back_off(self):
        await asyncio.sleep(self.random.uniform(0.02, 0.3))

    async def leader_of(self, topic_id, index):
        """The leader and its epoch, or None once the topic is unknown to the broker that was asked."""
        while self._leaders.get((topic_id, index), (0, -1))[1] < 0:
            request = metadata.MetadataRequest([metadata.MetadataRequestTopic(topic_id, None)], False)
            response = await self.call(self.any_broker(), metadata.API, 12, request, timeout=1)
            if response is not None:
                if response.topics[0].error_code:
                    return None
                found = response.topics[0].partitions[index]
                # Like a real client, it does not go back to an earlier leader.
                if found.leader_epoch >= self._leaders.get((topic_id, index), (0, -1))[0]:
                    self._leaders[topic_id, index] = (found.leader_epoch, found.leader_id)
            if self._leaders.get((topic_id, index), (0, -1))[1] < 0:
                await self.back_off()
        epoch, leader = self._leaders[topic_id, index]
        return leader, epoch

    async def doubt_leader(self, topic_id, index):
        self._leaders[topic_id, index] = (self._leaders.get((topic_id, index), (0, -1))[0], -1)
        await self.back_off()
