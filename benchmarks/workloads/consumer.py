"""Klamm's consumers beside other client libraries', all reading from one Kafka broker."""

import asyncio
import functools
import time
from contextlib import closing, contextmanager

import aiokafka
import confluent_kafka

import klamm
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic
from benchmarks.wire import WrongAnswer
from benchmarks.workloads.producer import PARTITIONS, VALUES, Confluent, KlammProducer, Library, libraries
from tests.support.topics import TIMEOUT

RECORDS_PER_PARTITION = 500_000
RECORDS = PARTITIONS * RECORDS_PER_PARTITION
VALUE_BYTES = len(VALUES[0])
POLL_RECORDS = 500
FETCH_BYTES = 2 * MIB
PREFETCH_BYTES = 8 * MIB
# Klamm's and aiokafka's. Their other defaults are the same.
OPTIONS = {
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    "check_crcs": True,
    "fetch_max_bytes": FETCH_BYTES,
}


class Pass:
    """One reading of the topic. The clock starts at the first record, so that connecting does not count."""

    def start(self, first_value):
        """Returns the bytes of values that are left to read."""
        self._started, self._cpu = time.perf_counter(), time.process_time()
        return RECORDS * VALUE_BYTES - len(first_value)

    def finish(self, left):
        self.seconds, self.cpu = time.perf_counter() - self._started, time.process_time() - self._cpu
        if left:
            raise WrongAnswer(f"The values that were read are off by {left} bytes")


def assigned(kind, servers, topic):
    consumer = kind(servers, max_poll_records=POLL_RECORDS, prefetch_bytes=PREFETCH_BYTES, **OPTIONS)
    consumer.assign([klamm.TopicPartition(topic, number) for number in range(PARTITIONS)])
    return consumer


class KlammPolling(KlammProducer):
    def consume(self, servers, topic, meter):
        with assigned(klamm.Consumer, servers, topic) as consumer:
            left = meter.start(consumer.poll(timeout=TIMEOUT, max_records=1)[0].value)
            while left > 0 and (records := consumer.poll(timeout=TIMEOUT)):
                for record in records:
                    left -= len(record.value)
            meter.finish(left)


class KlammIterating(KlammProducer):
    def consume(self, servers, topic, meter):
        with assigned(klamm.Consumer, servers, topic) as consumer:
            left = meter.start(next(iter(consumer)).value)
            for record in consumer:
                left -= len(record.value)
                if left <= 0:
                    break
            meter.finish(left)


class KlammAsync(KlammProducer):
    def consume(self, servers, topic, meter):
        async def main():
            async with assigned(klamm.AsyncConsumer, servers, topic) as consumer:
                left = meter.start((await consumer.poll(timeout=TIMEOUT, max_records=1))[0].value)
                while left > 0 and (records := await consumer.poll(timeout=TIMEOUT)):
                    for record in records:
                        left -= len(record.value)
                meter.finish(left)

        asyncio.run(main())


class ConfluentConsuming(Library):
    name = "confluent-kafka"

    def consume(self, servers, topic, meter):
        config = {
            "bootstrap.servers": servers,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "check.crcs": True,
            "fetch.max.bytes": FETCH_BYTES,
            "queued.max.messages.kbytes": PREFETCH_BYTES // 1000,
            "queued.min.messages": 10_000_000,
            # By default it sleeps for a second whenever its queue is full.
            "fetch.queue.backoff.ms": 1,
        }
        with closing(confluent_kafka.Consumer(config)) as consumer:
            consumer.assign(
                [confluent_kafka.TopicPartition(topic, number, 0) for number in range(PARTITIONS)]
            )
            left = meter.start(consumer.poll(TIMEOUT).value())
            # It waits for as many records as it is asked for.
            while left > 0 and (
                messages := consumer.consume(min(POLL_RECORDS, left // VALUE_BYTES), TIMEOUT)
            ):
                for message in messages:
                    left -= len(message.value())
            meter.finish(left)


class AiokafkaConsuming(Library):
    name = "aiokafka"

    def consume(self, servers, topic, meter):
        async def main():
            async with aiokafka.AIOKafkaConsumer(bootstrap_servers=servers, **OPTIONS) as consumer:
                consumer.assign([aiokafka.TopicPartition(topic, number) for number in range(PARTITIONS)])
                left = meter.start((await consumer.getone()).value)
                while left > 0:
                    found = await consumer.getmany(timeout_ms=TIMEOUT * 1000, max_records=POLL_RECORDS)
                    for records in found.values():
                        for record in records:
                            left -= len(record.value)
                meter.finish(left)

        asyncio.run(main())


def fill(servers, topic):
    producer = Confluent.open(servers, "none")
    for _ in range(RECORDS_PER_PARTITION // len(VALUES)):
        for partition in range(PARTITIONS):
            for value in VALUES:
                producer.produce(topic, value, partition=partition)
        producer.flush(TIMEOUT)


def check_every_record(servers, topic):
    """Timed passes only add up lengths, so that the loop around a client does not drown it."""
    expected = [0] * PARTITIONS
    with assigned(klamm.Consumer, servers, topic) as consumer:
        while sum(expected) < RECORDS and (records := consumer.poll(timeout=TIMEOUT)):
            for record in records:
                offset = expected[record.partition]
                if (record.offset, record.value) != (offset, VALUES[offset % len(VALUES)]):
                    raise WrongAnswer(f"Expected offset {offset}, and got {record}")
                expected[record.partition] += 1
    if sum(expected) != RECORDS:
        raise WrongAnswer(f"The topic gave {sum(expected)} of {RECORDS} records")


@contextmanager
def filled(kafka):
    server = kafka.shared()
    with scratch_topic(server, PARTITIONS) as topic:
        fill(server.bootstrap_servers, topic)
        check_every_record(server.bootstrap_servers, topic)
        yield server, topic


@contextmanager
def throughput(library, seconds):
    def measure():
        passes = []
        while sum(each.seconds for each in passes) < seconds:
            passes.append(Pass())
            library.consume(server.bootstrap_servers, topic, passes[-1])
        count = len(passes) * (RECORDS - 1)
        return Sample(
            count / sum(each.seconds for each in passes), sum(each.cpu for each in passes) / count * 1e6
        )

    server, topic = library.kafka.once(filled)
    yield measure


def workload(title, method, ours, theirs, **marks):
    figure = Figure(title, "records/s", "µs/record", **marks)
    return Workload([figure], method, throughput, functools.partial(libraries, ours, theirs))


POLLING = workload(
    "Consumer, poll",
    f"One thread reads {RECORDS:,} keyless 100 B records from {PARTITIONS} partitions of one Kafka broker, "
    "and adds up the values' lengths. Both clients check CRCs, read committed, fetch "
    f"{FETCH_BYTES // MIB} MiB at a time and {PREFETCH_BYTES // MIB} MiB ahead, and hand out {POLL_RECORDS} "
    "records a call: confluent-kafka by `consume`. "
    "The clock starts at the first record. CPU is the client's, over all its threads.",
    KlammPolling,
    ConfluentConsuming,
    target=3,
    is_headline=True,
)
ITERATING = workload(
    "Consumer, iteration",
    "The same by `for record in consumer`, beside `consume`.",
    KlammIterating,
    ConfluentConsuming,
    target=3,
)
ASYNC = workload(
    "AsyncConsumer, poll",
    "The same on asyncio's own loop, beside `getmany`.",
    KlammAsync,
    AiokafkaConsuming,
)
