import asyncio
from contextlib import suppress

import pytest

from klamm.broker.log.failures import DamagedRecords
from klamm.errors import CorruptMessage
from klamm.records.header import HEADER_BYTES
from tests.broker.log.rig import (
    BATCH_BYTES,
    FIRST_LOG,
    NOW,
    TOPIC_ID,
    Rig,
    offsets_in,
    read,
    scenario,
    stored,
    value,
    values_of,
)
from tests.support.batches import altered
from tests.support.memory_disk import MemoryDisk


def values(*numbers):
    return [value(number) for number in numbers]


@scenario
async def test_a_restart_reads_no_records_after_a_clean_stop_and_only_the_tail_after_a_crash():
    rig = Rig(segment_bytes=1000 * BATCH_BYTES)
    rig.fill(2500)
    await rig.stop()
    rig.disk.bytes_read = 0
    rig.start()
    without_records = rig.disk.bytes_read
    assert without_records < 2000
    rig.fill(10)
    await rig.restart("crash")
    assert (rig.log.end_offset, rig.disk.bytes_read) == (2510, without_records + 10 * BATCH_BYTES)


@scenario
async def test_a_checkpoint_gives_a_busy_synced_log_a_recovery_point():
    rig = Rig()
    for _ in range(17):
        rig.append(bytes(1 << 20))
    await rig.log.sync()
    await rig.manager.checkpoint({})
    await rig.manager.idle()
    await rig.restart("crash")
    assert rig.log.end_offset == 17
    assert rig.disk.bytes_read < 2000


@scenario
async def test_with_fsync_what_a_crash_left_in_the_page_cache_is_synced_before_it_is_served():
    rig = Rig(fsync=True)
    rig.fill(3)
    await rig.restart("crash")
    assert rig.log.synced_offset == 3
    await rig.restart("power cut")
    assert rig.log.end_offset == 3


@pytest.mark.parametrize("how", ["clean", "crash"])
@pytest.mark.parametrize("left", [1, 12, 61, BATCH_BYTES - 1])
@scenario
async def test_an_incomplete_last_batch_is_cut_with_all_that_was_derived_from_it(how, left):
    rig = Rig(index_interval_bytes=0)
    for number in range(3):
        rig.fill(1, producer=7, sequence=number, leader_epoch=number, timestamps=[NOW + number])
    await rig.stop(how)
    rig.disk.open(rig.path_of(FIRST_LOG)).truncate(2 * BATCH_BYTES + left)
    rig.start()

    assert (rig.log.end_offset, rig.log.latest_epoch, rig.names(".cut")) == (2, 1, [])
    assert await rig.log.offset_for_timestamp(NOW + 2, until=2) is None
    rig.append(b"again", producer=7, sequence=2, leader_epoch=3)
    assert values_of(rig.log) == [*values(0, 1), b"again"]


@scenario
async def test_a_batch_inside_the_value_of_a_torn_batch_is_not_taken_for_a_record():
    rig = Rig()
    rig.fill(1)
    rig.append(stored(2, b"forged") + bytes(100))
    size = rig.log.size
    await rig.stop("crash")
    rig.disk.open(rig.path_of(FIRST_LOG)).truncate(size - 50)
    rig.start()
    assert (rig.log.end_offset, values_of(rig.log)) == (1, values(0))


@scenario
async def test_a_tail_that_is_more_than_incomplete_is_saved_before_it_is_cut(caplog):
    rig = Rig()
    rig.fill(3)
    await rig.stop("crash")
    rig.overwrite(FIRST_LOG, 3 * BATCH_BYTES - 5, b"!")
    tail = rig.read_file(FIRST_LOG)[2 * BATCH_BYTES :]
    rig.start()
    [kept] = rig.names(".cut")
    assert (rig.log.end_offset, rig.read_file(kept)) == (2, tail)
    assert kept in caplog.text


@pytest.mark.parametrize("crashes_first", [False, True])
@scenario
async def test_after_a_power_cut_all_that_follows_a_hole_is_cut_and_kept(crashes_first):
    rig = Rig(segment_bytes=4 * BATCH_BYTES)
    rig.fill(6)
    rig.overwrite(FIRST_LOG, BATCH_BYTES, bytes(BATCH_BYTES))
    for name in [*rig.names(".log"), "partition.metadata"]:
        rig.disk.open(rig.path_of(name)).sync()
    rig.disk.sync_directory("/data/t-0")
    rig.disk.sync_directory("/data")
    await rig.stop("power cut")
    if crashes_first:
        rig.start(open_log=False)
        rig.directory.acknowledge_loss()
        await rig.stop("crash")
    rig.start()
    assert (rig.log.end_offset, rig.names(".log")) == (1, [FIRST_LOG])
    assert sum(len(rig.read_file(name)) for name in rig.names(".cut")) == 5 * BATCH_BYTES


DAMAGE = {
    "value": (80, b"!"),
    "offset, lower": (7, b"\x00"),
    "offset, higher": (7, b"\x09"),
    "length, shorter": (11, b"\x40"),
    "length, past the end": (9, b"\x7f"),
    "length, negative": (8, b"\xff"),
    "magic": (16, b"\x07"),
    "all of it": (0, bytes(BATCH_BYTES)),
}


@pytest.mark.parametrize("how", ["clean", "crash"])
@pytest.mark.parametrize("where", DAMAGE)
@scenario
async def test_damage_in_the_middle_is_reported_and_kept_and_the_rest_stays_readable(how, where, caplog):
    rig = Rig()
    rig.fill(20)
    await rig.stop(how)
    rig.overwrite(FIRST_LOG, 5 * BATCH_BYTES + DAMAGE[where][0], DAMAGE[where][1])
    damaged = rig.read_file(FIRST_LOG)
    rig.start()

    for _ in range(2):
        with pytest.raises(CorruptMessage, match=f"{FIRST_LOG}.* position {5 * BATCH_BYTES} ") as caught:
            read(rig.log, 5)
        assert str(caught.value) in caplog.text
        assert offsets_in(read(rig.log, 0)) == [0, 1, 2, 3, 4]
        assert values_of(rig.log, 6) == values(*range(6, rig.log.end_offset))
        assert rig.append(value(rig.log.end_offset)) >= 20
        caplog.clear()
        await rig.restart()
    assert rig.read_file(FIRST_LOG).startswith(damaged)


@scenario
async def test_damage_in_a_large_batch_is_found_when_its_reader_asks_again():
    rig = Rig()
    rig.append(bytes(100_000))
    await rig.stop()
    rig.overwrite(FIRST_LOG, 50_000, b"!")
    rig.start()
    read(rig.log, 0)
    with pytest.raises(CorruptMessage, match="position 0 "):
        read(rig.log, 0)
    assert rig.append(b"next") == 1


@scenario
async def test_damage_below_a_recovery_point_is_not_cut_even_if_that_is_unreadable_and_the_power_failed():
    rig = Rig(segment_bytes=4 * BATCH_BYTES)
    rig.fill(6)
    await rig.restart()
    await rig.stop("power cut")
    for name in rig.names(".recovery"):
        rig.overwrite(name, 9, b"!")
    rig.overwrite(FIRST_LOG, 4 * BATCH_BYTES - 5, b"!")
    rig.start()
    assert values_of(rig.log, 4) == values(4, 5)
    assert (await rig.log.offset_for_timestamp(0, until=6)).offset == 0
    with pytest.raises(CorruptMessage):
        read(rig.log, 3)


@scenario
async def test_a_follower_can_truncate_damage_away_and_fetch_it_again():
    rig = Rig()
    rig.fill(6)
    await rig.stop("crash")
    rig.overwrite(FIRST_LOG, 2 * BATCH_BYTES + 80, b"!")
    rig.start()
    rig.log.truncate_to(2)
    rig.fill(2)
    assert values_of(rig.log) == values(0, 1, 2, 3)


@pytest.mark.parametrize("suffix", [".index", ".timeindex"])
@pytest.mark.parametrize("fault", ["missing", "short", "wrong"])
@scenario
async def test_a_bad_index_is_rebuilt_as_it_was(suffix, fault):
    rig = Rig(segment_bytes=20 * BATCH_BYTES, index_interval_bytes=300)
    for number in range(30):
        rig.fill(1, timestamps=[NOW + number])
    await rig.stop()
    sound = {name: rig.read_file(name) for name in rig.names(suffix)}
    for name in sound:
        if fault == "missing":
            rig.disk.remove(rig.path_of(name))
        elif fault == "short":
            rig.disk.open(rig.path_of(name)).truncate(5)
        else:
            rig.overwrite(name, 7, b"\x01")
    rig.start()

    for offset in range(30):
        assert offsets_in(read(rig.log, offset))[0] == offset
        assert (await rig.log.offset_for_timestamp(NOW + offset, until=30)).offset == offset
    await rig.stop()
    assert {name: rig.read_file(name) for name in sound} == sound


@pytest.mark.parametrize("changes", range(40))
@scenario
async def test_a_power_cut_at_any_step_of_a_clean_stop_loses_nothing_unless_the_next_start_says_so(changes):
    rig = Rig(MemoryDisk(changes), segment_bytes=4 * BATCH_BYTES)
    rig.directory.acknowledge_loss()
    rig.manager.open("empty", 0, TOPIC_ID, rig.config)
    rig.fill(6)
    rig.disk.crash_after(changes)
    with suppress(asyncio.CancelledError):
        await rig.stop()
    await rig.restart("power cut")
    assert rig.directory.may_have_lost_data != rig.directory.was_clean
    assert values_of(rig.log) == values(*range(6 if rig.directory.was_clean else rig.log.end_offset))


def next_readable(log, offset):
    with pytest.raises(DamagedRecords) as damage:
        read(log, offset, wait=True)
    return damage.value.next_offset


@scenario
async def test_a_last_batch_whose_offset_has_become_enormous_does_not_take_the_log_with_it():
    rig = Rig()
    rig.fill(2)
    await rig.stop("crash")
    rig.overwrite(FIRST_LOG, BATCH_BYTES, (2**63 - 2).to_bytes(8))
    rig.start()
    rig.fill(2)
    assert (values_of(rig.log), len(rig.names(".cut"))) == (values(0, 1, 2), 1)


@scenario
async def test_offsets_that_a_segment_turns_out_to_lack_are_damage_and_later_ones_are_read():
    rig = Rig()
    rig.replicate(stored(0, value(0)) + stored(5, value(5)))
    await rig.stop()
    rig.overwrite(FIRST_LOG, BATCH_BYTES, (1).to_bytes(8))
    rig.start()
    assert next_readable(rig.log, 5) == 6
    rig.fill(1)
    assert (next_readable(rig.log, 2), values_of(rig.log, 6)) == (6, values(6))


@scenario
async def test_damage_at_the_start_of_a_segment_is_reported_when_the_one_before_it_is_lost():
    rig = Rig(segment_bytes=2 * BATCH_BYTES)
    rig.fill(6)
    await rig.stop()
    rig.disk.remove(rig.path_of(f"{2:020}.log"))
    rig.overwrite(f"{4:020}.log", 16, b"\xff")
    rig.start()
    assert next_readable(rig.log, 2) == 5


@scenario
async def test_a_marker_that_has_its_checksum_but_cannot_be_read_is_damage_and_is_not_copied():
    rig = Rig()
    rig.fill(1, producer=7, transactional=True)
    rig.end(7, commit=False)
    marker = rig.read_file(FIRST_LOG)[BATCH_BYTES:]
    rig.fill(1)
    await rig.stop("crash")
    malformed = altered(marker, b"\xff" * (len(marker) - HEADER_BYTES))
    rig.overwrite(FIRST_LOG, BATCH_BYTES, malformed)
    rig.start()
    assert (next_readable(rig.log, 1), values_of(rig.log, 2)) == (2, values(2))

    follower = Rig()
    with pytest.raises(CorruptMessage, match="marker at offset 1"):
        follower.replicate(malformed)
    assert follower.log.size == 0


@scenario
async def test_a_batch_whose_length_reaches_past_the_end_of_a_read_is_not_served_in_part():
    rig = Rig(index_interval_bytes=0)
    rig.fill(4)
    await rig.stop()
    rig.overwrite(FIRST_LOG, 8, (2 * BATCH_BYTES).to_bytes(4))
    rig.start()
    with pytest.raises(DamagedRecords):
        read(rig.log, 0, until=2, wait=True)
    assert values_of(rig.log, 1) == values(1, 2, 3)


@scenario
async def test_a_log_is_truncated_before_a_batch_whose_offset_has_fallen():
    rig = Rig(index_interval_bytes=0)
    rig.fill(5)
    await rig.stop()
    rig.overwrite(FIRST_LOG, 3 * BATCH_BYTES, (2).to_bytes(8))
    rig.start()
    rig.log.truncate_to(3)
    assert values_of(rig.log) == values(0, 1, 2)
