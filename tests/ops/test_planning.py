"""Plans are compared with the best that trying every assignment finds."""

from collections import Counter
from itertools import combinations, product
from random import Random

import pytest

from klamm import TopicPartition
from klamm.errors import InvalidReplicationFactor
from klamm.ops.moves.planning import balanced, drained


def random_cluster(random, *, most_brokers, most_partitions):
    nodes = list(range(1, random.randint(2, most_brokers) + 1))
    names = random.choice([[None], ["a", "b"], ["a", "b", "c"], ["a", "b", None]])
    racks = {node: random.choice(names) for node in nodes}
    old = random.sample(nodes, random.randint(1, len(nodes)))
    current = {
        TopicPartition(random.choice("xy"), index): tuple(
            random.sample(old, random.randint(1, min(3, len(old))))
        )
        for index in range(random.randint(1, most_partitions))
    }
    return current, nodes, racks


def unevenness(items):
    return sum(count**2 for count in Counter(items).values())


def score(before, after):
    """How uneven it is, and how many of its entries are new."""
    new = sum(len(set(nodes) - set(old)) for old, nodes in zip(before, after, strict=True))
    return unevenness(node for nodes in after for node in nodes), new


def best_over_racks(choices, racks):
    crowding = {choice: unevenness(racks[node] for node in choice) for choice in choices}
    return [choice for choice, value in crowding.items() if value == min(crowding.values())]


def check_is_best(before, after, choices):
    for nodes, allowed in zip(after, choices, strict=True):
        assert sorted(nodes) in map(sorted, allowed)
    assert score(before, after) == min(score(before, other) for other in product(*choices))


def heads(assignment):
    return [replicas[:1] for replicas in assignment.values()]


def test_no_assignment_is_more_even_than_a_balanced_one_or_as_even_with_fewer_moves():
    for seed in range(400):
        random = Random(seed)
        current, nodes, racks = random_cluster(random, most_brokers=5, most_partitions=4)
        brokers = random.sample(nodes, random.randint(max(map(len, current.values())), len(nodes)))
        factor = random.choice([None, random.randint(1, len(brokers))])
        plan = balanced(current, brokers, racks, factor)

        choices = [best_over_racks(combinations(brokers, factor or len(r)), racks) for r in current.values()]
        check_is_best(current.values(), plan.values(), choices)
        check_is_best(heads(current), heads(plan), [list(zip(replicas)) for replicas in plan.values()])


def test_a_drain_moves_only_the_replicas_of_its_broker_and_as_evenly_as_can_be():
    for seed in range(400):
        random = Random(seed)
        current, nodes, racks = random_cluster(random, most_brokers=5, most_partitions=6)
        node = random.choice(random.choice(list(current.values())))
        plan = drained(current, node, nodes, racks, shrink=True)

        choices = []
        for replicas in current.values():
            others = tuple(each for each in replicas if each != node)
            replaced = [(*others, new) for new in nodes if new not in replicas and node in replicas]
            choices.append(best_over_racks(replaced or [others], racks))
        check_is_best(current.values(), plan.values(), choices)
        leaders = [list(zip(plan[p])) if old[0] == node else [old[:1]] for p, old in current.items()]
        check_is_best(heads(current), heads(plan), leaders)
        assert all(plan[p] == old for p, old in current.items() if node not in old)


def test_a_large_plan_is_even_and_leaves_nothing_for_a_second():
    for seed in range(40):
        current, nodes, racks = random_cluster(Random(seed), most_brokers=12, most_partitions=150)
        plan = balanced(current, nodes, racks)
        assert balanced(plan, nodes[::-1], racks) == plan

        load = Counter(node for replicas in plan.values() for node in replicas)
        for a, b in combinations(nodes, 2):
            assert racks[a] != racks[b] or abs(load[a] - load[b]) <= 1
        for partition, replicas in plan.items():
            assert len(set(replicas)) == len(current[partition])
            assert len({racks[node] for node in replicas}) == min(len(replicas), len(set(racks.values())))


def test_a_new_broker_gets_its_share_of_every_topic_and_nothing_else_moves():
    sizes = {"offsets": 48, "orders": 12, "audit": 4}
    current = {
        TopicPartition(topic, i): tuple((i + step) % 3 for step in range(3))
        for topic, size in sizes.items()
        for i in range(size)
    }
    plan = balanced(current, [0, 1, 2, 3], {})
    copies = Counter((p.topic, node) for p, replicas in plan.items() for node in {*replicas} - {*current[p]})
    assert copies == {("offsets", 3): 36, ("orders", 3): 9, ("audit", 3): 3}
    assert Counter(replicas[0] for replicas in plan.values()) == dict.fromkeys(range(4), 16)


def test_too_few_brokers_are_refused_and_the_last_replica_is_never_dropped():
    pair, single = {TopicPartition("orders", 0): (1, 2)}, {TopicPartition("orders", 0): (1,)}
    with pytest.raises(InvalidReplicationFactor, match="'orders' needs 3 brokers"):
        balanced(pair, [1, 2], {}, 3)
    with pytest.raises(InvalidReplicationFactor, match="--shrink"):
        drained(pair, 1, [1, 2], {})
    with pytest.raises(InvalidReplicationFactor, match=r"Add a broker\.$"):
        drained(single, 1, [1], {}, shrink=True)
