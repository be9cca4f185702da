"""What is committed, and what clients may see of it."""

import pytest

from klamm import errors
from klamm.protocol.messages import offset_for_leader_epoch
from klamm.protocol.messages.fetch import ReplicaState
from tests.simulation import requests
from tests.simulation.scene import TOPIC
from tests.support.wire import batches_in


@pytest.fixture
def new_leader_behind(scene):
    """Broker 2 has just taken over. It holds a committed record, but cannot know so until it hears from 3."""
    scene.write(b"a")
    scene.cut(2, 3)
    scene[1].crash()
    scene.wait_for_leader(2)
    assert scene.copy(2).high_watermark == 0
    return scene


def test_acks_all_is_answered_only_once_the_whole_isr_has_the_batch(scene):
    scene.cut(1, 3)
    write = scene.begin_write(b"a")
    scene.run(2)
    assert scene.copy(2).log.end_offset == 1
    assert not write.done()
    assert scene.values() == []

    scene.mend(1, 3)
    assert scene.finish(write).error_code == 0
    assert scene.values() == [b"a"]


def test_a_consumer_ahead_of_a_new_leaders_watermark_is_not_out_of_range(new_leader_behind):
    data = new_leader_behind.fetch(1)
    assert (data.error_code, data.records.size) == (0, 0)
    assert new_leader_behind.fetch(2).error_code == errors.OffsetOutOfRange.code


def test_a_new_leader_names_no_latest_offset_until_it_cannot_be_lower_than_the_last(new_leader_behind):
    scene = new_leader_behind
    assert scene.latest(version=5).error_code == errors.OffsetNotAvailable.code
    assert scene.latest(version=4).error_code == errors.LeaderNotAvailable.code

    scene.mend(2, 3)
    scene.run(1)
    assert scene.latest().offset == 1


def test_requests_are_held_to_the_leader_epoch_that_they_name(scene):
    scene.write(b"a")
    scene[1].crash()
    scene.wait_for_leader(2)
    scene.write(b"b")

    def end_of_epoch_0(current):
        api = offset_for_leader_epoch
        topic = api.OffsetForLeaderTopic(TOPIC, [api.OffsetForLeaderPartition(0, current, 0)])
        return scene.call(2, api.API, 4, api.OffsetForLeaderEpochRequest(-1, [topic])).topics[0].partitions[0]

    codes = {0: errors.FencedLeaderEpoch.code, 1: 0, 2: errors.UnknownLeaderEpoch.code, -1: 0}
    for epoch, code in codes.items():
        assert scene.fetch(0, epoch=epoch).error_code == code
        assert scene.latest(epoch=epoch).error_code == code
        assert end_of_epoch_0(epoch).error_code == code
    assert scene.describe(3).topics[0].partitions[0].leader_epoch == 1
    assert [header.leader_epoch for header, _ in batches_in(scene.fetch(0).records)] == [0, 1]
    assert (end_of_epoch_0(1).leader_epoch, end_of_epoch_0(1).end_offset) == (0, 1)


def test_a_fetch_that_diverges_does_not_count_towards_the_watermark(scene):
    scene.write(b"a")
    scene[1].crash()
    scene.wait_for_leader(2)
    scene.run(1)
    scene.cut(2, 3)
    scene.write(b"b", acks=1)

    as_3 = ReplicaState(3, scene.image.brokers[3].epoch)
    data = scene.fetch(2, topic=scene.copy(2).topic_id, epoch=1, last_epoch=0, replica_state=as_3)
    assert (data.diverging_epoch.epoch, data.diverging_epoch.end_offset) == (0, 1)
    assert scene.latest().offset == 1


def test_under_the_minimum_isr_acks_all_is_refused_and_acks_1_stays_invisible(scene):
    scene[2].crash()
    scene[3].crash()
    scene.wait_for_isr(1)
    assert scene.try_write(b"refused").error_code == errors.NotEnoughReplicas.code
    assert scene.write(b"a", acks=1) == 0
    scene.run(1)
    assert scene.values() == []

    scene.restart(2)
    scene.wait_for_isr(1, 2)
    assert scene.values() == [b"a"]


def test_the_minimum_isr_is_capped_at_the_number_of_replicas(new_scene):
    scene = new_scene()
    scene.create([1], min_insync_replicas=2)
    scene.write(b"a")
    assert scene.values() == [b"a"]


def test_a_write_that_is_in_the_log_is_never_given_a_definite_refusal(scene):
    scene[2].crash()
    scene[3].crash()
    assert scene.try_write(b"a", timeout_ms=100).error_code == errors.RequestTimedOut.code
    assert scene.try_write(b"b").error_code == errors.NotEnoughReplicasAfterAppend.code

    scene.restart(2, 3)
    scene.settle()
    assert scene.values() == [b"a", b"b"]


def test_writes_that_wait_fail_as_soon_as_leadership_moves(scene):
    scene.cut(1, 3)
    write = scene.begin_write(b"a")
    scene.run(0.1)
    scene.reassign([2, 1, 3])
    scene.ask(requests.elect_preferred, 2)
    result = scene.finish(write, 0.1)
    assert (result.error_code, result.current_leader.leader_id) == (errors.NotLeaderOrFollower.code, 2)


def test_a_new_leader_knows_the_last_five_batches_of_a_producer(scene):
    def send(sequence):
        return scene.write(b"%d" % sequence, producer_id=7, producer_epoch=0, base_sequence=sequence)

    offsets = [send(sequence) for sequence in range(5)]
    scene[1].crash()
    scene.wait_for_leader(2)
    assert [send(sequence) for sequence in range(5)] == offsets
    assert len(scene.values()) == 5


def test_a_retry_is_acknowledged_only_once_the_original_is_committed(scene):
    producer = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0}
    scene.cut(1, 3)
    assert scene.try_write(b"a", timeout_ms=100, **producer).error_code == errors.RequestTimedOut.code
    retry = scene.begin_write(b"a", **producer)
    scene.run(1)
    assert not retry.done()

    scene.mend(1, 3)
    assert scene.finish(retry).base_offset == 0
    assert scene.values() == [b"a"]


def test_with_fsync_an_acknowledged_record_survives_a_power_cut_of_every_broker(new_scene):
    scene = new_scene(fsync=True)
    scene.create([1, 2, 3])
    for machine in scene.machines.values():
        machine.disk_latency = 0.2
    for count in range(1, 6):
        scene.write(b"a")
        assert [scene.copy(node).log.synced_offset for node in (1, 2, 3)] == [count] * 3
        for machine in scene.machines.values():
            machine.cut_power()
        scene.restart(1, 2, 3)
        scene.settle()
        assert len(scene.values()) == count
