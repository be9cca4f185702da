"""Produce requests a second, over one connection."""

from contextlib import contextmanager
from functools import partial

from benchmarks import load, wire
from benchmarks.rounds import Sample, Stopwatch, Workload
from benchmarks.scratch import MIB, scratch_topic, touch_pages

IN_FLIGHT = 5

# A round ends early at this size. It bounds the disk, and keeps the kernel's writeback out of the figure.
MOST_BYTES = 1000 * MIB


@contextmanager
def session(batch, contender, seconds, *, tls=False):
    def measure():
        with scratch_topic(server) as topic, connect() as connection:
            producer = load.Producer(connection, topic, batch)
            touch_pages(contender.directory, MOST_BYTES + 200 * MIB)
            with Stopwatch(server) as watch:
                requests = producer.run(
                    in_flight=IN_FLIGHT, seconds=seconds, most_requests=MOST_BYTES // len(batch)
                )
            load.read_back(connection, topic, batch, producer.check_answers())
        return Sample(requests / watch.seconds, watch.cpu / requests * 1e6)

    with contender.serving(tls=tls) as (server, connect):
        yield measure


SINGLE_RECORDS = Workload(
    title="Produce, single 100 B records",
    method=f"One connection with {IN_FLIGHT} requests in flight writes to one partition, with `acks=all`, "
    "no compression and no producer id.",
    session=partial(session, wire.record_batch(100)),
    unit="requests/s",
    cpu_unit="µs/request",
    target=2,
)

BATCHES = SINGLE_RECORDS._replace(
    title="Produce, 16 KiB batches",
    method=f"The same with batches of 100 B records. A round ends early at {MOST_BYTES // MIB:,} MiB.",
    session=partial(session, wire.record_batch(100, 16 * 1024)),
    target=1.5,
)
