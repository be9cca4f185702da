"""What one broker cannot show over the wire. tests/comparison has the rest."""

from random import Random

import pytest
from msgspec import msgpack
from msgspec.structs import replace

import klamm
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.census import Census
from klamm.broker.metadata.changes import PartitionChanged, apply
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.broker.metadata.stores.contract import MAX_ENTRY_BYTES
from klamm.broker.metadata.topics import (
    MAX_PARTITIONS_PER_REQUEST,
    Growth,
    NewTopic,
    create_topics,
    grow_topics,
)
from klamm.errors import InvalidReplicaAssignment, InvalidRequest, InvalidTopic, PolicyViolation
from klamm.protocol.messages import metadata
from tests.broker.metadata.images import after, cluster, with_topics
from tests.support.wire import Wire


def grown(image, *growth):
    return after(image, grow_topics(BrokerConfig(), image, Census(image), Random(0), [Growth(*growth)]))


def test_an_assigned_partition_is_led_by_its_first_active_replica():
    image = with_topics(cluster(3, fenced=[3]), NewTopic("orders", assignments=[(1, [1, 2]), (0, [3, 2])]))
    states = [(state.replicas, state.isr, state.leader) for state in image.topics["orders"].partitions]
    assert states == [((3, 2), (2,), 2), ((1, 2), (1, 2), 1)]


@pytest.mark.parametrize("second", [[1], [1, 1], [1, 5], [3, 4], []], ids=str)
def test_assigned_replicas_must_be_as_many_distinct_known_and_not_all_fenced(second):
    image = cluster(4, fenced=[3, 4])
    with pytest.raises(InvalidReplicaAssignment):
        with_topics(image, NewTopic("orders", assignments=[(0, [1, 2]), (1, second)]))
    with pytest.raises(InvalidReplicaAssignment):
        grown(with_topics(image, NewTopic("orders", 1, 2)), "orders", 2, [second])


def test_names_that_collide_within_one_request_do_not_both_get_in():
    image, wanted = cluster(1), [NewTopic("a.b"), NewTopic("a_b")]
    first, second = create_topics(BrokerConfig(), image, Census(image), Random(0), wanted)
    assert first[0].topic.name == "a.b"
    assert isinstance(second, InvalidTopic)


def test_a_partition_added_during_a_reassignment_gets_as_many_replicas_as_its_target():
    image = with_topics(cluster(4), NewTopic("orders", assignments=[(0, [1, 2])]))
    topic = image.topics["orders"]
    moving = replace(topic.partitions[0], replicas=(3, 4, 1, 2), original=(1, 2), target=(3, 4))
    image = grown(apply(image, [PartitionChanged(topic.id, 0, moving)]), "orders", 2)
    assert len(image.topics["orders"].partitions[1].replicas) == 2


def test_the_offsets_topic_cannot_grow_because_groups_would_lose_their_offsets():
    with pytest.raises(InvalidRequest):
        grown(with_topics(cluster(1), NewTopic(OFFSETS_TOPIC, 50)), OFFSETS_TOPIC, 51)


def test_the_most_partitions_that_a_request_may_create_fit_one_entry_of_the_log():
    image = cluster(3)
    [changes] = create_topics(
        BrokerConfig(), image, Census(image), Random(0), [NewTopic("a", MAX_PARTITIONS_PER_REQUEST, 3)]
    )
    assert len(msgpack.encode(changes)) < MAX_ENTRY_BYTES
    with pytest.raises(PolicyViolation):
        with_topics(image, NewTopic("a", MAX_PARTITIONS_PER_REQUEST), NewTopic("b", 1), NewTopic("c", -9))
    with pytest.raises(PolicyViolation):
        grown(with_topics(image, NewTopic("a", 1)), "a", MAX_PARTITIONS_PER_REQUEST + 2)


def test_the_topics_of_one_request_share_what_max_partitions_leaves():
    image, config = with_topics(cluster(1), NewTopic("old", 2)), BrokerConfig(max_partitions=5)
    outcomes = create_topics(
        config, image, Census(image), Random(0), [NewTopic("a", 2), NewTopic("b", 2), NewTopic("c", 1)]
    )
    assert [isinstance(outcome, PolicyViolation) for outcome in outcomes] == [False, True, False]


def test_a_full_cluster_takes_no_more_partitions_but_serves_groups(new_broker):
    server = new_broker(config={"max.partitions": 2, "offsets.topic.num.partitions": 1})
    with klamm.Admin(server.bootstrap_servers) as admin, Wire(server.address) as wire:
        admin.create_topic("orders", partitions=2)
        with pytest.raises(PolicyViolation, match=r"raise max\.partitions"):
            admin.create_partitions("orders", 3)
        wire.call(
            metadata.API, 12, metadata.MetadataRequest([metadata.MetadataRequestTopic(name="new")], True)
        )
        admin.alter_group_offsets("billing", {klamm.TopicPartition("orders", 0): 0})
        assert admin.list_topics(include_internal=True) == [OFFSETS_TOPIC, "orders"]
    assert "Could not create topic 'new' on first use" in server.log
