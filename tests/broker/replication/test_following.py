"""How a follower comes to hold exactly what its leader holds."""

import pytest

from klamm import errors
from klamm.broker.replication.fetch import Fetch
from tests.simulation import requests
from tests.simulation.scene import TOPIC


def hand_over(scene, *replicas):
    assert scene.reassign(list(replicas), via=replicas[0]) == 0
    scene.ask(requests.elect_preferred, replicas[0])
    scene.wait_for_leader(replicas[0])


def test_a_restarted_follower_keeps_what_lies_above_its_own_watermark(new_scene):
    scene = new_scene(2)
    scene.create([1, 2], min_insync_replicas=2)
    scene.write(b"a")
    assert scene.copy(2).high_watermark == 0
    scene[2].crash()
    scene[1].wipe()
    scene.restart(2)

    scene.wait_for_leader(2)
    scene.restart(1)
    scene.settle()
    assert scene.values() == [b"a"]


def test_a_deposed_leader_drops_its_tail_and_what_it_knew_from_it(scene):
    producer = {"producer_id": 7, "producer_epoch": 0}
    scene.write(b"a", base_sequence=0, **producer)
    scene.cut(1, 2, 3)
    scene.write(b"wakes the parked fetches", acks=1)
    scene.write(b"b", acks=1, base_sequence=1, **producer)
    hand_over(scene, 2, 1, 3)
    scene.write(b"c", b"d", b"e", acks=1)
    scene.mend(1, 2, 3)
    scene.settle()
    assert scene.trace.counts["truncation"] == 1

    # Had broker 1 remembered the batch that it dropped, it would take this one for a duplicate.
    hand_over(scene, 1, 2, 3)
    assert scene.write(b"b", base_sequence=1, **producer) == 4
    assert scene.values() == [b"a", b"c", b"d", b"e", b"b"]


def test_a_follower_that_truncates_learns_the_watermark_without_another_write(scene):
    scene.write(b"a")
    scene.cut(1, 2, 3)
    scene.write(b"dropped", acks=1)
    scene[1].crash()
    scene.wait_for_leader(2)
    scene.mend(1, 2, 3)
    scene.restart(1)
    scene.run(2)
    assert scene.trace.counts["truncation"] == 1
    assert scene.copy(1).high_watermark == 1


def test_a_follower_goes_back_epoch_by_epoch_until_it_agrees_with_its_leader(new_scene):
    scene = new_scene(2)
    scene.create([1, 2])
    scene.write(b"shared")
    scene.cut(1, 2)
    # They lead in turns, and neither hears of the other's records.
    for leader, other in [(2, 1), (1, 2), (2, 1), (1, 2)]:
        hand_over(scene, leader, other)
        scene.write(b"from %d" % leader, acks=1)
    scene.mend(1, 2)
    scene.settle()
    assert scene.trace.counts["truncation"] == 2
    assert scene.values() == [b"shared", b"from 1", b"from 1"]


def test_elections_without_writes_between_them_leave_no_epoch_behind(scene):
    scene.write(b"a")
    scene.cut(2, 1, 3)
    hand_over(scene, 2, 1, 3)
    assert scene.copy(2).log.latest_epoch == 1
    hand_over(scene, 1, 2, 3)
    scene.mend(2, 1, 3)
    scene.write(b"b")
    scene.settle()
    assert [scene.copy(node).log.contents.epochs.entries for node in (1, 2, 3)] == [[(0, 0), (2, 1)]] * 3


def test_a_follower_that_missed_a_term_compares_again_though_its_leader_is_the_same(new_scene):
    scene = new_scene(snapshot_every=1)
    scene.create([1, 2, 3])
    scene.write(b"a")
    scene.cut(1, 2)
    scene.write(b"dropped", acks=1)
    scene.run(0.1)
    scene.store.watch_stalled["broker-3"] += 1
    hand_over(scene, 2, 1, 3)
    scene.mend(1, 2)
    scene.write(b"b", acks=1)
    scene.run(1)
    hand_over(scene, 1, 2, 3)

    scene.store.watch_stalled.clear()
    scene.settle()
    assert scene.trace.counts["catch-up by snapshot"]
    assert scene.values() == [b"a", b"b"]


def test_retention_spares_what_is_not_committed(new_scene):
    scene = new_scene(log_retention_check_interval_ms=100)
    scene.create([1, 2, 3], retention_ms=500, internal_segment_bytes=100)
    scene.write(b"old")
    scene.cut(1, 3)
    scene.write(b"uncommitted", acks=1)
    scene.run(2)
    assert [scene.copy(node).log.start_offset for node in (1, 2)] == [1, 1]


def test_a_follower_behind_the_leaders_first_offset_starts_over_there(new_scene):
    scene = new_scene(log_retention_check_interval_ms=100)
    scene.create([1, 2, 3], retention_ms=500)
    scene[3].crash()
    scene.write(b"a", b"b")
    scene.run(2)
    scene.restart(3)
    scene.settle()
    assert (scene.copy(3).log.start_offset, scene.copy(3).high_watermark) == (2, 2)

    for machine in scene.machines.values():
        machine.crash()
    scene.restart(1, 2, 3)
    scene.settle()
    assert scene.write(b"c") == 2


def test_a_new_follower_accepts_a_log_that_starts_within_a_batch(new_scene):
    scene = new_scene()
    scene.create([1, 2])
    scene.write(b"a", b"b", b"c")
    assert scene.ask(requests.delete_before, 1, TOPIC, 0, 2).low_watermark == 2
    scene.reassign([3])
    scene.wait_for_leader(3)
    assert scene.fetch(1).error_code == errors.OffsetOutOfRange.code
    assert scene.values(2) == [b"c"]


def test_records_above_the_watermark_cannot_be_deleted(scene):
    scene.cut(1, 3)
    scene.write(b"a", acks=1)
    assert scene.ask(requests.delete_before, 1, TOPIC, 0, 1).error_code == errors.OffsetOutOfRange.code


def test_a_topic_recreated_while_a_broker_was_down_has_none_of_the_old_records(scene):
    scene.write(b"old", b"old")
    old_id = scene.copy(1).topic_id
    scene[3].crash()
    scene.ask(requests.delete_topic, 1, old_id)
    scene.wait_until(lambda: not scene.image.is_active(3))
    scene.create([1, 2, 3])
    scene.write(b"new", b"new", b"new")
    scene.restart(3)
    scene.settle()

    hand_over(scene, 3, 1, 2)
    assert scene.values() == [b"new"] * 3
    assert scene.fetch(0, topic=old_id).error_code == errors.UnknownTopicId.code
    assert not [
        name for name in scene[3].disk.list_directory("/data") if name.endswith(("-stray", "-delete"))
    ]


@pytest.mark.uncompiled_only
def test_idle_partitions_cost_a_followers_fetches_nothing(new_scene, monkeypatch):
    scene = new_scene(2)
    scene.create([1, 2])
    looks = []
    check = Fetch._check
    monkeypatch.setattr(Fetch, "_check", lambda self, *arguments: looks.append(1) or check(self, *arguments))

    def cost_of_ten_writes():
        scene.run(2)
        looks.clear()
        scene.network.bytes_sent.clear()
        for _ in range(10):
            scene.write(b"a")
        sent = scene.network.bytes_sent
        return len(looks), sent["broker-1", "broker-2"], sent["broker-2", "broker-1"]

    alone = cost_of_ten_writes()
    scene.create(*[[1, 2]] * 200, name="idle")
    scene.run(2)
    assert len(scene[2].replicas.partitions) == 201
    assert all(0 < cost <= 1.2 * usual for cost, usual in zip(cost_of_ten_writes(), alone, strict=True))
