"""Who leads after a failure. Whoever it is must hold every committed record."""

import pytest

from klamm.broker.metadata.image import NO_LEADER
from klamm.protocol.messages import elect_leaders
from tests.simulation import requests
from tests.simulation.scene import SESSION_SECONDS, TOPIC


def lose(scene, *nodes):
    """One after another, so that each is fenced by itself."""
    for node in nodes:
        scene[node].crash()
        scene.wait_until(lambda node=node: not scene.image.is_active(node))
    scene.run(0.1)


def test_a_dead_leader_is_replaced_as_soon_as_its_session_ends(scene):
    scene.run(SESSION_SECONDS)
    scene.write(b"a")
    scene[1].crash()
    began = scene.now
    scene.wait_for_leader(2)
    scene.write(b"b")
    assert scene.now - began < SESSION_SECONDS + 0.5


def test_the_last_replica_in_sync_does_not_lead_again_after_a_power_cut(new_scene):
    scene = new_scene(4)
    scene.create([1, 2, 3])
    lose(scene, 3)
    scene.write(b"a")
    lose(scene, 2)
    scene[1].cut_power()
    scene.restart(1, 3)
    scene.run(10)
    assert (scene.state().leader, scene.state().elr) == (NO_LEADER, (2,))

    scene.restart(2)
    scene.settle()
    assert scene.state().leader == 2
    assert scene.values() == [b"a"]


def test_a_leader_that_restarts_within_its_session_begins_a_new_epoch(new_scene):
    scene = new_scene(1)
    scene.create([1])
    scene[1].crash()
    scene.restart(1)
    assert scene.state().leader == 1
    assert scene.state().leader_epoch > 0


def test_with_nobody_left_to_trust_the_election_waits_for_the_longest_log(new_scene):
    scene = new_scene(4, fsync=True)
    scene.create([1, 2, 3])
    scene.write(b"a")
    lose(scene, 3)
    scene.write(b"b")
    scene[2].cut_power()
    scene.restart(2)
    scene[2].crash()
    scene[1].wipe()
    scene.restart(1, 3)
    scene.run(10)
    assert scene.state().leader == NO_LEADER

    scene.restart(2)
    scene.settle()
    assert scene.values() == [b"a", b"b"]


def test_a_stale_replica_with_a_later_epoch_does_not_win_over_committed_records(new_scene):
    """An old epoch's records can be committed after a later epoch's were written and abandoned."""
    scene = new_scene(4, fsync=True)
    scene.create([1, 2, 3])
    scene.cut(3, 1, 2)
    scene.run(1)
    scene.write(b"of epoch 0", acks=1)
    scene.reassign([3, 1, 2])
    scene.ask(requests.elect_preferred, 3)
    scene.wait_for_leader(3)
    scene.write(b"of epoch 1", acks=1)
    lose(scene, 3)
    scene.run(1)
    assert scene.values() == [b"of epoch 0"]

    scene[1].cut_power()
    scene[2].cut_power()
    scene.mend(3, 1, 2)
    scene.wait_until(lambda: scene.state().leader == NO_LEADER)
    scene.restart(3)
    scene.restart(1, 2)
    scene.settle()
    assert scene.values() == [b"of epoch 0"]


def test_a_leader_chosen_by_its_log_is_not_the_only_one_waited_for_next_time(new_scene):
    scene = new_scene(4, fsync=True)
    scene.create([1, 2, 3])
    scene.write(b"a")
    lose(scene, 3)
    scene.write(b"b")
    scene.cut(1, 2)
    scene[1].cut_power()
    scene[2].cut_power()
    scene.wait_until(lambda: scene.state().leader == NO_LEADER)
    scene.restart(1, 2)
    scene.wait_for_leader(1)

    scene[1].wipe()
    lose(scene, 2)
    scene.mend(1, 2)
    scene.restart(1, 3)
    scene.run(5)
    scene.restart(2)
    scene.settle()
    assert scene.values() == [b"a", b"b"]


@pytest.fixture
def only_a_stale_replica_is_up(new_scene):
    scene = new_scene(4)
    scene.create([1, 2, 3])
    scene.write(b"a")
    lose(scene, 3)
    scene.write(b"lost")
    lose(scene, 2, 1)
    scene.restart(3)
    scene.run(10)
    return scene


def test_a_stale_replica_is_not_elected_by_default(only_a_stale_replica_is_up):
    scene = only_a_stale_replica_is_up
    assert scene.state().leader == NO_LEADER
    scene.restart(1, 2)
    scene.settle()
    assert scene.values() == [b"a", b"lost"]


@pytest.mark.parametrize("by", ["setting", "request"])
def test_an_unclean_election_makes_the_stale_log_everyones(only_a_stale_replica_is_up, by):
    scene = only_a_stale_replica_is_up
    if by == "setting":
        scene.ask(requests.set_config, 4, TOPIC, {"unclean.leader.election.enable": "true"})
    else:
        scene.call(4, elect_leaders.API, 2, elect_leaders.ElectLeadersRequest(1, None, 1000))
    scene.wait_for_leader(3)
    scene.write(b"b", acks=1)
    scene.restart(1, 2)
    scene.settle()
    assert scene.values() == [b"a", b"b"]


@pytest.mark.parametrize(("is_enabled", "leader"), [(True, 1), (False, 2)])
def test_leadership_returns_to_the_preferred_replica_by_itself(new_scene, is_enabled, leader):
    scene = new_scene(auto_leader_rebalance_enable=is_enabled, leader_imbalance_check_interval_seconds=5)
    scene.create([1, 2, 3])
    lose(scene, 1)
    scene.restart(1)
    scene.settle()
    scene.run(6)
    assert scene.state().leader == leader
