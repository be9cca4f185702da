"""Runs a broker on the real machine, as the whole of a process."""

import asyncio
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing, suppress
from functools import partial
from random import Random
from typing import Final

import uvloop

from klamm import __version__
from klamm.broker.clock import SystemClock
from klamm.broker.collector import Collector
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.disk import Disk, LocalDisk
from klamm.broker.host import Host
from klamm.broker.metadata.stores.contract import MetadataStore
from klamm.broker.metadata.stores.opening import open_store
from klamm.broker.server import Broker
from klamm.net.address import Address
from klamm.net.sockets import SocketNetwork
from klamm.protocol.codec import COMPILED

logger = logging.getLogger(__name__)

STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT)
HEAP_CHECK_SECONDS: Final = 2.0

StoreOpener = Callable[[Disk], AbstractAsyncContextManager[MetadataStore]]


def serve(config: BrokerConfig, on_ready: Callable[[Address], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. Raises KlammError if the broker cannot start or go on."""
    serve_on(partial(open_store, config), config, on_ready)


def serve_on(store: StoreOpener, config: BrokerConfig, on_ready: Callable[[Address], None]) -> None:
    with suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    uvloop.run(_serve(config, on_ready, store))


async def _serve(config: BrokerConfig, on_ready: Callable[[Address], None], store: StoreOpener) -> None:
    collector = Collector()
    _watch_heap(collector)

    def ready(address: Address) -> None:
        collector.freeze()
        if COMPILED:
            logger.info("Klamm %s is running as node %d on %s.", __version__, config.node_id, address)
        else:
            logger.warning(
                "Klamm %s is running as node %d on %s, uncompiled and several times slower. "
                "Install a C compiler, and then Klamm again.",
                __version__,
                config.node_id,
                address,
            )
        on_ready(address)

    with closing(LocalDisk()) as disk:
        host = Host(SystemClock(), Random(), SocketNetwork(), disk)
        if config.metrics is None:
            await _stopped_by_signals(Broker(config, host, store(disk))).run(ready)
        else:
            from klamm.broker.metrics.monitor import Monitor

            monitor = Monitor(config, host, config.metrics)
            await monitor.run(_stopped_by_signals(Broker(config, host, store(disk), monitor.routes)), ready)


def _watch_heap(collector: Collector) -> None:
    collector.collect_if_grown()
    asyncio.get_running_loop().call_later(HEAP_CHECK_SECONDS, _watch_heap, collector)


def _stopped_by_signals(broker: Broker) -> Broker:
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, broker.stop)
    return broker
