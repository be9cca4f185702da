"""What Linux says that a server uses, and which cores it may use."""

import os
import time
from contextlib import contextmanager, suppress

import psutil


def cpu_seconds(server):
    """User and system time of all its threads so far."""
    # The id of a process's CPU clock, which counts nanoseconds where /proc counts hundredths of a second.
    return time.clock_gettime(~server.pid << 3 | 2)


def resident_bytes(server):
    return psutil.Process(server.pid).memory_info().rss


class Stopwatch:
    """Times a block. Afterwards it has `seconds`, and the `cpu` seconds that the brokers spent in them."""

    def __init__(self, *servers):
        self._servers = servers

    def __enter__(self):
        self._cpu_before = sum(map(cpu_seconds, self._servers))
        self._own_before = time.process_time()
        self._start = time.perf_counter()
        return self

    def __exit__(self, *exception):
        self.seconds = time.perf_counter() - self._start
        self.own_cpu = time.process_time() - self._own_before
        self.cpu = sum(map(cpu_seconds, self._servers)) - self._cpu_before


@contextmanager
def pinned(servers):
    """The servers get one core, and this thread and what it starts get the others."""
    cores = os.sched_getaffinity(0)
    _confine(servers, {max(cores)})
    os.sched_setaffinity(0, cores - {max(cores)} or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        _confine(servers, cores)


def _confine(servers, cores):
    for server in servers:
        for thread in psutil.Process(server.pid).threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)
