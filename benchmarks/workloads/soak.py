"""Memory under a long, mixed load, in which clients, groups, topics and segments come and go."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from confluent_kafka import Producer

from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic
from benchmarks.usage import Stopwatch, resident_bytes
from benchmarks.wire import WrongAnswer
from benchmarks.workloads.producer import KEYED
from tests.support.topics import TIMEOUT, admin_client, client_config, create_topic, new_consumer

SECONDS = 20 * 60
PARTS = 4
# Without these, what is forgotten after days would count as a leak.
CONFIG = {
    "log.retention.check.interval.ms": 5000,
    "producer.id.expiration.ms": 30_000,
    "offsets.topic.segment.bytes": MIB,
}
STANDING = {
    "expiring": {"segment.bytes": 4 * MIB, "retention.bytes": 16 * MIB},
    "compacted": {"segment.bytes": 4 * MIB, "cleanup.policy": "compact"},
}


def write(producer, *topics):
    for topic in topics:
        producer.list_topics(topic, TIMEOUT)
        for key, value in KEYED:
            producer.produce(topic, value, key)


def episode(server, number):
    """New clients write, a new group reads, and then its topic and the group are deleted."""
    with scratch_topic(server, 4) as topic:
        producer = Producer(client_config(server, {"enable.idempotence": True, "compression.type": "lz4"}))
        write(producer, *STANDING)
        producer.flush(TIMEOUT)
        producer = Producer(client_config(server, {"transactional.id": f"soak-{number % 10}"}))
        producer.init_transactions(TIMEOUT)
        for end in (producer.abort_transaction, producer.commit_transaction):
            producer.begin_transaction()
            write(producer, topic)
            producer.flush(TIMEOUT)
            end(TIMEOUT)
        protocol = {"group.protocol": "consumer" if number % 2 else "classic"}
        with closing(new_consumer(server, topic, protocol)) as consumer:
            consumer.subscribe([topic])
            if {(m.key(), m.value()) for m in consumer.consume(len(KEYED), TIMEOUT)} != set(KEYED):
                raise WrongAnswer("The consumer did not get exactly the committed records")
            consumer.commit(asynchronous=False)
        admin = admin_client(server)
        admin.delete_consumer_groups([topic])[topic].result(TIMEOUT)


def soak(server):
    for name, config in STANDING.items():
        create_topic(server, name, 2, config)
    start, numbers, samples = time.monotonic(), itertools.count(), []
    for part in range(1, PARTS + 1):
        with Stopwatch(server) as watch:
            for number in numbers:
                time.sleep(max(0, start + min(number, SECONDS) - time.monotonic()))
                episode(server, number)
                if time.monotonic() >= start + SECONDS * part / PARTS:
                    break
        samples.append(Sample(resident_bytes(server) / 1e6, watch.cpu / watch.seconds * 1e3, number + 1))
    return samples


@contextmanager
def session(contender, seconds):
    with contender.running(CONFIG) as server, ThreadPoolExecutor(1) as background:
        yield background.submit(soak, server).result


MEMORY = Workload(
    [
        Figure(
            f"Memory after {SECONDS * part // PARTS // 60} minutes",
            "MB",
            "ms/s",
            less_is_better=True,
            aside="Episodes in all" if part == PARTS else "",
        )
        for part in range(1, PARTS + 1)
    ],
    "Both brokers run at once, once. At most one episode begins each second: new confluent-kafka clients "
    f"write {len(KEYED):,} records to a topic with retention and as many to a compacted one, and abort and "
    "commit as many in a new topic. A new group of either protocol reads those and commits, and then the "
    "group and the topic are deleted. Producer ids expire after 30 s.",
    session,
    warms_up=False,
    most_rounds=1,
    skips_first_round=False,
)
