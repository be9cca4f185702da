"""The consumer group protocol (KIP-848), and groups that change over to it."""

import pytest

from klamm import errors
from klamm.broker.groups.coordinator import partition_for
from klamm.broker.groups.records import decode_record, encode_value
from klamm.protocol.messages import (
    consumer_group_describe,
    consumer_group_heartbeat,
    offset_commit,
    offset_fetch,
)
from klamm.protocol.messages.consumer_group_heartbeat import TopicPartitions
from tests.broker.groups.client import Group, agree
from tests.broker.groups.scenario import subscription
from tests.broker.groups.world import classic_assignment
from tests.comparison.conftest import Both, plain
from tests.support.server import KlammServer
from tests.support.waiting import wait_until
from tests.support.wire import Wire, records_in

versions = pytest.mark.parametrize("version", consumer_group_heartbeat.API.versions)


@pytest.fixture(scope="module")
def eager_broker(tmp_path_factory):
    """It assigns at once, as the tests' Kafka does, so that no answer depends on the time."""
    with KlammServer(
        tmp_path_factory.mktemp("klamm"), config={"group.consumer.assignment.interval.ms": 0}
    ) as server:
        yield server


@pytest.fixture
def both(eager_broker, kafka):
    with Wire(eager_broker.address) as ours, Wire(kafka.address) as theirs:
        yield Both(ours, theirs)


def create_topic(wire, name, partitions=4):
    """Kafka's coordinator hears of a topic a moment after its partitions are served."""
    topic_id = wire.create_topic(name, partitions)
    with Group(wire.socket.getpeername(), f"{name}-probe") as probe:
        member = probe.consumer("probe", name).join()
        wait_until(lambda: member.beat() == 0 and member.partitions, "the coordinator to know the topic")
    return topic_id


@pytest.fixture
def topic(both, topic_name):
    for wire in (both.klamm, both.kafka):
        create_topic(wire, topic_name)
    return topic_name


def look(group):
    group.listed()
    return group.describe_consumers().group_state


def stored(group):
    """The group's latest records, without what each broker chooses for itself."""
    index, offset, latest = partition_for(group.id, 50), 0, {}
    while records := [
        r
        for r in records_in(group.wire.fetch("__consumer_offsets", offset, index).records)
        if r.offset >= offset
    ]:
        latest |= {record.key: record.value for record in records}
        offset = records[-1].offset + 1
    found = []
    for key, value in sorted(latest.items()):
        if value is not None and key[2:].startswith(len(group.id).to_bytes(2) + group.id.encode()):
            decoded = decode_record(key, value)[1]
            # Kafka spells out the tagged field of a member that is not a classic one, as null.
            ours = encode_value(decoded)
            assert value in (ours, ours[:-1] + b"\1\0\1\0")
            found.append((key[1], plain(decoded, ("metadata_hash", "assignment_timestamp"))))
    return found


@versions
def test_a_groups_whole_life(both, topic, version):
    def script(group):
        ann = group.consumer("ann", topic, rack_id="north").join()
        ann.beat()
        assert (ann.partitions, look(group)) == ([0, 1, 2, 3], "Stable")
        bob = group.consumer("bob", topic, "no-such-topic").join()
        ann.beat()
        bob.beat()
        assert (ann.partitions, bob.partitions, look(group)) == ([0, 1], [], "Reconciling")
        ann.beat(topic_partitions=ann.assignment)
        look(group)
        bob.beat()
        assert (bob.partitions, look(group)) == ([2, 3], "Stable")
        group.describe_consumers("", f"{group.id}-missing", operations=True)
        group.describe()
        group.listed(["stable"], ["Consumer"])
        group.listed(types=["classic"])
        assert group.delete().error_code == errors.NonEmptyGroup.code
        ann.beat(member_epoch=-1)
        assert look(group) == "Assigning"
        bob.beat()
        bob.beat(subscribed_topic_names=[])
        bob.beat(topic_partitions=[])
        group.remove(("bob", None), ("nobody", None))
        assert look(group) == "Empty"
        assert group.delete().error_code == 0
        look(group)

    agree(both, topic, script, {consumer_group_heartbeat: version, consumer_group_describe: version})


@versions
def test_a_bad_heartbeat_gets_the_same_error(both, topic, version):
    def script(group):
        ann = group.consumer("ann", topic)
        for fields in [
            {"group_id": " "},
            {"instance_id": ""},
            {"rack_id": ""},
            {"rebalance_timeout_ms": -1},
            {"subscribed_topic_names": None},
            {"topic_partitions": None},
            {"topic_partitions": [TopicPartitions(b"t" * 16, [0])]},
            {"server_assignor": "sticky"},
            {"member_epoch": 1, "member_id": ""},
            {"member_id": ""} if version else {"member_epoch": -1, "member_id": ""},
            *({"member_epoch": epoch} for epoch in (1, -1, -2, -3)),
        ]:
            assert ann.report(**fields), fields
        ann.join()
        for epoch in (ann.epoch, -1):
            assert ann.beat(member_id="bob", member_epoch=epoch) == errors.UnknownMemberId.code
        assert ann.beat(instance_id="host") == errors.UnknownMemberId.code

    agree(both, topic, script, {consumer_group_heartbeat: version})


def test_version_0_gives_a_member_its_id(both, topic):
    def scenario(wire):
        request = consumer_group_heartbeat.ConsumerGroupHeartbeatRequest(
            topic, rebalance_timeout_ms=1000, subscribed_topic_names=[topic], topic_partitions=[]
        )
        response = wire.call(consumer_group_heartbeat.API, 0, request)
        return response, bool(response.member_id)

    assert both.agree(scenario, ignore=("member_id",))[1]


def test_only_the_current_epoch_and_the_previous_one_are_accepted(both, topic):
    def script(group):
        ann = group.consumer("ann", topic).join()
        first, everything = ann.epoch, ann.assignment
        group.consumer("bob", topic).join()
        ann.beat()
        ann.report()
        fenced = errors.FencedMemberEpoch.code
        assert ann.beat(member_epoch=first) == ann.beat(member_epoch=ann.epoch + 1) == fenced
        assert ann.report(member_epoch=first, topic_partitions=everything) == fenced
        assert ann.report(member_epoch=first - 1) == fenced
        assert ann.report(member_epoch=first) == 0
        assert ann.join().partitions == [0, 1]

    agree(both, topic, script)


def test_static_members(both, topic):
    def script(group):
        old, new = (group.consumer(name, topic, instance_id="host") for name in ("old", "new"))
        old.join()
        assert new.report() == errors.UnreleasedInstanceId.code
        epoch = old.epoch
        old.report(member_epoch=-2)
        look(group)
        assert old.report(member_epoch=epoch) == errors.FencedMemberEpoch.code
        assert (new.join().epoch, new.partitions) == (epoch, [0, 1, 2, 3])
        assert old.report(member_epoch=epoch) == old.report(member_epoch=-1) == errors.FencedInstanceId.code
        group.transcript.append(stored(group))
        group.remove(("old", "host"), ("", "other"))
        group.remove(("", "host"))
        assert look(group) == "Empty"

    agree(both, topic, script)


def test_patterns_match_whole_names(both, topic):
    def scenario(wire):
        with Group(wire.socket.getpeername(), topic) as group:
            refusal = group.consumer("ann", subscribed_topic_regex="[").report()
            for name in (f"{topic}-7", f"{topic}-7x"):
                create_topic(wire, name, 2)
            ann = group.consumer("ann", subscribed_topic_regex=rf"{topic}-\d+").join()
            # Kafka matches in the background.
            wait_until(lambda: ann.report() == 0 and ann.partitions, "the pattern to be matched")
            return refusal, group.describe_consumers().members

    refusal, [member] = both.agree(scenario, ignore=("member_epoch",))
    assert refusal == errors.InvalidRegularExpression.code
    assert [each.topic_name for each in member.assignment.topic_partitions] == [f"{topic}-7"]


@pytest.mark.parametrize("version", [8, 9])
def test_offsets_are_guarded_by_the_epoch_in_which_a_partition_was_assigned(both, topic, version):
    def script(group):
        def fetch(member_id, epoch):
            asked = offset_fetch.OffsetFetchRequestGroup(group.id, member_id, epoch, None)
            return (
                group.call(offset_fetch, offset_fetch.OffsetFetchRequest(groups=[asked])).groups[0].error_code
            )

        group.commit({topic: {3: 1}})
        ann = group.consumer("ann", topic).join()
        first = ann.epoch
        bob = group.consumer("bob", topic).join()
        ann.beat()
        ann.commit({topic: {2: 2}})
        ann.report()
        bob.beat()
        kept, moved = ann.commit({topic: {0: 3}}, first), ann.commit({topic: {1: 3, 2: 3}}, first)
        if version >= 9:
            assert (kept, moved) == ([0], [errors.StaleMemberEpoch.code] * 2)
        bob.commit({topic: {2: 4}}, first)
        ann.commit({topic: {0: 5}}, ann.epoch + 1)
        assert group.commit({topic: {0: 6}}) == [errors.UnknownMemberId.code]
        codes = [
            fetch("ann", ann.epoch),
            fetch(None, -1),
            fetch("ann", first),
            fetch("cat", first),
            fetch("", -1),
        ]
        assert codes[:3] == [0, 0, errors.StaleMemberEpoch.code]
        group.delete_offsets({topic: [0]})
        for member in (ann, bob):
            member.beat(member_epoch=-1)
        group.delete_offsets({topic: [3]})
        assert group.commit({topic: {1: 7}}) == [0]
        group.fetch()

    agree(both, topic, script, {offset_commit: version, offset_fetch: 9})


def test_a_classic_group_is_upgraded_and_downgraded(both, topic):
    def script(group):
        old = group.member(
            "old", instance="host", protocols={"range": subscription(topic), "other": subscription()}
        )
        old.join()
        old.sync({old.id: classic_assignment(*(f"{topic}{index}" for index in range(4)))})
        assert group.describe_consumers().error_code == errors.GroupIdNotFound.code
        new = group.consumer("zoe", topic)
        assert new.report(member_epoch=1) == errors.GroupIdNotFound.code
        new.join()
        look(group)
        group.transcript.append(stored(group))
        assert old.heartbeat() == old.sync().error_code == errors.RebalanceInProgress.code
        assert old.commit({group.wire.describe(topic).topic_id: {0: 5}}) == [0]
        old.join()
        old.sync(protocol_name="other")
        old.sync()
        new.beat()
        assert (old.heartbeat(), new.partitions, look(group)) == (0, [2, 3], "Stable")
        assert group.member("odd", protocols={"odd": subscription(topic)}).join_once().error_code

        new.beat(member_epoch=-1)
        assert (old.heartbeat(), group.listed()[0].group_type) == (errors.RebalanceInProgress.code, "classic")
        assert old.join().leader == old.id
        assert group.fetch() == [5]

    agree(both, topic, script)


def test_an_empty_group_takes_the_protocol_of_whoever_joins(both, topic):
    def script(group):
        [ann] = group.settle("ann")
        ann.commit({group.wire.describe(topic).topic_id: {0: 5}})
        ann.leave()
        group.consumer("bob", topic).join().beat(member_epoch=-1)
        look(group)
        group.settle("cat")
        group.listed()
        assert group.fetch() == [5]

    agree(both, topic, script)
