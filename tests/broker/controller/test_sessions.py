"""What brokers do when they, or some of them, lose touch with the metadata store."""

import pytest

from klamm import errors
from klamm.broker.metadata.image import NO_LEADER
from tests.simulation import requests
from tests.simulation.scene import SESSION_SECONDS
from tests.simulation.store import EVERYONE


def test_a_store_outage_stops_changes_but_not_traffic_and_fences_nobody(scene):
    position = scene.image.position
    scene.store.unreachable[EVERYONE] += 1
    for _ in range(5):
        scene.run(SESSION_SECONDS)
        scene.write(b"a")
        for node in (1, 2, 3):
            described = scene.describe(node)
            assert described.topics[0].partitions[0].leader_id == 1
            assert 1 in [broker.node_id for broker in described.brokers]
    assert len(scene.values()) == 5
    refusal = scene.ask(requests.create_topic, 1, "other", [[1]], {})
    assert refusal.error_code == errors.RequestTimedOut.code

    # Broker 3 is back well before the others, and finds their sessions gone.
    scene.store.unreachable.clear()
    scene.store.unreachable.update(["broker-1", "broker-2"])
    scene.wait_until(lambda: 3 in scene.store.live_sessions())
    scene.run(SESSION_SECONDS / 3)
    scene.store.unreachable.clear()
    scene.run(3 * SESSION_SECONDS)
    assert scene.image.position > position
    assert not scene.trace.mentions("Fencing")
    assert scene.state().partition_epoch == 0


def test_a_leader_that_alone_loses_the_store_steps_down_when_its_followers_leave(scene):
    scene.store.unreachable["broker-1"] += 1
    scene.wait_for_leader(2)
    scene.run(SESSION_SECONDS + 1)
    assert scene.try_write(b"a", node=1, acks=1).error_code == errors.NotLeaderOrFollower.code
    assert scene.fetch(0, node=1).error_code == errors.NotLeaderOrFollower.code


def test_a_leader_that_is_cut_off_releases_the_clients_that_wait_on_it(scene):
    scene.cut(1, 2, 3)
    scene.store.unreachable["broker-1"] += 1
    write = scene.begin_write(b"a")
    assert scene.finish(write, 2 * SESSION_SECONDS).error_code == errors.NotLeaderOrFollower.code


@pytest.mark.parametrize("node", [1, 3], ids=["leader", "follower"])
def test_a_broker_that_is_cut_off_tells_clients_to_ask_the_others(scene, node):
    others = [other for other in (1, 2, 3) if other != node]
    scene.cut(node, *others)
    scene.store.unreachable[f"broker-{node}"] += 1
    scene.run(SESSION_SECONDS + 1)
    described = scene.describe(node)
    # Clients keep to a broker that answers for as long as it lists itself.
    assert sorted(broker.node_id for broker in described.brokers) == others
    assert described.controller_id in others
    assert described.topics[0].partitions[0].leader_id == (NO_LEADER if node == 1 else 1)


def test_a_leader_alone_in_its_isr_steps_down_if_an_eligible_replica_could_replace_it(new_scene):
    scene = new_scene()
    scene.create([1, 2], min_insync_replicas=2)
    scene[2].crash()
    scene.wait_for_isr(1)
    scene.cut(1, 2)
    scene.store.unreachable["broker-1"] += 1
    scene.restart(2)
    scene.wait_for_leader(2)
    assert scene.try_write(b"a", node=1, acks=1).error_code == errors.NotLeaderOrFollower.code


def test_a_lone_broker_serves_through_a_store_outage(new_scene):
    scene = new_scene(1)
    scene.create([1])
    scene.store.unreachable[EVERYONE] += 1
    scene.run(3 * SESSION_SECONDS)
    scene.write(b"a")
    assert [broker.node_id for broker in scene.describe(1).brokers] == [1]


def test_a_paused_leader_acknowledges_nothing_when_it_wakes_up_replaced(scene):
    scene[1].pause()
    write = scene.begin_write(b"stale", node=1, acks=1)
    scene.wait_for_leader(2)
    scene.write(b"a")
    scene[1].resume()
    assert scene.finish(write).error_code == errors.NotLeaderOrFollower.code
    scene.settle()
    assert scene.values() == [b"a"]


def test_a_paused_controller_does_not_act_on_what_it_saw_before(scene):
    scene.run(SESSION_SECONDS)
    controller = scene[scene.image.controller_id]
    victim = next(machine for machine in scene.machines.values() if machine is not controller)
    fencings = []
    scene.store.on_append.append(
        lambda _: fencings.extend(n for n, b in scene.image.brokers.items() if b.fenced)
    )
    victim.pause()
    scene.wait_until(lambda: scene.trace.mentions(f"Fencing broker {victim.node_id}"))
    # Its entry is on the way, and is lost.
    scene.store.unreachable[controller.name] += 1
    controller.pause()
    victim.resume()
    scene.wait_until(lambda: not scene.image.is_active(controller.node_id))

    scene.store.unreachable.clear()
    controller.resume()
    scene.settle()
    assert victim.node_id not in fencings
    assert controller.node_id in fencings


@pytest.mark.parametrize("mishap", ["losing_replies", "landing_late"])
def test_a_change_whose_reply_is_lost_is_made_once_and_reported_as_made(scene, mishap):
    getattr(scene.store, mishap)["broker-1"] += 1
    scene.store.mishap_chance = 1
    creating = scene.begin(requests.create_topic, 1, "other", [[1]], {})
    scene.run(0.01)
    getattr(scene.store, mishap).clear()
    assert scene.finish(creating).error_code == 0
    scene.run(5)
    assert sum("other is created" in line for line in scene.trace.lines) == 1
