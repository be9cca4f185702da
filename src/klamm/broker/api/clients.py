"""All the connections that a broker has accepted."""

import asyncio
from typing import Final

from klamm.broker.api.context import Services
from klamm.broker.api.dispatch import Dispatcher
from klamm.broker.api.routes import Routes
from klamm.broker.tasks import Tasks
from klamm.net.network import Stream

# A connection is closed when this many checks, spread over connections.max.idle.ms, have found it idle.
IDLE_CHECKS: Final = 4


class Clients:
    def __init__(self, services: Services, routes: Routes) -> None:
        self._routes = routes
        self._services = services
        # With the number of checks in a row that found each idle.
        self._connected: dict[Dispatcher, int] = {}
        # A request that fails takes its own connection down, and its dispatcher reports it.
        self._requests = Tasks(on_failure=lambda error: None)

    def accept(self, stream: Stream) -> None:
        client = Dispatcher(self._services, self._routes, stream, self._requests.start, self._forget)
        self._connected[client] = 0

    async def close_idle(self) -> None:
        max_idle_ms = self._services.config.connections_max_idle_ms
        while 0 <= max_idle_ms < 2**40:
            await asyncio.sleep(max(1, max_idle_ms) / 1000 / IDLE_CHECKS)
            for client, checks in list(self._connected.items()):
                is_active = client.connection.was_active or client.is_waiting
                client.connection.was_active = False
                self._connected[client] = 0 if is_active else checks + 1
                if self._connected[client] >= IDLE_CHECKS:
                    client.connection.close()

    async def close(self) -> None:
        for client in list(self._connected):
            client.connection.close()
        await self._requests.cancel()

    def _forget(self, client: Dispatcher) -> None:
        del self._connected[client]
