"""Gives a test any number of handles on one empty store, whichever kind it is.

A rig's `handle()` opens one more. All are closed when the test ends.
"""

import asyncio
import functools
import socket
import uuid
from contextlib import AsyncExitStack, aclosing, closing

import uvloop

from klamm.broker.config.store_url import StoreUrl
from klamm.broker.disk import LocalDisk
from klamm.broker.metadata.stores.contract import StoreUnavailable
from klamm.broker.metadata.stores.embedded import Database, EmbeddedStore
from klamm.broker.metadata.stores.opening import open_external_store
from klamm.broker.metadata.stores.served import open_served_store, serve_store
from klamm.broker.metadata.stores.sqlite import FILE_NAME, SqliteLog


class EmbeddedRig(AsyncExitStack):
    def __init__(self, directory):
        super().__init__()
        self._path = str(directory / FILE_NAME)

    async def __aenter__(self):
        self.database = Database(SqliteLog(self._path), self.enter_context(closing(LocalDisk())))
        self.push_async_callback(self.database.close)
        return self

    async def handle(self):
        return EmbeddedStore(self.database)


class ServedRig(EmbeddedRig):
    def serve(self):
        """The child's end of a new socket, and the task that serves the other."""
        parents, childs = socket.socketpair()
        serving = asyncio.create_task(serve_store(self.database, parents))
        self.push_async_callback(asyncio.wait, [serving])
        return self.enter_context(childs), serving

    async def handle(self):
        return await self.enter_async_context(open_served_store(self.serve()[0]))


class ExternalRig(AsyncExitStack):
    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        self.prefix = f"/tests/{uuid.uuid4().hex}"

    def url(self, prefix=None, members=None):
        return StoreUrl.parse(self.cluster.url(prefix or self.prefix, members))

    async def handle(self, url=None):
        return await self.enter_async_context(open_external_store(url or self.url()))


def on_loop(test):
    """Run an async test on the broker's kind of loop, with its rig open. An error in any task fails it."""

    @functools.wraps(test)
    def run(*instance, **arguments):
        problems = []

        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda _, context: problems.append(context))
            async with asyncio.timeout(60), arguments["rig"]:
                await test(*instance, **arguments)
            await asyncio.sleep(0)

        uvloop.run(main())
        # gRPC has one queue for the process, so a call that an earlier test cancelled may end on this loop.
        problems = [problem for problem in problems if "loop is closed" not in str(problem.get("exception"))]
        assert not problems, problems

    return run


async def persist(call, *args, **options):
    """Repeat a call until it is answered, as a broker does. A loaded machine can make any call time out."""
    while True:
        try:
            return await call(*args, **options)
        except StoreUnavailable:
            await asyncio.sleep(0.05)


async def eventually(condition):
    while not await persist(condition):
        await asyncio.sleep(0.05)


async def fill(store, count, *, after=0):
    for at in range(after, after + count):
        await persist(store.append, numbered(at + 1), at=at)


def numbered(position):
    return b"entry %d" % position


async def read(store, after, until):
    """What `follow` yields after one position, up to another."""
    items = []

    async def go_on():
        async with aclosing(store.follow(items[-1].position if items else after)) as following:
            async for item in following:
                items.append(item)
                if item.position >= until:
                    return

    await persist(go_on)
    return items
