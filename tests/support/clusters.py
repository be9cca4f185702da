"""Clusters of real `klamm serve` processes, with one set of controls whichever store they use."""

import os
import re
import shutil
import signal
from contextlib import ExitStack, suppress

import psutil

from klamm.protocol.messages import alter_partition_reassignments as reassign
from klamm.protocol.messages import elect_leaders, find_coordinator, metadata
from tests.support.process import LOOPBACK, free_ports
from tests.support.server import KlammServer
from tests.support.waiting import wait_until
from tests.support.wire import Wire

MOST_NODES = 4
PATIENCE = 90


class Cluster:
    """A context manager. Nodes count from 1, and `nodes` lists those that belong to it now."""

    def __init__(self, directory, size=3, config=None):
        self.directory = directory
        self.nodes = list(range(1, size + 1))
        self.config = config or {}
        self.ports = dict(enumerate(free_ports(MOST_NODES), start=1))
        self._away = set()
        self._cleanup = ExitStack()

    def __enter__(self):
        with self._cleanup:
            self._start_all()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        if exception[0] is not None:
            print(self.log[-30_000:])
        self._cleanup.close()

    @property
    def bootstrap_servers(self):
        return ",".join(f"{LOOPBACK}:{self.ports[node]}" for node in self.nodes)

    def data_dir(self, node):
        return self.directory / f"node-{node}"

    def wire(self, node=None):
        """A connection to a node, or to any that the test has not taken away."""
        return Wire((LOOPBACK, self.ports[node or min(set(self.nodes) - self._away)]))

    def pause(self, node):
        self._away.add(node)
        os.kill(self.pid(node), signal.SIGSTOP)

    def resume(self, node):
        os.kill(self.pid(node), signal.SIGCONT)
        self._away.discard(node)

    def wipe(self, node):
        shutil.rmtree(self.data_dir(node))

    # What the cluster says of itself

    def describe(self, node=None):
        with self.wire(node) as wire:
            return wire.call(metadata.API, 12, metadata.MetadataRequest(None, False))

    def partitions(self, topic, node=None):
        return next(entry.partitions for entry in self.describe(node).topics if entry.name == topic)

    def leader(self, topic, partition=0):
        return self.partitions(topic)[partition].leader_id

    def controller(self):
        return self.describe().controller_id

    def coordinator(self, key, key_type=0):
        with self.wire() as wire:
            return wire.call(
                find_coordinator.API, 3, find_coordinator.FindCoordinatorRequest(key, key_type)
            ).node_id

    def wait_until_fenced(self, node):
        def is_fenced():
            return node not in [broker.node_id for broker in self.describe().brokers]

        wait_until(is_fenced, f"broker {node} to be fenced", timeout=PATIENCE)

    def wait_until_whole(self):
        """Until every node says that all are up, and that every replica is in sync."""

        def is_whole(node):
            try:
                answer = self.describe(node)
            except ConnectionError:
                return False
            partitions = [partition for topic in answer.topics for partition in topic.partitions]
            return sorted(broker.node_id for broker in answer.brokers) == self.nodes and all(
                p.leader_id >= 0 and sorted(p.isr_nodes) == sorted(p.replica_nodes) for p in partitions
            )

        wait_until(lambda: all(map(is_whole, self.nodes)), "full ISRs", timeout=PATIENCE, interval=0.1)

    def move_replicas(self, old, new):
        """Give one node all the replicas that another has, and wait until that is done."""

        def moves():
            return [
                reassign.ReassignableTopic(topic.name, partitions)
                for topic in self.describe().topics
                if (
                    partitions := [
                        reassign.ReassignablePartition(
                            p.partition_index, [new if node == old else node for node in p.replica_nodes]
                        )
                        for p in topic.partitions
                        if old in p.replica_nodes
                    ]
                )
            ]

        with self.wire() as wire:
            answer = wire.call(reassign.API, 1, reassign.AlterPartitionReassignmentsRequest(topics=moves()))
        assert {p.error_code for topic in answer.responses for p in topic.partitions} == {0}
        wait_until(lambda: not moves(), "the reassignments to finish", timeout=PATIENCE, interval=0.1)

    def make_leader(self, node, *topics):
        """Have a node lead every partition of these topics, which have a replica on each node."""
        order = [node, *(other for other in self.nodes if other != node)]
        indexes = {topic: [p.partition_index for p in self.partitions(topic)] for topic in topics}
        moves = [
            reassign.ReassignableTopic(
                topic, [reassign.ReassignablePartition(i, order) for i in indexes[topic]]
            )
            for topic in topics
        ]
        wanted = [elect_leaders.TopicPartitions(*entry) for entry in indexes.items()]
        with self.wire() as wire:
            wire.call(reassign.API, 1, reassign.AlterPartitionReassignmentsRequest(topics=moves))

            def is_elected():
                wire.call(elect_leaders.API, 2, elect_leaders.ElectLeadersRequest(topic_partitions=wanted))
                views = [self.partitions(topic, witness) for topic in topics for witness in self.nodes]
                return {partition.leader_id for view in views for partition in view} == {node}

            wait_until(is_elected, f"broker {node} to lead", timeout=PATIENCE, interval=0.1)


class ExternalCluster(Cluster):
    """Brokers that were started one by one, on a running etcd or ZooKeeper."""

    def __init__(self, directory, store, **options):
        super().__init__(directory, **options)
        self.store = store
        self.url = store.url(f"/cluster-{self.ports[1]}")
        self.servers = {}

    @property
    def log(self):
        return "".join(f"--- node {node}\n{server.log[-8000:]}" for node, server in self.servers.items())

    def pid(self, node):
        return self.servers[node].pid

    def kill(self, node):
        self._away.add(node)
        self.servers[node].kill()

    def stop(self, node):
        self._away.add(node)
        self.servers[node].stop()

    def start(self, node):
        self.servers[node].start()
        self._away.discard(node)

    def restart_store(self):
        self.store.restart()

    def pause_store(self):
        self.store.pause()

    def resume_store(self):
        self.store.resume()

    def add(self):
        node = self.nodes[-1] + 1
        self._launch(node).wait_until_ready()
        self.nodes.append(node)
        return node

    def remove_first(self):
        node = self.nodes.pop(0)
        self.servers[node].stop()

    def _start_all(self):
        for server in [self._launch(node) for node in self.nodes]:
            server.wait_until_ready()

    def _launch(self, node):
        flags = ("--store", self.url, "--node-id", node)
        server = KlammServer(self.data_dir(node), *flags, config=self.config, port=self.ports[node])
        self.servers[node] = server
        self._cleanup.callback(server.close)
        server.launch()
        return server


class SupervisedCluster(Cluster):
    """`klamm serve --brokers N`. It restarts a broker by itself, and is resized only by a restart."""

    @property
    def log(self):
        return self.parent.log

    def pid(self, node):
        return int(re.findall(rf"Broker {node} is process (\d+)", self.log)[-1])

    def kill(self, node):
        self._end(node, signal.SIGKILL)

    def stop(self, node):
        self._end(node, signal.SIGTERM)

    def start(self, node):
        wait_until(lambda: self.pid(node) != self._ended[node], f"broker {node} to return", timeout=PATIENCE)
        self._away.discard(node)

    def restart_store(self):
        """The parent holds the store, and its children stop when it goes."""
        children = psutil.Process(self.parent.pid).children()
        self.parent.kill()
        wait_until(lambda: all(map(_has_exited, children)), "the orphaned brokers to stop")
        self.parent.start()

    def pause_store(self):
        self.parent.process.send_signal(signal.SIGSTOP)

    def resume_store(self):
        self.parent.process.send_signal(signal.SIGCONT)

    def add(self):
        self.nodes.append(self.nodes[-1] + 1)
        self._resize()
        return self.nodes[-1]

    def remove_first(self):
        del self.nodes[0]
        self._resize()

    def _start_all(self):
        self._ended = {}
        self.parent = KlammServer(self.directory, *self._flags(), config=self.config, port=self.ports[1])
        self._cleanup.callback(self.parent.close)
        self.parent.start()

    def _flags(self):
        return ["--brokers", len(self.nodes), "--node-id", self.nodes[0]]

    def _resize(self):
        self.parent.stop()
        self.parent.args, self.parent.port = self._flags(), self.ports[self.nodes[0]]
        self.parent.start()

    def _end(self, node, signal_number):
        self._away.add(node)
        self._ended[node] = self.pid(node)
        child = psutil.Process(self._ended[node])
        child.send_signal(signal_number)
        wait_until(lambda: _has_exited(child), f"broker {node} to exit")


def _has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
