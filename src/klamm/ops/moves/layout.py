"""Where a cluster's replicas are, or are on their way to."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from klamm.client.admin.admin import Admin
from klamm.client.admin.results import BrokerDescription, PartitionDescription, Reassignment
from klamm.client.types import TopicPartition
from klamm.errors import PartialFailure
from klamm.ops.moves.planning import Assignment, Racks, Replicas

# For questions to every broker, one of which may have died a moment ago.
BROKER_SECONDS: Final = 5.0


@dataclass(frozen=True, slots=True)
class Layout:
    brokers: dict[int, BrokerDescription]
    partitions: dict[TopicPartition, PartitionDescription]
    moves: dict[TopicPartition, Reassignment]

    @property
    def up(self) -> list[int]:
        return [node for node, broker in self.brokers.items() if not broker.is_fenced]

    @property
    def nodes(self) -> list[int]:
        """With those that are known only by their replicas, as Kafka 3 does not list a fenced broker."""
        return sorted({*self.brokers, *(node for p in self.partitions.values() for node in p.replicas)})

    @property
    def racks(self) -> Racks:
        return {node: broker.rack for node, broker in self.brokers.items()}

    @property
    def topics(self) -> set[str]:
        return {partition.topic for partition in self.partitions}

    def target(self, partition: TopicPartition) -> Replicas:
        """A move that is under way counts as done, so a plan that is made again goes on with it."""
        if move := self.moves.get(partition):
            return tuple(node for node in move.replicas if node not in move.removing_replicas)
        return tuple(self.partitions[partition].replicas)

    def origin(self, partition: TopicPartition) -> Replicas:
        """Where it was before any move that is under way."""
        if move := self.moves.get(partition):
            return tuple(node for node in move.replicas if node not in move.adding_replicas)
        return tuple(self.partitions[partition].replicas)

    def assignment(self, topics: Iterable[str] | None = None) -> Assignment:
        wanted = self.topics if topics is None else set(topics)
        return {p: self.target(p) for p in self.partitions if p.topic in wanted}

    def held_by(self, node: int) -> list[TopicPartition]:
        return [partition for partition, state in self.partitions.items() if node in state.replicas]

    def lightest_first(self, nodes: Iterable[int]) -> list[int]:
        load = Counter(node for replicas in self.assignment().values() for node in replicas)
        return sorted(nodes, key=lambda node: (load[node], node))


def read_layout(admin: Admin) -> Layout:
    # The moves come first. Were one to end unseen, its old and new replicas together would pass for its goal.
    moves = admin.list_partition_reassignments()
    partitions = {
        p.topic_partition: p for topic in admin.describe_topics().values() for p in topic.partitions
    }
    brokers = {broker.node_id: broker for broker in admin.describe_cluster().brokers}
    return Layout(brokers, partitions, {p: move for p, move in moves.items() if p in partitions})


def replica_sizes(admin: Admin, nodes: Iterable[int]) -> dict[int, dict[TopicPartition, int]]:
    """In bytes. Brokers that will not say are left out, since nothing is decided by size."""
    try:
        answers = admin.describe_log_dirs(nodes, timeout=BROKER_SECONDS)
    except PartialFailure as failure:
        answers = failure.results
    return {
        node: {
            r.topic_partition: r.size_bytes for each in directories for r in each.replicas if not r.is_future
        }
        for node, directories in answers.items()
    }
