import socket

import pytest

from klamm.broker.log.failures import NotInCache
from klamm.errors import OffsetOutOfRange
from klamm.protocol.payload import EMPTY, Span
from tests.broker.log.rig import BATCH_BYTES, NOW, Rig, as_bytes, offsets_in, read, scenario, stored
from tests.support.memory_disk import MemoryFile


@pytest.mark.parametrize("restarted", [False, True])
@scenario
async def test_an_offset_inside_a_batch_gets_all_of_it_and_one_in_a_gap_gets_the_next(restarted):
    rig = Rig(segment_bytes=100)
    rig.replicate(stored(0, b"a", b"b", b"c") + stored(10, b"d"))
    if restarted:
        await rig.restart()
    assert len(rig.names(".log")) == 2
    assert offsets_in(read(rig.log, 2)) == [0, 1, 2]
    assert offsets_in(read(rig.log, 5)) == [10]


@scenario
async def test_every_offset_is_found_through_an_index_of_several_blocks():
    rig = Rig(index_interval_bytes=150)
    rig.fill(2000)
    await rig.restart()
    rig.fill(1000)
    assert [offsets_in(read(rig.log, offset, max_bytes=1)) for offset in range(3000)] == [
        [n] for n in range(3000)
    ]


@scenario
async def test_a_read_stops_before_the_batch_that_holds_its_bound():
    rig = Rig()
    rig.append(b"a")
    rig.append(b"b", b"c")
    assert offsets_in(read(rig.log, 0, until=2)) == [0]
    assert read(rig.log, 1, until=2) is read(rig.log, 3) is read(rig.log, 2, until=1) is EMPTY
    with pytest.raises(OffsetOutOfRange):
        read(rig.log, 4)


@scenario
async def test_only_a_first_batch_that_is_insisted_on_exceeds_the_limit():
    rig = Rig()
    rig.fill(3)
    assert read(rig.log, 0, max_bytes=10, at_least_one=False) is EMPTY
    assert read(rig.log, 0, max_bytes=10).size == BATCH_BYTES
    assert read(rig.log, 0, max_bytes=BATCH_BYTES + 10, at_least_one=False).size == BATCH_BYTES + 10


@scenario
async def test_a_read_at_the_tail_takes_nothing_from_the_disk_but_what_it_returns():
    rig = Rig()
    rig.fill(2000)
    await rig.manager.checkpoint({})
    rig.disk.bytes_read = 0
    assert offsets_in(read(rig.log, 1990, until=1993)) == [1990, 1991, 1992]
    assert rig.log.bytes_between(1990, 1993) == rig.disk.bytes_read == 3 * BATCH_BYTES


@scenario
async def test_the_estimate_of_bytes_spans_segments_and_touches_no_file():
    rig = Rig(segment_bytes=10 * BATCH_BYTES)
    rig.fill(45)
    await rig.restart()
    rig.disk.calls.clear()
    assert (rig.log.bytes_between(5, 43), rig.log.bytes_between(45, 45)) == (38 * BATCH_BYTES, 0)
    assert not rig.disk.calls


@scenario
async def test_a_large_read_stays_in_its_file_even_when_retention_removes_that():
    rig = Rig(retention_bytes=0)
    rig.fill(400)
    region, copy = read(rig.log, 0), read(rig.log, 0, copy=True)
    assert (isinstance(region, Span), isinstance(copy, Span)) == (False, True)
    rig.log.apply_retention(NOW, 400)
    await rig.manager.idle()
    assert rig.names(".log") == [f"{400:020}.log"]

    sender, receiver = socket.socketpair()
    with sender, receiver:
        sent = region.send_to(sender.fileno(), region.size - 100)
        assert receiver.recv(sent) == as_bytes(copy)[-100:]


@scenario
async def test_a_region_refuses_to_send_after_a_truncation_even_if_the_file_has_grown_again():
    rig = Rig()
    rig.fill(400)
    region = read(rig.log, 0)
    rig.log.truncate_to(100)
    rig.fill(400, leader_epoch=1)
    sender, receiver = socket.socketpair()
    with sender, receiver, pytest.raises(OSError, match="truncated"):
        region.send_to(sender.fileno(), 0)
    with pytest.raises(OSError, match="truncated"):
        region.read(0, 10)


@pytest.mark.parametrize("offset", [100, 1500, 1999])
@scenario
async def test_cold_bytes_are_fetched_away_from_the_loop(offset):
    rig = Rig()
    rig.fill(1000)
    await rig.restart()
    rig.fill(1000)
    rig.disk.drop_cache()
    rig.disk.calls_on_loop.clear()
    with pytest.raises(NotInCache) as cold:
        read(rig.log, offset)
    await cold.value.ready
    assert not rig.disk.calls_on_loop["read"]
    assert offsets_in(read(rig.log, offset))[0] == offset


@scenario
async def test_a_cold_batch_that_is_larger_than_the_fetch_is_loaded_whole(monkeypatch):
    rig, loads = Rig(), []
    rig.append(bytes(3 << 20))
    rig.disk.drop_cache()
    monkeypatch.setattr(MemoryFile, "load", lambda _, position, count: loads.append(position + count))
    with pytest.raises(NotInCache) as cold:
        read(rig.log, 0, max_bytes=1000)
    await cold.value.ready
    assert loads[0] >= rig.log.size


def plain(found):
    return found and (found.timestamp, found.offset, found.leader_epoch)


@pytest.mark.parametrize("codec", [0, 1, 4])
@scenario
async def test_a_time_lookup_finds_the_first_record_at_or_after_the_time_however_they_are_ordered(codec):
    rig = Rig(segment_bytes=250, index_interval_bytes=0)
    rig.append(b"a", b"b", b"c", timestamps=[30, 10, 50], codec=codec)
    rig.append(b"d", b"e", timestamps=[20, 50], codec=codec, leader_epoch=1)
    rig.append(b"f", b"g", b"h", timestamps=[40, NOW, NOW], codec=codec, leader_epoch=2)
    await rig.restart()
    rig.disk.drop_cache()

    found = [plain(await rig.log.offset_for_timestamp(at, until=8)) for at in (0, 31, 51, NOW + 1)]
    assert found == [(30, 0, 0), (50, 2, 0), (NOW, 6, 2), None]
    assert await rig.log.offset_for_timestamp(51, until=5) is None
    assert plain(await rig.log.offset_of_max_timestamp(until=8)) == (NOW, 6, 2)
    assert plain(await rig.log.offset_of_max_timestamp(until=5)) == (50, 2, 0)


@scenario
async def test_a_time_lookup_never_finds_a_deleted_record():
    rig = Rig()
    rig.append(b"a", b"b", b"c", timestamps=[90, 10, 20])
    rig.log.advance_start_offset(1)
    assert plain(await rig.log.offset_for_timestamp(0, until=3)) == (10, 1, 0)
    assert plain(await rig.log.offset_of_max_timestamp(until=3)) == (20, 2, 0)


@scenario
async def test_a_time_lookup_does_not_read_through_a_long_run_of_equal_timestamps():
    rig = Rig()
    rig.fill(3000, timestamps=[5])
    rig.fill(100, timestamps=[6])
    rig.disk.bytes_read = 0
    assert plain(await rig.log.offset_for_timestamp(6, until=3100)) == (6, 3000, 0)
    assert rig.disk.bytes_read < rig.log.size / 10
