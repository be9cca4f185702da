import asyncio

import pytest

from klamm.broker.disk.whole_files import read_file, write_file
from klamm.errors import KafkaStorageError
from tests.broker.log.rig import BATCH_BYTES, STOPS, TOPIC_ID, Rig, batch, scenario, value, values_of

OTHER_ID = b"another-topic-id"


def named(rig, suffix):
    return [name for name in rig.disk.list_directory("/data") if name.endswith(suffix)]


@scenario
async def test_creating_a_log_syncs_nothing_and_writes_kafkas_partition_metadata():
    rig = Rig()
    rig.disk.calls.clear()
    rig.manager.open("new", 3, bytes(15) + b"\x01", rig.config)
    assert rig.disk.calls["sync"] == rig.disk.calls["sync_directory"] == 0
    assert (
        read_file(rig.disk, "/data/new-3/partition.metadata")
        == b"version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAAAQ"
    )


@scenario
async def test_what_is_stored_is_listed_whether_open_or_not():
    rig = Rig()
    rig.manager.open("a-1", 2, OTHER_ID, rig.config)
    rig.disk.make_directory("/data/lost+found")
    rig.disk.make_directory("/data/bare-0")
    await rig.restart()
    assert sorted(rig.manager.stored()) == [("a-1", 2, OTHER_ID), ("bare", 0, None), ("t", 0, TOPIC_ID)]


@scenario
async def test_a_log_of_an_earlier_topic_of_the_same_name_is_set_aside():
    rig = Rig()
    rig.fill(3)
    await rig.stop()
    rig.start(open_log=False)
    assert rig.manager.open("t", 0, OTHER_ID, rig.config).end_offset == 0
    [stray] = named(rig, "-stray")
    await rig.manager.idle()
    assert len(read_file(rig.disk, f"/data/{stray}/{0:020}.log")) == 3 * BATCH_BYTES


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_a_recreated_topic_inherits_neither_the_start_offset_nor_the_high_watermark(how):
    rig = Rig()
    rig.fill(5)
    rig.log.advance_start_offset(4)
    await rig.manager.checkpoint({("t", 0): 5})
    rig.manager.delete("t", 0)
    rig.log = rig.manager.open("t", 0, TOPIC_ID, rig.config)
    assert rig.manager.checkpointed_high_watermark("t", 0) == 0
    rig.fill(6)
    await rig.log.sync()
    await rig.restart(how)
    assert values_of(rig.log) == [value(number) for number in range(6)]
    assert rig.manager.checkpointed_high_watermark("t", 0) != 5


@pytest.mark.parametrize("turns", range(12))
@scenario
async def test_background_work_of_a_deleted_log_never_touches_its_successor(turns):
    rig = Rig(segment_bytes=BATCH_BYTES, retention_bytes=0)
    rig.fill(3)
    rig.log.apply_retention(rig.now, 3)
    for _ in range(turns):
        await asyncio.sleep(0)
    old = rig.log
    rig.manager.delete("t", 0)
    rig.log = rig.manager.open("t", 0, TOPIC_ID, rig.config)
    rig.append(b"new")
    for _ in range(50):
        await asyncio.sleep(0)
    with pytest.raises(KafkaStorageError):
        old.append(batch(b"late"), 0, rig.now)
    await rig.restart("crash")
    assert values_of(rig.log) == [b"new"]


@scenario
async def test_a_deletion_is_finished_after_a_crash_even_with_the_longest_name():
    rig = Rig()
    topic = "n" * 249
    rig.manager.open(topic, 99_999, OTHER_ID, rig.config)
    rig.manager.delete(topic, 99_999)
    await rig.restart("crash")
    assert len(named(rig, "-delete")) == 1
    await rig.manager.idle()
    assert (named(rig, "-delete"), rig.manager.stored()) == ([], [("t", 0, TOPIC_ID)])


@scenario
async def test_checkpoints_are_in_kafkas_format_and_written_only_when_they_change():
    rig = Rig(segment_bytes=4 * BATCH_BYTES)
    rig.fill(5)
    await rig.manager.idle()
    rig.log.advance_start_offset(2)
    await rig.manager.checkpoint({("t", 0): 3})
    for name, offset in [("log-start", 2), ("replication", 3), ("recovery-point", 5)]:
        assert read_file(rig.disk, f"/data/{name}-offset-checkpoint") == b"0\n1\nt 0 %d\n" % offset

    rig.disk.calls.clear()
    await rig.manager.checkpoint({("t", 0): 3})
    assert not rig.disk.calls
    await rig.restart("power cut")
    assert (rig.log.start_offset, rig.manager.checkpointed_high_watermark("t", 0)) == (2, 3)


@scenario
async def test_a_damaged_checkpoint_is_reported_and_costs_no_records(caplog):
    rig = Rig()
    rig.fill(2)
    await rig.stop()
    write_file(rig.disk, "/data/replication-offset-checkpoint", b"0\n2\nt 0 \xff")
    rig.start()
    assert "replication-offset-checkpoint" in caplog.text
    assert (rig.log.end_offset, rig.manager.checkpointed_high_watermark("t", 0)) == (2, 0)


@scenario
async def test_requests_to_persist_start_offsets_share_writes():
    rig = Rig()
    rig.fill(20)
    rig.disk.calls.clear()

    async def delete_records(offset):
        rig.log.advance_start_offset(offset)
        await rig.manager.persist_start_offsets()

    await asyncio.gather(*map(delete_records, range(1, 21)))
    assert rig.disk.calls["rename"] == 1
    await rig.restart("power cut")
    assert rig.log.start_offset == 20


@scenario
async def test_a_stop_is_not_clean_while_a_log_from_before_a_crash_is_unrecovered():
    rig = Rig()
    rig.fill(1)
    await rig.stop("crash")
    rig.start(open_log=False)
    await rig.restart()
    assert not rig.directory.was_clean
    await rig.stop()
    rig.start(open_log=False)
    await rig.restart()
    assert rig.directory.was_clean


@scenario
async def test_a_checkpoint_visits_a_log_only_until_all_of_it_is_committed():
    rig, key = Rig(), ("t", 0)
    await rig.manager.checkpoint({})
    assert not rig.manager.changed()

    rig.fill(3)
    await rig.manager.checkpoint({key: 2})
    assert list(rig.manager.changed()) == [key]
    await rig.manager.checkpoint({key: 3})
    assert not rig.manager.changed()
    rig.disk.calls.clear()
    await rig.manager.checkpoint({})
    assert not rig.disk.calls

    rig.log.advance_start_offset(1)
    await rig.manager.checkpoint({key: 3})
    await rig.restart("crash")
    assert (rig.log.start_offset, rig.manager.checkpointed_high_watermark(*key)) == (1, 3)
