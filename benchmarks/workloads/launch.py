"""How long a user waits from the command to the first acknowledged record."""

import time
from contextlib import contextmanager

from kio.schema.errors import ErrorCode

from benchmarks import load, wire
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.usage import cpu_seconds
from tests.support.waiting import wait_until

TOPIC = "first"
BATCH = wire.record_batch(100)
RETRY_SECONDS = 0.005


def write_first_record(server):
    """Act as a producer that was waiting for the broker. Return the time of the acknowledgement."""

    def connect():
        try:
            return wire.Connection(server)
        except ConnectionRefusedError:
            assert server.running, server.stdout + server.log
            return None

    def acknowledged():
        connection.call(wire.metadata_request(TOPIC))
        answer = load.acknowledgement(connection.call(wire.produce_request(TOPIC, BATCH)))
        return answer.error_code is ErrorCode.none

    with wait_until(connect, "the port to open", timeout=120, interval=RETRY_SECONDS) as connection:
        wait_until(acknowledged, "an acknowledgement", timeout=120, interval=RETRY_SECONDS)
        now = time.perf_counter()
        load.read_back(connection, TOPIC, BATCH, 1)
    return now


@contextmanager
def session(contender, seconds):
    def measure():
        with contender.installed() as server:
            start = time.perf_counter()
            server.launch()
            return Sample((write_first_record(server) - start) * 1e3, cpu_seconds(server) * 1e3)

    yield measure


TO_FIRST_RECORD = Workload(
    [Figure("Launch to first acknowledged record", "ms", "ms", 10, less_is_better=True, is_headline=True)],
    "From starting the process on a new data directory until a record is acknowledged on a topic that is "
    "created on demand. Kafka's storage is formatted before the clock starts.",
    session,
    warms_up=False,
)
