"""The classic protocol's rules, as scenarios."""

import pytest

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import MAX_PENDING_MEMBERS, ClassicGroup, State
from klamm.errors import (
    FencedInstanceId,
    GroupMaxSizeReached,
    IllegalGeneration,
    InconsistentGroupProtocol,
    MemberIdRequired,
    RebalanceInProgress,
    UnknownMemberId,
)
from tests.broker.groups.scenario import REBALANCE, SESSION, Scenario, subscription


def completing(*names):
    """A group whose members have all joined, and have yet to sync."""
    s = Scenario()
    for name in names:
        s.arrive(name)
    s.rejoin(names[0])
    assert s.group.state is State.COMPLETING
    return s


# Pending members


def test_a_new_member_gets_an_id_first_so_that_retries_leave_no_phantoms():
    s = Scenario()
    for attempt in ("lost", "ann"):
        answer = s.arrive(attempt, can_retry_with_id=True)
        assert isinstance(answer, MemberIdRequired)
        assert answer.member_id == attempt
    joined = s.rejoin("ann")
    assert [each.member_id for each in joined.subscriptions] == s.names == ["ann"]


def test_an_unused_id_expires_with_its_session():
    s = Scenario()
    s.arrive("ann", can_retry_with_id=True)
    s.wait(SESSION)
    assert s.group.is_idle
    with pytest.raises(UnknownMemberId):
        s.rejoin("ann")


def test_only_so_many_unused_ids_are_remembered():
    s = Scenario()
    for number in range(MAX_PENDING_MEMBERS + 1):
        s.arrive(str(number), can_retry_with_id=True)
    with pytest.raises(UnknownMemberId):
        s.rejoin("0")
    assert s.rejoin("1").generation == 1


@pytest.mark.parametrize(
    "goes", [lambda s: s.leave("bob"), lambda s: s.wait(SESSION)], ids=["left", "silent"]
)
@pytest.mark.parametrize("pending", [True, False])
def test_the_join_phase_ends_as_soon_as_the_one_it_waits_for_is_gone(goes, pending):
    s = Scenario().settle(*["ann"] if pending else ["ann", "bob"])
    if pending:
        s.arrive("bob", can_retry_with_id=True)
    assert s.rejoin("ann") is None
    goes(s)
    assert [each.member_id for each in s.answers["ann"].subscriptions] == ["ann"]


def test_a_pending_member_that_leaves_does_not_disturb_a_stable_group():
    s = Scenario().settle("ann")
    s.arrive("bob", can_retry_with_id=True)
    assert s.leave("bob") == [None]
    assert s.group.state is State.STABLE


# Sessions and timeouts


def test_a_silent_member_is_dropped_and_the_survivor_must_rejoin():
    s = Scenario().settle("ann", "bob")
    s.wait(SESSION - 1, heartbeats=["ann"])
    assert s.names == ["ann", "bob"]
    s.wait(1)
    assert s.names == ["ann"]
    with pytest.raises(RebalanceInProgress):
        s.heartbeat("ann")


def test_a_heartbeat_does_not_move_the_deadline():
    s = Scenario().settle("ann")
    deadline = s.group.deadline
    s.wait(3, heartbeats=["ann"])
    assert s.group.deadline == deadline


def test_a_member_parked_in_join_outlives_its_session():
    s = Scenario().settle("ann", "bob")
    s.rejoin("ann")
    s.arrive("cat")
    s.wait(3 * SESSION, heartbeats=["bob"])
    s.rejoin("bob")
    assert [each.member_id for each in s.answers["ann"].subscriptions] == ["ann", "bob", "cat"]


def test_a_member_parked_in_sync_outlives_its_session():
    s = completing("ann", "bob")
    s.sync("bob")
    s.wait(3 * SESSION, heartbeats=["ann"])
    s.sync("ann", {"bob": b"p0"})
    assert s.answers["bob"].assignment == b"p0"


def test_a_member_that_heartbeats_but_never_rejoins_is_dropped_at_the_rebalance_timeout():
    s = Scenario().settle("ann")
    s.arrive("bob")
    s.wait(REBALANCE - 1, heartbeats=["ann"])
    assert "bob" not in s.answers
    s.wait(1)
    assert (s.answers["bob"].leader, s.names) == ("bob", ["bob"])


@pytest.mark.parametrize(("prompt", "late"), [("ann", "bob"), ("bob", "ann")])
def test_a_member_that_heartbeats_but_never_syncs_is_dropped_at_the_rebalance_timeout(prompt, late):
    s = completing("ann", "bob")
    s.sync(prompt)
    s.wait(REBALANCE - 1, heartbeats=["ann", "bob"])
    assert s.names == ["ann", "bob"]
    s.wait(1)
    assert (s.names, s.group.state) == ([prompt], State.PREPARING)


def test_members_that_all_synced_are_left_alone_at_the_rebalance_timeout():
    s = Scenario().settle("ann", "bob")
    s.wait(2 * REBALANCE, heartbeats=["ann", "bob"])
    assert (s.group.state, s.group.generation) == (State.STABLE, 2)


def test_a_heartbeat_is_told_of_a_rebalance_only_until_the_member_has_rejoined():
    s = Scenario().settle("ann")
    s.arrive("bob")
    with pytest.raises(RebalanceInProgress):
        s.heartbeat("ann")
    s.rejoin("ann")
    s.heartbeat("ann")
    with pytest.raises(IllegalGeneration):
        s.group.heartbeat("ann", None, 1, s.now)


def test_the_first_rebalance_waits_for_as_long_as_members_keep_arriving():
    s = Scenario(group_initial_rebalance_delay_ms=3000)
    assert s.arrive("ann") is None
    s.wait(2)
    s.arrive("bob")
    s.wait(3)
    assert s.answers == {}
    s.wait(1)
    assert s.answers["ann"].generation == s.answers["bob"].generation == 1


def test_the_first_rebalance_waits_no_longer_than_the_rebalance_timeout():
    s = Scenario(group_initial_rebalance_delay_ms=7000)
    for second in range(REBALANCE):
        assert s.arrive(str(second)) is None
        s.wait(1)
    assert len(s.answers) == REBALANCE


# Generations, protocols and assignments


def test_followers_get_their_own_assignment_whether_they_sync_before_or_after_the_leader():
    s = completing("ann", "bob", "cat", "dan")
    assert s.sync("bob") is None
    s.sync("ann", {"ann": b"a", "bob": b"b", "cat": b"c", "stranger": b"x"})
    s.sync("cat", {"cat": b"a follower's word counts for nothing"})
    s.sync("dan")
    assert [s.answers[name].assignment for name in s.names] == [b"a", b"b", b"c", b""]
    assert [member.assignment for member in s.records[-1].members] == [b"a", b"b", b"c", b""]


def test_the_generation_rises_once_for_each_completed_join_phase():
    s = Scenario().settle("ann")
    for name in ("bob", "cat", "dan"):
        s.arrive(name)
    s.leave("dan")
    assert s.rejoin("ann").generation == 2


def test_a_join_that_is_repeated_because_its_answer_was_lost_starts_no_rebalance():
    s = completing("ann", "bob")
    first = dict(s.answers)
    assert (s.rejoin("ann"), s.rejoin("bob")) == (first["ann"], first["bob"])
    s.sync("ann")
    assert s.rejoin("bob") == first["bob"]
    assert s.group.state is State.STABLE


def test_a_follower_that_gave_up_partitions_starts_the_second_round_of_a_cooperative_rebalance():
    s = Scenario().settle("ann", "bob")
    assert s.rejoin("bob", protocols={"range": b"owns less"}) is None
    assert s.rejoin("ann").subscriptions[1].metadata == b"owns less"


def test_parked_syncs_are_sent_back_to_join_when_somebody_arrives():
    s = completing("ann", "bob")
    s.sync("bob")
    s.arrive("cat")
    assert isinstance(s.answers["bob"], RebalanceInProgress)


def test_a_request_that_a_retry_replaces_is_still_answered():
    s = Scenario().settle("ann", "bob")
    s.rejoin("ann")
    assert isinstance(s.rejoin("ann"), RebalanceInProgress)
    s.rejoin("bob")
    assert s.answers["ann"].generation == 3


def test_a_parked_member_that_is_removed_is_answered():
    s = completing("ann", "bob")
    s.sync("bob")
    s.leave("bob")
    assert isinstance(s.answers["bob"], UnknownMemberId)


@pytest.mark.parametrize(
    "options", [{"protocols": {"sticky": b""}}, {"protocols": {}}, {"protocol_type": "connect"}]
)
def test_a_joiner_needs_a_protocol_that_all_members_support(options):
    s = Scenario()
    s.arrive("ann", protocols={"range": b"", "sticky": b""})
    s.arrive("bob", protocols={"range": b""})
    with pytest.raises(InconsistentGroupProtocol):
        s.arrive("cat", **options)
    assert s.names == ["ann", "bob"]


def test_the_protocol_is_the_one_that_most_prefer_of_those_that_all_support():
    s = Scenario()
    favourites = {"ann": "abc", "bob": "cba", "cat": "ba"}
    for name, order in favourites.items():
        s.arrive(name, protocols={p: f"{name} {p}".encode() for p in order})
    joined = s.rejoin("ann", protocols={p: f"ann {p}".encode() for p in "abc"})
    assert joined.protocol == "b"
    assert [each.metadata for each in joined.subscriptions] == [b"ann b", b"bob b", b"cat b"]


def test_a_full_group_refuses_newcomers_and_keeps_its_members():
    s = Scenario(group_max_size=2).settle("ann", "bob")
    assert isinstance(s.arrive("cat"), GroupMaxSizeReached)
    assert (s.names, s.group.state) == (["ann", "bob"], State.STABLE)


def test_a_group_shrinks_to_a_lowered_limit_when_it_is_loaded():
    smaller = ClassicGroup(BrokerConfig(group_max_size=2))
    smaller.apply(Scenario().settle("ann", "bob", "cat").records[-1], 0)
    s = Scenario(smaller.reloaded(0))
    s.rejoin("cat")
    s.rejoin("bob")
    assert isinstance(s.rejoin("ann"), GroupMaxSizeReached)
    assert (s.names, s.answers["cat"].leader) == (["bob", "cat"], "cat")


def test_the_last_member_to_leave_stores_an_empty_group():
    s = Scenario().settle("ann", "bob")
    assert s.leave("ann", "stranger", "bob") == [None, UnknownMemberId, None]
    record = s.records[-1]
    assert (record.members, record.generation, record.protocol_type, record.leader) == (
        [],
        3,
        "consumer",
        None,
    )


# Commits


def test_members_may_commit_while_a_rebalance_is_prepared_but_not_while_it_completes():
    s = Scenario().settle("ann")
    s.arrive("bob")
    s.group.allow_commit("ann", None, 1, s.now)
    s.rejoin("ann")
    with pytest.raises(RebalanceInProgress):
        s.group.allow_commit("ann", None, 2, s.now)


@pytest.mark.parametrize(
    ("member_id", "generation", "error"),
    [
        ("ann", 0, IllegalGeneration),
        ("ann", -1, IllegalGeneration),
        ("bob", 1, UnknownMemberId),
        ("", -1, UnknownMemberId),
    ],
)
def test_only_a_current_member_may_commit_to_a_group_that_has_members(member_id, generation, error):
    with pytest.raises(error):
        Scenario().settle("ann").group.allow_commit(member_id, None, generation, 0)


def test_a_commit_counts_as_a_heartbeat():
    s = Scenario().settle("ann")
    s.wait(SESSION - 1)
    s.group.allow_commit("ann", None, 1, s.now)
    s.wait(SESSION - 1)
    assert s.names == ["ann"]


# Static members


def test_a_restarted_static_member_takes_over_its_assignment_and_fences_its_old_id():
    s = Scenario().settle("ann", "bob", static=True)
    assert s.arrive("bob2", instance="bob-host", can_retry_with_id=True).generation == 2
    assert s.sync("bob2", instance="bob-host").assignment == b"bob"
    assert s.group.state is State.STABLE
    assert [member.member_id for member in s.records[-1].members] == ["ann", "bob2"]
    for zombie in (s.heartbeat, s.rejoin, s.sync):
        with pytest.raises(FencedInstanceId):
            zombie("bob", instance="bob-host")


def test_a_restarted_static_leader_is_told_to_skip_assignment():
    joined = Scenario().settle("ann", "bob", static=True).arrive("ann2", instance="ann-host")
    assert (joined.leader, joined.skip_assignment, len(joined.subscriptions)) == ("ann2", True, 2)


def test_a_restarted_static_leader_too_old_to_skip_assignment_is_not_told_that_it_leads():
    s = Scenario().settle("ann", "bob", static=True)
    joined = s.arrive("ann2", instance="ann-host", can_skip_assignment=False)
    assert (joined.leader, joined.subscriptions, s.group.leader) == ("ann", [], "ann2")


def test_a_static_member_that_restarts_before_the_assignment_is_in_starts_a_new_rebalance():
    s = Scenario()
    s.arrive("ann")
    s.arrive("bob", instance="host")
    s.rejoin("ann")
    s.sync("bob", instance="host")
    assert s.arrive("bob2", instance="host") is None
    assert isinstance(s.answers["bob"], FencedInstanceId)
    assert s.group.state is State.PREPARING


def test_a_static_member_that_restarts_with_another_favourite_protocol_starts_a_rebalance():
    s = Scenario().settle("ann", static=True, protocols={"range": b"", "sticky": b""})
    joined = s.arrive("ann2", instance="ann-host", protocols={"sticky": b"", "range": b""})
    assert (joined.generation, joined.protocol) == (2, "sticky")


def test_a_static_member_may_restart_into_a_full_group():
    s = Scenario(group_max_size=2).settle("ann", "bob", static=True)
    assert s.arrive("bob2", instance="bob-host").generation == 2


def test_an_absent_static_member_keeps_its_place_through_a_rebalance_but_not_past_its_session():
    s = Scenario().settle("ann", static=True, session=100)
    s.arrive("bob")
    s.wait(REBALANCE)
    assert (s.answers["bob"].leader, s.names) == ("bob", ["ann", "bob"])
    s.sync("bob")
    s.wait(100 - REBALANCE, heartbeats=["bob"])
    assert s.names == ["bob"]


def test_a_group_of_absent_static_members_waits_for_one_to_return():
    s = Scenario().settle("ann", "bob", static=True, session=200)
    assert s.leave(("", "bob-host"), ("", "no-host"), ("zombie", "ann-host")) == [
        None,
        UnknownMemberId,
        FencedInstanceId,
    ]
    s.wait(2 * REBALANCE + 1)
    assert s.arrive("ann2", instance="ann-host").generation == 3


# Reloading


def test_a_reloaded_stable_group_carries_on_with_new_sessions():
    before = Scenario().settle("ann", "bob")
    s = Scenario(before.group.reloaded(500))
    s.now = 500
    s.wait(SESSION - 1)
    assert s.sync("bob").assignment == b"bob"
    assert s.rejoin("bob", protocols={"range": subscription("orders")}).generation == 2
    s.wait(1)
    assert s.names == ["bob"]
