"""Evens out something that partitions put on brokers, be it replicas or leaders, with the fewest changes.

It is a minimum-cost flow. Brokers are the nodes, and there is an edge from one to another if some partition
could swap the one for the other. A unit of load always takes the cheapest path from a heavier broker to a
lighter one. A path may take back an earlier swap, so no early choice can spoil the result.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import pairwise

from klamm.client.types import TopicPartition

Nodes = frozenset[int]
# Given a partition and the brokers that it is on, the pairs of one that it may leave and one to go to.
Swaps = Callable[[TopicPartition, Nodes], Iterable[tuple[int, int]]]
# The partitions that could take an edge, by the price in changes (-1, 0 or 1), and then by topic.
_Offers = dict[int, dict[str, dict[TopicPartition, None]]]


def level(
    start: Mapping[TopicPartition, Nodes], before: Mapping[TopicPartition, Collection[int]], swaps: Swaps
) -> dict[TopicPartition, Nodes]:
    """The most even outcome that swaps can reach, and of those the nearest to `before`.

    In `start`, each partition by itself must be as near to `before` as it can be.
    """
    flow = _Flow(start, before, swaps)
    while sum(flow.relieve(node) for node, _ in flow.load.most_common()):
        pass
    return flow.placed


class _Flow:
    def __init__(
        self,
        start: Mapping[TopicPartition, Nodes],
        before: Mapping[TopicPartition, Collection[int]],
        swaps: Swaps,
    ) -> None:
        self.placed: dict[TopicPartition, Nodes] = {}
        self.load: Counter[int] = Counter()
        self._topic_load: Counter[tuple[str, int]] = Counter()
        self._before = before
        self._swaps = swaps
        self._edges: dict[int, dict[int, _Offers]] = {}
        for partition, nodes in start.items():
            self._put(partition, nodes)

    def relieve(self, source: int) -> bool:
        """Pass one unit on from a broker, if that makes the load more even, or as even with fewer changes."""
        routes = self._cheapest_routes(source)
        surplus, price, path = min(
            (self.load[node] + 1 - self.load[source], price, path) for node, (price, path) in routes.items()
        )
        if (surplus, price) >= (0, 0):
            return False
        for partition, old, new in [(self._choose(old, new), old, new) for old, new in pairwise(path)]:
            self._put(partition, self._take(partition) - {old} | {new})
        return True

    def _cheapest_routes(self, source: int) -> dict[int, tuple[int, tuple[int, ...]]]:
        """Bellman and Ford. Of equal routes it takes the shortest, whose swaps cannot be in conflict."""
        routes: dict[int, tuple[int, tuple[int, ...]]] = {source: (0, (source,))}
        waiting = deque([source])
        while waiting:
            node = waiting.popleft()
            so_far, path = routes[node]
            for other, offers in self._edges.get(node, {}).items():
                price, known = so_far + min(offers), routes.get(other)
                if known is None or (price, len(path) + 1) < (known[0], len(known[1])):
                    assert other not in path, "no circle of swaps saves a change"
                    routes[other] = price, (*path, other)
                    waiting.append(other)
        return routes

    def _choose(self, old: int, new: int) -> TopicPartition:
        """From the topic that is most lopsided, or a new broker would get all of one and none of the next."""
        offers = self._edges[old][new]
        topics = offers[min(offers)]
        topic = max(topics, key=lambda name: self._topic_load[name, old] - self._topic_load[name, new])
        return next(reversed(topics[topic]))

    def _put(self, partition: TopicPartition, nodes: Nodes) -> None:
        self.placed[partition] = nodes
        self._count(partition, 1)
        for old, new, price in self._priced_swaps(partition):
            offers = self._edges.setdefault(old, {}).setdefault(new, {})
            offers.setdefault(price, {}).setdefault(partition.topic, {})[partition] = None

    def _take(self, partition: TopicPartition) -> Nodes:
        self._count(partition, -1)
        for old, new, price in self._priced_swaps(partition):
            offers = self._edges[old][new]
            del offers[price][partition.topic][partition]
            if not offers[price][partition.topic]:
                del offers[price][partition.topic]
            if not offers[price]:
                del offers[price]
            if not offers:
                del self._edges[old][new]
        return self.placed[partition]

    def _count(self, partition: TopicPartition, step: int) -> None:
        for node in self.placed[partition]:
            self.load[node] += step
            self._topic_load[partition.topic, node] += step

    def _priced_swaps(self, partition: TopicPartition) -> Iterator[tuple[int, int, int]]:
        before = self._before[partition]
        for old, new in self._swaps(partition, self.placed[partition]):
            yield old, new, (old in before) - (new in before)
