"""A light, steady writer, whose latency shows whether other work stalls a broker."""

import time
from concurrent.futures import ThreadPoolExecutor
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
        self._producer.run(in_flight=5, seconds=seconds, most_requests=10**6)

    def during(self, work):
        """Latencies in ms. From when each request was due, so that a stall is charged to all it holds up."""
        with ThreadPoolExecutor(1) as background:
            start, found, working = time.perf_counter(), [], background.submit(work)
            while len(found) < 100 or not working.done():
                due = start + len(found) / RATE
                time.sleep(max(0, due - time.perf_counter()))
                self._producer.run(in_flight=1, seconds=1, most_requests=1)
                found.append((time.perf_counter() - due) * 1e3)
        working.result()
        return found


@contextmanager
def probing(server):
    with scratch_topic(server) as topic, wire.Connection(server) as connection:
        producer = load.Producer(connection, topic, BATCH)
        yield Probe(producer)
        load.check_written(producer)


def percentile(values, number):
    return quantiles(values, n=100, method="inclusive")[number - 1]
