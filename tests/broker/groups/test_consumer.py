"""Groups under the consumer protocol, as scenarios."""

import itertools

import pytest

from klamm.broker.groups.consumer.group import Phase, Reply
from klamm.broker.groups.consumer.holding import AWAY, LEAVING
from klamm.broker.groups.offsets import Committer
from klamm.errors import (
    CoordinatorNotAvailable,
    FencedInstanceId,
    FencedMemberEpoch,
    GroupIdNotFound,
    GroupMaxSizeReached,
    GroupSubscribedToTopic,
    InvalidRegularExpression,
    InvalidRequest,
    NonEmptyGroup,
    StaleMemberEpoch,
    UnknownMemberId,
    UnreleasedInstanceId,
)
from tests.broker.groups.scenario import REBALANCE, SESSION
from tests.broker.groups.world import DAY, World

ALL = {"a0", "a1", "a2", "a3"}


@pytest.fixture
def world():
    return World()


def test_a_settled_members_heartbeat_writes_nothing_and_repeats_nothing(world):
    ann = world.join("ann")
    assert (ann.has, world.group.phase, len(world.batches)) == (ALL, Phase.STABLE, 1)
    assert ann.beat() == Reply(ann.epoch, None)
    assert len(world.batches) == 1


def test_a_partition_goes_to_its_new_owner_only_after_the_old_one_confirms_that_it_let_go(world):
    ann, bob = world.join("ann"), world.join("bob")
    epoch = ann.epoch
    for report in ({}, {"owned": ann.owned}):
        ann.beat(**report)
        bob.beat()
        assert (ann.epoch, len(ann.told), bob.has, world.group.phase) == (epoch, 2, set(), Phase.RECONCILING)
    ann.follow()
    bob.beat()
    assert (ann.epoch, bob.has, world.group.phase) == (bob.epoch, ALL - ann.has, Phase.STABLE)


def test_a_partition_stays_with_its_old_owner_when_the_target_changes_again_in_mid_revocation(world):
    ann, bob = world.join("ann"), world.join("bob")
    ann.beat()
    bob.beat(epoch=LEAVING)
    cat, dan = world.join("cat"), world.join("dan")
    for member in (ann, cat, dan):
        member.beat()
    assert (ann.has, cat.has, dan.has) == (ALL, set(), set())
    world.settle(ann, cat, dan)
    assert sorted(len(member.has) for member in (ann, cat, dan)) == [1, 1, 2]


def test_a_member_gets_back_what_it_gave_up_for_one_that_has_left(world):
    ann, bob = world.join("ann"), world.join("bob")
    ann.beat()
    bob.beat(epoch=LEAVING)
    ann.follow()
    assert (ann.has, world.group.phase) == (ALL, Phase.STABLE)


def test_the_previous_epoch_is_accepted_from_a_member_that_owns_nothing_beyond_its_assignment(world):
    ann, bob = world.join("ann"), world.join("bob")
    ann.beat()
    ann.let_go()
    lost = ann.send(owned=ann.owned)
    assert lost.epoch == bob.epoch > ann.epoch
    for owned in (None, world.ids(ALL)):
        with pytest.raises(FencedMemberEpoch):
            ann.send(owned=owned)
    assert ann.follow() == Reply(lost.epoch, sorted(ann.owned))


@pytest.mark.parametrize("difference", [-2, 1])
def test_any_other_epoch_is_fenced_and_the_member_can_join_again(world, difference):
    ann = world.join("ann")
    for partitions in (5, 6):
        world.grow("a", partitions)
        ann.follow()
    with pytest.raises(FencedMemberEpoch):
        ann.send(epoch=ann.epoch + difference, owned=frozenset())
    ann.join()
    assert len(ann.has) == 6


def test_only_joining_makes_a_group_or_a_member(world):
    with pytest.raises(InvalidRegularExpression):
        world.join("ann", pattern="(")
    assert (world.group, world.log) == (None, [])
    ann = world.join("ann")
    with pytest.raises(UnknownMemberId):
        ann.send(member_id="bob")
    world.reload([])
    with pytest.raises(GroupIdNotFound):
        ann.beat()


def test_a_full_group_takes_no_new_member_but_a_static_ones_successor():
    world = World(group_consumer_max_size=1)
    ann = world.join("ann", instance="host")
    with pytest.raises(GroupMaxSizeReached):
        world.join("bob")
    ann.beat(epoch=AWAY)
    assert world.join("cat", instance="host").has == ALL


def test_a_silent_member_is_removed_when_its_session_ends(world):
    ann, _ = world.settle(world.join("ann"), world.join("bob"))
    world.wait(SESSION - 1, beating=[ann])
    assert world.members == ["ann", "bob"]
    world.wait(1, beating=[ann])
    assert (world.members, ann.has) == (["ann"], ALL)


@pytest.mark.parametrize("failover", [False, True])
def test_a_member_that_does_not_let_go_is_removed_after_its_rebalance_timeout(world, failover):
    ann, bob = world.join("ann"), world.join("bob")
    ann.beat()
    if failover:
        world.reload()
    world.wait(REBALANCE - 1, beating=[ann, bob])
    assert bob.has == set()
    world.wait(1, beating=[bob])
    assert (world.members, bob.has) == (["bob"], ALL)


def test_members_that_fall_silent_together_are_removed_in_batches_that_fit_the_log(world):
    for number in range(50):
        world.join(str(number).ljust(10_000))
    world.batches.clear()
    world.wait(SESSION)
    assert world.members == []
    assert max(sum(len(key) for key, _ in batch) for batch in world.batches) < 100_000


def test_a_member_that_let_go_in_time_stays(world):
    members = world.settle(world.join("ann"), world.join("bob"))
    world.wait(2 * REBALANCE, beating=members)
    assert world.members == ["ann", "bob"]


def test_members_that_join_within_the_assignment_interval_share_one_assignment():
    world = World(group_consumer_assignment_interval_ms=1000)
    members = world.settle(*[world.join(name) for name in ("ann", "bob", "cat", "dan")])
    assert (members[0].has, world.group.phase) == (ALL, Phase.ASSIGNING)
    world.wait(1)
    world.settle(*members)
    assert [len(member.has) for member in members] == [1] * 4


def test_a_member_loses_a_topic_that_it_unsubscribes_from_without_waiting_for_the_next_assignment():
    world = World(group_consumer_assignment_interval_ms=1000)
    world.create("b", 1)
    ann = world.join("ann", "ab")
    ann.beat(topic_names=["b"])
    assert world.names(ann.told) == {"b0"}


def test_the_assignor_is_the_one_that_most_members_ask_for(world):
    world.create("b", 4)
    ann, bob = world.settle(world.join("ann", "ab"), world.join("bob", "ab"))
    assert world.group.planner.assignor == "uniform"
    bob.beat(assignor="range")
    world.settle(ann, bob)
    assert (world.group.planner.assignor, ann.has) == ("range", {"a0", "a1", "b0", "b1"})


# Static members


def test_leaving_with_epoch_minus_two_reserves_the_partitions_for_a_successor(world):
    ann, old = world.settle(world.join("ann"), world.join("old", instance="host"))
    epoch, its_partitions = ann.epoch, old.has
    old.send(epoch=AWAY)
    world.reload()
    world.wait(SESSION - 1, beating=[ann])
    new = world.join("new", instance="host")
    world.wait(SESSION, beating=[ann, new])
    assert (ann.epoch, new.epoch, new.has, world.members) == (epoch, epoch, its_partitions, ["ann", "new"])
    with pytest.raises(FencedInstanceId):
        old.beat()


def test_an_instance_id_that_is_still_in_use_cannot_be_claimed(world):
    old = world.join("old", instance="host")
    with pytest.raises(UnreleasedInstanceId):
        world.join("new", instance="host")
    old.join()
    assert old.has == ALL


def test_a_successor_cannot_take_another_members_id(world):
    _, old = world.join("ann"), world.join("old", instance="host")
    old.send(epoch=AWAY)
    with pytest.raises(InvalidRequest):
        world.join("ann", instance="host")


def test_a_static_member_that_stays_away_loses_its_partitions_with_its_session(world):
    ann, bob = world.settle(world.join("ann"), world.join("bob", instance="host"))
    bob.send(epoch=AWAY)
    world.wait(SESSION, beating=[ann])
    assert ann.has == ALL


# Topics


@pytest.mark.parametrize("subscription", [{"topics": "b"}, {"topics": "", "pattern": "[b-c]"}])
@pytest.mark.parametrize("failover", [False, True])
def test_the_assignment_follows_a_topic_that_is_created_grown_recreated_and_deleted(
    world, subscription, failover
):
    ann = world.join("ann", **subscription)

    def after(change, *arguments):
        change(*arguments)
        if failover:
            world.reload()
        world.settle(ann)
        return ann.has

    assert after(world.create, "b", 1) == {"b0"}
    assert after(world.grow, "b", 2) == {"b0", "b1"}
    assert after(world.create, "b", 2) == {"b0", "b1"}
    epoch = ann.epoch
    assert (after(world.create, "bb", 1), ann.epoch) == ({"b0", "b1"}, epoch)
    assert after(world.delete, "b") == set()


def test_a_pattern_adds_to_the_names_and_its_record_goes_with_its_last_member(world):
    world.create("b", 1)
    ann = world.join("ann", pattern="b|c")
    assert ann.has == ALL | {"b0"}
    with pytest.raises(InvalidRegularExpression, match="RE2 cannot read"):
        ann.beat(pattern=r"(a)\1")
    ann.beat()
    assert world.names(ann.told) == ALL | {"b0"}
    ann.beat(pattern="")
    world.reload()
    assert (world.names(ann.told), world.group.state.matches) == (ALL, {})


# Offsets


def test_a_commit_that_an_epoch_overtook_counts_for_partitions_held_since_before(world):
    ann = world.join("ann")
    in_flight = ann.committer
    world.grow("a", 5)
    ann.beat()
    world.reload()
    world.commit(in_flight, a0=7)
    for who, offsets in [(in_flight, {"a0": 8, "a4": 8}), (Committer("ann", None, ann.epoch + 1), {"a0": 8})]:
        with pytest.raises(StaleMemberEpoch):
            world.commit(who, **offsets)
    assert world.offsets() == {"a0": 7}


def test_a_late_commit_is_stale_for_a_partition_that_another_member_had_meanwhile(world):
    ann = world.join("ann")
    late = ann.committer
    ann, bob = world.settle(ann, world.join("bob"))
    moved = min(bob.has)
    with pytest.raises(StaleMemberEpoch):
        world.commit(late, **{moved: 1})
    bob.beat(epoch=LEAVING)
    ann.beat()
    assert moved in ann.has
    with pytest.raises(StaleMemberEpoch):
        world.commit(late, **{moved: 1})


def test_a_fetch_with_a_stale_epoch_gets_an_error_rather_than_no_offset(world):
    ann = world.join("ann")
    world.ledger.allow_fetch("g", None, -1)
    world.ledger.allow_fetch("g", "ann", ann.epoch)
    with pytest.raises(StaleMemberEpoch):
        world.ledger.allow_fetch("g", "ann", ann.epoch - 1)


def test_offsets_of_subscribed_topics_neither_expire_nor_can_be_deleted(world):
    for name in "bc":
        world.create(name, 1)
    ann = world.join("ann", pattern="b")
    world.commit(ann.committer, a0=1, b0=2, c0=3)
    world.expire_after(100 * DAY)
    assert world.offsets() == {"a0": 1, "b0": 2}
    assert isinstance(world.ledger.delete_offsets("g", [("b", 0)], 0)[0], GroupSubscribedToTopic)
    with pytest.raises(NonEmptyGroup):
        world.ledger.delete_group("g", 0)


def test_retention_counts_from_when_the_group_became_empty_and_then_leaves_no_record(world):
    ann = world.join("ann", pattern="b")
    world.commit(ann.committer, a0=1)
    world.expire_after(100 * DAY)
    ann.beat(epoch=LEAVING)
    world.reload()
    world.expire_after(6 * DAY)
    assert world.offsets() == {"a0": 1}
    world.expire_after(DAY)
    assert (world.group, set(dict(world.log).values())) == (None, {None})


# The log


def test_a_step_that_cannot_be_written_is_taken_back(world):
    ann = world.join("ann")
    world.create("b", 1)
    world.failure = CoordinatorNotAvailable()
    for step in (lambda: world.join("bob", pattern="b"), lambda: ann.send(epoch=LEAVING)):
        with pytest.raises(CoordinatorNotAvailable):
            step()
    assert (ann.beat(), world.members, world.group.phase) == (Reply(ann.epoch), ["ann"], Phase.STABLE)
    world.wait(2 * SESSION)
    assert world.members == ["ann"]
    world.failure = None
    world.wait(1)
    assert world.members == []


def test_replay_tolerates_a_partition_that_compaction_left_with_two_owners_for_a_while(world):
    ann, bob = world.settle(world.join("ann"), world.join("bob"))
    world.grow("a", 6)
    bob.beat()
    ann.beat()
    log, stored = world.log, {name: world.group.state.holding(name) for name in world.members}
    outdated = [at for at, (key, _) in enumerate(log) if key[1] == 8 and key in dict(log[at + 1 :])]
    assert len(outdated) == 5
    for count in range(6):
        for removed in itertools.combinations(outdated, count):
            world.reload([record for at, record in enumerate(log) if at not in removed])
            state = world.group.state
            assert {name: state.holding(name) for name in world.members} == stored
            assert {p for p in ann.owned | bob.owned if state.is_held_by_another(p, "ann")} == bob.owned


def test_replay_tolerates_tombstones_of_what_it_never_saw(world):
    ann = world.join("ann", pattern="a")
    world.commit(ann.committer, a0=1)
    ann.beat(epoch=LEAVING)
    world.ledger.delete_group("g", 0)
    world.reload([record for record in world.log if record[1] is None])
    assert world.group is None
