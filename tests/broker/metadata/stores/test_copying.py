"""`klamm store copy`, stopped at each of its steps. tests/cli/test_store.py has it with real brokers."""

import asyncio
import itertools
import shutil
from contextlib import closing
from random import Random

import pytest

from klamm.broker.metadata.changes import ClusterCreated, ControllerElected
from klamm.broker.metadata.image import Image, PartitionState, Registration, Topic
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.metadata.stores.copying import copy_store
from klamm.broker.metadata.stores.growth import added_replicas, new_node_ids
from klamm.broker.metadata.stores.keyed_log import HEAD, PARTS
from klamm.broker.metadata.stores.members import Members
from klamm.broker.metadata.stores.sqlite import FILE_NAME, SqliteLog
from klamm.errors import KlammError
from tests.broker.metadata.stores.rig import EmbeddedRig, fill, on_loop, persist


@pytest.fixture(params=["etcd", "zookeeper"])
def rig(request, new_rig):
    return new_rig(request.param)


class Interrupted(Exception):
    pass


async def image_of(store, changes=()):
    log = MetadataLog(store, Random(0), snapshot_every=3)
    following = asyncio.create_task(log.run())
    for change in changes:
        await log.change(lambda _, change=change: [change])
    image = await log.catch_up()
    following.cancel()
    return image


async def run_broker(directory, cluster_id="ours"):
    """Add to the embedded store, as a broker's run would."""
    directory.mkdir(exist_ok=True)
    async with EmbeddedRig(directory) as embedded:
        store = await embedded.handle()
        head = await store.head()
        elections = [ControllerElected(1, head + n) for n in range(4)]
        return await image_of(store, elections if head else [ClusterCreated(cluster_id), *elections])


async def copy_until(steps, directory, url):
    """Copy, and stop after this many calls to the target. Return whether it finished before that."""
    call, calls = Members.call, itertools.count(1)

    async def counted(*args, **options):
        result = await call(*args, **options)
        if next(calls) == steps:
            raise Interrupted
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Members, "call", counted)
        try:
            await copy_store(directory, url)
        except Interrupted:
            return False
    return True


def is_sealed(directory):
    with closing(SqliteLog(str(directory / FILE_NAME), even_if_sealed=True)) as log:
        return log.sealed_for() is not None


async def state_of(target):
    try:
        return "usable" if await persist(target.head) else "empty"
    except KlammError as error:
        return "claimed" if "has not finished" in str(error) else str(error)


@on_loop
async def test_a_copy_may_stop_after_any_step_and_never_leaves_two_usable_stores(rig, tmp_path):
    states = set()
    for steps in itertools.count(1):
        directory, url = tmp_path / str(steps), rig.url(f"{rig.prefix}/{steps}")
        image = await run_broker(directory)
        if await copy_until(steps, directory, url):
            break
        target = await rig.handle(url)
        states.add((is_sealed(directory), await state_of(target)))
        if not is_sealed(directory):
            image = await run_broker(directory)

        assert await copy_store(directory, url) == image

        assert await image_of(target) == image
        assert len(await persist(target.keys.list_keys, PARTS)) == 1
        assert await target.append(b"next", at=image.position)
        await target.close()

    assert states == {(False, "empty"), (False, "claimed"), (True, "claimed"), (True, "usable")}


@on_loop
async def test_copying_again_leaves_what_brokers_have_added_since(rig, tmp_path):
    await run_broker(tmp_path)
    await copy_store(tmp_path, rig.url())
    target = await rig.handle()
    later = await image_of(target, [ControllerElected(2, 99)])

    await copy_store(tmp_path, rig.url())

    assert await image_of(target) == later


@on_loop
async def test_a_target_that_is_not_empty_is_refused_and_the_source_stays_usable(rig, tmp_path):
    ours, backup, theirs = tmp_path / "ours", tmp_path / "backup", tmp_path / "theirs"
    await run_broker(backup)
    shutil.copytree(backup, ours)
    await run_broker(ours)
    await run_broker(theirs, "theirs")
    in_use, headless, claimed, later, finished = urls = [rig.url(f"{rig.prefix}/{n}") for n in range(5)]
    await fill(await rig.handle(in_use), 1)
    await fill(store := await rig.handle(headless), 1)
    await persist(store.keys.delete, [HEAD])
    await copy_until(5, theirs, claimed)
    await copy_until(5, ours, later)
    await copy_store(ours, finished)

    for url in urls:
        with pytest.raises(KlammError, match="already holds"):
            await copy_store(backup, url)
    assert not is_sealed(backup)


@on_loop
async def test_a_sealed_source_is_never_copied_to_a_second_place(rig, tmp_path):
    abandoned, chosen = rig.url(f"{rig.prefix}/abandoned"), rig.url(f"{rig.prefix}/chosen")
    await run_broker(tmp_path)
    await copy_until(5, tmp_path, abandoned)
    await copy_store(tmp_path, chosen)

    with pytest.raises(KlammError, match=f"already copied to {chosen}"):
        await copy_store(tmp_path, abandoned)
    assert await state_of(await rig.handle(abandoned)) == "claimed"

    await persist((await rig.handle(chosen)).keys.delete, [HEAD])
    with pytest.raises(KlammError, match="no longer holds the copy"):
        await copy_store(tmp_path, chosen)


@pytest.mark.parametrize(("nodes", "new"), [([1], [2, 3]), ([0, 7], [8]), ([1, 2, 3, 4], [])])
def test_the_plan_keeps_every_replica_reaches_three_and_spreads_the_leaders(nodes, new):
    def topic(name, replicas):
        return Topic(name, b"", (PartitionState(replicas, replicas, replicas[0]),) * 12)

    topics = [topic("thin", (nodes[0],)), *([] if new else [topic("full", (2, 3, 4))])]
    brokers = {node: Registration(node, 1, "disk", "host", 9092) for node in nodes}
    image = Image(brokers=brokers, topics={topic.name: topic for topic in topics})

    plan = added_replicas(image)

    assert new_node_ids(image) == new
    assert list(plan) == [("thin", index) for index in range(12)]
    for replicas in plan.values():
        assert len(set(replicas)) == len(replicas) == 3
        assert nodes[0] in replicas
        assert set(replicas) <= {*nodes, *new}
    assert len({replicas[0] for replicas in plan.values()}) >= 3
