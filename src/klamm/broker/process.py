"""Runs a broker on the real machine, as the whole of a process."""

import asyncio
import gc
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import closing, suppress
from random import Random

import uvloop

from klamm import __version__
from klamm.broker.clock import SystemClock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.disk import LocalDisk
from klamm.broker.host import Host
from klamm.broker.metadata.stores.opening import open_store
from klamm.broker.server import Broker
from klamm.net.address import Address
from klamm.net.sockets import SocketNetwork
from klamm.protocol.codec import COMPILED

logger = logging.getLogger(__name__)


def serve(config: BrokerConfig, on_ready: Callable[[Address], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. Raises KlammError if the broker cannot start or go on."""
    with suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    uvloop.run(_serve(config, on_ready))


async def _serve(config: BrokerConfig, on_ready: Callable[[Address], None]) -> None:
    def ready(address: Address) -> None:
        # What start-up made lives for ever, so no collection need look at it again.
        gc.freeze()
        if COMPILED:
            logger.info("Klamm %s is running as node %d.", __version__, config.node_id)
        else:
            logger.warning(
                "Klamm %s is running as node %d, uncompiled and several times slower. "
                "Install a C compiler, and then Klamm again.",
                __version__,
                config.node_id,
            )
        on_ready(address)

    with closing(LocalDisk()) as disk:
        broker = Broker(
            config, Host(SystemClock(), Random(), SocketNetwork(), disk), open_store(config, disk)
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, broker.stop)
        await broker.run(ready)
