"""What compacting a large log does to the latency of other writes."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from statistics import quantiles

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from benchmarks import load, wire
from benchmarks.rounds import Sample, Stopwatch, Workload
from benchmarks.scratch import MIB, scratch_topic
from klamm.records.build import build_batch
from klamm.records.read import Record
from tests.support.topics import TIMEOUT, admin_client, stream_topic
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, now_ms

# At 117 bytes a record in the log, this makes 1 GB.
KEYS = 1_000_000
VERSIONS = 9
RECORDS_PER_BATCH = 125
SEGMENT_BYTES = 100 * MIB
RATE = 1000
SMALL = wire.record_batch(100)
PROMPT_CLEANER = {"log.cleaner.backoff.ms": 100}


def value_of(version):
    return b"%d" % version * 100


def fill(server, topic):
    with Wire(server.address) as connection:
        for version in range(VERSIONS):
            value, now = value_of(version), now_ms()
            for first in range(0, KEYS, RECORDS_PER_BATCH):
                records = [
                    Record(b"%08d" % key, value, now) for key in range(first, first + RECORDS_PER_BATCH)
                ]
                assert connection.produce(topic, build_batch(records)).error_code == 0
        # Its timestamp rolls the segment, so that none of the above is in the one that is never cleaned.
        assert (
            connection.produce(topic, batch_of(b"", key=b"last", timestamp=now_ms() + 1_800_000)).error_code
            == 0
        )


def log_bytes(server, topic):
    while True:
        with suppress(FileNotFoundError):
            return sum(file.stat().st_size for file in server.data_dir.glob(f"{topic}-0/*.log"))


def latencies(producer, is_over):
    """Counted from when each request was due, so that a stall is charged to all that it holds up."""
    start, found = time.perf_counter(), []
    while len(found) < 100 or not is_over():
        due = start + len(found) / RATE
        time.sleep(max(0, due - time.perf_counter()))
        producer.run(in_flight=1, seconds=TIMEOUT, most_requests=1)
        found.append(time.perf_counter() - due)
    return found


def compact(server, topic):
    cleaned = log_bytes(server, topic) // VERSIONS * 1.05
    policy = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    admin = admin_client(server)
    for change in admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=[policy])]
    ).values():
        change.result(TIMEOUT)
    wait_until(lambda: log_bytes(server, topic) <= cleaned, "compaction", timeout=600, interval=0.1)


def check_compacted(server, topic):
    latest = {message.key(): message.value() for message in stream_topic(server, topic)}
    if list(latest.values()).count(value_of(VERSIONS - 1)) != KEYS:
        raise wire.WrongAnswer("Compaction lost the last value of a key")


@contextmanager
def session(contender, seconds):
    def measure():
        config = {"segment.bytes": SEGMENT_BYTES, "segment.ms": 1_200_000}
        with scratch_topic(server, config=config) as dirty, scratch_topic(server) as other:
            fill(server, dirty)
            os.sync()
            with wire.Connection(server) as connection, ThreadPoolExecutor(1) as background:
                producer = load.Producer(connection, other, SMALL)
                producer.run(in_flight=5, seconds=seconds, most_requests=10**6)
                with Stopwatch(server) as watch:
                    compacting = background.submit(compact, server, dirty)
                    found = latencies(producer, compacting.done)
                compacting.result()
                producer.check_answers()
            check_compacted(server, dirty)
        return Sample(quantiles(found, n=100)[98] * 1e3, watch.cpu, watch.seconds)

    with contender.running(PROMPT_CLEANER) as server:
        yield measure


PRODUCE_LATENCY = Workload(
    title="Produce p99 during compaction",
    method=f"While the broker compacts 1 GB ({KEYS:,} keys, {VERSIONS} values of 100 B each), one connection "
    f"writes {RATE:,} single records a second to another topic. Latency counts from when each was due. The "
    "JVM is warmed by filling the log, and by a whole round that is not counted.",
    session=session,
    unit="ms",
    cpu_unit="s",
    target=1,
    less_is_better=True,
    warms_up=False,
    group="Transactions and compaction",
    most_rounds=3,
    aside="Seconds to compact",
)
