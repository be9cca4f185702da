"""Classic members in a consumer group, and a group's way from one protocol to the other."""

from random import Random

import pytest

from klamm.broker.groups.classic import ClassicGroup, State
from klamm.broker.groups.consumer.group import Phase
from klamm.broker.groups.consumer.holding import LEAVING
from klamm.broker.groups.offsets import Committer
from klamm.errors import (
    CoordinatorNotAvailable,
    FencedInstanceId,
    GroupIdNotFound,
    IllegalGeneration,
    InconsistentGroupProtocol,
    RebalanceInProgress,
)
from tests.broker.groups.scenario import REBALANCE
from tests.broker.groups.world import (
    ClassicConsumer,
    World,
    classic_assignment,
    classic_subscription,
    compacted,
)

ALL = {"a0", "a1", "a2", "a3"}


def classic_group(world, *, assignment=None, owned=(), instance=None, **options):
    """Old is its one member, with all of topic "a" unless the assignment says otherwise."""
    group = world.classic()
    group.arrive("old", protocols={"range": classic_subscription(owned=owned)}, instance=instance, **options)
    group.sync("old", {"old": assignment or classic_assignment(*ALL)})
    old = ClassicConsumer(world, "old", instance=instance)
    old.epoch, old.has = group.group.generation, set(ALL)
    return old


def must_rejoin(member):
    try:
        member.beat()
    except RebalanceInProgress:
        return True
    return False


@pytest.mark.parametrize("is_eager", [False, True])
def test_a_classic_member_keeps_its_partitions_through_an_upgrade_and_hands_some_over(is_eager):
    world = World()
    old = classic_group(world)
    old.is_eager = is_eager
    batches = len(world.batches)
    new = world.join("new")
    assert (new.has, len(world.batches)) == (set(), batches + 1)
    world.commit(Committer("old", None, old.epoch, knows_member_epochs=False), a3=5)

    for _ in range(1 if is_eager else 2):
        new.beat()
        assert (new.has, must_rejoin(old)) == (set(), True)
        old.follow()
    new.beat()
    assert (len(old.has), new.has, must_rejoin(old)) == (2, ALL - old.has, False)
    assert (world.group.phase, world.offsets()) == (Phase.STABLE, {"a3": 5})


def test_what_a_cooperative_member_is_still_giving_up_is_not_handed_out_by_an_upgrade():
    world = World()
    old = classic_group(world, assignment=classic_assignment("a0", "a1"), owned=ALL)
    new = world.join("new")
    assert new.has == set()
    old.has = {"a0", "a1"}
    old.follow()
    new.beat()
    assert new.has == {"a2", "a3"}


@pytest.mark.parametrize(
    ("config", "options", "reason"),
    [
        ({"group_consumer_migration_policy": "downgrade"}, {}, "migration.policy"),
        ({"group_consumer_migration_policy": "disabled"}, {}, "migration.policy"),
        ({}, {"protocol_type": "connect"}, "not consumers"),
        ({}, {"assignment": b"\0\0\x7f"}, "cannot be read"),
        ({}, {"assignment": classic_assignment("a0", user_data=b"tasks")}, "data of its own"),
    ],
)
def test_a_group_that_cannot_be_upgraded_stays_as_it_is_until_it_is_empty(config, options, reason):
    world = World(**config)
    classic_group(world, **options)
    with pytest.raises(GroupIdNotFound, match=reason):
        world.join("new")
    assert world.group.state is State.STABLE
    world.classic().leave("old")
    assert world.join("new").has == ALL


def test_an_upgrade_that_cannot_be_written_leaves_the_classic_group():
    world = World()
    classic_group(world)
    before, world.failure = world.group, CoordinatorNotAvailable()
    with pytest.raises(CoordinatorNotAvailable):
        world.join("new")
    assert world.group is before


def test_a_static_member_changes_its_protocol_without_a_rebalance_and_fences_its_predecessor():
    world = World()
    old = classic_group(world, instance="host")
    assert world.join("new", instance="host").has == ALL
    with pytest.raises(FencedInstanceId):
        old.beat()


def test_a_classic_member_is_called_to_join_only_when_its_partitions_are_free():
    world = World()
    new, old = world.join("new"), ClassicConsumer(world, "old")
    old.follow()
    new.beat()
    assert (old.has, must_rejoin(old)) == (set(), False)
    new.follow()
    assert must_rejoin(old)
    old.follow()
    assert old.has == ALL - new.has


def test_a_classic_member_must_share_a_protocol_and_be_in_its_own_generation():
    world = World()
    old = classic_group(world)
    world.join("new")
    with pytest.raises(InconsistentGroupProtocol):
        ClassicConsumer(world, "odd").join("sticky")
    old.epoch += 1
    for request in (old.beat, old.sync, lambda: world.commit(Committer("old", None, old.epoch), a0=1)):
        with pytest.raises(IllegalGeneration):
            request()


def test_the_policy_can_keep_classic_members_out():
    world = World(group_consumer_migration_policy="disabled")
    world.join("new")
    with pytest.raises(InconsistentGroupProtocol):
        ClassicConsumer(world, "old").join()


def test_a_classic_member_that_heartbeats_but_never_joins_is_removed():
    world = World()
    old = classic_group(world)
    new = world.join("new")
    for _ in range(REBALANCE):
        assert must_rejoin(old)
        world.wait(1, beating=[new])
    assert (world.members, new.has) == (["new"], ALL)


@pytest.mark.parametrize("failover", [False, True])
def test_the_last_new_member_leaves_a_classic_group_that_rebalances(failover):
    world = World()
    old, new = world.settle(classic_group(world), world.join("new"))
    new.beat(epoch=LEAVING)
    if failover:
        world.reload()
    assert (world.group.state, world.group.generation) == (State.PREPARING, old.epoch)
    world.commit(Committer("old", None, old.epoch), a0=1)
    joined = world.classic().rejoin("old", protocols={"range": classic_subscription()})
    assert (joined.leader, joined.generation) == ("old", old.epoch + 1)


def test_a_downgrade_waits_until_no_member_would_be_in_the_wrong_generation():
    world = World()
    first, new = world.settle(classic_group(world), world.join("new"))
    second = ClassicConsumer(world, "second", is_eager=True)
    second.follow()
    new.beat(epoch=LEAVING)
    assert must_rejoin(second)
    second.follow()
    first.is_eager = True
    first.join()
    assert (world.group.state, world.group.generation) == (State.PREPARING, first.epoch)
    assert first.epoch == second.epoch


def test_classic_members_go_on_alone_in_a_consumer_group_if_it_may_not_be_downgraded():
    world = World(group_consumer_migration_policy="upgrade")
    old, new = world.settle(classic_group(world), world.join("new"))
    new.beat(epoch=LEAVING)
    for partitions in (4, 5):
        world.grow("a", partitions)
        assert must_rejoin(old)
        old.follow()
        assert len(old.has) == partitions


@pytest.mark.parametrize("ends_upgraded", [False, True])
def test_replay_finds_the_last_protocol_whichever_outdated_records_compaction_has_removed(ends_upgraded):
    world = World()
    world.commit(Committer(), a0=1)
    old = classic_group(world)
    for name in ("first", "second"):
        _, new = world.settle(old, world.join(name))
        new.beat(epoch=LEAVING)
    if ends_upgraded:
        world.join("third")
    log = world.log
    for seed in range(200):
        world.reload(compacted(log, Random(seed)))
        if ends_upgraded:
            assert world.members == ["old", "third"]
        else:
            assert isinstance(world.group, ClassicGroup)
            assert [member.id for member in world.group.members] == ["old"]
        assert world.offsets() == {"a0": 1}
