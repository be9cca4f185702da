"""The brokers that are compared, and what the operating system says that they use."""

import tempfile
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks import wire
from klamm.protocol.codec import COMPILED
from tests.support.clusters import ExternalCluster
from tests.support.kafka import KAFKA_VERSION, STOCK_FLAGS, KafkaServer, kafka_cluster
from tests.support.programs import require_program, run
from tests.support.secured import Certificates, Secured
from tests.support.server import KlammServer
from tests.support.stores import EtcdCluster


class Contender:
    """A kind of broker. A subclass has `new_server`, `new_secured_server`, `describe` and `has_jit`."""

    def __init__(self, directory):
        self.directory = directory
        self.name = type(self).__name__

    @contextmanager
    def installed(self, config=None):
        """Yield a broker that is ready to launch. Its process and its data go afterwards."""
        with (
            tempfile.TemporaryDirectory(dir=self.directory) as directory,
            closing(self.new_server(directory, config or {})) as server,
        ):
            yield server

    @contextmanager
    def running(self, config=None):
        with self.installed(config) as server:
            yield server.start()

    @contextmanager
    def serving(self, *, tls):
        """Yield a running broker, and a function that connects to it. Its own address is without TLS."""
        if not tls:
            with self.running() as server:
                yield server, partial(wire.Connection, server)
            return
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            secured = Secured(Certificates(directory))
            config = {"authorizer.class.name": "", "listener.name.ssl.ssl.client.auth": "none"}
            with self.new_secured_server(secured, Path(directory, "data"), config) as server:
                yield server, partial(wire.TlsConnection, secured)


class Klamm(Contender):
    has_jit = False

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
    PROMPT_DELETION = {"log.segment.delete.delay.ms": 500, "log.initial.task.delay.ms": 500}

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


def processes(server):
    parent = psutil.Process(server.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(server):
    """User and system time of all its threads so far."""
    return sum(times.user + times.system for times in (each.cpu_times() for each in processes(server)))


def resident_bytes(server):
    return sum(each.memory_info().rss for each in processes(server))
