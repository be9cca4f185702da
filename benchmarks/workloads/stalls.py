"""What work on the disk does to the latency of another client."""

import os
import time
from contextlib import contextmanager, suppress
from functools import partial

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from benchmarks import load, probe, wire
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic, touch_pages
from benchmarks.workloads.produce import MEDIUM
from tests.support.topics import TIMEOUT, admin_client
from tests.support.waiting import wait_until

LOG_BYTES = 1000 * MIB
SEGMENTS = 4
BYTES_PER_SECOND = 200 * MIB
PROMPT_UPKEEP = {"log.retention.check.interval.ms": 200, "log.cleaner.backoff.ms": 100}


def with_prompt_upkeep(contender):
    return contender.running(PROMPT_UPKEEP)


def log_bytes(server, topic):
    while True:
        with suppress(FileNotFoundError):
            return sum(file.stat().st_size for file in server.data_dir.glob(f"{topic}-0/*.log*"))


def alter(server, topic, key, value):
    entry = ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
    resource, admin = ConfigResource("topic", topic, incremental_configs=[entry]), admin_client(server)
    for change in admin.incremental_alter_configs([resource]).values():
        change.result(TIMEOUT)


def write(producer):
    start = time.monotonic()
    for count in range(0, LOG_BYTES // len(MEDIUM), 5):
        time.sleep(max(0, start + count * len(MEDIUM) / BYTES_PER_SECOND - time.monotonic()))
        producer.run(in_flight=5, seconds=TIMEOUT, most_requests=5)


def evict(server, topic):
    os.sync()
    for path in server.data_dir.glob(f"{topic}-0/*"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read(connection, exchanges):
    buffer, start, total = memoryview(bytearray(2 * load.FETCH_BYTES)), time.monotonic(), 0
    for request, _, size, _ in exchanges:
        time.sleep(max(0, start + total / BYTES_PER_SECOND - time.monotonic()))
        connection.socket.sendall(request)
        total += len(connection.receive_into(buffer[:size]))


def expire(server, topic):
    alter(server, topic, "retention.ms", 1)
    wait_until(lambda: not log_bytes(server, topic), "retention", timeout=120)
    # A file's name goes before its blocks do.
    time.sleep(0.5)


@contextmanager
def session(contender, seconds):
    def measure():
        config = {"segment.bytes": max(LOG_BYTES // SEGMENTS, MIB)}
        with scratch_topic(server, config=config) as topic, wire.Connection(server) as connection:
            producer = load.Producer(connection, topic, MEDIUM)
            found = [steady.during(partial(time.sleep, 3 * seconds))]
            touch_pages(contender.directory, LOG_BYTES * 6 // 5)
            found.append(steady.during(partial(write, producer)))
            exchanges = load.check_written(producer)
            evict(server, topic)
            found.append(steady.during(partial(read, connection, exchanges)))
            found.append(steady.during(partial(expire, server, topic)))
        return [Sample(value) for each in found for value in (probe.percentile(each, 99), max(each))]

    server = contender.once(with_prompt_upkeep)
    with probe.probing(server) as steady:
        steady.warm(15 * seconds)
        yield measure


BEHIND_THE_DISK = Workload(
    [
        Figure(f"{phase}, {which}", "ms", less_is_better=True)
        for phase in ("With nothing else", "While segments roll", "During a cold read", "During retention")
        for which in ("p99", "worst")
    ],
    f"A topic gets {LOG_BYTES // MIB:,} MiB in {SEGMENTS} segments at {BYTES_PER_SECOND // MIB} MiB/s. It is "
    f"dropped from the page cache and read at that rate, and then retention deletes it. {probe.METHOD} "
    "A whole round that is not counted warms the JVM.",
    session,
    warms_up=False,
    most_rounds=3,
)
