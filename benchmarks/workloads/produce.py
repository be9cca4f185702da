"""Produce throughput, from prepared requests."""

import time
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from benchmarks import bare, load, wire
from benchmarks.contenders import Limit, klamm_and_kafka
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic, touch_pages
from benchmarks.usage import Stopwatch

# A round ends early at this size. It bounds the disk, and keeps the kernel's writeback out of the figure.
MOST_BYTES = 1000 * MIB
MOST_REQUESTS = 400_000
SMALL = wire.record_batch(100)
MEDIUM = wire.record_batch(100, 16 * 1024)


class Load(NamedTuple):
    batch: bytes
    connections: int = 1
    partitions: int = 1
    in_flight: int = 5
    config: dict | None = None
    tls: bool = False
    shares_writes: bool = False

    @property
    def most_requests(self):
        return min(MOST_BYTES // len(self.batch), MOST_REQUESTS)

    def touch_pages(self, contender):
        touch_pages(contender.directory, self.most_requests * len(self.batch) * 6 // 5)


def sample(requests, watch):
    return Sample(requests / watch.seconds, watch.cpu / requests * 1e6, watch.own_cpu / requests * 1e6)


def measure_broker(work, contender, seconds):
    server, connect = contender.serving(tls=work.tls)
    with scratch_topic(server, work.partitions, work.config) as topic, ExitStack() as stack:
        producers = [
            load.Producer(stack.enter_context(connect()), topic, work.batch, number % work.partitions)
            for number in range(work.connections)
        ]
        work.touch_pages(contender)
        with Stopwatch(server) as watch:
            requests = load.run_together(
                producers,
                in_flight=work.in_flight,
                seconds=seconds,
                most_requests=work.most_requests,
                shares_writes=work.shares_writes,
            )
        load.check_written(*producers)
    return sample(requests, watch)


def measure_limit(work, contender, seconds):
    server, answer = contender.shared(), bytearray(len(bare.ANSWER))
    work.touch_pages(contender)
    with wire.BareConnection(server, "produce", len(work.batch)) as connection, Stopwatch(server) as watch:
        sent, deadline = 0, time.monotonic() + seconds
        while sent < work.most_requests and time.monotonic() < deadline:
            if sent >= work.in_flight:
                connection.receive_into(answer)
            connection.socket.sendall(work.batch)
            sent += 1
        for _ in range(min(sent, work.in_flight)):
            connection.receive_into(answer)
    file = server.data_dir / "produce"
    if file.stat().st_size != sent * len(work.batch):
        raise wire.WrongAnswer("The bare server did not write all that it was sent")
    file.unlink()
    return sample(sent, watch)


@contextmanager
def session(work, contender, seconds):
    yield partial(measure_limit if isinstance(contender, Limit) else measure_broker, work, contender, seconds)


def with_limit(field):
    return *klamm_and_kafka(field), field(Limit)


SINGLE_RECORDS = Workload(
    [
        Figure(
            "Produce single records, 1 connection",
            "requests/s",
            "µs/request",
            target=4,
            aside="The generator's µs a request",
            is_headline=True,
        )
    ],
    "It has 5 requests in flight, each with one 100 B record for one partition, with `acks=all` and no "
    "producer id.",
    partial(session, Load(SMALL)),
    pins=True,
)
MANY_CONNECTIONS = SINGLE_RECORDS.like(
    "Produce single records, 64 connections",
    "The same from each, spread over 16 partitions.",
    partial(session, Load(SMALL, 64, 16)),
)
SHARED_WRITES = SINGLE_RECORDS.like(
    "The same with fewer writes",
    "A connection's requests that may leave together share one write, so the generator is not the limit.",
    partial(session, Load(SMALL, 64, 16, shares_writes=True)),
    target=None,
    is_headline=False,
)
BATCHES = SINGLE_RECORDS.like(
    "Produce 16 KiB batches",
    "16 connections write batches of 100 B records, each to a partition of its own. A round ends early at "
    f"{MOST_BYTES // MIB:,} MiB.",
    partial(session, Load(MEDIUM, 16, 16)),
    target=2,
    aside="",
)
LZ4 = BATCHES.like(
    "Produce 16 KiB batches in lz4",
    "The same batches, which compress to about 60%. Both brokers expand them to check each record.",
    partial(session, Load(wire.record_batch(100, 16 * 1024, lz4=True), 16, 16)),
    is_headline=False,
)
LARGE_BATCHES = SINGLE_RECORDS.like(
    "Produce 1 MiB batches",
    "One connection writes batches of 1 KB records. The limit is a bare copy from the socket to a file.",
    partial(session, Load(wire.record_batch(1000, MIB))),
    target=1.5,
    share_of_limit=0.7,
    aside="",
)._replace(contenders=with_limit)
SYNCED = SINGLE_RECORDS.like(
    "Sync before each answer, 1 partition",
    "64 producers each wait for one 100 B record at a time. The topic has `flush.messages=1` on both.",
    partial(session, Load(SMALL, 64, 1, 1, {"flush.messages": 1})),
    target=3,
    aside="",
)
SYNCED_AND_SPREAD = SYNCED.like(
    "Sync before each answer, 16 partitions",
    "The same, where only four producers can share a sync.",
    partial(session, Load(SMALL, 64, 16, 1, {"flush.messages": 1})),
)
