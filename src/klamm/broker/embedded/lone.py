"""A lone broker, on a directory that is kept or on a temporary one."""

import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, nullcontext
from random import Random

from msgspec.structs import replace

from klamm.broker.clock import SystemClock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.disk import LocalDisk
from klamm.broker.disk.scratch import ScratchDisk
from klamm.broker.embedded.node import Node
from klamm.broker.embedded.scratch import scratch_storage
from klamm.broker.host import Host
from klamm.broker.metadata.stores.embedded import EmbeddedStore
from klamm.broker.metadata.stores.opening import open_store
from klamm.net.address import Address
from klamm.net.sockets import SocketNetwork


@asynccontextmanager
async def run_alone(config: BrokerConfig, data_dir: str | None) -> AsyncIterator[Address]:
    async with AsyncExitStack() as stack:
        disk = stack.enter_context(closing(ScratchDisk() if data_dir is None else LocalDisk()))
        host = Host(SystemClock(), Random(), SocketNetwork(), disk)
        if data_dir is None:
            directory, database = await stack.enter_async_context(scratch_storage())
            node = Node(replace(config, data_dir=directory), host, nullcontext(EmbeddedStore(database)))
        else:
            config = replace(config, data_dir=data_dir)
            node = Node(config, host, open_store(config, disk))
        await node.started()
        yield node.address
        # An exiting interpreter lends no threads to flush on. The records are in the page cache all the same.
        must_flush = data_dir is not None and threading.main_thread().is_alive()
        await (node.stop() if must_flush else node.kill())
