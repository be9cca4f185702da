"""A disk that fills up or fails costs a partition one replica, and little time."""

import pytest

from klamm import errors


def fill(machine):
    machine.disk.capacity = machine.disk.used()


def write_soon(scene, value):
    """With one retry, and well before a lagging follower would be dropped."""
    began = scene.now
    if scene.try_write(value).error_code:
        scene.run(0.5)
        scene.write(value)
    assert scene.now - began < 2


@pytest.mark.parametrize("node", [1, 2], ids=["leader", "follower"])
def test_a_replica_whose_disk_fails_stands_aside_until_it_is_restarted(scene, node):
    scene.write(b"a")
    scene[node].disk.fail("write", ".log")
    write_soon(scene, b"b")
    write_soon(scene, b"c")
    scene.run(2)
    assert node not in scene.state().isr
    assert scene.state().partition_epoch <= 3
    assert scene.fetch(0, node=node).error_code == errors.KafkaStorageError.code

    scene[node].crash()
    scene.restart(node)
    scene.settle()
    assert scene.values() == [b"a", b"b", b"c"]


@pytest.mark.parametrize("node", [1, 2], ids=["leader", "follower"])
def test_a_replica_whose_disk_is_full_stands_aside_until_there_is_room(scene, node):
    scene.write(b"a")
    fill(scene[node])
    write_soon(scene, b"b")
    write_soon(scene, b"c")
    scene.run(2)
    assert node not in scene.state().isr

    scene[node].disk.capacity = None
    scene.settle()
    assert scene.values() == [b"a", b"b", b"c"]


def test_leadership_does_not_race_around_brokers_whose_disks_are_all_full(scene):
    scene.write(b"a")
    for machine in scene.machines.values():
        fill(machine)
    for _ in range(30):
        assert scene.try_write(b"b").error_code
        scene.run(0.1)
    assert scene.state().leader_epoch <= 3
    assert scene.values() == [b"a"]


def test_the_last_replica_in_sync_gives_way_to_an_eligible_one_when_its_disk_fails(new_scene):
    scene = new_scene(2)
    scene.create([1, 2], min_insync_replicas=2)
    scene.write(b"a")
    scene[2].crash()
    scene.wait_for_isr(1)
    scene[1].disk.fail("write", ".log")
    assert scene.try_write(b"b", acks=1).error_code == errors.KafkaStorageError.code

    scene.restart(2)
    scene.wait_for_leader(2)
    assert scene.copy(2).log.end_offset == 1
