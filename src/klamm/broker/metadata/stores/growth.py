"""What comes after `klamm store copy`: the brokers to start, and a plan that gives each partition three."""

from collections import Counter
from typing import Final

from klamm.broker.metadata.image import Image

REPLICAS: Final = 3


def new_node_ids(image: Image) -> list[int]:
    """Ids for the brokers that the cluster is short of."""
    first = max(image.brokers, default=0) + 1
    return list(range(first, first + REPLICAS - len(image.brokers)))


def added_replicas(image: Image) -> dict[tuple[str, int], list[int]]:
    """New replicas for each partition that has too few. It keeps those it has, and leadership is spread."""
    nodes = sorted(image.brokers) + new_node_ids(image)
    current = {
        (name, index): list(state.target or state.replicas)
        for name, topic in sorted(image.topics.items())
        for index, state in enumerate(topic.partitions)
    }
    held = Counter(node for replicas in current.values() for node in replicas)
    led = Counter(replicas[0] for replicas in current.values() if len(replicas) >= REPLICAS)
    plan = {}
    for partition, replicas in current.items():
        if len(replicas) < REPLICAS:
            others = sorted((node for node in nodes if node not in replicas), key=held.__getitem__)
            added = others[: REPLICAS - len(replicas)]
            leader = min(replicas + added, key=led.__getitem__)
            held.update(added)
            led[leader] += 1
            plan[partition] = [leader, *(node for node in replicas + added if node != leader)]
    return plan
