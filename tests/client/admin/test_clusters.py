"""Routing and retries, on three brokers that fail."""

import inspect
import threading

import pytest

import klamm
from klamm import TopicPartition, errors
from klamm.net.address import Address
from klamm.testing import Cluster
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of

PARTITIONS = [TopicPartition("orders", index) for index in range(3)]


@pytest.fixture
def cluster():
    with Cluster(brokers=3, config={"max.request.partition.size.limit": 2}) as cluster:
        yield cluster
        assert cluster.unfired_faults() == []


@pytest.fixture
def admin(cluster):
    with klamm.Admin(cluster.bootstrap_servers, retry_backoff_ms=5) as admin:
        admin.create_topic("orders", assignments=[[1, 2], [2, 3], [3, 1]], config={"min.insync.replicas": 1})
        yield admin


def test_calls_follow_leaders_and_coordinators_through_failovers(cluster, admin):
    groups = [f"group-{number}" for number in range(6)]
    for group_id in groups:
        admin.alter_group_offsets(group_id, {PARTITIONS[0]: 7})
    assert {group.coordinator for group in admin.describe_groups(groups).values()} == {1, 2, 3}
    for node_id in cluster.node_ids:
        cluster.kill(node_id)
        assert admin.list_offsets(PARTITIONS) == dict.fromkeys(PARTITIONS, 0)
        assert list(admin.list_groups()) == groups
        for group_id in groups:
            admin.alter_group_offsets(group_id, {PARTITIONS[0]: node_id})
            assert admin.list_group_offsets(group_id)[PARTITIONS[0]].offset == node_id
        assert [b.node_id for b in admin.describe_cluster().brokers if b.is_fenced] == [node_id]
        assert set(admin.describe_log_dirs()) == {1, 2, 3} - {node_id}
        cluster.restart(node_id)


def test_the_pages_of_a_description_are_joined(admin):
    admin.create_topic("payments", partitions=4)
    described = admin.describe_topics()
    assert [p.topic_partition for p in described["orders"].partitions] == PARTITIONS
    assert len(described["payments"].partitions) == 4
    assert admin.describe_topics(["payments", "orders"]) == described


def test_leadership_goes_back_to_the_preferred_replica(cluster, admin):
    cluster.kill(1)
    with pytest.raises(errors.PartialFailure, match="orders-0: PREFERRED_LEADER_NOT_AVAILABLE"):
        admin.elect_leaders()
    cluster.restart(1)
    assert admin.elect_leaders() == dict(zip(PARTITIONS, [True, False, False], strict=True))
    assert cluster.leader("orders", 0) == 1


def test_a_partition_without_a_leader_times_out_alone_and_can_be_elected_uncleanly(cluster, admin):
    cluster.kill(2)
    cluster.kill(1)
    assert admin.describe_topic("orders").partitions[0].leader is None
    with pytest.raises(errors.PartialFailure, match="LEADER_NOT_AVAILABLE") as raised:
        admin.list_offsets(PARTITIONS, timeout=2)
    assert list(raised.value.results) == PARTITIONS[1:]
    assert isinstance(raised.value.errors[PARTITIONS[0]], errors.TimedOut)
    cluster.restart(2)
    assert admin.elect_leaders(PARTITIONS[:1], unclean=True) == {PARTITIONS[0]: True}
    assert cluster.leader("orders", 0) == 2


def test_a_move_is_listed_cancelled_and_completed_and_the_old_broker_forgotten(cluster, admin):
    first = PARTITIONS[0]
    with Wire(Address.parse(cluster.bootstrap_servers.split(",")[0])) as wire:
        wire.produce("orders", batch_of(b"v"))
    cluster.kill(3)
    admin.alter_partition_reassignments({first: [1, 3]})
    wait_until(
        lambda: admin.list_partition_reassignments() == {first: klamm.Reassignment([1, 3, 2], [3], [2])}
    )
    admin.alter_partition_reassignments({first: None} | dict.fromkeys(PARTITIONS[1:], (1, 2)))
    wait_until(lambda: not admin.list_partition_reassignments())
    admin.unregister_broker(3)
    wait_until(lambda: [broker.node_id for broker in admin.describe_cluster().brokers] == [1, 2])
    assert [p.replicas for p in admin.describe_topic("orders").partitions] == [[1, 2]] * 3


def test_a_change_whose_answer_was_lost_succeeds(cluster, admin):
    admin.alter_group_offsets("billing", {PARTITIONS[0]: 1})
    for api in ("CreateTopics", "CreatePartitions", "DeleteTopics", "DeleteGroups"):
        cluster.drop_next_response(api)
    admin.create_topic("payments")
    admin.create_partitions("payments", 2)
    admin.delete_topic("payments")
    admin.delete_group("billing")
    assert (admin.list_topics(), admin.list_groups()) == (["orders"], {})


def test_a_lost_refusal_does_not_become_a_success(cluster, admin):
    cluster.drop_next_response("CreateTopics")
    with pytest.raises(errors.TopicAlreadyExists):
        admin.create_topic("orders")


def test_passing_errors_are_retried(cluster, admin):
    cluster.fail_next("CreateTopics", error="NOT_CONTROLLER", times=2)
    cluster.fail_next("ListOffsets", error="NOT_LEADER_OR_FOLLOWER", times=4)
    cluster.fail_next("OffsetCommit", error="NOT_COORDINATOR")
    cluster.fail_next("ListGroups", error="COORDINATOR_LOAD_IN_PROGRESS")
    assert admin.list_offsets(PARTITIONS) == dict.fromkeys(PARTITIONS, 0)
    admin.create_topic("payments")
    admin.alter_group_offsets("billing", {PARTITIONS[0]: 1})
    assert list(admin.list_groups()) == ["billing"]


def test_a_listing_that_one_broker_refuses_is_not_passed_off_as_complete(cluster, admin):
    cluster.fail_next("ListGroups", error="CLUSTER_AUTHORIZATION_FAILED")
    with pytest.raises(errors.PartialFailure, match=r"1 failed.*CLUSTER_AUTHORIZATION_FAILED"):
        admin.list_groups()


def test_a_timeout_names_the_address_and_leaves_the_client_usable(cluster, admin):
    for node_id in cluster.node_ids:
        cluster.kill(node_id)
    with pytest.raises(errors.TimedOut, match=r"listing topics.*127\.0\.0\.1:\d+"):
        admin.list_topics(timeout=1.5)
    cluster.restart(1)
    assert admin.list_topics() == ["orders"]


def test_closing_ends_a_call_that_waits(cluster, admin):
    cluster.delay("DescribeConfigs", seconds=600)
    closer = threading.Thread(
        target=lambda: wait_until(lambda: not cluster.unfired_faults()) and admin.close()
    )
    closer.start()
    with pytest.raises(errors.ClientClosed):
        admin.describe_topic_config("orders")
    closer.join()


def test_an_admin_that_is_dropped_ends_its_thread(cluster):
    before = set(threading.enumerate())
    klamm.Admin(cluster.bootstrap_servers).list_topics()
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_arguments_that_would_do_something_else_are_refused(admin):
    first = PARTITIONS[0]
    for error, call in [
        (TypeError, lambda: admin.describe_topics("orders")),
        (TypeError, lambda: admin.list_offsets(first)),
        (ValueError, lambda: admin.list_offsets([first], "newest")),
        (TypeError, lambda: admin.offsets_for_times([first])),
        (ValueError, lambda: admin.offsets_for_times({first: -1})),
        (ValueError, lambda: admin.delete_records({first: -1})),
        (ValueError, lambda: admin.alter_group_offsets("billing", {first: -1})),
        (ValueError, lambda: admin.list_topics(timeout=-1)),
        (errors.ConfigError, lambda: klamm.Admin("127.0.0.1:1", request_timeout=1)),
    ]:
        with pytest.raises(error):
            call()


def test_both_faces_have_the_same_methods():
    def public(face):
        return {
            name: inspect.signature(getattr(face, name)) for name in dir(face) if not name.startswith("_")
        }

    assert public(klamm.Admin) == public(klamm.AsyncAdmin)
