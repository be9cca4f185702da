"""The Java client and confluent-kafka with group.protocol=consumer (KIP-848)."""

import time
from contextlib import suppress

import pytest
from confluent_kafka import ConsumerGroupType, KafkaException, Producer
from confluent_kafka.admin import NewPartitions

from tests.broker.groups.client import Group
from tests.interop.clients.child import Refused
from tests.interop.clients.confluent import ConfluentClient
from tests.interop.clients.java import JavaClient
from tests.interop.clients.member import HEARTBEAT_MS, poll_until, poll_until_balanced
from tests.interop.test_groups import assert_each_reads_its_own_partitions
from tests.support.kafka import KafkaServer, run_tool
from tests.support.server import KlammServer
from tests.support.topics import (
    TIMEOUT,
    admin_client,
    client_config,
    committed_offsets,
    create_topic,
    numbered_records,
    produce,
)

# Under this protocol the broker sets the pace.
QUICK = {
    "group.consumer.heartbeat.interval.ms": HEARTBEAT_MS,
    "group.consumer.min.heartbeat.interval.ms": HEARTBEAT_MS,
    "group.consumer.assignment.interval.ms": HEARTBEAT_MS,
}


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    server_class = KafkaServer if request.config.getoption("--broker") == "kafka" else KlammServer
    with server_class(tmp_path_factory.mktemp("consumer-groups"), config=QUICK) as server:
        yield server


@pytest.fixture(params=["confluent", "java"])
def client(request, server):
    if request.param == "confluent":
        return ConfluentClient(server)
    return JavaClient(server, request.getfixturevalue("java").call)


@pytest.fixture
def join(client, group):
    """Adds a member that subscribes to the group's topic, unless it is given a pattern."""

    def join(**options):
        topic = None if "pattern" in options else group.name
        group.members.append(client.join_consumer_group(group.name, topic=topic, **options))
        return group.members[-1]

    return join


def describe(server, group):
    admin = admin_client(server)
    return admin.describe_consumer_groups([group.name])[group.name].result(TIMEOUT)


def poll_for_heartbeats(members):
    heard_any_news = time.monotonic() + 4 * HEARTBEAT_MS / 1000
    poll_until(members, lambda: time.monotonic() > heard_any_news, "four heartbeats")


def test_only_the_partitions_that_move_are_taken_and_their_next_owner_resumes(
    server, group, join, topic_name
):
    create_topic(server, topic_name, partitions=4)
    first = join()
    poll_until_balanced([first], 4)
    second = join()
    poll_until_balanced([first, second], 4)
    assert sorted(first.revoked) == sorted(second.partitions)
    assert_each_reads_its_own_partitions(server, topic_name, [first, second], 4)

    second.commit()
    unfinished = first.records
    group.close(first)
    second.records = []
    poll_until([second], lambda: len(second.records) >= len(unfinished), "the uncommitted records")
    assert (sorted(second.records), second.revoked) == (sorted(unfinished), [])


def test_a_pattern_finds_topics_that_are_created_and_grown(server, join, topic_name):
    create_topic(server, f"{topic_name}-other", partitions=9)
    member = join(pattern=rf"{topic_name}-\d+")
    poll_for_heartbeats([member])
    topic = create_topic(server, f"{topic_name}-1")
    poll_until_balanced([member], 1)
    admin = admin_client(server)
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result(TIMEOUT)
    poll_until_balanced([member], 2)
    assert_each_reads_its_own_partitions(server, topic, [member], 2)


def test_a_static_member_restarts_without_a_rebalance(server, group, join, topic_name):
    create_topic(server, topic_name, partitions=4)
    bystander, old = join(), join(instance_id="host")
    poll_until_balanced([bystander, old], 4)
    its_partitions, the_others = old.partitions, bystander.partitions
    bystander.revoked.clear()

    group.close(old)
    poll_for_heartbeats([bystander])
    assert bystander.partitions == the_others
    new = join(instance_id="host")
    poll_until_balanced([bystander, new], 4)
    assert (new.partitions, bystander.revoked) == (its_partitions, [])


def test_members_keep_their_partitions_and_offsets_when_the_coordinator_is_killed(
    server, group, join, topic_name
):
    create_topic(server, topic_name, partitions=4)
    members = [join(), join()]
    poll_until_balanced(members, 4)
    assert_each_reads_its_own_partitions(server, topic_name, members, 4)
    for member in members:
        member.commit()
        member.revoked.clear()

    server.kill()
    server.start()
    Group(server.address, group.name).close()  # It waits for the coordinator.
    assert committed_offsets(server, group.name, topic_name) == dict.fromkeys(range(4), 3)
    for member in members:
        member.records.clear()
    assert_each_reads_its_own_partitions(server, topic_name, members, 4, start=3)
    group.close(members.pop())
    poll_until_balanced(members, 4)
    assert members[0].revoked == []


class Load:
    """Polled like a member, it sends a record to each partition every time, up to a limit."""

    LIMIT = 5000

    def __init__(self, server, topic):
        self.topic = topic
        self.producer = Producer(client_config(server))
        self.rounds = 0

    def poll(self):
        if self.rounds < self.LIMIT:
            self.rounds += 1
            for partition in range(4):
                self.producer.produce(self.topic, b"v", partition=partition)


class Committing:
    """Polled like a member, it makes one commit what it has read. A rebalance may refuse a commit."""

    def __init__(self, member):
        self.member = member

    def poll(self):
        self.member.poll()
        with suppress(KafkaException, Refused):
            self.member.commit()


@pytest.mark.parametrize("cooperative", [False, True], ids=["eager", "cooperative"])
def test_a_classic_group_is_upgraded_and_downgraded_under_load_and_no_record_is_lost(
    server, client, group, join, topic_name, cooperative
):
    create_topic(server, topic_name, partitions=4)
    load, everyone = Load(server, topic_name), []

    def run_until(condition, what):
        poll_until([load, *map(Committing, group.members)], condition, what)

    def settle(group_type):
        everyone.extend(member for member in group.members if member not in everyone)
        counts = {member: len(member.records) for member in group.members}

        def is_settled():
            owned = sorted(partition for member in group.members for partition in member.partitions)
            all_read = all(member.partitions and len(member.records) > n for member, n in counts.items())
            return owned == [0, 1, 2, 3] and all_read

        run_until(is_settled, f"{len(group.members)} members to read")
        assert describe(server, group).type == group_type

    old = group.join(client, cooperative=cooperative)
    settle(ConsumerGroupType.CLASSIC)
    new = join()
    settle(ConsumerGroupType.CONSUMER)
    group.close(old)
    settle(ConsumerGroupType.CONSUMER)
    group.join(client, cooperative=cooperative)
    settle(ConsumerGroupType.CONSUMER)
    group.close(new)
    settle(ConsumerGroupType.CLASSIC)

    assert load.producer.flush(TIMEOUT) == 0
    sent = {(partition, offset) for partition in range(4) for offset in range(load.rounds)}

    def read():
        return {(record.partition, record.offset) for member in everyone for record in member.records}

    poll_until(group.members, lambda: read() == sent, "every record")


@pytest.mark.parametrize("client", ["confluent"], indirect=True)
def test_kafkas_group_tool_lists_and_describes_a_consumer_group(server, group, join, topic_name):
    def rows(*args):
        tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
        output = run_tool(tool, "--bootstrap-server", server.bootstrap_servers, *args).stdout
        return [line.split() for line in output.splitlines() if line.startswith(group.name)]

    create_topic(server, topic_name)
    produce(server, topic_name, numbered_records(4))
    member = join()
    poll_until([member], lambda: len(member.records) == 4, "the member to read")
    member.commit()
    produce(server, topic_name, numbered_records(6, start=4))

    assert rows("--list", "--type", "consumer", "--state") == [[group.name, "Consumer", "Stable"]]
    [row] = rows("--describe", "--group", group.name)
    assert row[1:6] == [topic_name, "0", "4", "10", "6"]  # Partition, committed, end, lag.
    assert row[7:] == ["/127.0.0.1", "rdkafka"]
