"""What compacting a large log does to the latency of other writes."""

import os
from contextlib import contextmanager
from functools import partial

from benchmarks import probe, wire
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic
from benchmarks.usage import Stopwatch
from benchmarks.workloads.stalls import alter, log_bytes, with_prompt_upkeep
from klamm.records.build import build_batch
from klamm.records.read import Record
from tests.support.topics import stream_topic
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, now_ms

# At 117 bytes a record in the log, this makes 1 GB.
KEYS = 1_000_000
VERSIONS = 9
RECORDS_PER_BATCH = 125
SEGMENT_BYTES = 100 * MIB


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


def compact(server, topic):
    cleaned = log_bytes(server, topic) // VERSIONS * 1.05
    alter(server, topic, "cleanup.policy", "compact")
    wait_until(lambda: log_bytes(server, topic) <= cleaned, "compaction", timeout=600, interval=0.1)


def check_compacted(server, topic):
    latest = {message.key(): message.value() for message in stream_topic(server, topic)}
    if list(latest.values()).count(value_of(VERSIONS - 1)) != KEYS:
        raise wire.WrongAnswer("Compaction lost the last value of a key")


@contextmanager
def session(contender, seconds):
    def measure():
        config = {"segment.bytes": SEGMENT_BYTES, "segment.ms": 1_200_000}
        with scratch_topic(server, config=config) as dirty, probe.probing(server) as steady:
            fill(server, dirty)
            os.sync()
            steady.warm(seconds)
            with Stopwatch(server) as watch:
                found = steady.during(partial(compact, server, dirty))
            check_compacted(server, dirty)
        return Sample(probe.percentile(found, 99), watch.cpu, watch.seconds)

    server = contender.once(with_prompt_upkeep)
    yield measure


PRODUCE_LATENCY = Workload(
    [Figure("During compaction, p99", "ms", "s", less_is_better=True, aside="Seconds to compact")],
    f"The broker compacts 1 GB: {KEYS:,} keys, with {VERSIONS} values of 100 B each. {probe.METHOD} A whole "
    "round that is not counted warms the JVM.",
    session,
    warms_up=False,
    most_rounds=3,
)
