"""The assignors: pure functions from subscriptions to the partitions that each member should have."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from heapq import heapify, heappop, heappush, heapreplace
from operator import itemgetter
from typing import Final

from msgspec import Struct, field

from klamm.broker.groups.consumer.holding import Partition
from klamm.broker.metadata.image import Topic

# With unequal subscriptions a move in one pool can call for more in others, and a long chain of pools could
# keep the loop for too long. The next assignment goes on from where this one stopped.
MAX_BALANCING_ROUNDS: Final = 30

Assignment = dict[str, list[Partition]]


class Subscriber(Struct, frozen=True, gc=False):
    id: str
    topics: frozenset[str]
    instance_id: str | None = None
    # Its part of the last target.
    previous: Sequence[Partition] = ()


class _Pool(Struct):
    """Topics that the same members read, so that any of their partitions can go to any of those."""

    members: list[str]
    topics: list[Topic] = []
    held: Assignment = field(default_factory=lambda: defaultdict(list))


def assign_range(subscribers: Sequence[Subscriber], topics: Mapping[str, Topic]) -> Assignment:
    """Cut each topic into runs. Topics of one size that the same members read are cut alike, for joins."""
    # Static members go by the names that outlast their restarts.
    in_order = sorted(subscribers, key=lambda s: (s.instance_id is None, s.instance_id or s.id))
    assignment: Assignment = {each.id: [] for each in subscribers}
    for pool in _pools(in_order, topics):
        parts = [assignment[member] for member in pool.members]
        owners = {size: _in_runs(parts, size) for size in {len(topic.partitions) for topic in pool.topics}}
        for topic in pool.topics:
            for index, part in enumerate(owners[len(topic.partitions)]):
                part.append((topic.id, index))
    return assignment


def assign_uniform(subscribers: Sequence[Subscriber], topics: Mapping[str, Topic]) -> Assignment:
    """Leave partitions where they are, but for those that a member with at least two fewer could take."""
    # Partitions with few takers go first, and those with many then fill the gaps.
    pools = sorted(_pools(subscribers, topics), key=lambda pool: len(pool.members))
    free = {topic.id: set(range(len(topic.partitions))) for pool in pools for topic in pool.topics}
    homes = {topic.id: (topic.name, free[topic.id], pool.held) for pool in pools for topic in pool.topics}
    loads = {}
    for each in subscribers:
        member, load = each.id, 0
        # Moves take from the end, so in this order they draw on all topics alike.
        for partition in sorted(each.previous, key=itemgetter(1)):
            topic_id, index = partition
            if topic_id in homes:
                name, indexes, held = homes[topic_id]
                if index in indexes and name in each.topics:
                    indexes.remove(index)
                    held[member].append(partition)
                    load += 1
        loads[member] = load

    for pool in pools:
        _deal([(topic.id, index) for topic in pool.topics for index in sorted(free[topic.id])], pool, loads)
    for _ in range(MAX_BALANCING_ROUNDS):
        if not sum(_level(pool, loads) for pool in pools):
            break

    assignment: Assignment = {each.id: [] for each in subscribers}
    for pool in pools:
        for member, partitions in pool.held.items():
            assignment[member] += partitions
    return assignment


ASSIGNORS: Final[dict[str, Callable[[Sequence[Subscriber], Mapping[str, Topic]], Assignment]]] = {
    "uniform": assign_uniform,
    "range": assign_range,
}


def _pools(subscribers: Sequence[Subscriber], topics: Mapping[str, Topic]) -> list[_Pool]:
    """Members keep their order. Most groups have one subscription, and then this reads it only once."""
    alike: dict[frozenset[str], list[int]] = {}
    for place, each in enumerate(subscribers):
        alike.setdefault(each.topics, []).append(place)
    readers: dict[str, list[int]] = {}
    for number, names in enumerate(alike):
        for name in names:
            readers.setdefault(name, []).append(number)

    places = list(alike.values())
    pools: dict[tuple[int, ...], _Pool] = {}
    for name in sorted(readers.keys() & topics.keys()):
        key = tuple(readers[name])
        if key not in pools:
            pools[key] = _Pool([subscribers[p].id for p in sorted([p for n in key for p in places[n]])])
        pools[key].topics.append(topics[name])
    return list(pools.values())


def _in_runs(parts: list[list[Partition]], size: int) -> list[list[Partition]]:
    """For each partition of a topic of this size, the member's part that it goes to."""
    share, extra = divmod(size, len(parts))
    return [part for place, part in enumerate(parts[:size]) for _ in range(share + (place < extra))]


def _deal(partitions: list[Partition], pool: _Pool, loads: dict[str, int]) -> None:
    if partitions:
        takers = _lightest_first(pool, loads)
        for partition in partitions:
            _give(partition, takers, pool, loads)


def _level(pool: _Pool, loads: dict[str, int]) -> int:
    """Move partitions from the pool's busiest members to its idlest, and return how many."""
    least = min(map(loads.__getitem__, pool.members))
    givers = [
        (-loads[member], member) for member, held in pool.held.items() if held and loads[member] > least + 1
    ]
    if not givers:
        return 0
    heapify(givers)
    # A giver's entry here goes out of date, but it never comes to the top: givers stay above the idlest.
    takers = _lightest_first(pool, loads)
    moved = 0
    while givers:
        _, giver = heappop(givers)
        if loads[giver] <= takers[0][0] + 1:
            break
        _give(pool.held[giver].pop(), takers, pool, loads)
        loads[giver] -= 1
        moved += 1
        if pool.held[giver]:
            heappush(givers, (-loads[giver], giver))
    return moved


def _lightest_first(pool: _Pool, loads: dict[str, int]) -> list[tuple[int, str]]:
    takers = [(loads[member], member) for member in pool.members]
    heapify(takers)
    return takers


def _give(partition: Partition, takers: list[tuple[int, str]], pool: _Pool, loads: dict[str, int]) -> None:
    _, member = takers[0]
    pool.held[member].append(partition)
    loads[member] += 1
    heapreplace(takers, (loads[member], member))
