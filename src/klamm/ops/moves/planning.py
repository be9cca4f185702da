"""Decides where replicas should be.

In order of importance: each partition over as many racks as there are, equally many replicas on each broker,
the fewest copies. Then, without further copies: equally many leaders, and the fewest changes of leader.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from klamm.client.types import TopicPartition
from klamm.errors import InvalidReplicationFactor
from klamm.ops.moves.levelling import Nodes, level

# The first is the preferred leader.
Replicas = tuple[int, ...]
Assignment = Mapping[TopicPartition, Replicas]
# Brokers without a rack count as one rack.
Racks = Mapping[int, str | None]


def balanced(
    current: Assignment, brokers: Sequence[int], racks: Racks, replication_factor: int | None = None
) -> Assignment:
    """All on these brokers and no others. Where nothing else decides, the earlier of them get more."""
    factors = {partition: replication_factor or len(replicas) for partition, replicas in current.items()}
    for partition, factor in factors.items():
        if factor > len(brokers):
            raise InvalidReplicationFactor(
                f"Topic {partition.topic!r} needs {factor} brokers for its replicas, but only "
                f"{len(brokers)} can take any. Add a broker, or choose a lower replication factor."
            )
    return _plan(current, dict.fromkeys(current, frozenset()), factors, brokers, racks)


def drained(
    current: Assignment, node: int, brokers: Sequence[int], racks: Racks, *, shrink: bool = False
) -> Assignment:
    """Only the replicas of `node` move. With `shrink`, one that none of `brokers` can take is dropped."""
    brokers = [broker for broker in brokers if broker != node]
    staying = {partition: frozenset(replicas) - {node} for partition, replicas in current.items()}
    factors = {partition: len(replicas) for partition, replicas in current.items()}
    for partition, others in staying.items():
        if node in current[partition] and others.issuperset(brokers):
            if not (shrink and others):
                raise InvalidReplicationFactor(
                    f"No other broker can take the replica of {partition} that is on broker {node}. "
                    f"Add a broker{', or pass --shrink to do with one replica fewer' if others else ''}."
                )
            factors[partition] -= 1
    return _plan(current, staying, factors, brokers, racks)


def _plan(
    current: Assignment,
    pinned: Mapping[TopicPartition, Nodes],
    factors: Mapping[TopicPartition, int],
    brokers: Sequence[int],
    racks: Racks,
) -> Assignment:
    def swaps(partition: TopicPartition, nodes: Nodes) -> Iterator[tuple[int, int]]:
        per_rack = Counter(map(racks.get, nodes))
        for old in nodes - pinned[partition]:
            for new in brokers:
                here, there = racks.get(old), racks.get(new)
                if new not in nodes and (here == there or per_rack[there] < per_rack[here]):
                    yield old, new

    placed = level(_first_draft(current, pinned, factors, brokers, racks), current, swaps)
    ordered = {partition: _in_order(nodes, current[partition]) for partition, nodes in placed.items()}
    return _with_even_leaders(current, ordered, pinned, brokers)


def _first_draft(
    current: Assignment,
    pinned: Mapping[TopicPartition, Nodes],
    factors: Mapping[TopicPartition, int],
    brokers: Sequence[int],
    racks: Racks,
) -> dict[TopicPartition, Nodes]:
    """Each partition with its number of replicas and its spread over racks, keeping all that it can."""
    load = Counter((p.topic, node) for p, replicas in current.items() for node in replicas)

    def fill(partition: TopicPartition) -> Nodes:
        def burden(node: int) -> tuple[int, ...]:
            return per_rack[racks.get(node)], node not in current[partition], load[partition.topic, node]

        nodes = pinned[partition]
        load.subtract((partition.topic, node) for node in current[partition])
        while len(nodes) < factors[partition]:
            per_rack = Counter(map(racks.get, nodes))
            nodes |= {min((node for node in brokers if node not in nodes), key=burden)}
        load.update((partition.topic, node) for node in nodes)
        return nodes

    return {partition: fill(partition) for partition in current}


def _in_order(nodes: Nodes, before: Replicas) -> Replicas:
    return *(node for node in before if node in nodes), *sorted(nodes.difference(before))


def _with_even_leaders(
    current: Assignment, placed: Assignment, pinned: Mapping[TopicPartition, Nodes], brokers: Sequence[int]
) -> Assignment:
    def candidates(partition: TopicPartition) -> Sequence[int]:
        replicas = placed[partition]
        if current[partition][0] in pinned[partition]:
            return replicas[:1]
        return [node for node in replicas if node in brokers] or replicas[:1]

    def swaps(partition: TopicPartition, leader: Nodes) -> list[tuple[int, int]]:
        return [(old, new) for old in leader for new in candidates(partition) if new != old]

    start = {partition: frozenset(candidates(partition)[:1]) for partition in placed}
    leaders = level(start, {partition: replicas[:1] for partition, replicas in current.items()}, swaps)
    return {
        partition: (*leader, *(node for node in placed[partition] if node not in leader))
        for partition, leader in leaders.items()
    }
