"""What every store promises, on all four."""

import asyncio
from random import Random

import pytest

from klamm.broker.metadata.changes import ControllerElected
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.metadata.stores.contract import MAX_ENTRY_BYTES, Entry, SessionTaken, Snapshot
from tests.broker.metadata.stores.rig import fill, numbered, on_loop, persist, read

LONG = 60.0


@pytest.fixture(params=["embedded", "served", "etcd", "zookeeper"])
def rig(request, new_rig):
    return new_rig(request.param)


def entries(first, last):
    return [Entry(position, numbered(position)) for position in range(first, last + 1)]


@on_loop
async def test_an_append_lands_only_at_the_head(rig):
    ann, bob = await rig.handle(), await rig.handle()
    assert await persist(ann.head) == 0

    assert await ann.append(b"first", at=0)
    assert not await bob.append(b"late", at=0)
    assert await persist(bob.head) == 1
    assert await bob.append(b"", at=1)

    assert await read(ann, 0, 2) == [Entry(1, b"first"), Entry(2, b"")]


@on_loop
async def test_of_racing_appends_exactly_one_wins_each_position(rig):
    handles = [await rig.handle() for _ in range(4)]
    winners = []
    for at in range(10):
        won = await asyncio.gather(*(h.append(b"%d" % n, at=at) for n, h in enumerate(handles)))
        assert won.count(True) == 1
        winners.append(Entry(at + 1, b"%d" % won.index(True)))

    for handle in handles:
        assert await read(handle, 0, 10) == winners


@on_loop
async def test_a_long_log_is_read_in_order_from_any_position(rig):
    await fill(await rig.handle(), 150)
    reader = await rig.handle()

    for after in (0, 31, 32, 64, 149):
        assert await read(reader, after, 150) == entries(after + 1, 150)


@on_loop
async def test_followers_that_wait_at_the_head_get_each_new_entry(rig):
    writer, reader = await rig.handle(), await rig.handle()
    followers = [asyncio.create_task(read(handle, 0, 40)) for handle in (writer, reader, reader)]
    await persist(reader.head)

    await fill(writer, 40)

    assert await asyncio.gather(*followers) == [entries(1, 40)] * 3


@on_loop
async def test_a_page_of_the_largest_entries_can_be_read(rig):
    store = await rig.handle()
    written = [Entry(n + 1, Random(n).randbytes(MAX_ENTRY_BYTES)) for n in range(33)]
    for position, data in written:
        await persist(store.append, data, at=position - 1)

    assert await read(store, 0, 33) == written


@on_loop
async def test_a_snapshot_stands_in_for_what_was_trimmed(rig):
    store, reader = await rig.handle(), await rig.handle()
    await fill(store, 10)

    await persist(store.snapshot, 7, b"image")

    for after in (0, 6):
        assert await read(reader, after, 10) == [Snapshot(7, b"image"), *entries(8, 10)]
    assert await read(reader, 7, 10) == entries(8, 10)


@on_loop
async def test_a_stale_writer_cannot_fill_a_position_that_was_trimmed(rig):
    store, stale = await rig.handle(), await rig.handle()
    await fill(store, 5)
    await persist(store.snapshot, 5, b"image")

    assert [await stale.append(b"stale", at=at) for at in range(5)] == [False] * 5
    assert await persist(stale.head) == 5
    assert await store.append(b"next", at=5)


@on_loop
async def test_an_older_snapshot_does_not_replace_a_newer(rig):
    store = await rig.handle()
    await fill(store, 6)

    await persist(store.snapshot, 6, b"newer")
    await persist(store.snapshot, 3, b"older")

    assert await read(store, 0, 6) == [Snapshot(6, b"newer")]


@on_loop
async def test_a_snapshot_may_be_larger_than_any_one_value(rig):
    store, image = await rig.handle(), Random(1).randbytes(5_000_001)
    await fill(store, 1)

    await persist(store.snapshot, 1, image)

    assert await read(await rig.handle(), 0, 1) == [Snapshot(1, image)]


@on_loop
async def test_readers_see_only_whole_snapshots_while_brokers_race_to_save_them(rig):
    ann, bob, reader = [await rig.handle() for _ in range(3)]
    await fill(ann, 8)
    images = {position: bytes([position]) * 1_200_000 for position in range(1, 9)}

    async def save(store, positions):
        for position in positions:
            await persist(store.snapshot, position, images[position])

    saving = asyncio.gather(save(ann, [1, 2, 4, 5, 8]), save(bob, [1, 3, 4, 6, 7]))
    while not saving.done():
        last = 0
        for item in await read(reader, 0, 8):
            if isinstance(item, Snapshot):
                assert item.position > last
                assert item.data == images[item.position]
            else:
                assert item == Entry(last + 1, numbered(last + 1))
            last = item.position
    await saving

    assert await read(reader, 0, 8) == [Snapshot(8, images[8])]


@on_loop
async def test_a_cancelled_call_leaves_the_handle_and_the_log_in_order(rig):
    store, random = await rig.handle(), Random(2)
    for at in range(30):
        calls = [store.append(numbered(at + 1), at=at), store.head(), store.sessions(), read(store, 0, 99)]
        tasks = [asyncio.create_task(call) for call in calls]
        await asyncio.sleep(random.choice([0, 0.001, 0.002, 0.005]))
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert [task.exception() for task in tasks if not task.cancelled()] in ([None] * n for n in range(4))
        # The append may land at any time, so only filling its position settles it.
        await fill(store, 1, after=at)
        assert await persist(store.head) == at + 1

    assert await read(store, 0, 30) == entries(1, 30)


@on_loop
async def test_brokers_that_change_metadata_at_once_lose_no_change_and_agree(rig):
    logs = [MetadataLog(await rig.handle(), Random(n), snapshot_every=1000) for n in range(3)]
    following = [asyncio.create_task(log.run()) for log in logs]

    async def count_up(log):
        for _ in range(15):
            await log.change(lambda image: [ControllerElected(1, image.controller_epoch + 1)], timeout=None)

    await asyncio.gather(*map(count_up, logs))

    assert [(await log.catch_up()).controller_epoch for log in logs] == [45] * 3
    for task in following:
        task.cancel()


@on_loop
async def test_a_session_is_seen_by_others_from_its_opening_to_its_end(rig):
    ann, bob = await rig.handle(), await rig.handle()
    assert not await persist(ann.renew_session)
    await persist(ann.end_session)

    assert await persist(ann.open_session, 0, "disk-a", LONG) == LONG
    await persist(bob.open_session, 10, "disk-b", LONG)
    assert await persist(bob.sessions) == {0: "disk-a", 10: "disk-b"}
    assert await persist(ann.renew_session)

    await persist(ann.end_session)
    assert await persist(bob.sessions) == {10: "disk-b"}
    assert not await persist(ann.renew_session)


@on_loop
async def test_only_renewal_keeps_a_session_and_it_never_ends_early(rig):
    renewing, silent, closed, observer = [await rig.handle() for _ in range(4)]
    now = asyncio.get_running_loop().time
    await persist(renewing.open_session, 1, "disk-1", 2.0)
    await asyncio.sleep(0.6)
    await persist(renewing.renew_session)
    opened_at = now()
    granted = await persist(silent.open_session, 2, "disk-2", 2.0)
    await persist(closed.open_session, 3, "disk-3", 2.0)
    await closed.close()

    ended_at = {}
    while len(ended_at) < 2:
        assert await persist(renewing.renew_session)
        await persist(silent.head)
        alive = await persist(observer.sessions)
        assert 1 in alive
        ended_at = {node: now() for node in (2, 3) if node not in alive} | ended_at
        await asyncio.sleep(0.1)

    assert min(ended_at.values()) >= opened_at + granted - 0.01
    assert not await persist(silent.renew_session)
    await persist(observer.open_session, 3, "a-new-disk", LONG)
    await persist(silent.open_session, 2, "disk-2", LONG)
    assert (await persist(observer.sessions)).items() >= {2: "disk-2", 3: "a-new-disk"}.items()


@on_loop
async def test_a_restart_on_the_same_directory_takes_the_session_over(rig):
    old, new = await rig.handle(), await rig.handle()
    await persist(old.open_session, 1, "disk", LONG)

    await persist(new.open_session, 1, "disk", LONG)

    assert not await persist(old.renew_session)
    await persist(old.end_session)
    assert await persist(old.sessions) == {1: "disk"}
    assert await persist(new.renew_session)


@on_loop
async def test_a_takeover_leaves_no_moment_without_a_session(rig):
    store, observer = await rig.handle(), await rig.handle()
    await persist(store.open_session, 1, "disk", LONG)

    async def restart_often():
        for _ in range(30):
            await persist(store.open_session, 1, "disk", LONG)

    restarting = asyncio.create_task(restart_often())
    while not restarting.done():
        assert await persist(observer.sessions) == {1: "disk"}
        await asyncio.sleep(0)
    await restarting


@on_loop
async def test_of_directories_that_race_for_one_node_id_exactly_one_gets_it(rig):
    handles = [await rig.handle() for _ in range(4)]
    for node in range(5):
        openings = (persist(h.open_session, node, f"disk-{n}", LONG) for n, h in enumerate(handles))
        outcomes = await asyncio.gather(*openings, return_exceptions=True)

        winner = outcomes.index(LONG)
        assert sum(isinstance(outcome, SessionTaken) for outcome in outcomes) == 3
        assert (await persist(handles[0].sessions))[node] == f"disk-{winner}"
        assert await persist(handles[winner].renew_session)
