"""`--brokers N`: runs a cluster of child processes, and serves them the embedded store.

Only this process opens SQLite, since a child that was stopped in a write would hold the lock against all.
The children are ordinary brokers: each reads its settings from standard input, and prints where it listens.
"""

import asyncio
import logging
import pickle
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Final

import uvloop

from klamm.broker import process
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.disk import LocalDisk
from klamm.broker.log.directory import IDENTITY, NODE_PREFIX
from klamm.broker.metadata.stores.embedded import Database
from klamm.broker.metadata.stores.served import open_served_store, serve_store
from klamm.broker.metadata.stores.sqlite import FILE_NAME, SqliteLog
from klamm.broker.nodes import node_config
from klamm.broker.tasks import Tasks
from klamm.errors import KlammError
from klamm.net.address import Address

logger = logging.getLogger(__name__)

# Long enough that a broker which cannot run does not fill the log, and that a failover can be watched.
RESTART_SECONDS: Final = 5.0
# A child that has not stopped by then is killed, which loses nothing that it acknowledged.
STOP_SECONDS: Final = 30.0


def serve(config: BrokerConfig, on_ready: Callable[[Address], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. Raises KlammError if any broker cannot start."""
    uvloop.run(_Supervisor(config).run(on_ready))


class _Supervisor:
    def __init__(self, config: BrokerConfig) -> None:
        self._nodes = [node_config(config, number) for number in range(config.brokers or 1)]
        self._directory = Path(config.data_dir)
        self._must_stop = asyncio.Event()
        self._failure: BaseException | None = None
        self._addresses: dict[int, Address] = {}

    async def run(self, on_ready: Callable[[Address], None]) -> None:
        self._on_ready = on_ready
        for number in process.STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._must_stop.set)
        self._prepare_directory()
        with closing(LocalDisk()) as disk:
            database = Database(SqliteLog(str(self._directory / FILE_NAME)), disk)
            try:
                tasks = Tasks(self._fail)
                await asyncio.wait([tasks.start(self._keep_running(node, database)) for node in self._nodes])
            finally:
                await database.close()
        if self._failure is not None:
            raise self._failure

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._must_stop.set()

    def _prepare_directory(self) -> None:
        path = str(self._directory)
        try:
            if (self._directory / IDENTITY).exists():
                raise KlammError(
                    f"{path!r} holds the data of a single broker. Leave out --brokers, or choose another "
                    "--data-dir. To grow that broker into a cluster, see `klamm store copy --help`."
                )
            self._directory.mkdir(parents=True, exist_ok=True)
            found = {identity.parent for identity in self._directory.glob(f"{NODE_PREFIX}*/{IDENTITY}")}
        except OSError as error:
            raise KlammError(
                f"Cannot use {path!r} as the data directory: {error.strerror}. "
                "Mend that, or choose another --data-dir."
            ) from None
        for left_out in sorted(found - {Path(node.data_dir) for node in self._nodes}):
            logger.warning("No broker is started for %r, so its replicas are offline.", str(left_out))

    async def _keep_running(self, config: BrokerConfig, database: Database) -> None:
        while True:
            status = await self._run_once(config, database)
            if self._must_stop.is_set():
                if status > 0:
                    raise KlammError(f"Broker {config.node_id} did not stop cleanly. Its log is above.")
                return
            if config.node_id not in self._addresses:
                raise KlammError(f"Broker {config.node_id} could not start. Its reason is above.")
            logger.warning(
                "Broker %d has exited with %d, and starts again in %g s.",
                config.node_id,
                status,
                RESTART_SECONDS,
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._must_stop.wait(), RESTART_SECONDS)
                return
            # Clients know the port that it picked.
            config = config.listening_on(config.listen._replace(port=self._addresses[config.node_id].port))

    async def _run_once(self, config: BrokerConfig, database: Database) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, so that Ctrl-C reaches only us, and the store outlasts the handovers.
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__, str(theirs.fileno())),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        helpers = Tasks(self._fail)
        helpers.start(serve_store(database, ours))
        helpers.start(self._brief(child, config))
        helpers.start(self._stop_when_told(child))
        status = await child.wait()
        await helpers.cancel()
        ours.close()
        return status

    async def _brief(self, child: asyncio.subprocess.Process, config: BrokerConfig) -> None:
        assert child.stdin is not None
        assert child.stdout is not None
        child.stdin.write(pickle.dumps(config))
        child.stdin.close()
        if line := await child.stdout.readline():
            is_first_start = config.node_id not in self._addresses
            self._addresses[config.node_id] = address = Address.parse(line.decode().strip())
            logger.info("Broker %d is process %d, on %s.", config.node_id, child.pid, address)
            if is_first_start and len(self._addresses) == len(self._nodes):
                self._on_ready(self._addresses[self._nodes[0].node_id])

    async def _stop_when_told(self, child: asyncio.subprocess.Process) -> None:
        await self._must_stop.wait()
        with suppress(ProcessLookupError):
            child.terminate()
            child.send_signal(signal.SIGCONT)
            await asyncio.sleep(STOP_SECONDS)
            child.kill()


def _run_child() -> None:
    # From our parent, through a pipe that only it holds.
    config: BrokerConfig = pickle.load(sys.stdin.buffer)
    logging.basicConfig(
        level=logging.INFO, format=f"%(asctime)s %(levelname)s [{config.node_id}] %(message)s"
    )
    connection = socket.socket(fileno=int(sys.argv[1]))
    try:
        process.serve_on(lambda _: open_served_store(connection), config, partial(print, flush=True))
    except KlammError as error:
        sys.exit(f"klamm: broker {config.node_id}: {error}")


if __name__ == "__main__":
    _run_child()
