"""Runs a broker with its metrics port, which opens first and closes last."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus
from time import perf_counter
from typing import Final

from prometheus_client import PROCESS_COLLECTOR, generate_latest

from klamm.broker.api.context import Services
from klamm.broker.api.routes import ROUTES, guarded
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.host import Host
from klamm.broker.metrics.http import HttpServer, Page
from klamm.broker.metrics.lag import LagSurvey
from klamm.broker.metrics.partitions import Partitions
from klamm.broker.metrics.readiness import Readiness
from klamm.broker.metrics.requests import Requests
from klamm.broker.metrics.series import Durations, Family, gauge, render
from klamm.broker.security.dialer import Dialer
from klamm.broker.server import Broker
from klamm.broker.transactions.peers import Peers
from klamm.net.address import Address

logger = logging.getLogger(__name__)

LOOP_PROBE_SECONDS: Final = 0.1
TEXT_FORMAT: Final = "text/plain; version=0.0.4; charset=utf-8"

_OK: Final = Page(HTTPStatus.OK, b"ok\n")


class Monitor:
    """Hand `routes` to the broker, and then the broker to `run`."""

    def __init__(self, config: BrokerConfig, host: Host, address: Address) -> None:
        self._address = address
        self._requests = Requests()
        # Outside the rules, so that refusals are counted.
        self.routes = self._requests.around(guarded(ROUTES, config))
        self._peers = Peers(Dialer(config, host.network), config.node_id)
        self._readiness = Readiness(config.node_id)
        self._loop_delays = Durations()
        # Set once the broker has started.
        self._watched: tuple[Services, Partitions] | None = None
        # Scrapes take turns, so that many at once slow each other and not the broker.
        self._scraping = asyncio.Lock()

    async def run(self, broker: Broker, on_ready: Callable[[Address], None]) -> None:
        def ready(address: Address) -> None:
            broker.services.metadata.subscribe(self._requests.forget_deleted_topics)
            self._watched = broker.services, Partitions(broker.services)
            on_ready(address)

        server = HttpServer({"/metrics": self._metrics, "/livez": self._live, "/readyz": self._ready})
        logger.info("Metrics are on http://%s/metrics", await server.start(self._address))
        probe = asyncio.create_task(self._probe_loop())
        try:
            await broker.run(ready)
        finally:
            probe.cancel()
            await server.close()
            self._peers.close()

    async def _probe_loop(self) -> None:
        while True:
            due = perf_counter() + LOOP_PROBE_SECONDS
            await asyncio.sleep(LOOP_PROBE_SECONDS)
            self._loop_delays.add(max(0.0, perf_counter() - due))

    async def _live(self) -> Page:
        return _OK

    async def _ready(self) -> Page:
        obstacle: str | None = "Starting."
        if self._watched is not None:
            broker, _ = self._watched
            obstacle = self._readiness.obstacle(
                broker.metadata.image, is_cut_off=broker.replicas.is_cut_off()
            )
        return _OK if obstacle is None else Page(HTTPStatus.SERVICE_UNAVAILABLE, f"{obstacle}\n".encode())

    async def _metrics(self) -> Page:
        async with self._scraping:
            help = "How late the event loop runs a timer."
            families = [Family("histogram", "klamm_loop_delay_seconds", help, (), {(): self._loop_delays})]
            if self._watched is not None:
                broker, partitions = self._watched
                lag = LagSurvey(broker, self._peers)
                await lag.run()
                is_truncated = lag.is_truncated or partitions.is_truncated
                families += [*self._requests.families(), *partitions.families(), *lag.families()]
                families.append(gauge("klamm_metrics_truncated", "1 if series are left out.", is_truncated))
            return Page(
                HTTPStatus.OK, await render(families) + generate_latest(PROCESS_COLLECTOR), TEXT_FORMAT
            )
