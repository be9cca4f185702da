"""The brokers that are compared, and what the operating system says that they use."""

import tempfile
from contextlib import closing, contextmanager

import psutil

from klamm.protocol.codec import COMPILED
from tests.support.kafka import KAFKA_VERSION, STOCK_FLAGS, KafkaServer
from tests.support.programs import require_program, run
from tests.support.server import KlammServer


class Contender:
    """A kind of broker. A subclass has `new_server`, `describe` and `has_jit`."""

    def __init__(self, directory, name=None):
        self.directory = directory
        self.name = name or type(self).__name__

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


class Klamm(Contender):
    has_jit = False

    def new_server(self, directory, config):
        return KlammServer(directory, config=config)

    def describe(self):
        return "Klamm, compiled" if COMPILED else "Klamm, NOT compiled"


class Kafka(Contender):
    has_jit = True

    def new_server(self, directory, config):
        # Kafka keeps a deleted topic's files for a minute, in which the rounds would fill the disk.
        prompt_deletion = {"log.segment.delete.delay.ms": 500, "log.initial.task.delay.ms": 500}
        return KafkaServer(directory, {**prompt_deletion, **config}, flags=STOCK_FLAGS)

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
