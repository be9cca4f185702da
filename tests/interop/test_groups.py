"""Each client library commits, resumes and rebalances."""

import time

import pytest

from tests.interop.clients.member import HEARTBEAT_MS, poll_until, poll_until_balanced
from tests.support.topics import committed_offsets, create_topic, numbered_records, produce


def assert_each_reads_its_own_partitions(broker, topic, members, partitions, start=0):
    records = [record for p in range(partitions) for record in numbered_records(3, partition=p, start=start)]
    produce(broker, topic, records)
    poll_until(members, lambda: sum(len(member.records) for member in members) >= len(records), "all records")
    for member in members:
        received = sorted(member.records, key=lambda record: record.partition)
        assert received == [record for record in records if record.partition in member.partitions]


def test_a_new_member_resumes_where_the_last_one_committed(broker, client, group, topic_name):
    create_topic(broker, topic_name)
    produce(broker, topic_name, numbered_records(10))
    first = group.join(client)
    poll_until([first], lambda: len(first.records) == 10, "the first records")
    first.commit()
    later = numbered_records(5, start=10)
    produce(broker, topic_name, later)
    poll_until([first], lambda: len(first.records) == 15, "records that it will not commit")
    group.close(first)

    second = group.join(client)
    poll_until([second], lambda: len(second.records) >= 5, "the uncommitted records")

    assert second.records == later
    assert committed_offsets(broker, group.name, topic_name) == {0: 10}


def test_an_eager_rebalance_takes_all_partitions_and_deals_them_again(broker, client, group, topic_name):
    create_topic(broker, topic_name, partitions=4)
    first = group.join(client)
    poll_until_balanced([first], 4)

    second = group.join(client)
    poll_until_balanced([first, second], 4)

    assert set(first.revoked) == {0, 1, 2, 3}
    assert_each_reads_its_own_partitions(broker, topic_name, [first, second], 4)
    group.close(first)
    poll_until_balanced([second], 4)


@pytest.mark.parametrize("client", ["confluent", "kafka_python", "java"], indirect=True)
def test_a_cooperative_rebalance_takes_only_the_partitions_that_move(broker, client, group, topic_name):
    create_topic(broker, topic_name, partitions=4)
    first = group.join(client, cooperative=True)
    poll_until_balanced([first], 4)

    second = group.join(client, cooperative=True)
    poll_until_balanced([first, second], 4)

    assert sorted(first.revoked) == sorted(second.partitions)
    assert_each_reads_its_own_partitions(broker, topic_name, [first, second], 4)
    group.close(first)
    poll_until_balanced([second], 4)
    assert second.revoked == []


@pytest.mark.parametrize("restarted", ["leader", "follower"])
def test_a_static_member_restarts_without_a_rebalance(broker, client, group, topic_name, restarted):
    create_topic(broker, topic_name, partitions=4)
    members = {"leader": group.join(client, instance_id="leader")}
    poll_until_balanced([members["leader"]], 4)
    members["follower"] = group.join(client, instance_id="follower")
    poll_until_balanced(members.values(), 4)
    old = members.pop(restarted)
    [bystander] = members.values()
    its_partitions = set(old.partitions)
    bystander.revoked.clear()

    group.close(old)
    new = group.join(client, instance_id=restarted)
    poll_until_balanced([bystander, new], 4)
    heard_any_news = time.monotonic() + 3 * HEARTBEAT_MS / 1000
    poll_until([bystander, new], lambda: time.monotonic() > heard_any_news, "three heartbeats")

    assert new.partitions == its_partitions
    assert bystander.revoked == []
    assert_each_reads_its_own_partitions(broker, topic_name, [bystander, new], 4)


def test_all_libraries_share_one_group(broker, java, confluent, kafka_python, aiokafka, group, topic_name):
    create_topic(broker, topic_name, partitions=4)

    # They close in this order too. kafka-python rejoins by itself, and would wait for any that is left.
    members = [group.join(client) for client in (aiokafka, java, confluent, kafka_python)]
    poll_until_balanced(members, 4)

    assert_each_reads_its_own_partitions(broker, topic_name, members, 4)
