"""Groups of Klamm's consumers, under both protocols, on Klamm and on Kafka."""

from contextlib import suppress

import pytest
from confluent_kafka.admin import NewPartitions

import klamm
from klamm import OffsetAndMetadata, TopicPartition, errors
from tests.client.consumer.reading import KlammMember, fill, offsets, read
from tests.interop.clients.member import poll_until, poll_until_balanced
from tests.support.topics import admin_client, commit_offsets, committed_offsets, create_topic
from tests.support.waiting import wait_until

STYLES = {
    "eager": {},
    "cooperative": {"partition_assignment_strategy": ["cooperative-sticky"]},
    "consumer": {"group_protocol": "consumer"},
}


@pytest.fixture(params=STYLES)
def style(request):
    return request.param


@pytest.fixture
def member_of(server, topic_name, new_consumer):
    """Makes consumers in the group `topic_name`."""

    def new(**options):
        return new_consumer(server, group_id=topic_name, **options)

    return new


def poll_until_balanced_briskly(members, partitions):
    """The coordinator asks for a heartbeat every five seconds, which a test need not wait for."""

    def balanced():
        for member in members:
            session = member.consumer._session
            if membership := session.background.membership:
                session.face.soon(membership.hurry)
        owned = sorted(number for member in members for number in member.partitions)
        return owned == list(range(partitions)) and len({len(member.partitions) for member in members}) == 1

    poll_until(members, balanced, f"{len(members)} members to share {partitions} partitions")


def test_members_come_and_go_and_each_record_is_read_once(server, topic_name, member_of, style):
    create_topic(server, topic_name, partitions=4)
    fill(server, topic_name, 5, partitions=4)
    first = KlammMember(member_of(**STYLES[style]), [topic_name])
    poll_until([first], lambda: len(first.records) == 20, "the first records")

    second = KlammMember(member_of(**STYLES[style]), [topic_name])
    poll_until_balanced_briskly([first, second], 4)
    assert set(first.revoked) == ({0, 1, 2, 3} if style == "eager" else second.partitions)
    fill(server, topic_name, 5, partitions=4, start=5)
    poll_until(
        [first, second], lambda: len(first.records) >= 30 and len(second.records) >= 10, "more records"
    )
    second.poll()
    second.close()
    assert second.partitions == set()
    poll_until_balanced_briskly([first], 4)
    fill(server, topic_name, 5, partitions=4, start=10)
    poll_until([first], lambda: len(first.records) >= 50, "the last records")

    seen = sorted((record.partition, record.offset) for record in first.records + second.records)
    assert seen == [(partition, offset) for partition in range(4) for offset in range(15)]
    assert first.lost == second.lost == []


def test_a_partition_that_comes_back_starts_from_its_committed_offset(server, topic_name, member_of, style):
    """Neither the old position nor what was fetched behind it may be used again."""
    create_topic(server, topic_name, partitions=2)
    fill(server, topic_name, 10, partitions=2)
    options = STYLES[style] | {"enable_auto_commit": False}
    first = KlammMember(member_of(**options), [topic_name])
    poll_until([first], lambda: len(first.records) == 20, "all records")
    second = KlammMember(member_of(**options), [topic_name])
    poll_until_balanced_briskly([first, second], 2)
    (moved,) = second.consumer.assignment()

    with pytest.raises(errors.CommitFailed, match="not assigned"):
        first.consumer.commit({moved: 10})
    second.consumer.commit({moved: 7})
    second.close()
    first.records.clear()
    poll_until_balanced_briskly([first], 2)
    poll_until(
        [first], lambda: (moved, 9) in [(r.topic_partition, r.offset) for r in first.records], "its records"
    )

    assert [record.offset for record in first.records if record.topic_partition == moved] == [7, 8, 9]


@pytest.mark.parametrize(("ending", "committed"), [("exception", 3), ("close", 3), ("break", 4), ("stop", 4)])
def test_auto_commit_covers_only_finished_records(server, topic, member_of, ending, committed):
    fill(server, topic, 10)
    with suppress(ZeroDivisionError), member_of() as consumer:
        consumer.subscribe([topic])
        for record in consumer:
            if record.offset < 3:
                continue
            if ending == "exception":
                raise ZeroDivisionError
            if ending == "break":
                break
            getattr(consumer, ending)()

    assert committed_offsets(server, topic, topic) == {0: committed}


def test_a_polls_records_are_committed_in_the_background_once_the_next_is_asked_for(
    server, topic, member_of, protocol
):
    fill(server, topic, 10)
    consumer = member_of(auto_commit_interval_ms=10, group_protocol=protocol)
    consumer.subscribe([topic])
    read(consumer, 4)
    assert len(consumer.poll(timeout=30, max_records=3)) > 0

    wait_until(lambda: committed_offsets(server, topic, topic) == {0: 4})
    consumer.close()
    assert committed_offsets(server, topic, topic) == {0: 4}


def test_manual_commits_without_a_subscription(server, topic, member_of):
    fill(server, topic, 10)
    partition = TopicPartition(topic, 0)
    consumer = member_of(enable_auto_commit=False)
    consumer.assign([partition])
    assert consumer.committed() == {partition: None}
    read(consumer, 4)

    consumer.commit()
    assert consumer.committed() == {partition: OffsetAndMetadata(4, "", leader_epoch=0)}
    consumer.commit({partition: OffsetAndMetadata(2, "note")})
    assert consumer.committed([partition]) == {partition: (2, "note", -1)}
    with pytest.raises(errors.CommitFailed, match="does not exist"):
        consumer.commit({TopicPartition(f"no-{topic}", 0): 1})
    consumer.close()
    assert committed_offsets(server, topic, topic) == {0: 2}


def test_assign_commits_what_was_finished_in_a_partition_that_it_drops(server, topic, member_of):
    fill(server, topic, 10)
    consumer = member_of(auto_commit_interval_ms=600_000)
    consumer.assign([TopicPartition(topic, 0)])
    read(consumer, 4)
    read(consumer, 1)
    consumer.assign([])
    wait_until(lambda: committed_offsets(server, topic, topic) == {0: 4})


def test_callbacks_may_seek_and_commit_and_one_that_raises_runs_again(server, topic, member_of, protocol):
    fill(server, topic, 10)
    consumer, failures = (
        member_of(enable_auto_commit=False, group_protocol=protocol),
        [OSError("no database")],
    )

    def on_assign(partitions):
        if failures:
            raise failures.pop()
        consumer.seek(partitions[0], 6)

    consumer.subscribe([topic], on_assign=on_assign, on_revoke=lambda _: consumer.commit())
    with pytest.raises(OSError, match="no database"):
        consumer.poll(timeout=30)
    assert offsets(read(consumer, 2)) == [6, 7]
    assert offsets(read(consumer, 1)) == [8]
    consumer.unsubscribe()

    assert (consumer.assignment(), committed_offsets(server, topic, topic)) == ([], {0: 8})
    consumer.subscribe([topic])
    assert offsets(read(consumer, 2)) == [8, 9]


def test_an_application_that_stalls_loses_its_partitions_and_cannot_commit(
    server, topic, member_of, protocol
):
    fill(server, topic, 10)
    slow = KlammMember(member_of(max_poll_interval_ms=500, group_protocol=protocol), [topic])
    read(slow.consumer, 2)
    successor = KlammMember(member_of(group_protocol=protocol), [topic])
    wait_until(lambda: slow.consumer._session.background.membership.is_deposed)
    poll_until_balanced_briskly([successor], 1)
    poll_until([successor], lambda: 9 in offsets(successor.records), "the successor to read")
    successor.consumer.commit()

    with pytest.raises(errors.CommitFailed):
        slow.consumer.commit()
    assert slow.consumer.group_metadata().generation > 0, "a transaction's offsets would not be fenced"
    successor.close()
    poll_until([slow], lambda: slow.lost and slow.partitions, "the partition to be lost and to come back")

    assert (slow.lost, slow.revoked, slow.records) == ([0], [], [])
    assert committed_offsets(server, topic, topic) == {0: 10}


def test_a_static_member_restarts_without_a_rebalance(server, topic_name, member_of, style):
    create_topic(server, topic_name, partitions=2)
    ann, bob = (
        KlammMember(member_of(group_instance_id=name, **STYLES[style]), [topic_name]) for name in "ab"
    )
    poll_until_balanced_briskly([ann], 2)
    poll_until_balanced_briskly([ann, bob], 2)
    had, generation, revoked = ann.partitions, bob.consumer.group_metadata().generation, list(bob.revoked)

    ann.close()
    ann = KlammMember(member_of(group_instance_id="a", **STYLES[style]), [topic_name])
    poll_until_balanced_briskly([ann, bob], 2)

    assert (ann.partitions, bob.revoked) == (had, revoked)
    if style == "eager":
        assert ann.consumer.group_metadata().generation == generation


def test_a_fenced_static_member_stays_out(server, topic, member_of):
    old, new = (KlammMember(member_of(group_instance_id="a"), [topic]) for _ in range(2))
    poll_until_balanced([old], 1)
    poll_until_balanced([new], 1)
    for _ in range(2):
        with pytest.raises(errors.FencedInstanceId):
            old.consumer.poll(timeout=30)
    new.poll()
    assert (old.lost, new.lost) == ([0], [])


def test_a_pattern_finds_new_topics_and_partitions(server, topic_name, member_of, protocol):
    create_topic(server, f"{topic_name}-1")
    create_topic(server, f"{topic_name}-1x")
    member = KlammMember(
        member_of(metadata_max_age_ms=50, group_protocol=protocol), pattern=rf"{topic_name}-\d"
    )
    poll_until_balanced_briskly([member], 1)

    create_topic(server, f"{topic_name}-2")
    admin = admin_client(server)
    admin.create_partitions([NewPartitions(f"{topic_name}-1", 2)])[f"{topic_name}-1"].result(30)
    expected = [(f"{topic_name}-1", 0), (f"{topic_name}-1", 1), (f"{topic_name}-2", 0)]
    poll_until_balanced_briskly([member], 2)
    poll_until([member], lambda: member.consumer.assignment() == expected, "the new partitions")


def test_a_new_subscription_hands_out_nothing_more_of_the_old(server, topic, member_of, style):
    other = create_topic(server, f"other-{topic}")
    fill(server, topic, 5)
    fill(server, other, 2)
    consumer = member_of(**STYLES[style])
    consumer.subscribe([topic])
    read(consumer, 2)

    consumer.subscribe([other])

    assert [record.topic for record in read(consumer, 2)] == [other, other]
    assert committed_offsets(server, topic, topic) == {0: 2}


def test_an_aborted_transaction_rewinds_the_consumer_and_a_committed_one_moves_its_group(
    server, topic, member_of, protocol
):
    output = create_topic(server, f"out-{topic}")
    written = fill(server, topic, 4)
    consumer = member_of(enable_auto_commit=False, group_protocol=protocol)
    consumer.subscribe([topic])
    with klamm.Producer(server.bootstrap_servers, transactional_id=topic) as producer:
        for fails in (True, False, True, False):
            records = read(consumer, 2)
            with suppress(ZeroDivisionError), producer.transaction(consumer):
                for record in records:
                    producer.send(output, record.value).result(30)
                if fails:
                    raise ZeroDivisionError

    assert consumer.committed()[topic, 0].offset == 4
    checker = member_of(enable_auto_commit=False)
    checker.assign([TopicPartition(output, 0)])
    assert [record.value for record in read(checker, 4)] == [record.value for record in written]


def test_rewinding_goes_to_the_committed_offset_or_to_where_reading_began(server, topic_name, member_of):
    create_topic(server, topic_name, partitions=2)
    fill(server, topic_name, 3, partitions=2)
    commit_offsets(server, topic_name, topic_name, {0: 1})
    partitions = [TopicPartition(topic_name, number) for number in range(2)]
    consumer = member_of(enable_auto_commit=False, auto_offset_reset="latest")
    consumer.subscribe([topic_name])
    read(consumer, 2)
    assert consumer.position(partitions[1]) == 3
    fill(server, topic_name, 2, partitions=2, start=3)
    read(consumer, 4)
    assert [entry.offset for entry in consumer._transaction_offsets().values()] == [5, 5]

    consumer._rewind()

    assert [consumer.position(partition) for partition in partitions] == [1, 3]
