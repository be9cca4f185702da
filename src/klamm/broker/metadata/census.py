"""Sums over all of an image's topics. They follow its changes, so that no request has to count."""

from collections import Counter
from collections.abc import Iterable

from klamm.broker.metadata.delta import Delta, changed_indexes, delta_between
from klamm.broker.metadata.image import NO_LEADER, Image, PartitionState


def metric_name(topic: str) -> str:
    """Kafka refuses a second topic that its metrics would give the same name."""
    return topic.replace(".", "_")


class Load:
    """How many partitions each broker should lead and hold, and each pair is leader and heir of."""

    def __init__(self, partitions: Iterable[PartitionState] = ()) -> None:
        self.leaders: Counter[int] = Counter()
        self.replicas: Counter[int] = Counter()
        self.heirs: Counter[tuple[int, ...]] = Counter()
        for state in partitions:
            self.count(state, 1)

    def count(self, state: PartitionState, change: int) -> None:
        replicas = state.target or state.replicas
        self.leaders[replicas[0]] += change
        self.heirs[replicas[:2]] += change
        for node in replicas:
            self.replicas[node] += change

    def copy(self) -> "Load":
        load = Load()
        load.leaders, load.replicas, load.heirs = self.leaders.copy(), self.replicas.copy(), self.heirs.copy()
        return load


class Census:
    def __init__(self, image: Image) -> None:
        self.partitions = 0
        self.without_leader = 0
        self.load = Load()
        self.by_metric_name: dict[str, str] = {}
        self.follow(delta_between(Image(), image))

    def follow(self, delta: Delta) -> None:
        for topic in delta.deleted:
            self.by_metric_name.pop(metric_name(topic.name), None)
            self._count(topic.partitions, -1)
        for topic in delta.created:
            self.by_metric_name[metric_name(topic.name)] = topic.name
            self._count(topic.partitions, 1)
        for old, new in delta.altered:
            indexes = changed_indexes(old, new)
            self._count((old.partitions[index] for index in indexes if index < len(old.partitions)), -1)
            self._count((new.partitions[index] for index in indexes), 1)

    def _count(self, partitions: Iterable[PartitionState], change: int) -> None:
        for state in partitions:
            self.partitions += change
            self.without_leader += change * (state.leader == NO_LEADER)
            self.load.count(state, change)
