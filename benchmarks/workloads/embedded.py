"""How long a test waits for a broker of its own."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

from benchmarks.contenders import Klamm
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.usage import cpu_seconds
from benchmarks.workloads.launch import write_first_record
from klamm import Broker
from klamm.net.address import Address


def start_embedded():
    start, cpu_before = time.perf_counter(), time.process_time()
    with Broker() as broker:
        sample = Sample((time.perf_counter() - start) * 1e3, (time.process_time() - cpu_before) * 1e3)
        write_first_record(SimpleNamespace(address=Address.parse(broker.bootstrap_servers)))
    return sample


def start_process(contender):
    with contender.installed() as server:
        start = time.perf_counter()
        server.start()
        sample = Sample((time.perf_counter() - start) * 1e3, cpu_seconds(server) * 1e3)
        write_first_record(server)
    return sample


@contextmanager
def session(contender, seconds):
    yield start_embedded if isinstance(contender, Klamm) else lambda: start_process(contender)


UNTIL_READY = Workload(
    [Figure("A fresh broker for a test", "ms", "ms", less_is_better=True)],
    "`klamm.Broker()` until it returns, imports aside, beside launching Kafka until it logs that it has "
    "started. Kafka's storage is formatted before the clock starts. Each must then take a record.",
    session,
    warms_up=False,
    most_rounds=3,
)
