"""A claim about a partition counts only under the epochs that it was formed in."""

import pytest
from msgspec.structs import replace

from klamm import errors
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.changes import BrokerChanged, apply
from klamm.broker.metadata.elections import change_to
from klamm.broker.metadata.isr_changes import Claim, alter_isr
from klamm.broker.metadata.topics import NewTopic
from tests.broker.metadata.images import cluster, with_topics


def with_state(image, **fields):
    topic = image.topics["t"]
    return apply(image, change_to(topic, 0, replace(topic.partitions[0], **fields)))


def with_broker(image, node, **fields):
    return apply(image, [BrokerChanged(replace(image.brokers[node], **fields))])


BEFORE = with_state(with_topics(cluster(3), NewTopic("t", assignments=[(0, [1, 2, 3])])), isr=(1, 2))


def propose_adding_3(image):
    topic = BEFORE.topics["t"]
    claim = Claim(1, BEFORE.brokers[1].epoch, topic.id, 0, topic.partitions[0])
    return alter_isr(image, BrokerConfig(), claim, (1, 2, 3), {3: BEFORE.brokers[3].epoch})


def test_a_current_proposal_changes_the_isr_and_not_the_leader_epoch():
    (change,) = propose_adding_3(BEFORE)
    assert (change.state.isr, change.state.leader_epoch, change.state.partition_epoch) == ((1, 2, 3), 0, 2)


@pytest.mark.parametrize(
    ("image", "refusal"),
    [
        (with_state(with_state(BEFORE, leader=2), leader=1), errors.FencedLeaderEpoch),
        (with_state(BEFORE, isr=(1,)), errors.InvalidUpdateVersion),
        (with_broker(BEFORE, 1, epoch=99), errors.StaleBrokerEpoch),
        (with_broker(BEFORE, 3, fenced=True), errors.IneligibleReplica),
        (with_broker(BEFORE, 3, stopping=True), errors.IneligibleReplica),
        (with_broker(BEFORE, 3, epoch=99), errors.IneligibleReplica),
    ],
    ids=["other term", "other ISR", "leader restarted", "fenced", "stopping", "follower restarted"],
)
def test_a_proposal_is_refused_if_anything_that_it_rested_on_has_changed(image, refusal):
    with pytest.raises(refusal):
        propose_adding_3(image)
