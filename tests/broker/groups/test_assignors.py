"""The uniform and range assignors, on examples and on seeded random groups."""

from random import Random

import pytest

from klamm.broker.groups.consumer.assignors import ASSIGNORS, Subscriber, assign_range, assign_uniform
from tests.broker.groups.scenario import new_topic


def topics_of(**sizes):
    return {name: new_topic(name, size) for name, size in sizes.items()}


def subscribers(subscriptions, previous=None):
    return [
        Subscriber(member, frozenset(names), None, (previous or {}).get(member, ()))
        for member, names in subscriptions.items()
    ]


def owners(assignment):
    return {partition: member for member, partitions in assignment.items() for partition in partitions}


def check_complete(assignment, subscriptions, topics):
    names = {topic.id: name for name, topic in topics.items()}
    wanted = topics.keys() & set().union(*subscriptions.values())
    expected = [(topics[name].id, index) for name in wanted for index in range(len(topics[name].partitions))]
    assert sorted(p for partitions in assignment.values() for p in partitions) == sorted(expected)
    assert all(
        names[topic_id] in subscriptions[member] for (topic_id, _), member in owners(assignment).items()
    )


def check_balanced(assignment, subscriptions, topics):
    least = {
        topic.id: min((len(assignment[m]) for m, names in subscriptions.items() if name in names), default=0)
        for name, topic in topics.items()
    }
    assert all(
        len(assignment[member]) <= least[topic_id] + 1 for (topic_id, _), member in owners(assignment).items()
    )


@pytest.mark.parametrize("name", ASSIGNORS)
def test_each_partition_goes_to_one_subscriber_and_an_unchanged_group_stays_as_it_is(name):
    for seed in range(200):
        random, assignment = Random(seed), {}
        for _ in range(4):
            topics = topics_of(**{each: random.randint(1, 20) for each in random.sample("abcdef", 5)})
            subscriptions = {
                m: random.sample("abcdef", random.randint(0, 4)) for m in random.sample("stuvwxyz", 6)
            }
            assignment = ASSIGNORS[name](subscribers(subscriptions, assignment), topics)
            check_complete(assignment, subscriptions, topics)
            if name == "uniform":
                check_balanced(assignment, subscriptions, topics)
            assert owners(ASSIGNORS[name](subscribers(subscriptions, assignment), topics)) == owners(
                assignment
            )


def test_uniform_moves_only_the_partitions_that_a_joining_member_gets_or_a_leaving_one_had():
    topics, random = topics_of(a=50, b=7, c=1), Random(0)
    members, before = ["first"], {}
    for number in range(200):
        if len(members) == 1 or random.random() < 0.6:
            members.append(changed := f"m{number}")
        else:
            members.remove(changed := random.choice(members))
        subscriptions = dict.fromkeys(members, "abc")
        after = assign_uniform(subscribers(subscriptions, before), topics)
        check_balanced(after, subscriptions, topics)
        now = owners(after)
        assert all(changed in (was, now[p]) for p, was in owners(before).items() if was != now[p])
        before = after


def test_uniform_gives_a_newcomer_some_of_each_topic():
    topics = topics_of(a=6, b=6)
    alone = assign_uniform(subscribers({"ann": "ab"}), topics)
    shared = assign_uniform(subscribers({"ann": "ab", "bob": "ab"}, alone), topics)
    assert sum(topic_id == topics["a"].id for topic_id, _ in shared["bob"]) == 3


@pytest.mark.parametrize("share", [1, 0.3])
def test_uniform_balances_hundreds_of_members_and_thousands_of_partitions(share):
    random, topics = Random(0), topics_of(**{f"t{number}": 50 for number in range(100)})
    subscriptions = {f"m{n}": {name for name in topics if random.random() < share} for n in range(500)}
    few = assign_uniform(subscribers(dict(list(subscriptions.items())[:20])), topics)
    assignment = assign_uniform(subscribers(subscriptions, few), topics)
    check_complete(assignment, subscriptions, topics)
    check_balanced(assignment, subscriptions, topics)


def test_range_gives_a_member_the_same_run_of_each_topic_of_one_size():
    topics = topics_of(a=5, b=5)
    assignment = assign_range(subscribers({"cat": "ab", "ann": "ab", "bob": "ab"}), topics)
    for member, run in {"ann": [0, 1], "bob": [2, 3], "cat": [4]}.items():
        assert assignment[member] == [(topic.id, index) for topic in topics.values() for index in run]


def test_range_keeps_a_static_members_run_whatever_its_member_id():
    def runs(*member_ids):
        members = [
            Subscriber(*each) for each in zip(member_ids, [frozenset("a")] * 3, ["x", "y", None], strict=True)
        ]
        return list(assign_range(members, topics_of(a=4)).values())

    assert runs("1", "2", "3") == runs("3", "2", "1")
