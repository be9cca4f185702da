"""The classic group protocol, and the requests that administer groups."""

import pytest

from klamm.errors import FencedInstanceId, InvalidGroupId, RebalanceInProgress, UnknownMemberId
from klamm.protocol.messages import (
    delete_groups,
    describe_groups,
    find_coordinator,
    heartbeat,
    join_group,
    leave_group,
    list_groups,
    sync_group,
)
from tests.broker.groups.client import Group, agree
from tests.support.wire import records_in

MEMBERSHIP = (join_group, sync_group, heartbeat, leave_group)


def era(number, modules=MEMBERSHIP):
    """That version of each request, or its newest."""
    return {module: min(number, module.API.versions[-1]) for module in modules}


@pytest.mark.parametrize("version", find_coordinator.API.versions)
def test_find_coordinator_names_the_broker(both, version):
    def script(group):
        request = find_coordinator.FindCoordinatorRequest("g", 0, ["g", "", "😀", "g"])
        response = group.wire.call(find_coordinator.API, version, request)
        for found in response.coordinators or [response]:
            assert (found.host, found.port) == group.address
            found.port = 0
        group.note(response)

    agree(both, "g", script)


@pytest.mark.parametrize("version", find_coordinator.API.versions[1:])
def test_find_coordinator_refuses_an_unknown_type_of_key(both, version):
    request = find_coordinator.FindCoordinatorRequest("g", 9, ["g", "h"])
    agree(both, "g", lambda group: group.call(find_coordinator, request), {find_coordinator: version})


@pytest.mark.parametrize("version", join_group.API.versions)
def test_a_groups_whole_life(both, topic_name, version):
    def script(group):
        [ann] = group.settle("ann")
        group.describe()
        bob = group.member("bob", protocols={"sticky": b"s", "range": b"r"})
        bob.start_join()
        group.wait_for("PreparingRebalance", 2)
        group.describe()
        assert ann.heartbeat() == ann.sync().error_code == RebalanceInProgress.code
        ann.join()
        bob.finish_join()
        group.describe()
        bob.heartbeat()
        ann.join()
        bob.join()
        bob.start_sync()
        ann.sync({bob.id: b"all", "stranger": b"none"})
        assert bob.receive().assignment == b"all"
        bob.join()
        bob.sync()
        group.describe()
        bob.protocols = {"range": b"changed"}
        bob.start_join()
        group.wait_for("PreparingRebalance", 2)
        ann.leave()
        bob.finish_join()
        bob.protocols = {"range": b"changed before the sync"}
        bob.join()
        group.describe()
        ann.heartbeat()
        ann.leave()
        bob.leave()
        assert group.describe().group_state == "Empty"
        group.member("cat", protocol_type="connect").join()

    agree(both, topic_name, script, era(version))


@pytest.mark.parametrize("version", join_group.API.versions)
def test_bad_joins(both, topic_name, version):
    def script(group):
        stranger = group.member("stranger")
        stranger.id = "made-up"
        assert stranger.join_once().error_code == UnknownMemberId.code
        for fields in (
            {"session_timeout_ms": 5999},
            {"session_timeout_ms": 1_800_001},
            {"protocols": {}},
            {"protocol_type": ""},
        ):
            assert group.member("bad", **fields).join_once().error_code
        [ann] = group.settle("ann")
        stranger.join_once()
        for fields in (
            {"protocols": {"sticky": b""}},
            {"protocol_type": "connect"},
            {"session_timeout_ms": -1},
        ):
            for member_id in ("", ann.id):
                bad = group.member("bad", **fields)
                bad.id = member_id
                assert bad.join_once().error_code
        assert ann.heartbeat() == 0

    agree(both, topic_name, script, era(version))


@pytest.mark.parametrize("version", sync_group.API.versions)
def test_requests_of_strangers_and_of_old_generations(both, topic_name, version):
    def script(group):
        stranger = group.member("stranger")
        for stranger.id in ("", "made-up"):
            stranger.sync(), stranger.heartbeat(), stranger.leave()
        [ann] = group.settle("ann")
        for stranger.id, stranger.instance in (("", None), ("made-up", None), (ann.id, "no-host")):
            stranger.sync(), stranger.heartbeat()
        ann.sync(protocol_type="connect")
        ann.sync(protocol_name="sticky")
        for ann.generation in (-1, 0, 2):
            assert ann.sync().error_code == ann.heartbeat() != 0

    agree(both, topic_name, script, era(version))


def test_a_sync_of_version_5_must_name_its_protocol(both, topic_name):
    def script(group):
        [ann] = group.settle("ann")
        ann.sync(protocol_type=None)
        ann.sync(protocol_name=None)

    agree(both, topic_name, script)


@pytest.mark.parametrize("version", [0, 3, 9])
def test_the_empty_group_id_cannot_be_joined(both, version):
    def script(group):
        ann = group.member("ann")
        assert ann.join_once().error_code == InvalidGroupId.code
        ann.sync(), ann.heartbeat(), ann.leave()

    agree(both, "", script, era(version))


@pytest.mark.parametrize("version", range(5, 10))
def test_static_members_restart_without_a_rebalance(both, topic_name, version):
    def script(group):
        for old in group.settle("ann", "bob", static=True):
            new = group.member(old.name, instance=old.instance)
            assert new.join().generation_id == old.generation
            assert new.sync().assignment == old.name.encode()
            assert old.heartbeat() == FencedInstanceId.code
            old.join(), old.sync(), old.leave()
            assert group.describe().group_state == "Stable"

    agree(both, topic_name, script, era(version))


def test_a_static_member_that_restarts_in_a_rebalance_fences_its_parked_request(both, topic_name):
    def script(group):
        ann, bob = group.settle("ann", "bob", static=True)
        ann.start_join()
        group.wait_for("PreparingRebalance", 2)
        again = group.member("ann", instance=ann.instance)
        again.start_join()
        assert ann.finish_join().error_code == FencedInstanceId.code
        bob.join()
        again.finish_join()
        group.describe()
        again.protocols = {"range": b"changed before the sync"}
        again.start_join()
        group.wait_for("PreparingRebalance", 2)
        group.describe()

    agree(both, topic_name, script)


@pytest.mark.parametrize("version", range(3, 6))
def test_members_are_removed_in_a_batch(both, topic_name, version):
    def script(group):
        group.remove(("made-up", None), ("", "no-host"))
        ann, bob, cat = group.settle("ann", "bob", "cat", static=True)
        group.remove()
        group.remove(("", None), ("", "no-host"), (ann.id, bob.instance), (ann.id, "no-host"))
        assert group.describe().group_state == "Stable"
        group.remove(("", ann.instance), (bob.id, None), (bob.id, bob.instance))
        assert cat.join().leader == cat.id

    agree(both, topic_name, script, {leave_group: version})


def test_a_rebalance_waits_for_a_pending_member_until_it_leaves(both, topic_name):
    def script(group):
        [ann] = group.settle("ann")
        bob = group.member("bob")
        bob.join_once()
        bob.heartbeat()
        ann.start_join()
        group.wait_for("PreparingRebalance", 1)
        bob.leave()
        assert ann.finish_join().generation_id == 2

    agree(both, topic_name, script)


def test_members_that_do_not_rejoin_or_do_not_sync_in_time_are_dropped(both, topic_name):
    def script(group):
        [ann] = group.settle("ann", rebalance_timeout_ms=1000)
        bob = group.member("bob", rebalance_timeout_ms=1000)
        assert bob.join().leader == bob.id
        group.wait_for("Empty", 0)
        assert ann.heartbeat() == bob.sync().error_code == UnknownMemberId.code

    agree(both, topic_name, script)


@pytest.mark.parametrize("version", describe_groups.API.versions)
def test_groups_are_listed_described_and_deleted(both, topic_name, version):
    def look(group):
        group.describe(f"{group.id}-missing", operations=True)
        group.describe()
        for states in ([], ["Stable"], [" stable ", "EMPTY"], ["CompletingRebalance"], ["nonsense"]):
            group.listed(states)
        for types in (["classic"], ["Classic", "consumer"], ["consumer"], ["nonsense"]):
            group.listed(types=types)

    def script(group):
        look(group)
        ann = group.member("ann", instance="host")
        ann.join()
        look(group)
        ann.sync({ann.id: b"all"})
        look(group)
        assert group.delete(f"{group.id}-missing").error_code
        ann.leave()
        look(group)
        assert not group.delete(group.id).error_code
        look(group)

    agree(both, topic_name, script, era(version, (describe_groups, list_groups, delete_groups)))


def test_a_group_is_kept_in_the_same_partition(both, topic_name):
    def partitions_written(wire):
        with Group(wire.socket.getpeername(), f"{topic_name}-größe-😀") as group:
            before = [wire.list_offset("__consumer_offsets", -1, index).offset for index in range(50)]
            group.settle("ann")
            grown = [i for i in range(50) if wire.list_offset("__consumer_offsets", -1, i).offset > before[i]]
            # Other groups' sessions may end meanwhile.
            return [
                i
                for i in grown
                if any(
                    group.id.encode() in r.key
                    for r in records_in(wire.fetch("__consumer_offsets", before[i], i).records)
                )
            ]

    assert len(both.agree(partitions_written)) == 1
