"""The brokers of a test's cluster. They share one loop and one metadata store, and talk over real sockets."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from random import Random
from typing import Final

from msgspec.structs import replace

from klamm.broker.api.context import Call, Services
from klamm.broker.api.topics import handle_create_topics
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.disk.scratch import ScratchDisk
from klamm.broker.embedded.node import Node
from klamm.broker.embedded.scratch import scratch_storage
from klamm.broker.host import Host
from klamm.broker.metadata import membership
from klamm.broker.metadata.image import NO_LEADER, Image
from klamm.broker.metadata.stores.embedded import Database, EmbeddedStore
from klamm.broker.nodes import node_config
from klamm.broker.replication.leader import Leader
from klamm.client.retry import error_for
from klamm.errors import IllegalState, KlammError, LeaderNotAvailable
from klamm.net.address import Address
from klamm.net.sockets import SocketNetwork
from klamm.protocol.messages import create_topics
from klamm.testing.clock import SkippingClock
from klamm.testing.faults import Faults

# Only a bug, or a setting such as a replication throttle, makes a wait last this long.
PATIENCE_SECONDS: Final = 60.0
POLL_SECONDS: Final = 0.002


@asynccontextmanager
async def run_nodes(config: BrokerConfig) -> AsyncIterator["Nodes"]:
    async with scratch_storage() as (directory, database):
        nodes = Nodes(replace(config, data_dir=directory), database)
        try:
            await nodes.start()
            yield nodes
        finally:
            await nodes.close()


class Nodes:
    def __init__(self, config: BrokerConfig, database: Database) -> None:
        self.faults = Faults()
        self.clock = SkippingClock()
        self.addresses: dict[int, Address] = {}
        self.running: dict[int, Node] = {}
        configs = (node_config(config, number) for number in range(config.brokers or 1))
        self._configs = {each.node_id: each for each in configs}
        self._database = database
        self._reserved_ports: dict[int, socket.socket] = {}

    async def start(self) -> None:
        for node_id in self._configs:
            await self._start(node_id)
        await self.settle()

    async def close(self) -> None:
        for reserved in self._reserved_ports.values():
            reserved.close()
        async with AsyncExitStack() as stack:
            for node in self.running.values():
                # All at once, so that none has the time to miss the others.
                node.broker.kill()
                stack.push_async_callback(node.kill)

    async def kill(self, node_id: int) -> None:
        self._check_id(node_id)
        if node_id not in self.running:
            raise ValueError(f"Broker {node_id} has been killed already.")
        await self.running.pop(node_id).kill()
        # Otherwise any program could be given the port before the restart. It still refuses connections.
        reserved = self._reserved_ports[node_id] = socket.socket()
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(self.addresses[node_id])
        self._database.sessions.pop(node_id, None)
        await self._fence_the_dead()

    async def restart(self, node_id: int) -> None:
        self._check_id(node_id)
        if node_id in self.running:
            raise ValueError(f"Broker {node_id} is running. Kill it first.")
        if reserved := self._reserved_ports.pop(node_id, None):
            reserved.close()
        await self._start(node_id)
        await self._fence_the_dead()
        await until(self._is_in_sync, f"Broker {node_id} did not catch up")
        await self.settle()

    async def create_topic(
        self, name: str, partitions: int, replication_factor: int, config: Mapping[str, str]
    ) -> None:
        settings = [create_topics.CreatableTopicConfig(*pair) for pair in config.items()]
        topic = create_topics.CreatableTopic(name, partitions, replication_factor, [], settings)
        call = Call(create_topics.API.versions[-1], "", "")
        response = await handle_create_topics(self._any(), create_topics.CreateTopicsRequest([topic]), call)
        if code := response.topics[0].error_code:
            raise error_for(code, f"Creating topic {name!r}", response.topics[0].error_message)
        await self.settle()

    async def image(self) -> Image:
        return await self._any().metadata.catch_up()

    async def leader_id(self, topic: str, index: int) -> int:
        node_id = (await self.image()).topic(topic).partition(index).leader
        if node_id == NO_LEADER:
            raise LeaderNotAvailable(f"{topic}-{index} has no leader. Restart a broker that has a replica.")
        return node_id

    async def leader(self, topic: str, index: int) -> Leader:
        return self.running[await self.leader_id(topic, index)].broker.services.replicas.leader(topic, index)

    def services(self) -> list[Services]:
        return [node.broker.services for node in self.running.values()]

    async def settle(self) -> None:
        """Wait until every broker knows the latest metadata, and has opened its replicas."""
        await until(
            lambda: all(map(self._is_settled, self.services())), "The brokers did not open their logs"
        )

    async def _start(self, node_id: int) -> None:
        config, disk = self._configs[node_id], ScratchDisk()
        disk.max_open_files = max(4, disk.max_open_files // len(self._configs))
        node = Node(
            config.listening_on(self.addresses.get(node_id, config.listen)),
            Host(self.clock, Random(), SocketNetwork(), disk),
            nullcontext(EmbeddedStore(self._database)),
            self.faults.routes,
        )
        await node.started()
        self.running[node_id], self.addresses[node_id] = node, node.address

    async def _fence_the_dead(self) -> None:
        """Decide now what the controller would decide once their sessions had run out."""
        if self.running:
            survivor = self._any()
            for broker in (await self.image()).brokers.values():
                if broker.node_id not in self.running:
                    await survivor.metadata.complete(
                        partial(
                            membership.fence,
                            config=survivor.config,
                            node_id=broker.node_id,
                            epoch=broker.epoch,
                        )
                    )
            await self.settle()

    def _is_settled(self, broker: Services) -> bool:
        image = broker.metadata.image
        return image.position == self._database.head and all(
            (topic.name, index) in broker.replicas.partitions
            for topic in image.topics.values()
            for index, state in enumerate(topic.partitions)
            if broker.config.node_id in state.replicas
        )

    def _is_in_sync(self) -> bool:
        return all(
            state.leader == NO_LEADER or self.running.keys() & state.replicas <= set(state.isr)
            for topic in self._any().metadata.image.topics.values()
            for state in topic.partitions
        )

    def _any(self) -> Services:
        if not self.running:
            raise IllegalState("Every broker has been killed. Restart one first.")
        return self.services()[0]

    def _check_id(self, node_id: int) -> None:
        if node_id not in self._configs:
            raise ValueError(f"There is no broker {node_id!r}. The cluster has {list(self._configs)}.")


async def until(is_done: Callable[[], bool], failure: str) -> None:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not is_done():
                await asyncio.sleep(POLL_SECONDS)
    except TimeoutError:
        raise KlammError(f"{failure} in {PATIENCE_SECONDS:g} s.") from None
