"""Chooses the brokers for new partitions.

In order of importance: active brokers, different racks, an even spread of the topic, an even spread of the
cluster. A leader's first follower is its heir, who takes over when it fails, so heirs are varied as well.
A cordoned broker gets nothing.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from random import Random

from klamm.broker.config.broker import CORDON
from klamm.broker.config.values import split
from klamm.broker.metadata.census import Census, Load
from klamm.broker.metadata.image import Image, PartitionState, Registration
from klamm.errors import InvalidReplicaAssignment, InvalidReplicationFactor


def is_cordoned(image: Image, node_id: int) -> bool:
    """Whether a broker is to get no new replicas (KIP-1066). Any entry means its one directory."""
    return bool(split(image.broker_configs.get(str(node_id), {}).get(CORDON.name, "")))


def check_newcomers(image: Image, nodes: Iterable[int]) -> None:
    """For the brokers that a user has chosen to get a new replica."""
    for node_id in nodes:
        if node_id not in image.brokers:
            raise InvalidReplicaAssignment(f"There is no broker {node_id}.")
        if is_cordoned(image, node_id):
            raise InvalidReplicaAssignment(
                f"Broker {node_id} is drained. Choose another, or run `klamm cluster undrain {node_id}`."
            )


class Placer:
    """Remembers what it has placed, so that the topics of one request are even among themselves too."""

    def __init__(self, image: Image, census: Census, random: Random) -> None:
        self._brokers = [broker for node, broker in image.brokers.items() if not is_cordoned(image, node)]
        self._cordoned = len(image.brokers) - len(self._brokers)
        self._random = random
        self._cluster = census.load.copy()

    def place(
        self, count: int, replication_factor: int, beside: Sequence[PartitionState] = ()
    ) -> list[tuple[int, ...]]:
        """The replicas of `count` more partitions for a topic that has those in `beside`."""
        if replication_factor > len(self._brokers):
            drained = (
                f" besides {self._cordoned} drained: see `klamm cluster undrain`" if self._cordoned else ""
            )
            raise InvalidReplicationFactor(
                f"A replication factor of {replication_factor} needs as many brokers, "
                f"but the cluster has {len(self._brokers)}{drained}."
            )
        if not any(broker.is_active for broker in self._brokers):
            raise InvalidReplicationFactor("No broker is active, so none could lead a new partition.")
        topic = Load(beside)
        # Leaders come first, so that followers fill the gaps that they leave.
        leaders = [self._take_leader(topic) for _ in range(count)]
        return [self._take_followers(topic, leader, replication_factor) for leader in leaders]

    def _take_leader(self, topic: Load) -> Registration:
        def burden(broker: Registration) -> tuple[float, ...]:
            node = broker.node_id
            leads = topic.leaders[node], self._cluster.leaders[node]
            return *leads, topic.replicas[node], self._cluster.replicas[node], self._random.random()

        leader = min((broker for broker in self._brokers if broker.is_active), key=burden)
        for load in (topic, self._cluster):
            load.leaders[leader.node_id] += 1
            load.replicas[leader.node_id] += 1
        return leader

    def _take_followers(self, topic: Load, leader: Registration, replication_factor: int) -> tuple[int, ...]:
        def inherits(broker: Registration) -> tuple[int, ...]:
            pair = leader.node_id, broker.node_id
            return not broker.is_active, topic.heirs[pair], self._cluster.heirs[pair]

        def burden(broker: Registration) -> tuple[float, ...]:
            holds = topic.replicas[broker.node_id], self._cluster.replicas[broker.node_id]
            return not broker.is_active, racks[broker.rack], *holds, *inherits(broker), self._random.random()

        racks = Counter([leader.rack])
        candidates = [broker for broker in self._brokers if broker is not leader]
        followers = []
        for _ in range(replication_factor - 1):
            follower = min(candidates, key=burden)
            candidates.remove(follower)
            followers.append(follower)
            racks[follower.rack] += 1
        replicas = leader.node_id, *(broker.node_id for broker in sorted(followers, key=inherits))
        for load in (topic, self._cluster):
            load.replicas.update(replicas[1:])
            load.heirs[replicas[:2]] += 1
        return replicas
