"""One run of a broker, as a task on the running loop."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager

from klamm.broker.api.routes import ROUTES, Routes
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.host import Host
from klamm.broker.metadata.stores.contract import MetadataStore
from klamm.broker.server import Broker
from klamm.net.address import Address

logger = logging.getLogger(__name__)


class Node:
    address: Address

    def __init__(
        self,
        config: BrokerConfig,
        host: Host,
        store: AbstractAsyncContextManager[MetadataStore],
        routes: Routes = ROUTES,
    ) -> None:
        self.broker = Broker(config, host, store, routes)
        self._ready: asyncio.Future[Address] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self.broker.run(self._ready.set_result))

    async def started(self) -> None:
        """Raises KlammError if the broker cannot start."""
        outcomes: list[asyncio.Future[Address] | asyncio.Task[None]] = [self._ready, self._task]
        await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        if self._task.done():
            self._task.result()
        self.address = self._ready.result()
        self._task.add_done_callback(self._report)

    async def stop(self) -> None:
        """Raises whatever made the broker stop by itself."""
        self.broker.stop()
        await self._task

    async def kill(self) -> None:
        self.broker.kill()
        await self._task

    def _report(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception() is not None:
            logger.error("The broker on %s has stopped.", self.address, exc_info=task.exception())
