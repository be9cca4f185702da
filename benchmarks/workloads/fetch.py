"""Fetch throughput, when the log is in memory."""

from contextlib import contextmanager

from benchmarks import load, wire
from benchmarks.rounds import Sample, Stopwatch, Workload
from benchmarks.scratch import MIB, scratch_topic

LOG_BYTES = 256 * MIB  # Far more than a processor's cache.
BATCH = wire.record_batch(100, 16 * 1024)


def measure(server, connection, exchanges, seconds):
    fetcher = load.Fetcher(connection, exchanges)
    with connection, Stopwatch(server) as watch:
        received = fetcher.run(seconds)
    return Sample(received / 1e6 / watch.seconds, watch.cpu * 1e3 / (received / 1e9))


@contextmanager
def session(contender, seconds, *, tls=False):
    with contender.serving(tls=tls) as (server, connect), scratch_topic(server) as topic:
        with wire.Connection(server) as connection:
            producer = load.Producer(connection, topic, BATCH)
            producer.run(in_flight=5, seconds=600, most_requests=LOG_BYTES // len(BATCH))
            exchanges = load.read_back(connection, topic, BATCH, producer.check_answers())
        yield lambda: measure(server, connect(), exchanges, seconds)


FROM_PAGE_CACHE = Workload(
    title="Fetch from the page cache",
    method=f"One connection reads {LOG_BYTES // MIB} MiB of 16 KiB batches over and over, 1 MiB at a time, "
    "and copies every byte out of its socket.",
    session=session,
    unit="MB/s",
    cpu_unit="ms/GB",
    target=1.3,
)
