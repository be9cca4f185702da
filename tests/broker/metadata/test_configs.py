import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.topic import TOPIC_SETTINGS, TopicConfig
from klamm.broker.metadata.changes import PartitionChanged, TopicConfigSet, apply
from klamm.broker.metadata.config_edits import Edit, Operation, alter_broker, alter_topic
from klamm.broker.metadata.configs import Source, describe_topic, topic_config
from klamm.broker.metadata.image import ALL_BROKERS, NO_LEADER
from klamm.broker.metadata.topics import NewTopic
from klamm.errors import InvalidConfig
from tests.broker.metadata.images import cluster, with_topics

DEFAULTS = BrokerConfig()


def orders(replicas=1):
    return with_topics(cluster(3), NewTopic("orders", assignments=[(0, range(1, replicas + 1))]))


def in_force(image, config=DEFAULTS):
    return topic_config(config, image, image.topics["orders"])


def on_topic(image, *edits):
    return apply(image, alter_topic(DEFAULTS, image, "orders", edits, from_scratch=False))


def on_broker(image, name, *edits):
    return apply(image, alter_broker(DEFAULTS, image, name, edits, from_scratch=False))


def with_state(image, **fields):
    topic = image.topics["orders"]
    return apply(image, [PartitionChanged(topic.id, 0, replace(topic.partitions[0], **fields))])


def test_a_topic_wins_over_its_broker_then_all_brokers_then_the_start_up_settings():
    config = BrokerConfig(static={"log.retention.minutes": "1"})
    image = orders()
    assert in_force(image) == TopicConfig()
    assert in_force(image, config).retention_ms == 60_000
    image = on_broker(image, ALL_BROKERS, Edit("log.retention.ms", "3"))
    assert in_force(image, config).retention_ms == 3
    image = on_broker(image, "1", Edit("log.retention.ms", "2"))
    assert in_force(image, config).retention_ms == 2
    assert in_force(image, replace(config, node_id=2)).retention_ms == 3
    image = on_topic(image, Edit("retention.ms", "1"))
    assert in_force(image, config).retention_ms == 1

    [described] = [
        d for d in describe_topic(config, image, image.topics["orders"]) if d.source is Source.TOPIC
    ]
    assert [synonym.value for synonym in described.synonyms] == ["1", "2", "3", "1", "168"]
    assert [synonym.source for synonym in described.synonyms] == list(Source)


def test_three_replicas_need_two_in_sync_unless_somebody_says_otherwise():
    assert [in_force(orders(replicas)).min_insync_replicas for replicas in (1, 2, 3)] == [1, 1, 2]
    assert in_force(orders(3), BrokerConfig(static={"min.insync.replicas": "1"})).min_insync_replicas == 1


def test_replicas_that_a_reassignment_adds_do_not_raise_the_minimum_before_it_ends():
    moving = with_state(orders(1), replicas=(1, 2, 3), original=(1,), target=(1, 2, 3))
    assert in_force(moving).min_insync_replicas == 1


@pytest.mark.parametrize(
    "lower",
    [
        lambda image: on_topic(image, Edit("min.insync.replicas", "1")),
        lambda image: on_broker(image, ALL_BROKERS, Edit("min.insync.replicas", "1")),
    ],
    ids=["topic", "all brokers"],
)
def test_a_replica_stops_being_eligible_once_a_lower_minimum_lets_the_isr_commit_without_it(lower):
    short = with_state(orders(3), isr=(1,), elr=(2,))
    assert on_topic(short, Edit("retention.ms", "1")).topics["orders"].partitions[0].elr == (2,)
    state = lower(short).topics["orders"].partitions[0]
    assert (state.elr, state.partition_epoch) == ((), 1)

    leaderless = with_state(orders(3), isr=(), leader=NO_LEADER, elr=(1, 2))
    assert lower(leaderless).topics["orders"].partitions[0].elr == (1, 2)


def test_internal_segment_bytes_replaces_the_segment_size():
    assert in_force(on_topic(orders(), Edit("internal.segment.bytes", "200"))).segment_bytes == 200


def test_a_key_from_a_newer_release_does_not_stop_a_broker():
    assert in_force(apply(orders(), [TopicConfigSet("orders", {"from.the.future": "1"})])) == TopicConfig()


def test_appending_cannot_make_a_value_too_long_to_describe():
    def append(broker):
        replicas = ",".join(f"{partition}:{broker}" for partition in range(3000))
        return Edit("leader.replication.throttled.replicas", replicas, Operation.APPEND)

    image = on_topic(orders(), append(1))
    with pytest.raises(InvalidConfig, match="longer than"):
        on_topic(image, append(2))


@given(
    st.sampled_from(list(TOPIC_SETTINGS)),
    st.one_of(
        st.text(), st.integers().map(str), st.sampled_from([" TRUE", "compact , delete", "0:1,", "1e-9"])
    ),
    st.sampled_from(Operation),
)
def test_whatever_is_accepted_can_be_described_and_written_back_unchanged(name, text, operation):
    try:
        image = on_topic(orders(), Edit(name, text, operation))
    except InvalidConfig:
        return
    described = describe_topic(DEFAULTS, image, image.topics["orders"])
    assert in_force(on_topic(orders(), *(Edit(d.setting.name, d.value) for d in described))) == in_force(
        image
    )
