"""Joining a cluster and leaving it."""

import pytest

from klamm import errors
from klamm.broker.controller.lifecycle import LEAVE_SECONDS
from klamm.broker.metadata.stores.contract import Snapshot
from tests.simulation.scene import SESSION_SECONDS
from tests.simulation.store import EVERYONE


def stop(scene, node):
    scene[node].stop()
    scene.wait_until(lambda: not scene[node].is_running)


def refusal_to_start(scene, node):
    scene[node].may_refuse = True
    scene[node].start()
    scene.wait_until(lambda: not scene[node].is_running)
    return str(scene[node].refusal)


def test_a_controlled_shutdown_answers_every_request_and_loses_no_record(scene):
    writes = []
    for number in range(100):
        if number == 50:
            scene[1].stop()
        writes.append(scene.begin_write(b"%d" % number, node=1))
        scene.run(0.001)
    results = [scene.finish(write, 1) for write in writes]
    assert {result.error_code for result in results} == {0, errors.NotLeaderOrFollower.code}
    assert {result.current_leader.leader_id for result in results if result.error_code} == {2}

    began = scene.now
    scene.write(b"next")
    assert scene.now - began < 0.1
    values = scene.values()
    for number, result in enumerate(results):
        assert result.error_code or values[result.base_offset] == b"%d" % number
    scene.wait_until(lambda: not scene[1].is_running, 1)
    assert scene.image.brokers[1].fenced
    assert 1 not in scene.store.live_sessions()


def test_a_rolling_restart_never_waits_for_a_session_to_end(scene):
    for node in (1, 2, 3):
        began = scene.now
        stop(scene, node)
        scene.write(b"a")
        scene.restart(node)
        scene.settle()
        assert scene.now - began < SESSION_SECONDS / 2
    assert len(scene.values()) == 3


def test_without_a_store_a_broker_stops_at_a_deadline_and_cleanly(scene):
    scene.write(b"a")
    scene.store.unreachable[EVERYONE] += 1
    scene[1].stop()
    scene.wait_until(lambda: not scene[1].is_running, LEAVE_SECONDS + 1)
    assert scene.trace.mentions("stops without handing over")

    scene.store.unreachable.clear()
    scene[1].cut_power()
    scene[1].start()
    epoch = scene.image.brokers[1].epoch
    scene.wait_until(lambda: scene.image.brokers[1].epoch > epoch)
    assert not scene.image.brokers[1].lost_data


def test_a_quick_restart_takes_over_its_session_but_a_new_disk_waits_for_its_end(scene):
    for end, waits in ((scene[3].crash, False), (scene[3].wipe, True)):
        end()
        began = scene.now
        scene.restart(3)
        assert (scene.now - began > SESSION_SECONDS / 2) == waits
        scene.settle()


def test_a_broker_serves_nothing_before_it_has_registered(scene):
    scene[1].crash()
    scene.store.unreachable["broker-1"] += 1
    scene[1].start()
    scene.run(0.1)
    assert scene.fetch(0, node=1) is None


@pytest.mark.parametrize(
    ("kept", "reason"), [(slice(0), "metadata store is empty"), (slice(3), "It is an old copy")]
)
def test_a_store_that_is_behind_the_broker_is_refused(scene, kept, reason):
    for node in (1, 2, 3):
        stop(scene, node)
    scene.store.entries = scene.store.entries[kept]
    assert reason in refusal_to_start(scene, 1)


def test_another_clusters_directory_is_refused(new_scene):
    scene = new_scene(2)
    stop(scene, 1)
    stop(scene, 2)
    # Broker 2 founds a new cluster in an emptied store.
    scene.store.entries, scene.store.snapshot = [], Snapshot(0, b"")
    scene.store.on_append.clear()
    scene[2].wipe()
    scene.restart(2)
    assert "but the metadata store holds cluster" in refusal_to_start(scene, 1)
