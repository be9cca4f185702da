import asyncio
import errno
import struct

import pytest

from klamm.errors import CorruptMessage, KafkaStorageError, OffsetOutOfRange, RecordListTooLarge
from tests.broker.log.rig import (
    BATCH_BYTES,
    FIRST_LOG,
    NOW,
    Rig,
    batches_of,
    read,
    scenario,
    stored,
    value,
    values_of,
)


def bases(rig):
    return [int(name[:20]) for name in rig.names(".log")]


@scenario
async def test_an_append_is_one_write_and_nothing_else():
    rig = Rig()
    rig.fill(1)
    rig.disk.calls.clear()
    rig.fill(1000)
    assert rig.disk.calls == {"write": 1000}


@scenario
async def test_the_indexes_are_in_kafkas_format():
    rig = Rig(index_interval_bytes=BATCH_BYTES)
    for timestamp in (10, 30, 20, 20, 20):
        rig.fill(1, timestamps=[timestamp])
    await rig.stop()
    assert rig.read_file(f"{0:020}.index") == struct.pack(">iiii", 2, 2 * BATCH_BYTES, 4, 4 * BATCH_BYTES)
    assert rig.read_file(f"{0:020}.timeindex") == struct.pack(">qi", 30, 1)


@pytest.mark.parametrize(
    "config",
    [
        {"segment_bytes": 3 * BATCH_BYTES},
        {"segment_ms": 2},
        {"segment_index_bytes": 36, "index_interval_bytes": 0},
    ],
)
@scenario
async def test_a_segment_rolls_by_size_by_age_or_with_a_full_index_and_syncs_nothing_on_the_loop(config):
    rig = Rig(**config)
    rig.disk.calls_on_loop.clear()
    for number in range(7):
        rig.fill(1, timestamps=[NOW + number])
    await rig.manager.idle()
    assert (bases(rig), rig.log.synced_offset) == ([0, 3, 6], 7)
    assert rig.disk.calls_on_loop["sync"] == rig.disk.calls_on_loop["sync_directory"] == 0


@scenario
async def test_jitter_makes_segments_roll_early_and_unevenly():
    rig = Rig(segment_ms=20, segment_jitter_ms=10)
    for number in range(200):
        rig.fill(1, timestamps=[NOW + number])
    lengths = {after - before for before, after in zip(bases(rig), bases(rig)[1:], strict=False)}
    assert len(lengths) > 1
    assert lengths <= set(range(12, 22))


@scenario
async def test_a_batch_larger_than_a_segment_is_refused():
    with pytest.raises(RecordListTooLarge, match=r"segment\.bytes"):
        Rig(segment_bytes=100).append(b"x" * 100)


@scenario
async def test_a_follower_writes_whole_batches_of_known_epochs_at_once():
    rig = Rig()
    first, second, third = (stored(n, b"v", leader_epoch=n) for n in range(3))
    rig.disk.calls.clear()
    rig.replicate(first + second + third, max_epoch=1)
    rig.replicate(third[:-1])
    assert (batches_of(rig.log), rig.log.latest_epoch, rig.disk.calls["write"]) == ([first, second], 1, 1)


@scenario
async def test_a_follower_appends_nothing_that_is_corrupt_or_that_it_already_has():
    rig = Rig()
    rig.fill(1)
    with pytest.raises(CorruptMessage):
        rig.replicate(stored(1, b"a") + stored(2, b"b")[:-1] + b"!")
    with pytest.raises(OffsetOutOfRange):
        rig.replicate(stored(0, b"a", b"b"))
    assert rig.log.end_offset == 1


@scenario
async def test_an_empty_follower_accepts_a_batch_that_begins_below_its_start():
    rig = Rig()
    rig.log.restart_at(12)
    rig.replicate(stored(10, b"a", b"b", b"c", b"d"))
    await rig.restart()
    assert (rig.log.start_offset, rig.log.end_offset, values_of(rig.log)) == (
        12,
        14,
        [b"a", b"b", b"c", b"d"],
    )


@scenario
async def test_waiting_writers_share_one_sync_of_one_file_away_from_the_loop():
    rig = Rig()
    rig.fill(1)
    await rig.log.sync()
    rig.disk.calls.clear()
    rig.disk.calls_on_loop.clear()
    waits = []
    for _ in range(20):
        rig.fill(1)
        waits.append(rig.log.sync())
    waits.pop().cancel()
    assert rig.log.synced_offset == 1
    await asyncio.gather(*waits)
    assert rig.log.synced_offset == 21
    assert (rig.disk.calls, rig.disk.calls_on_loop) == ({"write": 20, "sync": 1}, {"write": 20})


@pytest.mark.parametrize("turns", range(6))
@scenario
async def test_a_sync_under_way_does_not_vouch_for_what_replaces_truncated_records(turns):
    rig = Rig()
    rig.fill(5)
    wait = rig.log.sync()
    for _ in range(turns):
        await asyncio.sleep(0)
    rig.log.truncate_to(2)
    for _ in range(3):
        rig.append(b"new", leader_epoch=1)
    await wait
    promised = values_of(rig.log)[: rig.log.synced_offset]
    await rig.restart("power cut")
    assert values_of(rig.log)[: len(promised)] == promised


@pytest.mark.parametrize("room", [0, 10])
@pytest.mark.parametrize("segment_bytes", [2 * BATCH_BYTES, 10_000])
@scenario
async def test_a_full_disk_refuses_a_batch_whole_and_writing_resumes_when_there_is_room(room, segment_bytes):
    rig = Rig(segment_bytes=segment_bytes)
    rig.fill(2)
    rig.disk.capacity = rig.disk.used() + room
    with pytest.raises(KafkaStorageError, match="Free some space"):
        rig.fill(1)
    await rig.manager.checkpoint({("t", 0): 2})
    await rig.manager.idle()
    assert sum(len(rig.read_file(name)) for name in rig.names(".log")) == 2 * BATCH_BYTES

    rig.disk.capacity = None
    rig.fill(1)
    await rig.restart()
    assert values_of(rig.log) == [value(0), value(1), value(2)]


@pytest.mark.parametrize("suffix", [".index", ".timeindex", ".log"])
@scenario
async def test_a_roll_that_finds_no_room_for_a_file_can_be_repeated(suffix):
    rig = Rig(segment_bytes=BATCH_BYTES)
    rig.fill(1)
    rig.disk.fail("create", suffix, code=errno.EDQUOT)
    with pytest.raises(KafkaStorageError):
        rig.fill(1)
    rig.fill(1)
    assert values_of(rig.log) == [value(0), value(1)]


@scenario
async def test_an_index_write_that_fails_midway_costs_no_offset_and_is_made_up_for():
    rig = Rig(index_interval_bytes=0)
    rig.fill(600)
    rig.disk.capacity = rig.disk.used() + 1001
    await rig.manager.checkpoint({})
    rig.disk.capacity = None
    assert rig.append(b"next") == 600
    await rig.stop()
    assert rig.read_file(f"{0:020}.index") == b"".join(
        struct.pack(">ii", n, n * BATCH_BYTES) for n in range(1, 601)
    )


@pytest.mark.parametrize(
    ("call", "code"), [("write", errno.EIO), ("sync", errno.EIO), ("sync", errno.ENOSPC)]
)
@scenario
async def test_an_io_error_or_any_failed_sync_stops_the_log_and_the_next_start_suspects_loss(call, code):
    rig = Rig()
    rig.directory.acknowledge_loss()
    failures = []
    rig.log.on_failure = lambda: failures.append(rig.log.failure)
    rig.disk.fail(call, FIRST_LOG, code=code)

    async def write():
        rig.fill(1)
        await rig.log.sync()

    for _ in range(2):
        with pytest.raises(KafkaStorageError):
            await write()
    with pytest.raises(KafkaStorageError):
        read(rig.log, 0)
    assert (len(failures), rig.log.synced_offset) == (1, 0)
    await rig.restart()
    assert (rig.directory.was_clean, rig.directory.may_have_lost_data) == (False, True)


@scenario
async def test_running_out_of_descriptors_fails_a_sync_but_not_the_log():
    rig = Rig()
    rig.fill(1)
    rig.disk.fail("open", code=errno.EMFILE)
    with pytest.raises(KafkaStorageError, match="ulimit"):
        await rig.log.sync()
    await rig.log.sync()
    await rig.restart("power cut")
    assert rig.log.end_offset == 1
