"""A machine that runs one broker: its disk, its process, and all the ways to stop that."""

from contextlib import nullcontext
from random import Random

from klamm.broker.host import Host
from klamm.broker.server import Broker
from klamm.errors import KlammError
from tests.simulation.network import Interface
from tests.simulation.scheduler import Process, Violation
from tests.simulation.store import Handle
from tests.support.memory_disk import Crashed, MemoryDisk


class Machine:
    def __init__(self, cluster, config, disk_latency):
        self.config = config
        self.node_id = config.node_id
        self.name = config.listen.host
        self.disk_latency = disk_latency
        self.disk = self._new_disk(cluster)
        self.process = None
        self.broker = None
        self.is_ready = False
        # The error with which its last run refused to go on. That is a violation unless `may_refuse` is set.
        self.refusal = None
        self.may_refuse = False
        self._cluster = cluster

    @property
    def is_running(self):
        return self.process is not None and self.process.is_alive

    @property
    def replicas(self):
        return self.broker.services.replicas

    @property
    def image(self):
        return self.broker.services.metadata.image

    def start(self):
        assert not self.is_running
        cluster = self._cluster
        cluster.trace.note(self.name, "starts")
        cluster.network.power_on(self.name)
        self.process = process = Process(cluster.scheduler, self.name)
        random = Random(cluster.random.getrandbits(64))
        host = Host(cluster.clock, random, Interface(cluster.network, process), self.disk)
        self.broker = Broker(self.config, host, nullcontext(Handle(cluster.store, process)))
        self.refusal = None
        process.create_task(self._run(process)).add_done_callback(lambda task: task.result())

    def stop(self):
        """SIGTERM."""
        self._cluster.trace.note(self.name, "is told to stop")
        self.process.call_soon(self.broker.stop)

    def crash(self):
        """kill -9: the page cache stays."""
        self._end("crashes", self.disk.crash(), silently=False)

    def cut_power(self):
        self._end("loses power", self.disk.power_cut(), silently=True)

    def wipe(self):
        self.disk.crash()
        self._end("loses its disk", self._new_disk(self._cluster), silently=True)

    def die_within_disk_work(self, changes, die):
        """Call `die`, which is `crash` or `cut_power`, in the middle of the broker's use of its disk."""
        disk = self.disk

        def require_alive():
            if not disk.is_alive:
                if disk is self.disk:
                    die()
                raise Crashed

        disk.require_alive = require_alive
        disk.crash_after(changes)

    def pause(self):
        self._cluster.trace.note(self.name, "is paused")
        self.process.is_paused = True

    def resume(self):
        if self.is_running and self.process.is_paused:
            self._cluster.trace.note(self.name, "resumes")
            self.process.resume()

    def _new_disk(self, cluster):
        random = cluster.random
        return MemoryDisk(random.getrandbits(64), delay=lambda: random.expovariate(1 / self.disk_latency))

    def _end(self, how, next_disk, *, silently):
        self._cluster.trace.note(self.name, how)
        self.disk = next_disk
        self.is_ready = False
        self.process.is_alive = False
        self._cluster.network.drop(self.name, silently=silently)

    async def _run(self, process):
        def on_ready(address):
            self.is_ready = True
            self._cluster.trace.note(self.name, "is ready")

        try:
            await self.broker.run(on_ready)
        except KlammError as error:
            if not self.may_refuse:
                raise Violation("broker died", f"{self.name}: {error!r}") from error
            self.refusal = error
        if process.is_alive:
            self._end(f"exits: {self.refusal or 'as asked'}", self.disk.crash(), silently=False)
