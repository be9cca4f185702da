"""Produce throughput when three brokers must each have every batch."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks import load, wire
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic, touch_pages
from benchmarks.usage import Stopwatch

BATCH = wire.record_batch(100, 16 * 1024)
IN_FLIGHT = 5
PLACEMENTS = [[1, 2, 3], [2, 3, 1], [3, 1, 2]] * 2
# Before replication. As with one broker, a round ends early at this size.
MOST_BYTES = 600 * MIB
# Three JVMs that share a few cores compile for minutes, and a round is mostly preparation and checks.
WARMING_ROUNDS = 200
STRETCH_ROUNDS = 3
SAFE = {"min.insync.replicas": 2}


@contextmanager
def session(contender, seconds):
    def new_producer(stack, replicas):
        leader, *others = (servers[node - 1] for node in replicas)
        topic = stack.enter_context(scratch_topic(leader, config=SAFE, replicas=replicas, others=others))
        return topic, load.Producer(stack.enter_context(wire.Connection(leader)), topic, BATCH)

    def run(producer, seconds=STRETCH_ROUNDS * seconds):
        share = MOST_BYTES // len(BATCH) // len(PLACEMENTS)
        return producer.run(in_flight=IN_FLIGHT, seconds=seconds, most_requests=share)

    def measure():
        with ExitStack() as stack, ThreadPoolExecutor(len(PLACEMENTS)) as threads:
            producers = dict(new_producer(stack, replicas) for replicas in PLACEMENTS)
            touch_pages(contender.directory, 3 * MOST_BYTES + 200 * MIB)
            # Kafka is slow on new topics, and after the deletion of old ones, for a second or two.
            list(threads.map(run, producers.values()))
            with Stopwatch(*servers) as watch:
                written = sum(threads.map(run, producers.values())) * len(BATCH)
            for topic, producer in producers.items():
                load.check_written(producer)
                check_copies(servers, topic, len(producer.offsets()) * len(BATCH))
        return Sample(written / 1e6 / watch.seconds, watch.cpu * 1e3 / (written / 1e9))

    def warm():
        deadline = time.monotonic() + WARMING_ROUNDS * seconds
        while (left := deadline - time.monotonic()) > 0:
            with ExitStack() as stack, ThreadPoolExecutor(len(PLACEMENTS)) as threads:
                producers = [new_producer(stack, replicas)[1] for replicas in PLACEMENTS]
                list(threads.map(partial(run, seconds=left), producers))

    with contender.cluster() as servers:
        if contender.has_jit:
            warm()
            contender.warmed_seconds = WARMING_ROUNDS * seconds
        yield measure


def check_copies(servers, topic, size):
    sizes = [
        sum(file.stat().st_size for file in server.data_dir.glob(f"{topic}-0/*.log")) for server in servers
    ]
    if sizes != [size] * len(servers):
        raise wire.WrongAnswer(f"{size} bytes were acknowledged, but the replicas hold {sizes}")


ALL_REPLICAS = Workload(
    [Figure("Produce to three replicas", "MB/s", "ms/GB", target=1.5, is_headline=True)],
    f"{len(PLACEMENTS)} connections with {IN_FLIGHT} requests in flight each write 16 KiB batches of "
    "100 B records to a partition of their own, with `acks=all` and `min.insync.replicas=2`. Each broker "
    "leads a third of them. Klamm's metadata is in one etcd, whose CPU is not counted; each Kafka node is a "
    f"controller too. Kafka first takes this load, unbroken, for the time of {WARMING_ROUNDS} rounds. "
    f"The clock runs for the time of {STRETCH_ROUNDS} rounds, after as long a lead-in.",
    session,
)
