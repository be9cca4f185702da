import asyncio

import pytest

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.log.cleaner.cleaner import Cleaner
from klamm.broker.log.reading import FileRegion
from klamm.errors import OutOfOrderSequenceNumber
from klamm.records.build import build_batch
from klamm.records.compact import ENTRY_BYTES
from klamm.records.compression import CODEC_NAMES
from klamm.records.header import DELETE_HORIZON, MAGIC_AT, read_header, stamp
from klamm.records.read import Record, read_records
from klamm.records.validate import BatchRules, validate_batch
from tests.broker.log.compacting import CompactedRig, committed_records, table_of
from tests.broker.log.rig import DAY, FIRST_LOG, NOW, STOPS, TOPIC_ID, as_bytes, batches_of, read, scenario
from tests.support.memory_disk import MemoryDisk


def committed(rig):
    return table_of(committed_records(rig.log))


def follower_of(rig):
    follower = CompactedRig(segment_bytes=300)
    follower.replicate(b"".join(batches_of(rig.log)))
    return follower


async def start_cleaning(rig, turns):
    """Let a cleaning run for so many turns of the loop. None if it needs no more than that."""
    rig.log.roll()
    await rig.manager.idle()
    cleaning = asyncio.create_task(Cleaner(BrokerConfig(), rig).clean([rig.candidate()]))
    for _ in range(turns):
        await asyncio.sleep(0)
    return None if cleaning.done() else cleaning


@scenario
async def test_a_consumer_skips_emptied_segments_but_not_the_last_that_it_may_read():
    rig = CompactedRig(segment_bytes=100)
    for number in range(5):
        rig.put(f"a={number}")
    await rig.clean()
    assert [header.record_count for header in rig.headers()] == [0, 0, 0, 0, 1]
    assert [rig.log.skip_emptied(0, until=until) for until in (0, 1, 3, 5)] == [0, 0, 2, 4]


# Records


@pytest.mark.parametrize("codec", range(5), ids=CODEC_NAMES)
@pytest.mark.parametrize("size", [1, 100_000])
@scenario
async def test_each_key_keeps_its_latest_record_with_its_offset_time_and_headers(codec, size):
    rig = CompactedRig()
    records = [
        Record(key, value, NOW - age, [("h", key)], offset)
        for offset, (key, value, age) in enumerate(
            [(b"a", b"1", 0), (b"", b"2" * size, 7), (b"a", b"3" * size, 5), (b"b", None, 9), (None, b"5", 0)]
        )
    ]
    data = build_batch(records, codec=codec)
    rig.log.append(validate_batch(read_header(data), data, 0, BatchRules(), NOW), 0, NOW)
    await rig.clean()
    (data,) = batches_of(rig.log)
    assert [(r.offset, r.key, r.value, r.timestamp, r.headers) for r in read_records(data)] == [
        (r.offset, r.key, r.value, r.timestamp, r.headers) for r in records[1:4]
    ]
    header = read_header(data)
    assert (header.codec, header.base_offset, header.last_offset, header.max_timestamp) == (
        codec,
        0,
        4,
        NOW - 5,
    )


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_a_tombstone_stays_until_its_delete_horizon_and_then_leaves_even_an_idle_log(how):
    rig = CompactedRig(min_cleanable_dirty_ratio=0.5)
    rig.put("a=1", "b=1")
    rig.put("a", timestamps=[NOW - 30 * DAY])
    await rig.clean()
    header = rig.headers()[1]
    assert (header.attributes & DELETE_HORIZON, header.base_timestamp) == (DELETE_HORIZON, NOW + DAY)

    await rig.restart(how)
    rig.now = NOW + DAY - 1
    await rig.clean()
    assert rig.pairs() == ["b=1", "a"]
    rig.now = NOW + DAY
    await rig.clean()
    assert rig.pairs() == ["b=1"]
    reads = rig.disk.bytes_read
    await rig.clean()
    assert rig.disk.bytes_read == reads


@scenario
async def test_a_horizon_that_a_follower_copied_starts_again_when_it_cleans_by_itself():
    leader, follower = CompactedRig(), CompactedRig()
    leader.put("x=1", "a=1")
    follower.replicate(b"".join(batches_of(leader.log)))
    leader.put("a")
    await leader.clean()
    follower.replicate(b"".join(batches_of(leader.log, 2)))
    follower.now += 30 * DAY
    await follower.clean(), await follower.clean()
    assert follower.pairs() == ["x=1", "a"]


@scenario
async def test_a_tombstone_can_be_kept_for_ever():
    rig = CompactedRig(delete_retention_ms=2**63 - 1)
    rig.put("a", timestamps=[-1])
    await rig.clean()
    assert [record.timestamp for record in committed_records(rig.log)] == [-1]


@scenario
async def test_a_tombstone_that_a_replica_has_yet_to_copy_is_not_purged():
    rig = CompactedRig(delete_retention_ms=0)
    rig.put("a"), rig.put("b")
    await rig.clean()
    rig.put("c=1")
    await rig.clean(purge_limit=1)
    assert rig.pairs() == ["b", "c=1"]


@scenario
async def test_a_cleaned_batch_keeps_its_producer_and_an_empty_one_goes_once_it_is_superseded():
    rig = CompactedRig()
    rig.put("x=1")
    rig.put("a=1", "b=1", producer=7)
    rig.put("a=2", "b=2")
    await rig.clean()
    empty = rig.headers()[1]
    assert (
        empty.record_count,
        empty.base_offset,
        empty.last_offset,
        empty.producer_id,
        empty.base_sequence,
    ) == (0, 1, 2, 7, 0)
    with pytest.raises(OutOfOrderSequenceNumber):
        follower_of(rig).put("c=1", producer=7, sequence=3)

    rig.put("c=1", producer=7, sequence=2)
    await rig.clean()
    assert [header.record_count for header in rig.headers()] == [1, 2, 1]


@scenario
async def test_a_copy_of_a_cleaned_log_knows_where_each_epoch_began():
    rig = CompactedRig()
    for epoch in (0, 0, 3, 3, 4, 4):
        rig.put("a=1", leader_epoch=epoch)
    await rig.clean()
    assert rig.pairs() == ["a=1"]
    assert follower_of(rig).log.contents.epochs.entries == [(0, 0), (3, 2), (4, 4)]


# Transactions


@scenario
async def test_an_aborted_undecided_or_unreplicated_record_never_displaces_a_committed_one():
    rig = CompactedRig(segment_bytes=100)
    rig.put("a=1", "b=1", "c=1")
    rig.put("a=2", producer=7, transactional=True), rig.end(7, commit=False)
    unreplicated = rig.put("b=2")
    rig.put("c=2", producer=8, transactional=True)
    await rig.clean(high_watermark=unreplicated)
    assert rig.pairs() == ["a=1", "b=1", "c=1", "b=2", "c=2"]
    await rig.clean()
    assert rig.pairs() == ["a=1", "c=1", "b=2", "c=2"]
    marker = rig.end(8, commit=True)
    await rig.clean(high_watermark=marker)
    assert "c=1" in rig.pairs()
    await rig.clean()
    assert rig.pairs() == ["a=1", "b=2", "c=2"]


@scenario
async def test_the_active_segment_is_left_alone():
    rig = CompactedRig()
    rig.put("a=1"), rig.log.roll(), rig.put("a=2"), rig.put("a=3")
    await rig.clean(roll=False)
    assert rig.pairs() == ["a=1", "a=2", "a=3"]


@scenario
async def test_a_marker_is_no_key_and_goes_only_after_its_transactions_records_and_the_delay():
    rig = CompactedRig()
    markers_key = "\0\0\0\1"
    rig.put(f"{markers_key}=mine")
    for sequence, pair in enumerate(["a=1", "b=1", "c=1"]):
        rig.put(pair, producer=7, sequence=sequence, transactional=True), rig.end(7, commit=True)
    rig.put("b=2")
    await rig.clean()
    assert rig.markers() == [2, 4, 6]
    rig.now += DAY
    rig.put("a=2")
    await rig.clean()
    assert rig.markers() == [2, 6]
    rig.now += DAY
    await rig.clean()
    assert rig.markers() == [6]
    assert rig.pairs() == [f"{markers_key}=mine", "c=1", "b=2", "a=2"]
    assert committed(follower_of(rig)) == committed(rig)


@scenario
async def test_purging_an_abort_marker_does_not_hide_the_producers_next_transaction():
    rig = CompactedRig(delete_retention_ms=0)
    rig.put("x=1")
    rig.put("a=1", producer=7, transactional=True), rig.end(7, commit=False)
    rig.put("b=1", producer=7, sequence=1, transactional=True), rig.end(7, commit=True)
    await rig.clean(), await rig.clean()
    assert (rig.markers(), committed(rig)) == ([4], {b"x": b"1", b"b": b"1"})


@scenario
async def test_where_the_map_fills_within_a_segment_the_rest_keeps_its_aborts():
    rig = CompactedRig()
    rig.put("a=1", "a=2", "b=1", "c=1")
    rig.put("a=3", producer=7, transactional=True), rig.end(7, commit=False)
    assert await rig.clean(log_cleaner_dedupe_buffer_size=2 * ENTRY_BYTES)
    await rig.restart()
    assert rig.pairs() == ["a=2", "b=1", "c=1", "a=3"]
    assert committed(rig)[b"a"] == b"2"


# Limits


@scenario
async def test_a_map_too_small_for_one_batch_or_one_key_only_takes_more_passes():
    rig = CompactedRig(delete_retention_ms=0)
    rig.put(*[f"{key}=1" for key in "abcde"])
    rig.put("a=2", "b=2", "c", "d=2")
    passes = 1
    while await rig.clean(log_cleaner_dedupe_buffer_size=1):
        assert b"c" not in committed(rig)
        passes += 1
    assert (passes, committed(rig)) == (9, {b"e": b"1", b"a": b"2", b"b": b"2", b"d": b"2"})
    assert "c=1" not in rig.pairs()


@scenario
async def test_a_batch_larger_than_a_read_is_cleaned_in_many_slices():
    rig = CompactedRig()
    rig.put("x=1")
    rig.put(*[f"{number % 10}={number:0300}" for number in range(5000)])
    turns = 0
    cleaning = await start_cleaning(rig, 0)
    while not cleaning.done():
        turns += 1
        await asyncio.sleep(0)
    assert len(rig.pairs()) == 11
    assert turns > 2 * 5000 / 400


@scenario
async def test_small_segments_are_merged_but_not_across_more_offsets_than_an_index_can_count():
    rig = CompactedRig(index_interval_bytes=0)
    offsets = [0, 1, 2**31 - 1, 2**31, 2**31 + 1, 2**33]
    for offset in offsets:
        data = build_batch([Record(b"%d" % offset, b"v", NOW)])
        rig.replicate(stamp(offset, len(data), 0) + data[MAGIC_AT:])
        rig.log.roll()
    await rig.clean()
    await rig.restart()
    assert [int(name[:20]) for name in rig.names(".log")] == [0, 2**31, 2**31 + 2, 2**33 + 1]
    assert [read_header(as_bytes(read(rig.log, offset))).base_offset for offset in offsets] == offsets


@scenario
async def test_a_segment_that_loses_nothing_is_not_written_again():
    rig = CompactedRig(segment_bytes=100)
    rig.put("a=1"), rig.put("b=1")
    await rig.clean()
    assert (rig.log.contents.compaction.clean_offset, rig.names(".swap")) == (2, [])


@scenario
async def test_cleaning_waits_for_the_dirty_ratio():
    rig = CompactedRig(min_cleanable_dirty_ratio=0.5)
    rig.put("a=1"), rig.put("b=1")
    await rig.clean()
    rig.put("a=2")
    await rig.clean()
    assert rig.pairs() == ["a=1", "b=1", "a=2"]
    rig.put("b=2")
    await rig.clean()
    assert rig.pairs() == ["a=2", "b=2"]


@scenario
async def test_no_record_is_cleaned_within_the_minimum_lag():
    rig = CompactedRig(min_compaction_lag_ms=1000)
    rig.put("a=1"), rig.put("a=2")
    for age, pairs in [(999, ["a=1", "a=2"]), (1000, ["a=2"])]:
        rig.now = NOW + age
        await rig.clean()
        assert rig.pairs() == pairs


@scenario
async def test_the_maximum_lag_rolls_an_idle_log_and_overrides_the_dirty_ratio():
    rig = CompactedRig(max_compaction_lag_ms=1000, min_cleanable_dirty_ratio=0.99)
    rig.put("a=1", "b=1")
    await rig.clean()
    rig.put("a=2")
    for age, pairs in [(1000, ["a=1", "b=1", "a=2"]), (1001, ["b=1", "a=2"])]:
        rig.now = NOW + age
        await rig.clean(roll=False)
        assert rig.pairs() == pairs


@pytest.mark.parametrize(("policy", "left"), [(("compact",), ["a=2"]), (("compact", "delete"), [])])
@scenario
async def test_retention_applies_to_a_compacted_log_only_with_delete(policy, left):
    rig = CompactedRig(cleanup_policy=policy)
    rig.put("a=1", "a=2")
    await rig.clean()
    rig.log.apply_retention(NOW + 30 * DAY, 2)
    assert rig.pairs() == left


# Beside other work


@scenario
async def test_a_fetch_under_way_still_sends_the_bytes_that_it_chose():
    rig = CompactedRig()
    rig.put("a=" + "1" * 50_000), rig.put("a=2")
    region = read(rig.log, 0)
    before = as_bytes(region)
    await rig.clean()
    assert isinstance(region, FileRegion)
    assert (as_bytes(region), rig.pairs()) == (before, ["a=2"])


@scenario
async def test_a_search_by_time_that_a_swap_overtakes_still_finds_its_record():
    rig = CompactedRig()
    rig.put("a=1", timestamps=[NOW + 9]), rig.put("a=2", timestamps=[NOW + 5])
    await rig.restart()
    rig.disk.drop_cache()
    rig.disk.delay = lambda: 0.05
    search = asyncio.create_task(rig.log.offset_for_timestamp(NOW + 1, until=2))
    await asyncio.sleep(0)
    rig.disk.delay = None
    await rig.clean()
    assert (await search).offset in (0, 1)
    assert (await rig.log.offset_of_max_timestamp(until=2)).offset == 1


@pytest.mark.parametrize("event", ["truncation", "retention", "deletion", "stop"])
@scenario
async def test_at_any_step_of_a_cleaning_the_log_can_be_taken_from_under_it(event, caplog):
    for turns in range(1000):
        rig = CompactedRig(segment_bytes=200, cleanup_policy=("compact", "delete"))
        for pair in ["a=1", "b=1", "a=2", "b=2", "a=3"]:
            rig.put(pair)
        if (cleaning := await start_cleaning(rig, turns)) is None:
            break
        if event == "truncation":
            rig.log.truncate_to(3)
            # Having dropped the first two records for those that are gone, it must copy them again.
            expected = rig.pairs()
            assert expected in (["a=1", "b=1", "a=2"], [])
        elif event == "retention":
            rig.log.advance_start_offset(4)
            rig.log.apply_retention(NOW, 5)
            await rig.manager.persist_start_offsets()
            expected = ["a=3"]
        elif event == "deletion":
            rig.manager.delete("t", 0)
            rig.log, expected = rig.manager.open("t", 0, TOPIC_ID, rig.config), []
        else:
            cleaning.cancel()
        await asyncio.wait([cleaning])
        assert cleaning.cancelled() or not cleaning.result()
        if event == "stop":
            expected = rig.pairs()
            assert committed(rig) == {b"a": b"3", b"b": b"2"}
        elif not expected:
            rig.put("c=1"), rig.log.roll(), rig.put("d=1")
            expected = ["c=1", "d=1"]
        await rig.manager.idle()
        assert not rig.names(".cleaned")
        await rig.restart()
        assert rig.pairs() == expected
    assert 20 < turns < 999
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


# Failures


@pytest.mark.parametrize("seed", range(40))
@scenario
async def test_a_power_cut_at_each_step_of_a_cleaning_leaves_the_old_value_or_the_new(seed):
    for changes in range(1000):
        rig = CompactedRig(MemoryDisk(seed * 1000 + changes))
        rig.put("x=1", "a=1"), rig.log.roll()
        rig.put("a=2", producer=7, transactional=True), rig.log.roll()
        await rig.manager.idle()
        # The marker is not synced, so the transaction may be open again after the cut.
        rig.end(7, commit=True)
        rig.disk.crash_after(changes)
        cleaning = asyncio.create_task(rig.clean(roll=False))
        while rig.disk.is_alive and not cleaning.done():
            await asyncio.sleep(0)
        has_finished = rig.disk.is_alive
        await rig.restart("power cut")
        cleaning.cancel()
        assert committed(rig) == {b"x": b"1", b"a": b"2" if rig.markers() else b"1"}
        if has_finished:
            break
    assert (rig.pairs(), changes > 20) == (["x=1", "a=2"], True)


@scenario
async def test_a_restart_after_a_swap_reads_no_old_segment():
    rig = CompactedRig()
    rig.put("a=1"), rig.put("a=" + "2" * 100_000)
    rig.log.roll()
    await rig.manager.idle()
    cleaning = asyncio.create_task(rig.clean())
    while not rig.log.contents.compaction.swaps:
        await asyncio.sleep(0)
    await rig.restart("crash")
    cleaning.cancel()
    assert rig.disk.bytes_read < 10_000
    assert len(rig.pairs()) == 1


@scenario
async def test_a_full_disk_costs_a_cleaning_and_nothing_else(caplog):
    rig = CompactedRig()
    rig.put("a=1"), rig.put("a=" + "2" * 10_000), rig.log.roll()
    await rig.manager.idle()
    rig.disk.capacity = rig.disk.used() + 5000
    await rig.clean()
    assert "Free some space" in caplog.text
    assert (len(rig.pairs()), rig.names(".cleaned")) == (2, [])
    rig.put("b=1")
    rig.disk.capacity = rig.log.cleaning_retry = None
    await rig.clean()
    assert len(rig.pairs()) == 2


@scenario
async def test_damage_is_reported_and_stops_the_cleaning_of_its_own_log_alone(caplog):
    damaged, sound = CompactedRig(), CompactedRig()
    for rig in (damaged, sound):
        rig.put("a=1", "b=1"), rig.put("a=2"), rig.log.roll()
    damaged.overwrite(FIRST_LOG, 76, b"X")
    before = damaged.read_file(FIRST_LOG)
    cleaner = Cleaner(BrokerConfig(), sound)
    for _ in range(2):
        await cleaner.clean([damaged.candidate(), sound.candidate()])
    assert caplog.text.count("is damaged at position 0") == 1
    assert (damaged.read_file(FIRST_LOG), sound.pairs()) == (before, ["b=1", "a=2"])


@pytest.mark.parametrize("lost", [".recovery", ".swap", ".recovery .swap"])
@scenario
async def test_a_log_knows_what_it_has_purged_even_without_the_files_that_say_so(lost):
    rig = CompactedRig(delete_retention_ms=0)
    rig.put("x=1"), rig.put("a"), rig.put("b=1")
    await rig.clean(), await rig.clean()
    await rig.stop()
    for name in rig.names(tuple(lost.split())):
        rig.disk.remove(rig.path_of(name))
    rig.start()
    assert (rig.pairs(), rig.log.contents.compaction.purged_offset) == (["x=1", "b=1"], 2)
