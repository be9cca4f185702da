from random import Random

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from klamm.broker.metadata.census import Census
from klamm.broker.metadata.changes import PartitionChanged, PartitionsAdded, TopicCreated, TopicDeleted, apply
from klamm.broker.metadata.delta import delta_between
from klamm.broker.metadata.image import NO_LEADER, Topic
from klamm.broker.metadata.topics import NewTopic
from tests.broker.metadata.images import cluster, with_topics

STATES = with_topics(cluster(3), NewTopic("model", 6, 2)).topics["model"].partitions


def any_change(image, random):
    name = random.choice(["a.b", "c", "d_e"])
    states = tuple(random.sample(STATES, random.randint(1, 3)))
    if name not in image.topics:
        return TopicCreated(Topic(name, random.randbytes(16), states, {}))
    topic = image.topics[name]
    state = random.choice([states[0], replace(states[0], leader=NO_LEADER)])
    changed = PartitionChanged(topic.id, random.randrange(len(topic.partitions)), state)
    return random.choice([TopicDeleted(name), PartitionsAdded(name, states), changed])


def sums(census):
    load = census.load
    counts = +load.leaders, +load.replicas, +load.heirs
    return census.partitions, census.without_leader, census.by_metric_name, counts


@given(st.integers(0, 1000).map(Random))
def test_sums_that_follow_the_changes_equal_a_fresh_count(random):
    image = cluster(3)
    census = Census(image)
    for _ in range(10):
        changes, step_by_step = [], image
        for _ in range(random.randint(1, 5)):
            changes.append(any_change(step_by_step, random))
            step_by_step = apply(step_by_step, changes[-1:])
        before, image = image, apply(image, changes)
        assert image == replace(step_by_step, position=image.position)
        census.follow(delta_between(before, image, changes))
        assert sums(census) == sums(Census(image))
