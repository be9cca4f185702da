"""The store that a parent serves to its children, when either of them stops or goes."""

import asyncio
import socket
import time

import pytest

from klamm.broker.metadata.stores import served
from klamm.broker.metadata.stores.contract import MAX_ENTRY_BYTES, StoreUnavailable
from klamm.broker.metadata.stores.served import MAX_UNANSWERED, open_served_store
from klamm.errors import KlammError
from tests.broker.metadata.stores.rig import fill, on_loop, read


@pytest.fixture
def rig(new_rig):
    return new_rig("served")


@on_loop
async def test_serving_ends_with_the_child_and_leaves_its_session_to_expire(rig):
    connection, serving = rig.serve()
    async with open_served_store(connection) as store:
        await store.open_session(1, "disk", 60)

    await serving

    assert await (await rig.handle()).sessions() == {1: "disk"}


@on_loop
async def test_when_the_parent_goes_calls_fail_for_good(rig):
    connection, serving = rig.serve()
    async with open_served_store(connection) as store:
        following = asyncio.create_task(anext(store.follow(0)))
        await store.head()

        serving.cancel()

        for call in (following, *(store.head() for _ in range(MAX_UNANSWERED + 1))):
            with pytest.raises(KlammError, match="has gone") as failure:
                await call
            assert not isinstance(failure.value, StoreUnavailable)


@on_loop
async def test_a_child_that_stops_reading_holds_up_no_other(rig):
    store = await rig.handle()
    for at in range(4):
        await store.append(bytes(MAX_ENTRY_BYTES), at=at)
    stopped, _ = rig.serve()
    request = served.msgpack.encode([0, "read", [0]])

    stopped.sendall((len(request).to_bytes(4) + request) * 4)
    await fill(store, 20, after=4)

    assert len(await read(store, 0, 24)) == 24


@on_loop
async def test_a_child_sends_a_stopped_parent_only_so_much(rig, monkeypatch):
    monkeypatch.setattr(served, "ANSWER_SECONDS", 0.001)
    parents, childs = socket.socketpair()
    with parents:
        async with open_served_store(childs) as store:
            for _ in range(3 * MAX_UNANSWERED):
                with pytest.raises(StoreUnavailable):
                    await store.head()

        assert parents.recv(1 << 20).count(b"head") == MAX_UNANSWERED


@on_loop
async def test_sessions_do_not_age_while_the_parent_stands_still(rig):
    ann, bob = await rig.handle(), await rig.handle()
    await ann.open_session(1, "disk", 1.5)

    time.sleep(1.6)

    assert await bob.sessions() == {1: "disk"}
    assert await ann.renew_session()
