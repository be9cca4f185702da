"""Truncation and retention, and the leader epochs that go with them."""

import asyncio

import pytest

from klamm.errors import KafkaStorageError, OffsetOutOfRange
from tests.broker.log.rig import BATCH_BYTES, DAY, NOW, STOPS, Rig, read, scenario, stored, value, values_of


@scenario
async def test_an_epoch_ends_where_the_next_begins():
    rig = Rig()
    assert rig.log.end_of_epoch(0) == (-1, -1)
    rig.fill(3, leader_epoch=2)
    rig.fill(3, leader_epoch=5)
    rig.log.begin_epoch(7)
    ends = [rig.log.end_of_epoch(epoch) for epoch in (-1, 1, 2, 4, 5, 7, 8)]
    assert ends == [(-1, -1), (1, 0), (2, 3), (2, 3), (5, 6), (7, 6), (-1, -1)]

    rig.log.advance_start_offset(4)
    assert rig.log.end_of_epoch(2) == (2, 4)
    await rig.stop()
    assert rig.read_file("leader-epoch-checkpoint") == b"0\n2\n5 4\n7 6\n"


@scenario
async def test_truncating_at_the_end_drops_an_epoch_that_begins_there():
    rig = Rig()
    rig.fill(2, leader_epoch=1)
    rig.log.begin_epoch(2)
    rig.log.truncate_to(2)
    assert (rig.log.latest_epoch, rig.log.end_offset) == (1, 2)


@pytest.mark.parametrize("how", [None, *STOPS])
@pytest.mark.parametrize("segment_bytes", [3 * BATCH_BYTES, 10_000])
@scenario
async def test_truncation_rolls_back_producers_epochs_and_timestamps(segment_bytes, how):
    rig = Rig(segment_bytes=segment_bytes, index_interval_bytes=0)
    for number in range(20):
        rig.fill(1, producer=7, sequence=number, leader_epoch=number // 5, timestamps=[NOW + number])
        await rig.manager.idle()
    await rig.restart()
    rig.log.truncate_to(8)
    if how:
        await rig.log.sync()
        await rig.restart(how)

    assert (rig.log.end_offset, rig.log.latest_epoch) == (8, 1)
    assert (await rig.log.offset_of_max_timestamp(until=8)).offset == 7
    assert rig.append(value(3), producer=7, sequence=3) == 3
    assert rig.append(b"again", producer=7, sequence=8, leader_epoch=9) == 8
    assert values_of(rig.log, 7) == [value(7), b"again"]


@scenario
async def test_truncating_inside_a_batch_removes_all_of_it():
    rig = Rig()
    rig.append(b"a")
    rig.append(b"b", b"c")
    rig.log.truncate_to(2)
    assert rig.log.end_offset == 1


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_a_start_offset_from_before_a_truncation_does_not_hide_later_records(how):
    rig = Rig()
    rig.fill(10)
    rig.log.advance_start_offset(8)
    await rig.manager.persist_start_offsets()
    rig.log.truncate_to(3)
    rig.fill(10, leader_epoch=1)
    await rig.log.sync()
    await rig.restart(how)
    assert (rig.log.start_offset, rig.log.end_offset) == (3, 13)


@scenario
async def test_deleted_records_stay_deleted_after_a_power_cut():
    rig = Rig()
    rig.fill(10)
    with pytest.raises(OffsetOutOfRange):
        rig.log.advance_start_offset(11)
    rig.log.advance_start_offset(8)
    await rig.manager.persist_start_offsets()
    await rig.restart("power cut")
    assert rig.log.start_offset == 8
    with pytest.raises(OffsetOutOfRange):
        read(rig.log, 7)


@pytest.mark.parametrize(
    ("config", "high_watermark", "start"),
    [
        ({"retention_ms": 5 * DAY}, 10, 4),
        ({"retention_ms": 5 * DAY}, 3, 2),
        ({"retention_ms": -1}, 10, 0),
        ({"retention_ms": -1, "retention_bytes": 3 * BATCH_BYTES}, 10, 6),
        ({"retention_ms": 0, "retention_bytes": 0, "cleanup_policy": ("compact",)}, 10, 0),
        ({"retention_ms": 0}, 9, 8),
    ],
)
@scenario
async def test_retention_removes_whole_old_segments_below_the_high_watermark(config, high_watermark, start):
    rig = Rig(segment_bytes=2 * BATCH_BYTES, **config)
    for day in range(10):
        rig.fill(1, timestamps=[NOW + day * DAY])
    rig.log.apply_retention(NOW + 10 * DAY, high_watermark)
    await rig.manager.idle()
    assert (rig.log.start_offset, rig.log.size) == (start, (10 - start) * BATCH_BYTES)
    assert rig.names(".log") == [f"{base:020}.log" for base in range(start, 10, 2)]
    assert not rig.names(".deleted")


@scenario
async def test_segments_below_the_start_offset_go_whatever_the_policy_unless_deletion_is_off():
    rig = Rig(segment_bytes=2 * BATCH_BYTES, cleanup_policy=("compact",))
    rig.fill(6)
    rig.log.advance_start_offset(3)
    rig.log.apply_retention(NOW, 6, delete=False)
    assert rig.log.size == 6 * BATCH_BYTES
    rig.log.apply_retention(NOW, 6)
    assert (rig.log.start_offset, rig.log.size) == (3, 4 * BATCH_BYTES)


@scenario
async def test_records_without_timestamps_age_from_when_they_were_written():
    rig = Rig(retention_ms=DAY)
    rig.fill(1, timestamps=[-1])
    rig.log.apply_retention(NOW + DAY, 1)
    assert rig.log.start_offset == 0
    rig.log.apply_retention(NOW + DAY + 1, 1)
    assert rig.log.start_offset == 1


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_an_emptied_log_keeps_its_next_offset(how):
    rig = Rig(retention_ms=DAY)
    rig.fill(5)
    rig.log.apply_retention(NOW + 2 * DAY, 5)
    await rig.manager.idle()
    await rig.restart(how)
    assert (rig.log.size, rig.append(b"next")) == (0, 5)


@scenario
async def test_retention_frees_a_disk_that_is_completely_full_even_after_a_restart():
    rig = Rig(retention_ms=DAY)
    rig.fill(50)
    rig.disk.capacity = rig.disk.used()
    await rig.restart()
    rig.log.apply_retention(NOW + 2 * DAY, 50)
    await rig.manager.idle()
    assert rig.append(b"room again") == 50


@scenario
async def test_segments_that_a_crash_saves_from_retention_come_back_with_their_epochs():
    rig = Rig(segment_bytes=BATCH_BYTES, retention_bytes=BATCH_BYTES)
    for epoch in range(3):
        rig.fill(1, leader_epoch=epoch)
    rig.log.apply_retention(NOW, 3)
    while not rig.names(".recovery"):
        await asyncio.sleep(0)
    await rig.restart("crash")
    assert [rig.log.epoch_at(offset) for offset in range(rig.log.start_offset, 3)] == [0, 1, 2]


@scenario
async def test_a_truncation_does_not_put_producers_back_to_before_batches_that_retention_removed():
    rig = Rig(segment_bytes=2 * BATCH_BYTES, retention_bytes=2 * BATCH_BYTES)
    rig.fill(1, producer=7, sequence=0)
    await rig.restart()
    for sequence in range(1, 6):
        rig.fill(1, producer=7, sequence=sequence)
    rig.log.apply_retention(NOW, 4)
    await rig.manager.idle()
    rig.log.truncate_to(4)
    assert rig.append(value(3), producer=7, sequence=3) == 3
    assert rig.append(b"next", producer=7, sequence=4) == 4


@scenario
async def test_a_full_disk_refuses_to_start_over_at_a_lower_offset_and_the_log_stays_sound():
    rig = Rig()
    rig.log.restart_at(36)
    await rig.manager.persist_start_offsets()
    rig.disk.capacity = rig.disk.used() - 100
    with pytest.raises(KafkaStorageError, match="No space"):
        rig.replicate(stored(34, b"a", b"b", b"c"))
    assert (rig.log.failure, rig.log.start_offset, rig.log.end_offset) == (None, 36, 36)

    rig.disk.capacity = None
    rig.replicate(stored(34, b"a", b"b", b"c"))
    assert (rig.log.start_offset, rig.log.end_offset) == (36, 37)
