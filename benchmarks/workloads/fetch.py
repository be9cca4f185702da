"""Fetch throughput, when the log is in memory."""

from contextlib import contextmanager

from benchmarks import bare, load, wire
from benchmarks.contenders import Limit
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic
from benchmarks.usage import Stopwatch
from benchmarks.workloads.produce import MEDIUM, with_limit

LOG_BYTES = 256 * MIB  # Far more than a processor's cache.


def measure(server, connection, exchanges, seconds):
    fetcher = load.Fetcher(connection, exchanges)
    with connection, Stopwatch(server) as watch:
        received = fetcher.run(seconds)
    return Sample(received / 1e6 / watch.seconds, watch.cpu * 1e3 / (received / 1e9))


@contextmanager
def broker_session(contender, seconds, *, tls=False):
    server, connect = contender.serving(tls=tls)
    with scratch_topic(server) as topic:
        with wire.Connection(server) as connection:
            producer = load.Producer(connection, topic, MEDIUM)
            producer.run(in_flight=5, seconds=600, most_requests=LOG_BYTES // len(MEDIUM))
            exchanges = load.check_written(producer)
        yield lambda: measure(server, connect(), exchanges, seconds)


@contextmanager
def limit_session(contender, seconds):
    server, batches = contender.shared(), load.FETCH_BYTES // len(MEDIUM)
    size = batches * len(MEDIUM)
    with (server.data_dir / "fetch").open("wb", buffering=0) as file:
        # A write for each batch, as in a log, since that decides how the kernel holds the pages.
        for _ in range(LOG_BYTES // size * batches):
            file.write(MEDIUM)
    exchanges = [(b"next", bare.ANSWER, len(bare.ANSWER) + size, size)]
    yield lambda: measure(server, wire.BareConnection(server, "fetch", size), exchanges, seconds)


def session(contender, seconds):
    return (limit_session if isinstance(contender, Limit) else broker_session)(contender, seconds)


FROM_PAGE_CACHE = Workload(
    [Figure("Fetch from the page cache", "MB/s", "ms/GB", target=1.7, share_of_limit=0.8, is_headline=True)],
    f"One connection reads {LOG_BYTES // MIB} MiB of 16 KiB batches over and over, 1 MiB at a time, and "
    "copies every byte out of its socket. The limit is a bare `sendfile`.",
    session,
    contenders=with_limit,
    pins=True,
)
