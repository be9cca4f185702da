"""A whole broker on a thread of the test, with real sockets but the test's own disk and wall clock."""

import asyncio
import copy
import threading
from concurrent.futures import Future
from contextlib import asynccontextmanager
from random import Random

from klamm.broker.clock import SystemClock
from klamm.broker.config.loading import Flags, load
from klamm.broker.disk import LocalDisk
from klamm.broker.host import Host
from klamm.broker.metadata.stores.embedded import Database, EmbeddedStore
from klamm.broker.metadata.stores.sqlite import SqliteLog
from klamm.broker.server import Broker
from klamm.net.sockets import SocketNetwork
from tests.support.memory_disk import MemoryDisk

TIMEOUT = 30


class ShiftedClock(SystemClock):
    ahead_ms = 0

    def wall_ms(self):
        return super().wall_ms() + self.ahead_ms


class ThreadedBroker:
    """A context manager. Its metadata is in a real file under `directory`, and its logs are on `disk`."""

    def __init__(self, directory, config=None, *, disk=None, fsync=False):
        settings = [f"{key}={value}" for key, value in (config or {}).items()]
        self.config = load(Flags("/data", "127.0.0.1:0", fsync=fsync), settings, {}, None)
        self.disk = disk or MemoryDisk()
        self.clock = ShiftedClock()
        self._store_file = str(directory / "metadata.db")
        self._ready = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))

    def __enter__(self):
        self._thread.start()
        self.address = self._ready.result(TIMEOUT)
        self.bootstrap_servers = str(self.address)
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._broker.stop)
        self._thread.join(TIMEOUT)
        self._running.result()

    def call(self, function):
        """Run a function between two steps of the broker, and return its result."""

        async def step():
            return function()

        return asyncio.run_coroutine_threadsafe(step(), self._loop).result(TIMEOUT)

    def disk_after_power_cut(self, seed=0):
        """What a power cut would leave if it came now. The broker does not notice."""
        disk = self.call(lambda: copy.deepcopy(self.disk))
        disk.random = Random(seed)
        return disk.power_cut()

    async def _run(self):
        self._loop = asyncio.get_running_loop()
        self._broker = Broker(
            self.config, Host(self.clock, Random(), SocketNetwork(), self.disk), self._store()
        )
        self._running = asyncio.create_task(self._broker.run(self._ready.set_result))
        await asyncio.wait([self._running])
        if not self._ready.done():
            self._ready.set_exception(self._running.exception())

    @asynccontextmanager
    async def _store(self):
        threads = LocalDisk()
        database = Database(SqliteLog(self._store_file), threads)
        try:
            yield EmbeddedStore(database)
        finally:
            await database.close()
            threads.close()
