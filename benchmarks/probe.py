"""A light, steady writer, whose latency shows whether other work stalls a broker."""

import gc
import math
import multiprocessing
import time
from contextlib import contextmanager
from statistics import quantiles

from benchmarks import load, wire
from benchmarks.scratch import scratch_topic

RATE = 1000
BATCH = wire.record_batch(100)
METHOD = (
    f"Meanwhile one connection writes {RATE:,} single records a second to another topic, and the latency of "
    "each counts from when it was due."
)


class Probe:
    def __init__(self, producer):
        self._producer = producer

    def warm(self, seconds):
        self._producer.run(in_flight=5, seconds=seconds, most_requests=300_000)

    def during(self, work):
        """Latencies in ms. They are taken in another process, so that `work` cannot keep the GIL from it."""
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        prober = context.Process(target=self._write_until_told, args=(theirs,), daemon=True)
        prober.start()
        with ours:
            theirs.close()
            ours.recv()
            try:
                work()
            finally:
                ours.send(None)
                latencies, self._producer.answers = ours.recv()
                prober.join()
        return latencies

    def _write_until_told(self, pipe):
        """A latency counts from when its request was due, so that a stall is charged to all it holds up."""
        gc.disable()
        self._producer.run(in_flight=1, seconds=1, most_requests=1)
        pipe.send(None)
        start, end, found = time.perf_counter(), math.inf, []
        while (due := start + len(found) / RATE) < end or len(found) < 100:
            if end == math.inf and pipe.poll():
                end = time.perf_counter()
            time.sleep(max(0, due - time.perf_counter()))
            self._producer.run(in_flight=1, seconds=1, most_requests=1)
            found.append((time.perf_counter() - due) * 1e3)
        pipe.send((found, self._producer.answers))


@contextmanager
def probing(server):
    with scratch_topic(server) as topic, wire.Connection(server) as connection:
        producer = load.Producer(connection, topic, BATCH)
        yield Probe(producer)
        load.check_written(producer)


def percentile(values, number):
    return quantiles(values, n=100, method="inclusive")[number - 1]
