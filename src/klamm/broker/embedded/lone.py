"""A lone broker, on a directory that is kept or on a temporary one."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, nullcontext
from random import Random
from typing import TypeVar

from msgspec.structs import replace

from klamm.broker.clock import SystemClock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.disk import LocalDisk
from klamm.broker.disk.scratch import ScratchDisk, run_on_loop
from klamm.broker.embedded.node import Node
from klamm.broker.embedded.scratch import scratch_storage
from klamm.broker.host import Host
from klamm.broker.metadata.stores.embedded import EmbeddedStore
from klamm.broker.metadata.stores.opening import open_store
from klamm.net.address import Address
from klamm.net.sockets import SocketNetwork

T = TypeVar("T")


class _KeptDisk(LocalDisk):
    def run(self, work: Callable[[], T], *, is_bulk: bool = False) -> asyncio.Future[T]:
        try:
            return super().run(work, is_bulk=is_bulk)
        except RuntimeError:
            # An exiting interpreter lends no threads, while unclosed producers still flush to us.
            return run_on_loop(work)


@asynccontextmanager
async def run_alone(config: BrokerConfig, data_dir: str | None) -> AsyncIterator[Address]:
    async with AsyncExitStack() as stack:
        disk = stack.enter_context(closing(ScratchDisk() if data_dir is None else _KeptDisk()))
        host = Host(SystemClock(), Random(), SocketNetwork(), disk)
        if data_dir is None:
            directory, database = await stack.enter_async_context(scratch_storage())
            node = Node(replace(config, data_dir=directory), host, nullcontext(EmbeddedStore(database)))
        else:
            config = replace(config, data_dir=data_dir)
            node = Node(config, host, open_store(config, disk))
        await node.started()
        yield node.address
        await (node.kill() if data_dir is None else node.stop())
