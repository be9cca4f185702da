"""A cordoned broker gets no new replicas. tests/cli/test_cluster.py has what Kafka does alike."""

import pytest

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.changes import apply
from klamm.broker.metadata.config_edits import Edit, alter_broker
from klamm.broker.metadata.membership import unregister
from klamm.broker.metadata.placement import is_cordoned
from klamm.broker.metadata.reassignments import reassign
from klamm.broker.metadata.topics import NewTopic
from klamm.errors import InvalidReplicaAssignment, InvalidReplicationFactor, InvalidRequest
from tests.broker.metadata.images import cluster, with_topics

CONFIG = BrokerConfig(data_dir="/data")


def cordoned(image, node, text="*"):
    edits = [Edit("cordoned.log.dirs", text)]
    return apply(image, alter_broker(CONFIG, image, str(node), edits, from_scratch=False))


@pytest.mark.parametrize(("text", "expected"), [("*", {1, 2}), ("/data", {1, 2}), ("", {1, 2, 3})])
def test_new_topics_avoid_it(text, expected):
    image = with_topics(cordoned(cluster(3), 3, text), NewTopic("orders", 6, 2))
    assert {node for state in image.topics["orders"].partitions for node in state.replicas} == expected


def test_a_topic_that_needs_it_is_refused():
    with pytest.raises(InvalidReplicationFactor, match="has 2 besides 1 drained"):
        with_topics(cordoned(cluster(3), 3), NewTopic("orders", 1, 3))


def test_a_move_may_leave_it_a_replica_but_not_give_it_one():
    image = cordoned(with_topics(cluster(3), NewTopic("orders", assignments=[(0, [1, 3]), (1, [1, 2])])), 3)
    (change,) = reassign(image, CONFIG, image.topics["orders"], 0, [2, 3])
    assert change.state.target == (2, 3)
    with pytest.raises(InvalidReplicaAssignment, match="Broker 3 is drained"):
        reassign(image, CONFIG, image.topics["orders"], 1, [2, 3])


def test_a_broker_is_unregistered_only_when_empty_and_takes_its_cordon_along():
    image = cordoned(with_topics(cluster(3, fenced=[2, 3]), NewTopic("orders", assignments=[(0, [1, 2])])), 3)
    with pytest.raises(InvalidRequest, match="still holds replicas of 'orders'"):
        unregister(image, 2)
    assert is_cordoned(image, 3)
    assert not is_cordoned(apply(image, unregister(image, 3)), 3)
