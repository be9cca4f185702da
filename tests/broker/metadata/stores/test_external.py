"""What etcd and ZooKeeper add to the contract: a network, a shared key space and a stored format."""

import asyncio
import gc
import sys

import pytest
from aetcd import rpc
from kazoo.protocol.serialization import Create
from kazoo.security import READ_ACL_UNSAFE

from klamm.broker.config.store_url import StoreUrl
from klamm.broker.metadata.stores import keyed_log
from klamm.broker.metadata.stores.contract import Entry, Snapshot, StoreUnavailable
from klamm.broker.metadata.stores.keyed_log import HEAD, LOG, PARTS, SESSIONS, Put
from klamm.errors import KlammError
from klamm.net.address import Address
from tests.broker.metadata.stores.proxy import Proxy
from tests.broker.metadata.stores.rig import ExternalRig, eventually, fill, numbered, on_loop, persist, read
from tests.support.process import LOOPBACK, free_ports
from tests.support.programs import run
from tests.support.stores import EtcdCluster


@pytest.fixture(params=["etcd", "zookeeper"])
def rig(request, new_rig):
    return new_rig(request.param)


async def through_proxies(rig, count):
    url = rig.url()
    proxies = [await rig.enter_async_context(Proxy(url.endpoints[0])) for _ in range(count)]
    return await rig.handle(url._replace(endpoints=tuple(proxy.address for proxy in proxies))), proxies


@on_loop
async def test_prefixes_that_begin_alike_do_not_see_each_other(rig):
    suffixes = ["/a", "/ab", "/a/b", "/a/log", "/a/sessions", "/a0", "/a.b"]
    stores = [await rig.handle(rig.url(rig.prefix + suffix)) for suffix in suffixes]
    for n, store in enumerate(stores):
        await fill(store, 2 + n)
        await persist(store.open_session, 1, f"disk-{n}", 60)

    await persist(stores[0].snapshot, 2, b"image")

    for n, store in enumerate(stores):
        assert await persist(store.head) == 2 + n
        assert await persist(store.sessions) == {1: f"disk-{n}"}
        assert await read(store, 0, 1) == [Entry(1, numbered(1)) if n else Snapshot(2, b"image")]


@on_loop
async def test_an_append_whose_answer_is_lost_raises_and_has_landed_once(rig):
    store, (proxy,) = await through_proxies(rig, 1)
    await fill(store, 1)
    following = asyncio.create_task(read(store, 1, 2))
    proxy.trigger = b"unanswered"

    with pytest.raises(StoreUnavailable):
        await store.append(b"unanswered", at=1)
    proxy.heal()

    assert not await persist(store.append, b"unanswered", at=1)
    assert await persist(store.head) == 2
    assert await following == [Entry(2, b"unanswered")]


@on_loop
async def test_calls_and_followers_leave_a_member_that_goes_silent(rig):
    store, proxies = await through_proxies(rig, 3)
    await persist(store.open_session, 1, "disk", 60)
    following = asyncio.create_task(read(store, 0, 1))

    async def only_one_connection():
        gc.collect()  # gRPC keeps the socket of a closed channel until its cancelled calls are collected.
        return sum(proxy.connections for proxy in proxies) == 1

    await eventually(only_one_connection)
    next(proxy for proxy in proxies if proxy.connections).isolate()
    await fill(await rig.handle(), 1)

    # Nothing but its own polling tells the follower that its watch is dead.
    assert await following == [Entry(1, numbered(1))]
    assert await persist(store.renew_session)


@on_loop
async def test_a_follower_is_woken_by_its_watch(rig, monkeypatch):
    monkeypatch.setattr(keyed_log, "POLL_SECONDS", 3600)
    writer, reader = await rig.handle(), await rig.handle()
    for at in range(3):
        following = asyncio.create_task(read(reader, at, at + 1))
        await asyncio.sleep(0.05)
        await fill(writer, 1, after=at)
        assert await following == [Entry(at + 1, numbered(at + 1))]


@on_loop
async def test_an_unreachable_store_is_an_error_that_names_every_endpoint(rig):
    endpoints = tuple(Address(LOOPBACK, port) for port in free_ports(2))
    store = await rig.handle(rig.url()._replace(endpoints=endpoints))

    with pytest.raises(StoreUnavailable, match="Cannot reach") as failure:
        await store.head()

    for endpoint in endpoints:
        assert f"{endpoint}: connection refused" in str(failure.value).lower()


@on_loop
async def test_a_server_of_the_other_kind_is_unavailable(rig, etcd, zookeeper):
    other = zookeeper if rig.cluster is etcd else etcd
    store = await rig.handle(rig.url()._replace(endpoints=StoreUrl.parse(other.url()).endpoints))

    with pytest.raises(StoreUnavailable, match="Cannot reach"):
        await store.head()


@on_loop
async def test_a_snapshot_removes_all_that_it_outdates_even_what_a_crash_left(rig):
    store = await rig.handle()
    await fill(store, 130)
    await persist(store.snapshot, 5, bytes(1_200_000))
    abandoned, in_progress = f"{PARTS}/{9:020}-dead-0", f"{PARTS}/{130:020}-live-0"
    await persist(store.keys.commit, Put(abandoned, b"part"), Put(in_progress, b"part"))

    await persist(store.snapshot, 129, b"image")

    assert await persist(store.keys.list_keys, LOG) == [f"{LOG}/{130:020}"]
    current, other = await persist(store.keys.list_keys, PARTS)
    assert current.startswith(f"{PARTS}/{129:020}-")
    assert other == in_progress


@pytest.mark.parametrize(
    ("head", "message"),
    [(b'{"format": 2, "position": []}', "has format 2.*Upgrade Klamm"), (b"\xff", "is damaged.*@head")],
)
@on_loop
async def test_a_head_that_cannot_be_understood_is_refused_and_left_alone(rig, head, message):
    store = await rig.handle()
    await persist(store.keys.commit, Put(HEAD, head))

    for call in (store.head, lambda: store.append(b"entry", at=0), lambda: read(store, 0, 1)):
        with pytest.raises(KlammError, match=message):
            await persist(call)
    assert (await persist(store.keys.get, HEAD)).data == head


@on_loop
async def test_missing_keys_are_reported_and_never_skipped(rig):
    store = await rig.handle()
    await fill(store, 4)
    await persist(store.snapshot, 1, b"image")

    await persist(store.keys.delete, [f"{LOG}/{3:020}", *await persist(store.keys.list_keys, PARTS)])
    with pytest.raises(KlammError, match="part of the snapshot at position 1 is missing"):
        await read(store, 0, 4)
    await persist(store.snapshot, 2, b"image")
    with pytest.raises(KlammError, match="entry at position 3 is missing"):
        await read(store, 0, 4)
    await persist(store.keys.delete, [HEAD])
    with pytest.raises(KlammError, match="gone back to position 0, from 4"):
        await read(store, 4, 5)


@pytest.mark.parametrize(("scheme", "module"), [("etcd", "aetcd"), ("zookeeper", "kazoo")])
def test_a_missing_extra_is_one_line_with_the_command_that_installs_it(scheme, module, tmp_path):
    program = f"import sys; sys.modules[{module!r}] = None; from klamm.cli import main; main()"
    url = f"{scheme}://{LOOPBACK}:{free_ports(1)[0]}/klamm"
    arguments = ["serve", "--data-dir", tmp_path, "--listen", f"{LOOPBACK}:0", "--store", url]

    result = run(sys.executable, "-c", program, *arguments, check=False)

    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.endswith(f"pip install 'klamm[{scheme}]'")


@on_loop
async def test_a_stray_key_among_the_sessions_is_reported(rig):
    store = await rig.handle()
    await persist(store.keys.commit, Put(f"{SESSIONS}/stray", b"?"))

    with pytest.raises(KlammError, match=r"is damaged.*@sessions"):
        await persist(store.sessions)


class TestZooKeeper:
    @pytest.fixture
    def rig(self, new_rig):
        return new_rig("zookeeper")

    @on_loop
    async def test_a_path_that_may_not_be_written_is_refused_for_good(self, rig):
        store = await rig.handle()
        read_only = Create(f"{rig.prefix}/theirs", b"", READ_ACL_UNSAFE, 0)
        await persist(store.keys.members.call, lambda zookeeper: zookeeper.ask(read_only))

        with pytest.raises(KlammError, match="denies access"):
            await persist((await rig.handle(rig.url(f"{rig.prefix}/theirs/klamm"))).head)
        with pytest.raises(KlammError, match="denies access"):
            await persist(store.keys.commit, Put("fine", b""), Put("theirs/key", b""), Put("later", b""))


class TestAnEtcdOfItsOwn:
    @pytest.fixture
    def rig(self, tmp_path):
        with EtcdCluster(tmp_path) as cluster:
            yield ExternalRig(cluster)

    @on_loop
    async def test_etcd_is_compacted_only_while_nobody_else_keeps_keys_in_it(self, rig, caplog):
        store = await rig.handle()
        channel = await rig.enter_async_context(rpc.insecure_channel(str(rig.url().endpoints[0])))
        etcd = rpc.KVStub(channel)
        await fill(store, 5)

        for position, key in enumerate([b"/another", f"{rig.prefix}/nested/@head".encode()], start=1):
            await etcd.Put(rpc.PutRequest(key=key, value=b"theirs"))
            await persist(store.snapshot, position, b"image")
            assert (await etcd.Range(rpc.RangeRequest(key=b"any", revision=2))).count == 0
            await etcd.DeleteRange(rpc.DeleteRangeRequest(key=key))
        assert caplog.text.count("--auto-compaction-retention") == 1

        await persist(store.snapshot, 3, b"image")
        with pytest.raises(rpc.AioRpcError, match="has been compacted"):
            await etcd.Range(rpc.RangeRequest(key=b"any", revision=2))
