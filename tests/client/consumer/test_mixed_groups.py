"""Klamm's consumer shares a group with Java's and librdkafka's, as its leader and as a follower."""

from contextlib import closing

import pytest

from tests.client.consumer.reading import KlammMember
from tests.interop.clients.confluent import ConfluentClient
from tests.interop.clients.java import JavaClient, JavaMember, java_process
from tests.interop.clients.member import HEARTBEAT_MS, poll_until_balanced
from tests.support.topics import create_topic

JAVA_NAMES = {
    "range": "Range",
    "roundrobin": "RoundRobin",
    "sticky": "Sticky",
    "cooperative-sticky": "CooperativeSticky",
}


@pytest.fixture(scope="module")
def jvm():
    with java_process() as call:
        yield call


def share_a_group(ours, theirs, leader, assignor):
    """The first to join leads. A third member then makes it read what the other library says it owns."""
    lead, follow = (ours, theirs) if leader == "klamm" else (theirs, ours)
    with closing(lead()) as first:
        poll_until_balanced([first], 12)
        with closing(follow()) as second:
            poll_until_balanced([first, second], 12)
            with closing(follow()) as third:
                before = first.partitions, second.partitions
                poll_until_balanced([first, second, third], 12)
                if "sticky" in assignor:
                    assert first.partitions < before[0]
                    assert second.partitions < before[1]
                if assignor == "cooperative-sticky":
                    assert sorted(second.revoked) == sorted(before[1] - second.partitions)
                return [first.partitions, second.partitions, third.partitions]


@pytest.fixture
def ours(broker, topic_name, new_consumer, assignor):
    create_topic(broker, topic_name, partitions=12)
    return lambda: KlammMember(
        new_consumer(broker, group_id=topic_name, partition_assignment_strategy=[assignor]), [topic_name]
    )


@pytest.mark.parametrize("leader", ["klamm", "java"])
@pytest.mark.parametrize("assignor", JAVA_NAMES)
def test_a_group_with_java_members(broker, jvm, topic_name, ours, assignor, leader):
    config = JavaClient(broker, jvm)._consumer_config(topic_name, None) | {
        "partition.assignment.strategy": f"org.apache.kafka.clients.consumer.{JAVA_NAMES[assignor]}Assignor",
        "heartbeat.interval.ms": HEARTBEAT_MS,
    }

    shares = share_a_group(
        ours, lambda: JavaMember(jvm, jvm("join", config=config, topic=topic_name)), leader, assignor
    )

    if "sticky" not in assignor:
        step = 1 if assignor == "range" else 3
        assert all(share == {min(share) + step * n for n in range(4)} for share in shares)


@pytest.mark.parametrize("leader", ["klamm", "librdkafka"])
@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_group_with_librdkafka_members(broker, topic_name, ours, assignor, leader):
    def theirs():
        return ConfluentClient(broker).join(
            topic_name, topic_name, cooperative=assignor != "range", instance_id=None
        )

    share_a_group(ours, theirs, leader, assignor)
