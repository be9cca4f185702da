"""Brokers that refuse, lose answers, die and lose records."""

import time
from contextlib import suppress

import pytest

from klamm import OffsetAndMetadata, TopicPartition, errors
from klamm.testing import Cluster
from tests.client.consumer.reading import KlammMember, fill, offsets, read
from tests.interop.clients.member import poll_until
from tests.support.topics import Record, committed_offsets, produce
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of

T0 = TopicPartition("t", 0)


@pytest.mark.parametrize("api", ["OffsetCommit", "OffsetFetch"])
def test_a_stale_member_epoch_is_retried_and_never_read_as_no_offset(cluster, new_consumer, api):
    fill(cluster, "t", 5)
    options = {"group_id": "g", "group_protocol": "consumer", "enable_auto_commit": False}
    first, second = new_consumer(cluster, **options), new_consumer(cluster, **options)
    first.subscribe(["t"])
    read(first, 3)
    cluster.fail_next(api, error="STALE_MEMBER_EPOCH", times=3)
    first.commit()
    first.close()

    second.subscribe(["t"])
    assert offsets(read(second, 2)) == [3, 4]


def test_passing_errors_and_lost_answers_cost_no_record(cluster, new_consumer, protocol):
    fill(cluster, "t", 5)
    group_apis = ["JoinGroup", "SyncGroup"] if protocol == "classic" else ["ConsumerGroupHeartbeat"]
    for api in (*group_apis, "OffsetFetch", "OffsetCommit"):
        cluster.fail_next(api, error="NOT_COORDINATOR")
    for api in ("ListOffsets", "Fetch"):
        cluster.fail_next(api, error="NOT_LEADER_OR_FOLLOWER")
    for api in (
        *group_apis,
        "Metadata",
        "FindCoordinator",
        "OffsetFetch",
        "OffsetCommit",
        "ListOffsets",
        "Fetch",
    ):
        cluster.drop_next_response(api)
    # Static, as a classic group waits a whole session for a member id that it gave out in a lost answer.
    with new_consumer(cluster, group_id="g", group_protocol=protocol, group_instance_id="a") as consumer:
        consumer.subscribe(["t"])
        assert offsets(read(consumer, 5)) == [0, 1, 2, 3, 4]
        cluster.fail_next("Fetch", error="FETCH_SESSION_ID_NOT_FOUND")
        wait_until(lambda: not any("Fetch" in fault for fault in cluster.unfired_faults()))
        fill(cluster, "t", 2, start=5)
        assert offsets(read(consumer, 2)) == [5, 6]
    assert committed_offsets(cluster, "g", "t") == {0: 7}


@pytest.mark.parametrize(
    ("api", "error"),
    [("Fetch", errors.TopicAuthorizationFailed), ("JoinGroup", errors.GroupAuthorizationFailed)],
)
def test_a_refusal_is_raised_by_poll_and_the_next_poll_tries_again(cluster, new_consumer, api, error):
    fill(cluster, "t", 1)
    cluster.fail_next(api, error=error)
    consumer = new_consumer(cluster, group_id="g")
    consumer.subscribe(["t"])
    with pytest.raises(error):
        consumer.poll(timeout=30)
    assert offsets(read(consumer, 1)) == [0]


def test_a_member_that_the_group_has_dropped_forgets_its_position(cluster, new_consumer, protocol):
    fill(cluster, "t", 5)
    member = KlammMember(
        new_consumer(cluster, group_id="g", group_protocol=protocol, enable_auto_commit=False), ["t"]
    )
    read(member.consumer, 1)
    member.consumer.commit()
    read(member.consumer, 4)

    if protocol == "classic":
        cluster.fail_next("Heartbeat", error="ILLEGAL_GENERATION")
    else:
        cluster.fail_next("ConsumerGroupHeartbeat", error="FENCED_MEMBER_EPOCH")
    poll_until([member], lambda: len(member.records) == 4, "the uncommitted records")

    assert (member.lost, member.revoked, offsets(member.records)) == ([0], [], [1, 2, 3, 4])


def test_heartbeats_go_on_while_the_application_is_busy(new_consumer):
    with Cluster(config={"group.min.session.timeout.ms": 100}) as cluster:
        cluster.create_topic("t", partitions=1)
        fill(cluster, "t", 2)
        with new_consumer(cluster, group_id="g", session_timeout_ms=1500) as consumer:
            consumer.subscribe(["t"])
            read(consumer, 1)
            time.sleep(2)
            consumer.commit()
        assert committed_offsets(cluster, "g", "t") == {0: 1}


def test_no_more_is_fetched_while_prefetch_bytes_are_unread(cluster, new_consumer):
    produce(cluster, "t", [Record(b"x" * 1000)] * 100, {"batch.num.messages": 1})
    consumer = new_consumer(cluster, prefetch_bytes=5000, max_partition_fetch_bytes=1)
    consumer.assign([T0])
    read(consumer, 1)
    reader = consumer._session.reader
    wait_until(lambda: not reader.has_room())
    for _ in range(20):
        consumer.end_offsets()

    assert len(reader.pieces) == 5
    assert offsets(read(consumer, 99)) == list(range(1, 100))


@pytest.fixture
def forgetful():
    """Three brokers, and a function after which "t" has lost offsets 3 to 5 and has four others from 3 on."""
    with Cluster(brokers=3) as cluster:
        config = {"unclean.leader.election.enable": True, "min.insync.replicas": 1}
        cluster.create_topic("t", partitions=1, replication_factor=3, config=config)
        old = cluster.leader("t", 0)
        followers = [node for node in cluster.node_ids if node != old]
        produce(cluster, "t", [Record(b"kept")] * 3)
        for node in followers:
            cluster.kill(node)
        produce(cluster, "t", [Record(b"lost")] * 3)

        def forget():
            cluster.kill(old)
            cluster.restart(followers[0])
            produce(cluster, "t", [Record(b"new")] * 4)

        yield cluster, forget


def test_a_truncated_log_is_noticed_though_it_has_grown_past_the_position(forgetful, new_consumer):
    cluster, forget = forgetful
    lenient, strict, behind = (
        new_consumer(cluster, auto_offset_reset=reset) for reset in ("latest", "none", "none")
    )
    for consumer, count in ((lenient, 6), (strict, 6), (behind, 1)):
        consumer.assign([T0])
        consumer.seek(T0, 0)
        read(consumer, count)
    saved = lenient._transaction_offsets()[T0]

    forget()

    assert [(record.offset, record.value) for record in read(lenient, 4)] == [
        (n, b"new") for n in range(3, 7)
    ]
    for _ in range(2):
        with pytest.raises(errors.LogTruncated, match="t-0") as caught:
            strict.poll(timeout=30)
        assert caught.value.divergent_offset == 3
    strict.seek(T0, 0)
    read(strict, 1)
    # What was fetched ahead and is gone is not handed out, and is no error.
    wait_until(lambda: behind._session.assignment.feeds[T0].failure)
    assert [record.value for record in read(behind, 6)] == [b"kept"] * 2 + [b"new"] * 4
    # The epoch in a stored offset does the same for a later reader.
    strict.seek(T0, saved)
    assert saved == OffsetAndMetadata(6, "", saved.leader_epoch)
    with pytest.raises(errors.LogTruncated):
        strict.poll(timeout=30)


def test_a_group_reads_on_while_each_broker_dies_in_turn(new_consumer, protocol):
    with Cluster(brokers=3) as cluster:
        cluster.create_topic("t", partitions=3)
        with new_consumer(cluster, group_id="g", group_protocol=protocol) as consumer:
            consumer.subscribe(["t"])
            for number, node in enumerate(cluster.node_ids):
                fill(cluster, "t", 2, partitions=3, start=2 * number)
                cluster.kill(node)
                assert sorted(offsets(read(consumer, 6))) == [2 * number] * 3 + [2 * number + 1] * 3
                consumer.commit()
                cluster.restart(node)
        assert committed_offsets(cluster, "g", "t") == {0: 6, 1: 6, 2: 6}


@pytest.mark.parametrize(("fails", "committed"), [(True, 3), (False, 4)])
def test_an_on_revoke_that_commits_skips_no_record_that_failed(cluster, new_consumer, fails, committed):
    fill(cluster, "t", 10)
    with suppress(KeyError), new_consumer(cluster, group_id="g", enable_auto_commit=False) as consumer:
        consumer.subscribe(["t"], on_revoke=lambda _: consumer.commit())
        for record in consumer:
            if record.offset == 3 and fails:
                raise KeyError
            if record.offset == 3:
                break

    assert committed_offsets(cluster, "g", "t") == {0: committed}


def test_a_loop_reads_on_once_a_damaged_batch_comes_whole(new_broker, new_consumer):
    broker = new_broker()
    with Wire(broker.address) as wire:
        wire.create_topic("t")
        for value in (b"first", b"second"):
            wire.produce("t", batch_of(value))
    (segment,) = broker.data_dir.glob("t-0/*.log")
    whole = segment.read_bytes()
    consumer = new_consumer(broker, auto_offset_reset="earliest")
    consumer.assign([T0])
    with segment.open("r+b", buffering=0) as file:
        file.write(whole.replace(b"second", b"broken"))
        records = iter(consumer)
        assert next(records).value == b"first"
        file.seek(0)
        file.write(whole)
    with pytest.raises(errors.CorruptMessage):
        next(records)
    assert next(records).value == b"second"


def test_a_member_whose_group_is_gone_joins_again(cluster, new_consumer):
    consumer, assigned = new_consumer(cluster, group_id="g", group_protocol="consumer"), []
    consumer.subscribe(["t"], on_assign=assigned.extend)
    wait_until(lambda: consumer.poll(timeout=0.05) or assigned)
    cluster.fail_next("ConsumerGroupHeartbeat", error="GROUP_ID_NOT_FOUND")
    wait_until(lambda: consumer.poll(timeout=0.05) or assigned == [T0, T0])
