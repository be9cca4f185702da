"""The Python libraries' admin clients. Java's is behind Kafka's tools, which have their own tests.

Kafka applies a change a moment after it answers, so these tests wait for what they expect to see.
"""

import asyncio
from contextlib import AsyncExitStack, closing

import aiokafka.admin
import aiokafka.admin.config_resource
import confluent_kafka
import confluent_kafka.admin
import kafka.admin
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource, OffsetSpec

from tests.interop.clients.member import poll_until_balanced
from tests.support.topics import (
    TIMEOUT,
    admin_client,
    commit_offsets,
    committed_offsets,
    create_topic,
    numbered_records,
    offset_ranges,
    produce,
)
from tests.support.waiting import wait_until


def only(futures):
    [future] = futures.values()
    return future.result(TIMEOUT)


def error_of(futures):
    with pytest.raises(confluent_kafka.KafkaException) as raised:
        only(futures)
    return raised.value.args[0].name()


@pytest.fixture
def admin(broker):
    return admin_client(broker)


def wait_for_partitions(admin, topic, count):
    """A count of 0 waits for the topic to be gone."""

    def partition_count():
        found = admin.list_topics(timeout=TIMEOUT).topics.get(topic)
        return len(found.partitions) if found else 0

    wait_until(lambda: partition_count() == count, f"{count} partitions")


def wait_for_overrides(admin, topic, expected):
    def overrides():
        entries = only(admin.describe_configs([ConfigResource("topic", topic)])).values()
        return {
            each.name: each.value
            for each in entries
            if each.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        }

    wait_until(lambda: overrides() == expected, f"the settings {expected}")


def test_confluent_kafka_creates_describes_grows_and_deletes_a_topic(broker, admin, topic_name):
    new_topic = confluent_kafka.admin.NewTopic(topic_name, 2, 1)
    only(admin.create_topics([new_topic]))
    assert error_of(admin.create_topics([new_topic])) == "TOPIC_ALREADY_EXISTS"
    only(admin.create_partitions([confluent_kafka.admin.NewPartitions(topic_name, 3)]))
    wait_for_partitions(admin, topic_name, 3)

    described = only(admin.describe_topics(confluent_kafka.TopicCollection([topic_name])))
    assert [(each.id, each.leader.port) for each in described.partitions] == [
        (p, broker.port) for p in range(3)
    ]
    cluster = admin.describe_cluster().result(TIMEOUT)
    assert [(node.host, node.port) for node in cluster.nodes] == [broker.address]

    only(admin.delete_topics([topic_name]))
    wait_for_partitions(admin, topic_name, 0)
    assert error_of(admin.delete_topics([topic_name])) == "UNKNOWN_TOPIC_OR_PART"


def test_confluent_kafka_alters_single_settings(broker, admin, topic_name):
    create_topic(broker, topic_name, config={"retention.ms": 60_000, "segment.ms": 70_000})

    def alter(*changes):
        entries = [ConfigEntry(key, value, incremental_operation=how) for how, key, value in changes]
        return admin.incremental_alter_configs(
            [ConfigResource("topic", topic_name, incremental_configs=entries)]
        )

    only(
        alter(
            (AlterConfigOpType.SET, "retention.bytes", "5000"), (AlterConfigOpType.DELETE, "segment.ms", None)
        )
    )

    assert error_of(alter((AlterConfigOpType.SET, "retention.ms", "soon"))) == "INVALID_CONFIG"
    wait_for_overrides(admin, topic_name, {"retention.ms": "60000", "retention.bytes": "5000"})


def test_confluent_kafka_deletes_records_and_lists_offsets(broker, admin, topic_name):
    create_topic(broker, topic_name)
    produce(broker, topic_name, numbered_records(10))

    deleted = only(admin.delete_records([confluent_kafka.TopicPartition(topic_name, 0, 4)]))

    assert deleted.low_watermark == 4
    partition = confluent_kafka.TopicPartition(topic_name, 0)
    specs = OffsetSpec.earliest(), OffsetSpec.max_timestamp(), OffsetSpec.latest()
    assert [only(admin.list_offsets({partition: spec})).offset for spec in specs] == [4, 9, 10]


def test_confluent_kafka_describes_a_group_and_changes_it_once_empty(
    broker, admin, confluent, group, topic_name
):
    create_topic(broker, topic_name, partitions=2)
    member = group.join(confluent)
    poll_until_balanced([member], 2)

    listed = {each.group_id: each.state.name for each in admin.list_consumer_groups().result(TIMEOUT).valid}
    assert listed[group.name] == "STABLE"
    described = only(admin.describe_consumer_groups([group.name]))
    assert described.partition_assignor == "range"
    assert [[p.partition for p in each.assignment.topic_partitions] for each in described.members] == [[0, 1]]
    assert error_of(admin.delete_consumer_groups([group.name])) == "NON_EMPTY_GROUP"

    group.close(member)
    wait_until(lambda: not only(admin.describe_consumer_groups([group.name])).members, "an empty group")
    offsets = [confluent_kafka.TopicPartition(topic_name, 1, 7)]
    only(
        admin.alter_consumer_group_offsets(
            [confluent_kafka.ConsumerGroupTopicPartitions(group.name, offsets)]
        )
    )
    found = only(
        admin.list_consumer_group_offsets([confluent_kafka.ConsumerGroupTopicPartitions(group.name)])
    )
    assert [(each.partition, each.offset) for each in found.topic_partitions] == [(1, 7)]

    only(admin.delete_consumer_groups([group.name]))
    assert committed_offsets(broker, group.name, topic_name) == {}


def test_kafka_python_manages_a_topic(broker, admin, topic_name):
    with closing(kafka.KafkaAdminClient(bootstrap_servers=broker.bootstrap_servers)) as client:
        client.create_topics({topic_name: {"configs": {"retention.ms": "60000000"}}}, wait_for_metadata=True)
        client.create_partitions({topic_name: 2})
        wait_for_partitions(admin, topic_name, 2)
        assert topic_name in client.list_topics()
        assert len(client.describe_topics([topic_name])[0]["partitions"]) == 2
        assert [(each["host"], each["port"]) for each in client.describe_cluster()["brokers"]] == [
            broker.address
        ]

        client.alter_configs([kafka.admin.ConfigResource("topic", topic_name, {"segment.ms": "70000"})])
        wait_for_overrides(admin, topic_name, {"retention.ms": "60000000", "segment.ms": "70000"})
        described = client.describe_configs([kafka.admin.ConfigResource("topic", topic_name)])
        assert described["topic"][topic_name]["segment.ms"]["value"] == "70000"

        produce(broker, topic_name, numbered_records(10))
        client.delete_records({kafka.TopicPartition(topic_name, 0): 4})
        assert offset_ranges(broker, topic_name) == [(4, 10), (0, 0)]

        client.delete_topics([topic_name])
        wait_for_partitions(admin, topic_name, 0)


def test_kafka_python_manages_a_group(broker, topic_name):
    group = create_topic(broker, topic_name, partitions=2)
    commit_offsets(broker, group, topic_name, {0: 3, 1: 5})

    with closing(kafka.KafkaAdminClient(bootstrap_servers=broker.bootstrap_servers)) as client:
        assert group in [each["group_id"] for each in client.list_groups()]
        assert client.describe_groups([group])[group]["group_state"] == "Empty"

        client.delete_group_offsets(group, [kafka.TopicPartition(topic_name, 0)])
        offsets = client.list_group_offsets({group: None})[group]
        assert {key.partition: value.offset for key, value in offsets.items()} == {1: 5}

        client.delete_groups([group])
        assert group not in [each["group_id"] for each in client.list_groups()]


def test_aiokafka_manages_a_topic_and_inspects_a_group(broker, admin, topic_name):
    def resource(settings=None):
        return aiokafka.admin.config_resource.ConfigResource("topic", topic_name, settings)

    async def manage():
        client = aiokafka.admin.AIOKafkaAdminClient(bootstrap_servers=broker.bootstrap_servers)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(client.close)
            await client.start()
            await client.create_topics(
                [aiokafka.admin.NewTopic(topic_name, 1, 1, None, {"segment.ms": "70000"})]
            )
            await client.create_partitions({topic_name: aiokafka.admin.NewPartitions(2)})
            wait_for_partitions(admin, topic_name, 2)
            assert len((await client.describe_topics([topic_name]))[0]["partitions"]) == 2

            # This is the old AlterConfigs, which drops the settings that it does not name.
            await client.alter_configs([resource({"retention.ms": "60000000"})])
            wait_for_overrides(admin, topic_name, {"retention.ms": "60000000"})
            [response] = await client.describe_configs([resource()])
            assert ("retention.ms", "60000000") in [entry[:2] for entry in response.resources[0][-1]]

            produce(broker, topic_name, numbered_records(10))
            partition = aiokafka.TopicPartition(topic_name, 0)
            assert await client.delete_records({partition: aiokafka.admin.RecordsToDelete(4)}) == {
                partition: 4
            }

            commit_offsets(broker, topic_name, topic_name, {0: 6})
            assert topic_name in [each[0] for each in await client.list_consumer_groups()]
            assert (await client.list_consumer_group_offsets(topic_name))[partition].offset == 6

            await client.delete_topics([topic_name])
            wait_for_partitions(admin, topic_name, 0)

    asyncio.run(manage())
