"""Measures a cluster through one producer and one consumer: how fast, and how soon at a given rate."""

import math
import random
import threading
import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias
from uuid import uuid4

from klamm.errors import KafkaError, KlammError, TimedOut

if TYPE_CHECKING:
    from klamm import Admin, Consumer, Producer, TopicPartition

# Takes the part of a phase that is done, from 0 to 1.
Progress: TypeAlias = Callable[[float], None]

# If the process is killed and its topic stays, at least the records go.
RETENTION_MS: Final = 3_600_000
# Of distinct values. More than a batch, so that compression finds no value twice.
VALUES_BYTES: Final = 1024 * 1024
MOST_VALUES: Final = 10_000
PATIENCE_SECONDS: Final = 30
NUMBER_BYTES: Final = 8


@dataclass(frozen=True)
class Throughput:
    records: int
    seconds: float
    records_per_second: float
    bytes_per_second: float

    @classmethod
    def of(cls, records: int, record_size: int, seconds: float) -> "Throughput":
        return cls(records, seconds, records / seconds, records * record_size / seconds)


@dataclass(frozen=True)
class Percentiles:
    p50_ms: float
    p95_ms: float
    p99_ms: float
    p999_ms: float
    max_ms: float

    @classmethod
    def of(cls, seconds: Iterable[float]) -> "Percentiles":
        """By nearest rank, so that each is a time that was measured."""
        ordered = sorted(seconds)
        ranks = (math.ceil(len(ordered) * per_mille / 1000) for per_mille in (500, 950, 990, 999, 1000))
        return cls(*(ordered[rank - 1] * 1000 for rank in ranks))


class Latencies(NamedTuple):
    acknowledged: Percentiles
    end_to_end: Percentiles


@contextmanager
def own_topic(admin: "Admin", partitions: int, replication_factor: int | None) -> Iterator[str]:
    name = f"klamm-bench-{uuid4().hex[:12]}"
    config = {"cleanup.policy": "delete", "retention.ms": RETENTION_MS}
    may_exist = True
    try:
        try:
            admin.create_topic(
                name, partitions=partitions, replication_factor=replication_factor, config=config
            )
        except KafkaError as refusal:
            may_exist = refusal.retriable
            raise
        yield name
    finally:
        try:
            if may_exist:
                admin.delete_topic(name, missing_ok=True)
        except KlammError as error:
            raise KlammError(f"{error} Remove the topic with `klamm topic delete {name}`.") from error


def make_values(size: int) -> list[bytes]:
    """Random hexadecimal digits, which compress to about half."""
    count = min(max(VALUES_BYTES // size, 1), MOST_VALUES)
    return [random.randbytes(size // 2 + 1).hex().encode()[:size] for _ in range(count)]


def connect(producer: "Producer[Any, Any]", partitions: "list[TopicPartition]", value: bytes) -> None:
    """One record to each partition, so that finding and dialling leaders is not measured."""
    for delivery in [producer.send(topic, value, partition=number) for topic, number in partitions]:
        delivery.result(PATIENCE_SECONDS)


def measure_producing(
    producer: "Producer[Any, Any]", topic: str, values: list[bytes], seconds: float, most: int, show: Progress
) -> Throughput:
    """Until the time is up or `most` records are sent, and then until the last is acknowledged."""
    send, count, started = producer.send, 0, time.perf_counter()
    done = 0.0
    while done < 1:
        for value in values[: most - count]:
            send(topic, value)
        count = min(count + len(values), most)
        done = max((time.perf_counter() - started) / seconds, count / most)
        show(done)
    producer.flush()
    return Throughput.of(count, len(values[0]), time.perf_counter() - started)


def measure_consuming(
    consumer: "Consumer[Any, Any]", count: int, record_size: int, show: Progress
) -> Throughput:
    started, read = time.perf_counter(), 0
    while read < count:
        records = consumer.poll(timeout=PATIENCE_SECONDS, max_records=min(count - read, 2000))
        if not records:
            raise TimedOut(f"{count:,} records were sent, and only {read:,} came back.")
        read += len(records)
        show(read / count)
    return Throughput.of(count, record_size, time.perf_counter() - started)


def measure_latency(
    producer: "Producer[Any, Any]",
    consumer: "Consumer[Any, Any]",
    topic: str,
    values: list[bytes],
    rate: int,
    count: int,
    show: Progress,
) -> Latencies:
    """Times run from when a record was due, so a stall counts against every record that it held up."""
    acknowledged, arrived = array("d"), array("d")
    is_over = threading.Event()
    started = time.perf_counter()

    def on_delivery(number: int, error: KlammError | None, metadata: object) -> None:
        acknowledged.append(time.perf_counter() - started - number / rate)

    def receive() -> None:
        seen = bytearray(count)
        while len(arrived) < count and not is_over.is_set():
            records = consumer.poll(timeout=0.1)
            now = time.perf_counter()
            for record in records:
                number = int.from_bytes((record.value or b"")[:NUMBER_BYTES])
                # Without idempotence a record may come twice, and with acks=0 one of an earlier phase late.
                if number < count and not seen[number]:
                    seen[number] = True
                    arrived.append(now - started - number / rate)

    with ThreadPoolExecutor(1) as threads:
        receiving = threads.submit(receive)
        try:
            for number in range(count):
                if (early := started + number / rate - time.perf_counter()) > 0:
                    time.sleep(early)
                value = number.to_bytes(NUMBER_BYTES) + values[number % len(values)][NUMBER_BYTES:]
                producer.send(topic, value, on_delivery=partial(on_delivery, number))
                show(number / count)
            producer.flush()
            if producer._totals.first_error is not None:
                raise producer._totals.first_error
            with suppress(TimeoutError):
                receiving.result(PATIENCE_SECONDS)
        finally:
            is_over.set()
    if len(arrived) < count:
        raise TimedOut(f"{count:,} records were sent, and only {len(arrived):,} came back.")
    return Latencies(Percentiles.of(acknowledged), Percentiles.of(arrived))
