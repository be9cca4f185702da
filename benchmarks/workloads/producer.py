"""Klamm's producers beside other client libraries', all writing to one Kafka broker."""

import asyncio
import functools
import itertools
import multiprocessing
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from typing import NamedTuple

import aiokafka
import confluent_kafka
import psutil

import klamm
from benchmarks.contenders import Kafka
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic, touch_pages
from benchmarks.wire import WrongAnswer
from klamm.protocol.codec import COMPILED
from tests.support.server import KlammServer
from tests.support.topics import TIMEOUT, create_topic, offset_ranges, stream_topic

PARTITIONS = 6
BATCH_BYTES = 256 * 1024
LINGER_MS = 5
BUFFER_BYTES = 32 * MIB
# Bounds the disk that a round takes.
MOST_RECORDS = 5_000_000
RECORDS_READ_BACK = 50_000

_chance = random.Random(0)
# Half of a value is noise, so that it compresses to about half. A batch does not hold one value twice.
VALUES = [
    _chance.randbytes(50) + b'{"status":"paid","currency":"EUR","country":"DE"}\n' for _ in range(10_000)
]
KEYED = [(b"key-%d" % n, value) for n, value in enumerate(VALUES)]
KEYLESS = [(None, value) for value in VALUES]


class Load(NamedTuple):
    records: list
    codec: str = "none"
    # Steps of a Python loop that the caller runs after each record.
    work: int = 0


class Meter:
    """Says when to stop, and then has the records a second and this process's CPU for each."""

    def __init__(self, seconds, load):
        self.count, self._seconds, self._records = 0, seconds, load.records

    def __iter__(self):
        self._started, self._cpu = time.perf_counter(), time.process_time()
        while self.count < MOST_RECORDS and time.perf_counter() < self._started + self._seconds:
            yield self._records
            self.count += len(self._records)

    def sample(self):
        seconds, cpu = time.perf_counter() - self._started, time.process_time() - self._cpu
        return Sample(self.count / seconds, cpu / self.count * 1e6)


def busy(send, steps):
    def send_and_work(topic, value, key):
        send(topic, value, key=key)
        for _ in range(steps):
            pass

    return send_and_work if steps else send


class Library:
    """`produce` sends one record to connect, and then a load until the meter stops it."""

    # Whether the broker is warmed with this library. It is with ours, which gives it the most to do.
    has_jit = False

    def __init__(self, field):
        self.kafka = field(Kafka)

    @property
    def warmed_seconds(self):
        return self.kafka.warmed_seconds

    @warmed_seconds.setter
    def warmed_seconds(self, seconds):
        self.kafka.warmed_seconds = seconds

    def describe(self):
        return f"{self.name} {version(self.name)}"


class KlammProducer(Library):
    name = "Klamm"
    has_jit = True

    def describe(self):
        return f"Klamm, {'compiled' if COMPILED else 'NOT compiled'}; {self.kafka.describe()}"

    @staticmethod
    def options(codec):
        sizes = {"batch_size": BATCH_BYTES, "buffer_memory": BUFFER_BYTES}
        return {"enable_idempotence": True, "linger_ms": LINGER_MS, "compression_type": codec, **sizes}

    def produce(self, servers, topic, load, meter):
        with klamm.Producer(servers, **self.options(load.codec)) as producer:
            producer.send(topic, VALUES[0]).result(TIMEOUT)
            send = busy(producer.send, load.work)
            for records in meter:
                for key, value in records:
                    send(topic, value, key=key)
            producer.flush()
            return meter.sample()

    @classmethod
    @contextmanager
    def connected(cls, servers, topic):
        producer = klamm.Producer(servers, max_block_ms=0, **cls.options("none"))
        producer.send(topic, VALUES[0]).result(TIMEOUT)
        yield producer.send, klamm.errors.BufferFull
        with suppress(klamm.errors.DeliveryFailed):
            producer.close(0)


class KlammAsyncProducer(KlammProducer):
    def produce(self, servers, topic, load, meter):
        async def main():
            async with klamm.AsyncProducer(servers, **self.options(load.codec)) as producer:
                return await produce_async(producer, topic, meter)

        return asyncio.run(main())


class Aiokafka(Library):
    name = "aiokafka"

    def produce(self, servers, topic, load, meter):
        async def main():
            options = {"enable_idempotence": True, "linger_ms": LINGER_MS, "max_batch_size": BATCH_BYTES}
            async with aiokafka.AIOKafkaProducer(bootstrap_servers=servers, **options) as producer:
                return await produce_async(producer, topic, meter)

        return asyncio.run(main())


async def produce_async(producer, topic, meter):
    await producer.send_and_wait(topic, VALUES[0])
    for records in meter:
        for key, value in records:
            await producer.send(topic, value, key=key)
    await producer.flush()
    return meter.sample()


class Confluent(Library):
    name = "confluent-kafka"

    @staticmethod
    def open(servers, codec):
        return confluent_kafka.Producer(
            {
                "bootstrap.servers": servers,
                "enable.idempotence": True,
                "linger.ms": LINGER_MS,
                "compression.type": codec,
                "batch.size": BATCH_BYTES,
                "partitioner": "murmur2_random",
                "queue.buffering.max.kbytes": BUFFER_BYTES // 1024,
                "queue.buffering.max.messages": 0,
                # Its fastest way to fire and forget: nothing is left for `poll` to do.
                "delivery.report.only.error": True,
                "log_level": 0,
            }
        )

    def produce(self, servers, topic, load, meter):
        producer = self.open(servers, load.codec)
        producer.list_topics(topic, TIMEOUT)
        producer.produce(topic, VALUES[0])
        producer.flush(TIMEOUT)
        send = busy(producer.produce, load.work)
        for records in meter:
            for key, value in records:
                try:
                    send(topic, value, key=key)
                except BufferError:
                    self._send_when_there_is_room(producer, topic, value, key)
        producer.flush(TIMEOUT)
        return meter.sample()

    @staticmethod
    def _send_when_there_is_room(producer, topic, value, key):
        while True:
            producer.poll(0.001)
            with suppress(BufferError):
                return producer.produce(topic, value, key=key)

    @classmethod
    @contextmanager
    def connected(cls, servers, topic):
        producer = cls.open(servers, "none")
        producer.list_topics(topic, TIMEOUT)
        producer.produce(topic, VALUES[0])
        producer.flush(TIMEOUT)
        yield producer.produce, BufferError
        producer.purge()


def check_stored(server, topic, load, count):
    if (stored := sum(end for _, end in offset_ranges(server, topic))) != count + 1:
        raise WrongAnswer(f"{count + 1} records were sent, but the topic has {stored}")
    sent = {*load.records, KEYLESS[0]}
    with closing(stream_topic(server, topic)) as messages:
        if any((m.key(), m.value()) not in sent for m in itertools.islice(messages, RECORDS_READ_BACK)):
            raise WrongAnswer("The topic has a record that was not sent")


@contextmanager
def throughput(load, library, seconds):
    def measure():
        meter = Meter(seconds, load)
        with scratch_topic(server, PARTITIONS) as topic:
            touch_pages(server.data_dir, MOST_RECORDS * 120)
            sample = library.produce(server.bootstrap_servers, topic, load, meter)
            check_stored(server, topic, load, meter.count)
        return sample

    server = library.kafka.shared()
    yield measure


def fill_buffer(kind):
    """In a new process, so that no memory is free for reuse."""
    process = psutil.Process()
    with tempfile.TemporaryDirectory() as directory, KlammServer(directory) as server:
        topic = create_topic(server, "stranded", PARTITIONS)
        with kind.connected(server.bootstrap_servers, topic) as (send, full):
            server.kill()
            before, cpu, count = process.memory_info().rss, time.process_time(), 0
            with suppress(full):
                for key, value in itertools.cycle(KEYED):
                    # Copies, as an application would make: a client may hold on to them.
                    send(topic, value[:1] + value[1:], key=key[:1] + key[1:])
                    count += 1
            grown = process.memory_info().rss - before
            return Sample(grown / MIB, (time.process_time() - cpu) / count * 1e6, count)


@contextmanager
def memory(library, seconds):
    def measure():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(fill_buffer, type(library)).result()

    yield measure


def libraries(ours, theirs, field):
    return field(ours), field(theirs)


def beside_confluent(title, method, load, target=3, **marks):
    return Workload(
        [Figure(title, "records/s", "µs/record", target, **marks)],
        method,
        functools.partial(throughput, load),
        functools.partial(libraries, KlammProducer, Confluent),
    )


WITH_KEYS = beside_confluent(
    "Producer, keyed",
    f"One thread sends 100 B records to {PARTITIONS} partitions of one Kafka broker, and flushes. Both "
    f"clients are idempotent, with acks=all, murmur2, batches of {BATCH_BYTES // 1024} KiB, {LINGER_MS} ms "
    f"of linger and a buffer of {BUFFER_BYTES // MIB} MiB. A round ends early at {MOST_RECORDS:,} records. "
    f"They are counted in the topic, and {RECORDS_READ_BACK:,} are read back. CPU is the client's, over all "
    "its threads.",
    Load(KEYED),
    is_headline=True,
)
WITHOUT_KEYS = beside_confluent("Producer, keyless", "The same without keys.", Load(KEYLESS))
LZ4 = beside_confluent("Producer, lz4", "Keyed, with values that are half noise.", Load(KEYED, "lz4"))
BUSY_CALLER = beside_confluent(
    "Producer, busy caller",
    "Keyed, from a thread that holds the GIL for 200 steps of a loop after each record.",
    Load(KEYED, work=200),
    target=None,
)
ASYNC = beside_confluent(
    "AsyncProducer, keyed", "The keyed load from one task, on asyncio's own loop.", Load(KEYED), target=None
)._replace(contenders=functools.partial(libraries, KlammAsyncProducer, Aiokafka))
BROKER_DOWN = WITH_KEYS._replace(
    figures=[Figure("Producer's memory, broker down", "MiB", less_is_better=True, aside="Records buffered")],
    method=f"Growth of the resident set from the broker's death until a buffer of {BUFFER_BYTES // MIB} MiB "
    "refuses a keyed 100 B record. The broker is a Klamm, which is quick to start again.",
    session=memory,
    warms_up=False,
    most_rounds=3,
    skips_first_round=False,
)
