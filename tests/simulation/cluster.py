"""Wires a simulated cluster together: real brokers, on simulated machines, network and store."""

import gc
import logging
from contextlib import ExitStack
from functools import partial
from random import Random
from unittest.mock import patch

from klamm.broker import server
from klamm.broker.config.broker import BrokerConfig
from klamm.net.address import Address
from tests.simulation.client import Client
from tests.simulation.machine import Machine
from tests.simulation.network import Network
from tests.simulation.observer import Observer
from tests.simulation.scheduler import Process, Scheduler, Violation
from tests.simulation.store import Store
from tests.simulation.trace import Trace


class Clock:
    def __init__(self, scheduler):
        self._scheduler = scheduler

    def span_ms(self, age_ms, now_ms):
        return age_ms

    def stopwatch(self):
        return self._scheduler.now

    def wall_ms(self):
        return 1_700_000_000_000 + int(self._scheduler.now * 1000)


class Cluster:
    """Use it in a `with` block. Time passes only in `run`, `wait_until` and `finish`."""

    def __init__(
        self,
        size,
        *,
        seed=0,
        settings=None,
        network=None,
        store_latency=0.002,
        disk_latency=0.001,
        snapshot_every=1000,
    ):
        self.random = Random(seed)
        self.scheduler = Scheduler()
        self.clock = Clock(self.scheduler)
        self.trace = Trace(self.scheduler)
        self.network = Network(self.scheduler, self.random, **network or {})
        self.store = Store(self.scheduler, self.random, self.trace.count, latency=store_latency)
        static = (settings or {}).get("static", {})
        self._observer = Observer(
            self.trace, allows_unclean=static.get("unclean.leader.election.enable") == "true"
        )
        self.store.on_append.append(self._observer.take)
        self.machines = {}
        for node in range(1, size + 1):
            address = Address(f"broker-{node}", 9092)
            config = BrokerConfig(data_dir="/data", node_id=node, **settings or {}).listening_on(address)
            self.machines[node] = Machine(self, config, disk_latency)
        self.client_machines = {}
        self._snapshot_every = snapshot_every
        self._exits = ExitStack()

    def __enter__(self):
        logger = logging.getLogger("klamm")
        self._exits.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        self._exits.enter_context(patch.multiple(logger, handlers=[self.trace], propagate=False))
        metadata_log = partial(server.MetadataLog, snapshot_every=self._snapshot_every)
        self._exits.enter_context(patch.object(server, "MetadataLog", metadata_log))
        # The collector runs finalizers, at moments that depend on what the interpreter did before.
        gc.disable()
        self._exits.callback(gc.enable)
        self._exits.callback(self._tear_down)
        return self

    def __exit__(self, kind, error, traceback):
        with self._exits:
            if error is None:
                # An exception that nobody awaited is reported only when its future is collected.
                for process in self.scheduler.processes:
                    process.forget_finished_tasks()
                gc.collect(0)
                self.run(0)

    def __getitem__(self, node_id):
        return self.machines[node_id]

    @property
    def now(self):
        return self.scheduler.now

    @property
    def image(self):
        """The metadata as the store has it, which a broker may not know yet."""
        return self._observer.image

    def start(self):
        for machine in self.machines.values():
            machine.start()
        self.wait_until(lambda: all(machine.is_ready for machine in self.machines.values()))

    def new_client(self, machine="client-1"):
        if machine not in self.client_machines:
            self.client_machines[machine] = Process(self.scheduler, machine)
        return Client(self, self.client_machines[machine])

    def run(self, seconds):
        self.scheduler.run(seconds)

    def wait_until(self, condition, seconds=60):
        if not self.scheduler.run(seconds, condition):
            raise Violation("no progress", f"waited {seconds} s in vain")

    def finish(self, task, seconds=120):
        self.wait_until(task.done, seconds)
        return task.result()

    def _tear_down(self):
        for machine in self.machines.values():
            machine.disk = machine.disk.crash()
        self.scheduler.close()
