"""A partition of 1 GB, and of 10 GB."""

import os
from contextlib import contextmanager
from random import Random

from benchmarks import growth, load, wire
from benchmarks.growth import Call, cost, cpu_per_request, writing
from benchmarks.rounds import Workload
from benchmarks.workloads.produce import MEDIUM
from klamm.protocol.messages import fetch
from tests.support.topics import create_topic
from tests.support.wire import Wire, fetch_request

LOG_BYTES = 10**9
TAIL_BYTES = 10**7
PLACES = 2000
TOPIC = "large"


def append(server, size):
    """Returns the offsets of the batches."""
    with wire.Connection(server) as connection:
        producer = load.Producer(connection, TOPIC, MEDIUM)
        producer.run(in_flight=5, seconds=growth.PATIENCE, most_requests=size // len(MEDIUM))
    return producer.offsets()


@contextmanager
def filled(contender):
    server = contender.shared()
    create_topic(server, TOPIC)
    offsets = append(server, LOG_BYTES * contender.scale)
    os.sync()
    yield server, offsets


def reading(offset):
    def error_of(answer):
        found = answer.responses[0].partitions[0]
        return found.error_code or found.records.to_bytes()[:8] != offset.to_bytes(8)

    return Call(fetch.API, 12, fetch_request(TOPIC, offset, partition_max_bytes=len(MEDIUM)), error_of)


@contextmanager
def costs(contender, seconds):
    server, offsets = contender.once(filled)
    calls = [writing(TOPIC)], [reading(offset) for offset in Random(0).choices(offsets, k=PLACES)]
    with Wire(server.address) as connection:
        for call in calls[1]:
            connection.call(*call.request)
        work = [[(connection, call) for call in each] for each in calls]
        yield lambda: [cpu_per_request(server, each, seconds / 2) for each in work]


@contextmanager
def restarts(contender, seconds):
    def measure():
        after_stop = growth.restart(server, server.stop, TOPIC)
        append(server, TAIL_BYTES)
        return [after_stop, growth.restart(server, server.kill, TOPIC)]

    server, _ = contender.once(filled)
    yield measure


COSTS = Workload(
    [cost("Produce to its end"), cost("Fetch a batch from anywhere")],
    f"One partition holds 1 GB of 16 KiB batches, or 10 GB. The fetches go to {PLACES:,} random offsets, "
    "which have been read once before.",
    costs,
    growth.at_both_sizes,
)
RESTARTS = Workload(
    [cost("Restart after a clean stop", "s"), cost("Restart after `kill -9`", "s")],
    f"From the launch until the next record is acknowledged. Before the kill, {TAIL_BYTES // 10**6} MB are "
    "written and not synced.",
    restarts,
    growth.at_both_sizes,
    warms_up=False,
    most_rounds=3,
    skips_first_round=False,
)
