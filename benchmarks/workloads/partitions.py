"""A broker with 1,000 partitions, and with 10,000."""

import itertools
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from random import Random
from tempfile import TemporaryDirectory

from benchmarks import growth, probe
from benchmarks.contenders import Klamm
from benchmarks.growth import Call, cost, cpu_per_request, writing
from benchmarks.rounds import Sample, Workload
from klamm.protocol.messages import delete_topics, fetch, metadata
from tests.support.server import KlammServer
from tests.support.wire import Wire, fetch_request

TOPICS = 10
PARTITIONS = 100
FEW_FILES = ("prlimit", "--nofile=1024", sys.executable, "-m", "klamm")
VISITORS = 300


def fill(server, scale):
    """Returns every partition, in no order. Each has a record."""
    partitions = [(f"topic-{n}", index) for n in range(TOPICS * scale) for index in range(PARTITIONS)]
    with Wire(server.address, timeout=growth.PATIENCE) as connection:
        for topic, index in partitions:
            if index == 0:
                connection.create_topic(topic, PARTITIONS)
            assert connection.produce(topic, growth.BATCH, index).error_code == 0
        connection.create_topic("lone")
    return Random(0).sample(partitions, len(partitions))


@contextmanager
def filled(contender):
    yield contender.shared(), fill(contender.shared(), contender.scale)


def measure_costs(server, partitions, seconds):
    describe = metadata.MetadataRequest([metadata.MetadataRequestTopic(name="lone")], False)
    with Wire(server.address) as connection:
        calls = (
            [writing("lone")],
            [writing(*partition) for partition in partitions],
            [Call(metadata.API, 12, describe, lambda answer: answer.topics[0].error_code)],
        )
        return [cpu_per_request(server, [(connection, c) for c in each], seconds / 3) for each in calls]


@contextmanager
def costs(contender, seconds):
    server, partitions = contender.once(filled)
    yield lambda: measure_costs(server, partitions, seconds)


@contextmanager
def with_few_files(contender, seconds):
    with (
        TemporaryDirectory(dir=contender.directory) as directory,
        closing(KlammServer(directory, program=FEW_FILES).start()) as server,
    ):
        partitions = fill(server, contender.scale)
        yield lambda: measure_costs(server, partitions, seconds)[:2]
        server.kill()


@contextmanager
def churn(contender, seconds):
    def come_and_go():
        deadline = time.monotonic() + 3 * seconds
        while time.monotonic() < deadline:
            with Wire(server.address) as admin, ExitStack() as visitors:
                topic = f"passing-{next(numbers)}"
                admin.create_topic(topic, 8)
                for _ in range(VISITORS):
                    visitor = visitors.enter_context(Wire(server.address))
                    visitor.call(fetch.API, 12, fetch_request(topic, 0, session_epoch=0))
                    visitors.callback(time.sleep, 0.0005)
                    time.sleep(0.0005)
                deletion = delete_topics.DeleteTopicsRequest(topic_names=[topic], timeout_ms=30_000)
                assert admin.call(delete_topics.API, 5, deletion).responses[0].error_code == 0

    def measure():
        latencies = steady.during(come_and_go)
        return [Sample(probe.percentile(latencies, 99)), Sample(max(latencies))]

    (server, _), numbers = contender.once(filled), itertools.count()
    with probe.probing(server) as steady:
        yield measure


@contextmanager
def restart(contender, seconds):
    server, _ = contender.once(filled)
    yield lambda: growth.restart(server, server.stop, "lone")


COSTS = Workload(
    [
        cost("Produce to one partition"),
        cost("Produce to each in turn"),
        cost("Metadata of one topic"),
    ],
    f"The broker holds {TOPICS * PARTITIONS:,} partitions or ten times that, in topics of {PARTITIONS}, and "
    f"each has records. One connection sends {growth.IN_FLIGHT} requests at a time, of one 100 B record.",
    costs,
    growth.at_both_sizes,
)
IDLING = growth.idling(filled)
CHURN = Workload(
    [cost("Latency amid churn, p99", "ms"), cost("Latency amid churn, worst", "ms")],
    f"To make garbage, a topic is created, {VISITORS} clients connect and each start a fetch session, and "
    f"all of it goes again, over and over. {probe.METHOD}",
    churn,
    growth.at_both_sizes,
    warms_up=False,
)
RESTART = Workload(
    [cost("Restart after a clean stop", "s")],
    "From the launch until a record is acknowledged.",
    restart,
    growth.at_both_sizes,
    warms_up=False,
    most_rounds=2,
    skips_first_round=False,
)
WITH_FEW_FILES = Workload(
    [cost("With 1,024 files: produce to one partition"), cost("With 1,024 files: produce to each in turn")],
    "The same under `ulimit -n 1024`. Kafka keeps a file open for every partition, so it cannot take part.",
    with_few_files,
    lambda field: (field(Klamm, 10), field(Klamm, 1)),
)
