"""Each call, against Klamm and against Kafka."""

import asyncio
from contextlib import closing

import confluent_kafka
import pytest

import klamm
from klamm import OffsetAndMetadata, TopicPartition, errors
from klamm.client.link import Link
from klamm.protocol.schema import NEVER
from tests.support.transactions import RawProducer
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, now_ms


@pytest.fixture
def wire(server):
    with Wire(server.address) as wire:
        yield wire


@pytest.fixture
def first(admin, topic_name):
    """The first of a new topic's two partitions."""
    admin.create_topic(topic_name, partitions=2)
    return TopicPartition(topic_name, 0)


def failure_of(call, *args, **options):
    with pytest.raises(errors.PartialFailure) as raised:
        call(*args, **options)
    return {item: type(error) for item, error in raised.value.errors.items()}, raised.value.results


def member_of(server, topic, **config):
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": server.bootstrap_servers, "group.id": topic, "client.id": "ann", **config}
    )
    consumer.subscribe([topic])
    wait_until(lambda: consumer.poll(0.05) or consumer.assignment(), "an assignment")
    return closing(consumer)


def test_new_partitions_take_records_at_the_first_attempt(admin, wire, topic_name):
    admin.create_topic(topic_name, partitions=20)
    assert wire.produce(topic_name, batch_of(b"v"), 19).error_code == 0
    admin.create_partitions(topic_name, 40)
    assert wire.produce(topic_name, batch_of(b"v"), 39).error_code == 0


def test_a_topic_is_listed_and_described_until_it_is_deleted(admin, topic_name):
    admin.create_topic(topic_name, assignments=[[1], [1]])
    admin.create_partitions(topic_name, 3, assignments=[[1]])
    topic = admin.describe_topic(topic_name)
    assert (topic.name, len(topic.topic_id), topic.is_internal) == (topic_name, 22, False)
    assert [(p.topic_partition, p.leader, p.replicas, p.isr) for p in topic.partitions] == [
        ((topic_name, index), 1, [1], [1]) for index in range(3)
    ]
    assert topic_name in admin.list_topics()
    assert admin.describe_topics()[topic_name] == topic

    admin.delete_topic(topic_name)
    assert topic_name not in admin.list_topics()
    admin.delete_topic(topic_name, missing_ok=True)


def test_a_call_about_one_thing_raises_its_error_without_retrying(admin, first):
    missing = f"no-{first.topic}"
    for error, call in [
        (errors.TopicAlreadyExists, lambda: admin.create_topic(first.topic)),
        (errors.InvalidTopic, lambda: admin.create_topic("a b")),
        (errors.InvalidPartitions, lambda: admin.create_topic(missing, partitions=0)),
        (errors.InvalidReplicationFactor, lambda: admin.create_topic(missing, replication_factor=2)),
        (errors.InvalidConfig, lambda: admin.create_topic(missing, config={"retention.mss": 1})),
        (errors.InvalidPartitions, lambda: admin.create_partitions(first.topic, 2)),
        (errors.UnknownTopicOrPartition, lambda: admin.create_partitions(missing, 2)),
        (errors.UnknownTopicOrPartition, lambda: admin.delete_topic(missing)),
        (errors.UnknownTopicOrPartition, lambda: admin.describe_topic(missing)),
        (errors.UnknownTopicOrPartition, lambda: admin.describe_topic_config(missing)),
        (errors.UnknownTopicOrPartition, lambda: admin.alter_topic_config(missing, {"retention.ms": 1})),
        (errors.InvalidConfig, lambda: admin.alter_topic_config(first.topic, {"retention.ms": "x"})),
        (errors.GroupIdNotFound, lambda: admin.describe_group(missing)),
        (errors.GroupIdNotFound, lambda: admin.delete_group(missing)),
        (errors.TransactionalIdNotFound, lambda: admin.describe_transaction(missing)),
        (errors.TransactionalIdNotFound, lambda: admin.fence_producer(missing)),
        (errors.BrokerIdNotRegistered, lambda: admin.unregister_broker(99)),
    ]:
        with pytest.raises(error):
            call()
    admin.create_topic(first.topic, exist_ok=True)
    admin.create_topic(missing, validate_only=True)
    admin.create_partitions(first.topic, 5, validate_only=True)
    assert missing not in admin.list_topics()
    assert len(admin.describe_topic(first.topic).partitions) == 2


def test_a_call_about_several_things_reports_each(admin, first):
    beyond, missing = TopicPartition(first.topic, 2), TopicPartition(f"no-{first.topic}", 0)
    unknown = dict.fromkeys([beyond, missing], errors.UnknownTopicOrPartition)
    assert failure_of(admin.list_offsets, [beyond, first, missing]) == (unknown, {first: 0})
    assert failure_of(admin.describe_producers, [beyond, first, missing]) == (unknown, {first: []})
    assert failure_of(admin.elect_leaders, [beyond, first, missing]) == (unknown, {first: False})
    assert failure_of(admin.alter_group_offsets, first.topic, {first: 0, beyond: 0, missing: 0})[0] == unknown
    assert failure_of(admin.delete_records, {first: 1})[0] == {first: errors.OffsetOutOfRange}
    for describe in (admin.describe_topics, admin.describe_topic_configs):
        failed, found = failure_of(describe, [first.topic, missing.topic])
        assert (failed, list(found)) == ({missing.topic: errors.UnknownTopicOrPartition}, [first.topic])
    assert admin.list_offsets([]) == admin.describe_topics([]) == admin.elect_leaders([]) == {}


def test_settings_are_set_appended_reset_and_replaced(admin, topic_name):
    def has_own(expected):
        config = admin.describe_topic_config(topic_name)
        return expected == {k: e.value for k, e in config.items() if e.source == "DYNAMIC_TOPIC_CONFIG"}

    admin.create_topic(topic_name, config={"retention.ms": 5000, "cleanup.policy": ["delete"]})
    assert has_own({"retention.ms": "5000", "cleanup.policy": "delete"})
    admin.alter_topic_config(topic_name, {"segment.ms": 9000}, validate_only=True)
    changes = {"retention.ms": None, "preallocate": False}
    admin.alter_topic_config(topic_name, changes, append={"cleanup.policy": "compact"})
    wait_until(lambda: has_own({"cleanup.policy": "delete,compact", "preallocate": "false"}))
    admin.alter_topic_config(topic_name, subtract={"cleanup.policy": "delete"})
    wait_until(lambda: has_own({"cleanup.policy": "compact", "preallocate": "false"}))
    admin.alter_topic_config(topic_name, {"retention.bytes": 7}, replace=True)
    wait_until(lambda: has_own({"retention.bytes": "7"}))


@pytest.mark.parametrize("node_id", [1, None])
def test_a_running_broker_takes_settings(admin, node_id):
    rate = "leader.replication.throttled.rate"

    def value():
        entry = admin.describe_broker_config(node_id).get(rate)
        return entry and entry.source.startswith("DYNAMIC") and entry.value

    admin.alter_broker_config(node_id, {rate: 10**12})
    wait_until(lambda: value() == str(10**12))
    admin.alter_broker_config(node_id, {rate: None})
    wait_until(lambda: not value())


def test_offsets_are_found_by_position_and_time_and_records_deleted(admin, wire, first):
    start, empty = now_ms(), TopicPartition(first.topic, 1)
    for later in (0, 20, 10):
        wire.produce(first.topic, batch_of(b"v", timestamp=start + later))
    assert admin.list_offsets([first, empty]) == {first: 3, empty: 0}
    assert admin.offsets_for_times({first: start + 5, empty: start}) == {first: (1, start + 20), empty: None}
    assert admin.offsets_for_times({first: "max"}) == {first: (1, start + 20)}
    assert admin.delete_records({first: 2}) == {first: 2}
    assert admin.list_offsets([first], "earliest") == {first: 2}


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_of_either_protocol_is_described_and_guarded(admin, server, first, protocol):
    group_id = first.topic
    with member_of(server, first.topic, **{"group.protocol": protocol}):
        wait_until(lambda: admin.describe_group(group_id).state == "Stable")
        group = admin.describe_groups([group_id])[group_id]
        assert (group.type, group.protocol_type, group.coordinator) == (protocol, "consumer", 1)
        assert [(m.client_id, m.assignment) for m in group.members] == [("ann", [first, (first.topic, 1)])]
        assert admin.list_groups()[group_id] == klamm.GroupListing(group_id, protocol, "Stable", "consumer")
        assert failure_of(admin.alter_group_offsets, group_id, {first: 1})[0] == {first: errors.NonEmptyGroup}
        assert failure_of(admin.delete_group_offsets, group_id, [first])[0] == {
            first: errors.GroupSubscribedToTopic
        }
        with pytest.raises(errors.NonEmptyGroup):
            admin.delete_group(group_id)
    wait_until(lambda: admin.describe_group(group_id).state == "Empty")
    admin.delete_group(group_id)
    assert group_id not in admin.list_groups()


def test_a_static_member_is_removed(admin, server, first):
    with member_of(server, first.topic, **{"group.instance.id": "host-1"}):
        pass
    assert [m.group_instance_id for m in admin.describe_group(first.topic).members] == ["host-1"]
    failed, _ = failure_of(admin.remove_group_members, first.topic, ["host-1", "host-2"])
    assert failed == {"host-2": errors.UnknownMemberId}
    assert admin.describe_group(first.topic).members == []


def test_group_offsets_are_set_listed_and_deleted(admin, first):
    group_id, second = first.topic, TopicPartition(first.topic, 1)
    assert admin.list_group_offsets(group_id) == {}
    admin.alter_group_offsets(group_id, {first: 3, second: OffsetAndMetadata(5, "note", 0)})
    assert admin.list_group_offsets(group_id) == {first: (3, "", -1), second: (5, "note", 0)}
    admin.delete_group_offsets(group_id, [second])
    assert admin.list_group_offsets(group_id, require_stable=True) == {first: (3, "", -1)}


def test_the_cluster_and_its_disks_are_described(admin, server, wire, first):
    cluster = admin.describe_cluster()
    assert cluster.brokers == [klamm.BrokerDescription(1, *server.address, None, False)]
    assert (len(cluster.cluster_id), cluster.controller_id) == (22, 1)
    batch = batch_of(b"v")
    wire.produce(first.topic, batch)
    (directory,) = admin.describe_log_dirs()[1]
    assert klamm.ReplicaDescription(first, len(batch), 0, False) in directory.replicas
    assert directory.total_bytes >= directory.usable_bytes > 0


def test_a_reassignment_is_judged(admin, first):
    admin.alter_partition_reassignments({first: [1]})
    for target, error in [([9], errors.InvalidReplicaAssignment), (None, errors.NoReassignmentInProgress)]:
        assert failure_of(admin.alter_partition_reassignments, {first: target})[0] == {first: error}
    assert first not in admin.list_partition_reassignments()


def test_an_open_transaction_is_found_and_its_producer_fenced(admin, wire, first):
    name = first.topic
    producer = RawProducer(wire, name).start().write(name)
    assert admin.list_transactions()[name] == klamm.TransactionListing(name, producer.id, "Ongoing", 1)
    assert name not in admin.list_transactions(min_duration_ms=3_600_000)
    transaction = admin.describe_transaction(name)
    assert (transaction.partitions, transaction.timeout_ms) == ([first], 60_000)
    (writer,) = admin.describe_producers([first])[first]
    assert (writer.producer_id, writer.transaction_start_offset) == (producer.id, 0)
    assert admin.list_offsets([first], isolation_level="read_committed") == {first: 0}

    admin.fence_producer(name)
    assert admin.list_offsets([first], isolation_level="read_committed") == {first: 2}
    assert producer.end(commit=True) == errors.ProducerFenced.code


def test_a_transaction_that_may_yet_commit_is_aborted_in_one_partition_only_by_force(admin, wire, first):
    producer = RawProducer(wire, first.topic).start().write(first.topic)
    with pytest.raises(errors.InvalidTxnState, match=r"only from \[0\]"):
        admin.abort_transaction(first, 1)
    with pytest.raises(errors.InvalidTxnState, match="not hanging"):
        admin.abort_transaction(first, 0)
    admin.abort_transaction(first, 0, force=True)
    assert admin.list_offsets([first], isolation_level="read_committed") == {first: 2}
    producer.finish(commit=False)


def test_a_broker_with_only_the_versions_of_kafka_2_4_is_served(admin, topic_name, monkeypatch):
    newest = {2: 5, 3: 9, 8: 8, 9: 6, 10: 3, 15: 5, 16: 3, 19: 5, 20: 4, 32: 2, 35: 1, 42: 2}
    learn = Link._learn_versions

    async def learn_fewer(link):
        await learn(link)
        link._versions = {
            key: range(versions.start, min(versions.stop, newest.get(key, NEVER) + 1))
            for key, versions in link._versions.items()
            if key < 48
        }

    monkeypatch.setattr(Link, "_learn_versions", learn_fewer)
    first = TopicPartition(topic_name, 0)
    admin.create_topic(topic_name)
    assert admin.describe_topic(topic_name).topic_id is None
    assert [broker.node_id for broker in admin.describe_cluster().brokers] == [1]
    admin.alter_group_offsets(topic_name, {first: 1})
    assert admin.list_group_offsets(topic_name)[first].offset == 1
    assert admin.list_groups()[topic_name].state is None
    assert admin.describe_group(topic_name).state == "Empty"
    admin.delete_group(topic_name)
    with pytest.raises(errors.GroupIdNotFound):
        admin.describe_group(topic_name)
    with pytest.raises(errors.UnsupportedVersion):
        admin.describe_transaction(topic_name)
    admin.delete_topic(topic_name)


def test_async_calls_run_side_by_side(server, topic_name):
    topics = [f"{topic_name}-{number}" for number in range(3)]

    async def scenario():
        config = {"bootstrap.servers": server.bootstrap_servers, "default.api.timeout.ms": 1}
        async with klamm.AsyncAdmin.from_config(config, default_api_timeout_ms=60_000) as admin:
            await asyncio.gather(*map(admin.create_topic, topics))
            assert list(await admin.describe_topics(topics)) == topics
        with pytest.raises(errors.ClientClosed):
            await admin.list_topics()

    asyncio.run(scenario())
