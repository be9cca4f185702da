"""etcd and ZooKeeper of three members, which die, hang and come back."""

import asyncio

import pytest

from klamm.broker.metadata.stores.contract import Entry, Snapshot, StoreUnavailable
from tests.broker.metadata.stores.proxy import Proxy
from tests.broker.metadata.stores.rig import ExternalRig, eventually, fill, numbered, on_loop, persist, read
from tests.support.stores import EtcdCluster, ZooKeeperEnsemble


@pytest.fixture(scope="module", params=[EtcdCluster, ZooKeeperEnsemble], ids=["etcd", "zookeeper"])
def cluster(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("members"), members=3) as cluster:
        yield cluster


@pytest.fixture
def rig(cluster):
    cluster.resume()
    cluster.start()
    return ExternalRig(cluster)


async def handle_on(rig, member):
    """A handle that knows all members, and is connected to this one."""
    url = rig.url()
    proxies = [await rig.enter_async_context(Proxy(address)) for address in url.endpoints]
    for proxy in proxies:
        if proxy is not proxies[member]:
            proxy.isolate()
    store = await rig.handle(url._replace(endpoints=tuple(proxy.address for proxy in proxies)))
    await persist(store.head)
    for proxy in proxies:
        proxy.heal()
    return store


@pytest.mark.parametrize(("fault", "role"), [("kill", "leader"), ("pause", "leader"), ("pause", "follower")])
@on_loop
async def test_the_log_and_sessions_outlive_the_member_in_use(rig, fault, role):
    victim = (rig.cluster.leader() + (role == "follower")) % 3
    writer, reader = await handle_on(rig, victim), await handle_on(rig, victim)
    await persist(writer.open_session, 1, "disk", 60)
    following = asyncio.create_task(read(reader, 0, 10))
    await fill(writer, 5)

    getattr(rig.cluster, fault)(victim)
    await fill(writer, 5, after=5)

    assert await following == [Entry(position, numbered(position)) for position in range(1, 11)]
    assert await persist(writer.renew_session)
    assert await persist(reader.sessions) == {1: "disk"}


@on_loop
async def test_what_one_member_has_acknowledged_is_seen_through_every_other(rig):
    stores = [await rig.handle(rig.url(members=[member])) for member in rig.cluster.members]
    for at in range(30):
        writer, reader = stores[at % 3], stores[(at + 1) % 3]
        await fill(writer, 1, after=at)
        assert await persist(reader.head) == at + 1
        await persist(writer.open_session, at, "disk", 60)
        assert at in await persist(reader.sessions)


@on_loop
async def test_a_leader_without_a_quorum_vouches_for_nothing(rig):
    leader = rig.cluster.leader()
    store = await rig.handle(rig.url(members=[leader]))
    await fill(store, 1)
    await persist(store.open_session, 1, "disk", 60)

    rig.cluster.pause(*(member for member in rig.cluster.members if member != leader))
    calls = [store.head(), store.renew_session(), store.append(numbered(2), at=1)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    rig.cluster.resume()

    assert [type(outcome) for outcome in outcomes] == [StoreUnavailable] * 3
    await fill(store, 2, after=1)
    assert await read(store, 0, 3) == [Entry(position, numbered(position)) for position in (1, 2, 3)]


@on_loop
async def test_a_full_restart_keeps_the_log_and_does_not_count_against_sessions(rig):
    store, observer = await rig.handle(), await rig.handle()
    await fill(store, 3)
    await persist(store.snapshot, 2, b"image")
    following = asyncio.create_task(read(observer, 3, 4))
    timeout = await persist(store.open_session, 1, "disk", 3.0)
    assert await persist(observer.sessions) == {1: "disk"}

    rig.cluster.kill()
    await asyncio.sleep(timeout)
    starting = asyncio.create_task(asyncio.to_thread(rig.cluster.start))

    assert await persist(observer.sessions) == {1: "disk"}
    await starting
    await fill(store, 1, after=3)
    assert await following == [Entry(4, numbered(4))]
    assert (await read(store, 0, 3)) == [Snapshot(2, b"image"), Entry(3, numbered(3))]

    async def has_expired():
        return not await observer.sessions()

    await eventually(has_expired)
