"""Moving a partition while it serves."""

from random import Random

import pytest

from klamm import errors
from tests.simulation import requests
from tests.simulation.scene import TOPIC
from tests.support.memory_disk import MemoryFile


@pytest.fixture
def scene(new_scene):
    scene = new_scene(4)
    scene.create([1, 2], min_insync_replicas=2)
    scene.write(b"a")
    return scene


def test_a_move_ends_only_when_every_new_replica_is_in_sync(scene):
    scene.cut(1, 4)
    assert scene.reassign([3, 4]) == 0
    scene.wait_for_isr(1, 2, 3)
    scene.write(b"b")
    assert scene.state().target == (3, 4)

    scene.mend(1, 4)
    scene.settle()
    assert scene.state().replicas == (3, 4)
    assert [scene.has_copy(node) for node in (1, 2, 3, 4)] == [False, False, True, True]
    assert scene.values() == [b"a", b"b"]
    refusal = scene.try_write(b"c", node=1)
    assert (refusal.error_code, refusal.current_leader.leader_id) == (errors.NotLeaderOrFollower.code, 3)


def test_cancelling_restores_the_replicas_and_deletes_the_added_copies(scene):
    scene.cut(1, 4)
    scene.reassign([3, 4])
    scene.wait_for_isr(1, 2, 3)
    assert scene.reassign(None) == 0
    scene.settle()
    assert scene.state().replicas == (1, 2)
    assert [scene.has_copy(node) for node in (1, 2, 3, 4)] == [True, True, False, False]
    assert scene.reassign(None) == errors.NoReassignmentInProgress.code


def test_cancelling_is_refused_if_it_would_delete_copies_that_records_depend_on(scene):
    scene.cut(1, 4)
    scene.reassign([3, 4])
    scene.wait_for_isr(1, 2, 3)
    scene[2].crash()
    scene.write(b"only on 1 and 3")
    assert scene.reassign(None) == errors.InvalidReplicaAssignment.code


def test_a_replica_that_has_yet_to_hear_of_its_removal_cannot_rejoin_with_the_copy_it_will_delete(scene):
    scene.store.watch_stalled["broker-2"] += 1
    scene.reassign([1, 3])
    scene.wait_until(lambda: scene.state().replicas == (1, 3))
    scene.reassign([2])
    scene.write(b"b")
    scene.run(2)

    scene.store.watch_stalled.clear()
    scene.settle()
    assert scene.state().replicas == (2,)
    assert scene.values() == [b"a", b"b"]


@pytest.mark.parametrize("side", ["leader", "follower"])
@pytest.mark.parametrize(("partitions", "cold_share"), [(1, 0), (20, 0), (20, 0.2)])
def test_a_throttle_holds_moves_to_its_rate_and_spares_replicas_in_sync(
    new_scene, monkeypatch, side, partitions, cold_share
):
    random, read = Random(0), MemoryFile.read_cached
    monkeypatch.setattr(
        MemoryFile,
        "read_cached",
        lambda *arguments: None if random.random() < cold_share else read(*arguments),
    )
    size, rate = 400_000, 20_000
    scene = new_scene(replica_fetch_max_bytes=2100)
    scene.create(*[[1, 2]] * partitions, **{f"{side}_replication_throttled_replicas": "*"})
    assert (
        scene.ask(requests.set_config, 1, None, {f"{side}.replication.throttled.rate": rate}).error_code == 0
    )
    began = scene.now
    for number in range(200):
        scene.write(bytes(size // 200), index=number % partitions)
    assert scene.now - began < 3

    began = scene.now
    for index in range(partitions):
        scene.ask(requests.reassign, 1, TOPIC, index, [1, 3])
    scene.run(size / rate / 2)
    assert scene.network.bytes_sent["broker-1", "broker-3"] < 0.75 * size
    scene.wait_until(lambda: not any(state.target for state in scene.image.topics[TOPIC].partitions))
    assert 0.8 * size / rate < scene.now - began < 1.3 * size / rate
