"""The servers that are compared."""

import re
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import bare, wire
from klamm.protocol.codec import COMPILED
from tests.support.clusters import ExternalCluster
from tests.support.kafka import KAFKA_VERSION, STOCK_FLAGS, KafkaServer, kafka_cluster
from tests.support.process import BrokerProcess, free_ports
from tests.support.programs import require_program, run
from tests.support.secured import Certificates, Secured
from tests.support.server import KlammServer
from tests.support.stores import EtcdCluster


class Field(ExitStack):
    """The contenders of one table. Its workloads share them, and so a JVM has to get warm only once."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self._contenders = {}

    def __call__(self, kind, *arguments):
        if (kind, arguments) not in self._contenders:
            self._contenders[kind, arguments] = kind(self, *arguments)
        return self._contenders[kind, arguments]


def klamm_and_kafka(field):
    return field(Klamm), field(Kafka)


class Contender:
    """A kind of server. `scale` tells a workload of growth how many times its usual size to be."""

    has_jit = False

    def __init__(self, field, scale=1):
        self.field = field
        self.directory = field.directory
        self.name = type(self).__name__
        self.scale = scale
        self.servers = []
        # For how long the newest of its servers has been warmed.
        self.warmed_seconds = 0
        self._kept = {}

    def once(self, set_up, *arguments):
        """What the context manager `set_up(contender)` yields. It lasts until the table is measured."""
        if set_up not in self._kept:
            self._kept[set_up] = self.field.enter_context(set_up(self, *arguments))
        return self._kept[set_up]

    def shared(self):
        """A running server with the default settings."""
        return self.once(Contender.running)

    @contextmanager
    def installed(self, config=None):
        """Yield a server that is ready to launch. Its process and its data go afterwards."""
        with (
            tempfile.TemporaryDirectory(dir=self.directory) as directory,
            closing(self.new_server(directory, config or {})) as server,
        ):
            yield server

    @contextmanager
    def running(self, config=None):
        with self.installed(config) as server, self.counted(server.start()):
            yield server
            # A clean stop would sync what is about to be deleted.
            server.kill()

    @contextmanager
    def counted(self, *servers):
        self.servers += servers
        self.warmed_seconds = 0
        yield
        self.servers = [server for server in self.servers if server not in servers]

    def serving(self, *, tls):
        """A running broker, and a function that connects to it. Its own address is without TLS."""
        if tls:
            return self.once(Contender._serving_tls)
        return self.shared(), partial(wire.Connection, self.shared())

    @contextmanager
    def _serving_tls(self):
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            secured = Secured(Certificates(directory))
            config = {"authorizer.class.name": "", "listener.name.ssl.ssl.client.auth": "none"}
            with self.new_secured_server(secured, Path(directory, "data"), config) as server:
                yield server, partial(wire.TlsConnection, secured)


class Klamm(Contender):
    def new_server(self, directory, config):
        return KlammServer(directory, config=config)

    def new_secured_server(self, secured, directory, config):
        return secured.klamm(directory, config)

    @contextmanager
    def cluster(self, config=None):
        """Yield three running brokers, in the order of their ids."""
        with (
            tempfile.TemporaryDirectory(dir=self.directory) as directory,
            EtcdCluster(Path(directory, "etcd")) as store,
            ExternalCluster(Path(directory), store, config=config) as cluster,
        ):
            yield list(cluster.servers.values())

    def describe(self):
        return "Klamm, compiled" if COMPILED else "Klamm, NOT compiled"


class Kafka(Contender):
    has_jit = True

    # Kafka keeps a deleted topic's files for a minute, in which the rounds would fill the disk.
    PROMPT_DELETION = {"log.segment.delete.delay.ms": 100, "log.initial.task.delay.ms": 500}

    def new_server(self, directory, config):
        return KafkaServer(directory, self.PROMPT_DELETION | config, flags=STOCK_FLAGS)

    def new_secured_server(self, secured, directory, config):
        return secured.kafka(directory, self.PROMPT_DELETION | config, flags=STOCK_FLAGS)

    @contextmanager
    def cluster(self, config=None):
        with (
            tempfile.TemporaryDirectory(dir=self.directory) as directory,
            kafka_cluster(directory, 3, self.PROMPT_DELETION | (config or {}), flags=STOCK_FLAGS) as servers,
        ):
            yield servers

    def describe(self):
        java = run(require_program("java"), "--version").stdout.splitlines()[0]
        return f"Kafka {KAFKA_VERSION} on {java}"


class Limit(Contender):
    """Not a broker: what the kernel can do. See `bare.py`."""

    def __init__(self, field):
        super().__init__(field)
        self.name = "the limit"

    def new_server(self, directory, config):
        return BareServer(directory, free_ports(1)[0])

    def describe(self):
        return "`benchmarks/bare.py` as the limit"


class BareServer(BrokerProcess):
    READY = re.compile("ready")

    def command(self):
        return [sys.executable, "-I", bare.__file__, str(self.port), str(self.data_dir)]

    def close(self):
        self.kill()
        super().close()
