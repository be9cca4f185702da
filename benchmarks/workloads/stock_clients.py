"""Records written and read by stock clients, which take most of the machine for themselves."""

import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress

import confluent_kafka

from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import scratch_topic, touch_pages
from benchmarks.usage import Stopwatch
from benchmarks.wire import WrongAnswer
from benchmarks.workloads.producer import PARTITIONS, VALUES
from tests.support.kafka import java_command
from tests.support.programs import run
from tests.support.topics import TIMEOUT

# For each second that a round is meant to take.
RECORDS = 1_000_000
# What Kafka's scripts for these tools pass to the JVM.
TOOL_FLAGS = ("-Xmx512M", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")


def samples(count, seconds, cpu):
    return [Sample(count / seconds), Sample(cpu / count * 1e6)]


def consume(servers, topic, count):
    config = {"group.id": topic, "check.crcs": True, "fetch.queue.backoff.ms": 10}
    with closing(confluent_kafka.Consumer({"bootstrap.servers": servers, **config})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in range(PARTITIONS)])
        known = set(VALUES)
        while count:
            messages = consumer.consume(min(count, 1000), TIMEOUT)
            if not (messages and known.issuperset(map(confluent_kafka.Message.value, messages))):
                raise WrongAnswer(
                    f"With {count} records to go, the consumer got none, or one that was not sent"
                )
            count -= len(messages)
        return time.monotonic()


def produce(producer, topic, count):
    for number in range(count):
        while True:
            with suppress(BufferError):
                producer.produce(topic, VALUES[number % len(VALUES)])
                break
            producer.poll(0.001)
    producer.flush(TIMEOUT)


@contextmanager
def confluent_session(contender, seconds):
    def measure():
        with scratch_topic(server, PARTITIONS) as topic:
            config = {"enable.idempotence": True, "delivery.report.only.error": True}
            producer = confluent_kafka.Producer({"bootstrap.servers": server.bootstrap_servers, **config})
            producer.list_topics(topic, TIMEOUT)
            produce(producer, topic, 1)
            touch_pages(contender.directory, count * 130)

            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                pool.submit(os.sched_setaffinity, 0, os.sched_getaffinity(0)).result()
                pool.submit(consume, server.bootstrap_servers, topic, 1).result()
                with Stopwatch(server) as watch:
                    began = time.monotonic()
                    consuming = pool.submit(consume, server.bootstrap_servers, topic, count + 1)
                    produce(producer, topic, count)
                    ended = consuming.result()
        return samples(count, ended - began, watch.cpu)

    server, count = contender.shared(), int(RECORDS * seconds)
    yield measure


def run_tool(name, server, topic, count, *arguments):
    where = "--bootstrap-server", server.bootstrap_servers, "--topic", topic, "--num-records", count
    return run(*java_command(f"org.apache.kafka.tools.{name}", *where, *arguments, flags=TOOL_FLAGS)).stdout


@contextmanager
def tools_session(contender, seconds):
    def measure():
        with scratch_topic(server, PARTITIONS) as topic:
            touch_pages(contender.directory, count * 130)
            with Stopwatch(server) as watch:
                written = run_tool("ProducerPerformance", server, topic, count, *unthrottled)
                read = run_tool("ConsumerPerformance", server, topic, count)
        sent, send_rate = re.findall(r"(\d+) records sent, ([\d.]+) records/sec", written)[-1]
        names, values = (line.split(", ") for line in read.splitlines()[-2:])
        report = dict(zip(names, values, strict=True))
        if not int(sent) == int(report["data.consumed.in.nMsg"]) == count:
            raise WrongAnswer(f"Of {count} records, the tools say:\n{written}{read}")
        return samples(count, count / float(send_rate) + int(report["fetch.time.ms"]) / 1000, watch.cpu)

    server, count = contender.shared(), int(RECORDS * seconds)
    unthrottled = "--record-size", 100, "--throughput", -1
    yield measure


def figures(client, *, is_headline):
    return [
        Figure(f"{client}, throughput", "records/s", target=1, is_headline=is_headline),
        Figure(f"{client}, broker CPU", "µs/record", target=2, less_is_better=True, is_headline=is_headline),
    ]


CONFLUENT = Workload(
    figures("confluent-kafka end to end", is_headline=True),
    f"An idempotent producer sends {RECORDS:,} records of 100 B for each second of a round to {PARTITIONS} "
    "partitions, while a consumer in another process reads and checks them. The clock stops at the last. "
    "Settings are the defaults, but for CRC checks and a pause of 10 ms, not 1 s, when the consumer is full.",
    confluent_session,
    pins=True,
)

PERF_TOOLS = Workload(
    figures("Kafka's perf tools", is_headline=False),
    "`ProducerPerformance` writes as many records, and then `ConsumerPerformance` reads them, each in a new "
    "JVM with default settings. The time is the sum of what they report, without the consumer's rebalance.",
    tools_session,
    pins=True,
    most_rounds=3,
)
