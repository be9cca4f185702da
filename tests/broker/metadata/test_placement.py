from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.census import Census
from klamm.broker.metadata.placement import Placer
from klamm.broker.metadata.topics import Growth, NewTopic, grow_topics
from klamm.errors import InvalidReplicationFactor
from tests.broker.metadata.images import after, cluster, with_topics

seeds = st.integers(0, 1000).map(Random)


def placer(image, random):
    return Placer(image, Census(image), random)


def assignments(image):
    return [state.replicas for topic in image.topics.values() for state in topic.partitions]


def spread(nodes, image):
    counts = Counter(nodes)
    return max(counts[node] for node in image.brokers) - min(counts[node] for node in image.brokers)


def assert_even(placed, image):
    assert spread((replicas[0] for replicas in placed), image) <= 1
    assert spread((node for replicas in placed for node in replicas), image) <= 2


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 60), seeds)
def test_a_topics_leaders_and_replicas_are_spread_evenly(size, factor, count, random):
    image, factor = cluster(size), min(factor, size)
    placed = placer(image, random).place(count, factor)
    assert [len(set(replicas)) for replicas in placed] == [factor] * count
    assert_even(placed, image)


@given(st.integers(3, 7), st.integers(1, 3), st.integers(1, 30))
def test_topics_of_one_partition_do_not_pile_up(size, factor, count):
    image = cluster(size)
    for number in range(count):
        image = with_topics(image, NewTopic(f"topic-{number}", 1, factor))
    assert_even(assignments(image), image)


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=9), st.integers(1, 4), seeds)
def test_a_partition_is_on_as_many_racks_as_it_can_be(racks, factor, random):
    factor = min(factor, len(racks))
    for replicas in placer(cluster(len(racks), racks=racks), random).place(20, factor):
        assert len({racks[node - 1] for node in replicas}) == min(factor, len(set(racks)))


@given(st.integers(3, 7), st.integers(2, 3), seeds)
def test_a_failed_brokers_leaderships_are_shared_among_all_the_others(size, factor, random):
    placed = placer(cluster(size), random).place(4 * size * (size - 1), factor)
    heirs = Counter(replicas[:2] for replicas in placed)
    assert len(heirs) == size * (size - 1)
    assert max(heirs.values()) <= 6


def test_a_new_broker_is_filled_first():
    image = with_topics(cluster(3), NewTopic("old", 9, 2))
    image = replace(image, brokers=cluster(4).brokers)
    image = with_topics(image, *(NewTopic(name, 1, 2) for name in "abc"))
    assert [image.topics[name].partitions[0].leader for name in "abc"] == [4, 4, 4]


def test_added_partitions_even_out_their_topic():
    image = with_topics(cluster(3), NewTopic("orders", assignments=[(0, [1]), (1, [1])]))
    image = after(image, grow_topics(BrokerConfig(), image, Census(image), Random(0), [Growth("orders", 6)]))
    assert sorted(assignments(image)) == [(1,), (1,), (2,), (2,), (3,), (3,)]


def test_a_fenced_broker_is_used_only_if_needed_and_then_last_and_out_of_sync():
    image = with_topics(cluster(3, fenced=[2]), NewTopic("two", 6, 2), NewTopic("three", 6, 3))
    assert {state.replicas for state in image.topics["two"].partitions} == {(1, 3), (3, 1)}
    states = {(state.replicas, state.isr, state.leader) for state in image.topics["three"].partitions}
    assert states == {((1, 3, 2), (1, 3), 1), ((3, 1, 2), (3, 1), 3)}


@pytest.mark.parametrize("image", [cluster(1), cluster(2, fenced=[1, 2])], ids=["too few", "none active"])
def test_replicas_need_enough_brokers_and_one_that_is_active(image):
    with pytest.raises(InvalidReplicationFactor):
        placer(image, Random(0)).place(1, 2)
