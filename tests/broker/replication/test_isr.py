"""Who is in sync, and what a leader does while it cannot be sure."""

from klamm import errors
from klamm.broker.metadata.image import Image, PartitionState, Registration
from klamm.broker.replication.isr import Isr
from tests.simulation.scene import MAX_LAG_SECONDS


def test_a_follower_that_lags_is_dropped_and_rejoins_when_it_has_caught_up(scene):
    scene.cut(1, 3)
    began = scene.now
    scene.write(b"a")
    assert MAX_LAG_SECONDS <= scene.now - began <= 1.6 * MAX_LAG_SECONDS
    assert scene.state().isr == (1, 2)

    scene.mend(1, 3)
    scene.settle()


def test_a_follower_of_an_idle_partition_stays_in_sync(scene):
    scene.write(b"a")
    scene.run(3 * MAX_LAG_SECONDS)
    scene.write(b"b")
    assert scene.state().partition_epoch == 0


def test_a_fetch_from_a_broker_that_does_not_exist_is_refused_and_forgotten(scene):
    assert scene.fetch(0, replica_id=99).error_code == errors.NotLeaderOrFollower.code
    assert sorted(scene[1].replicas.lease.heard_from) == [2, 3]


def test_a_follower_counts_until_the_store_has_confirmed_its_removal(scene):
    scene.cut(1, 3)
    scene.store.landing_late["broker-1"] += 1
    scene.store.mishap_chance = 1
    scene.store.watch_stalled["broker-1"] += 1
    write = scene.begin_write(b"a")
    scene.wait_for_isr(1, 2)
    scene.run(5)
    assert not write.done()

    scene.store.landing_late.clear()
    scene.store.watch_stalled.clear()
    assert scene.finish(write, 2).error_code == 0


def test_a_follower_counts_from_the_moment_that_it_is_proposed():
    isr = Isr(PartitionState((1, 2, 3), (1, 2), 1), epoch_start_offset=0, max_lag=10, now=0)
    isr.followers[3].fetched(5, leader_end=5, now=0)
    isr.followers[2].fetched(9, leader_end=9, now=100)
    assert isr.replicated_offset(9, lambda node: True, now=100) == 9
    isr.proposed = (1, 2, 3)
    assert isr.replicated_offset(9, lambda node: True, now=100) == 5


def test_a_follower_joins_only_with_both_the_watermark_and_all_earlier_epochs():
    image = Image(brokers={2: Registration(2, 20, "directory", "host", 1)})

    def joins(offset, *, watermark, epoch_start, broker_epoch=20):
        isr = Isr(PartitionState((1, 2), (1,), 1), epoch_start, max_lag=10, now=0)
        isr.followers[2].broker_epoch = broker_epoch
        isr.followers[2].fetched(offset, leader_end=offset, now=0)
        return 2 in isr.wanted(watermark, 10, image, now=1)

    assert joins(7, watermark=7, epoch_start=7)
    assert not joins(7, watermark=8, epoch_start=7)
    assert not joins(7, watermark=7, epoch_start=8)
    assert not joins(7, watermark=7, epoch_start=7, broker_epoch=19)


def test_a_replaced_leader_cannot_shrink_the_isr_to_itself(new_scene):
    scene = new_scene()
    scene.create([1, 2, 3], min_insync_replicas=1)
    scene.cut(1, 2, 3)
    scene.store.unreachable["broker-1"] += 1
    write = scene.begin_write(b"never committed")
    scene.wait_for_leader(2)
    scene.write(b"a")
    scene.wait_until(lambda: scene.trace.mentions("Proposing the ISR [1] "))

    scene.store.unreachable.clear()
    scene.run(2)
    assert (scene.state().leader, scene.state().isr) == (2, (2, 3))
    assert scene.finish(write).error_code
    scene.mend(1, 2, 3)
    scene.settle()
    assert scene.values() == [b"a"]
