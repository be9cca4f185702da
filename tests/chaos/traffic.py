"""A producer and a consumer group of confluent-kafka that run through a test's faults."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import KafkaException, Producer

from tests.support.clusters import PATIENCE
from tests.support.numbered import (
    PARTITIONS,
    assert_each_acknowledged_once,
    partition_of,
    placement,
    right_placements,
)
from tests.support.topics import client_config, committed_offsets, create_topic, new_consumer, stream_topic
from tests.support.waiting import wait_until

TOPIC = GROUP = "orders"
MOST_RECORDS = 1_000_000  # The load ends here even if nobody stops it.
WINDOW = 2000
# A stopped process refuses nothing, so only a client's own timeouts make it look elsewhere.
IMPATIENT = {
    "socket.timeout.ms": 2000,
    "socket.connection.setup.timeout.ms": 1000,
    "topic.metadata.refresh.interval.ms": 500,
    "log_level": 0,
}


class Traffic:
    """A context manager."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._acknowledged, self._failures = [], []
        self._consumed = set()
        self._committed = dict.fromkeys(range(PARTITIONS), 0)
        self._stop_producing, self._stop_consuming = threading.Event(), threading.Event()

    def __enter__(self):
        create_topic(self._cluster, TOPIC, PARTITIONS, {"segment.bytes": 1 << 20}, replication_factor=3)
        self._threads = ThreadPoolExecutor(2)
        self._producing = self._threads.submit(self._produce)
        self._consuming = self._threads.submit(self._consume)
        return self

    def __exit__(self, *exception):
        self._stop_producing.set()
        self._stop_consuming.set()
        self._threads.shutdown()

    def wait_for_progress(self):
        """Until every partition has had a record produced, consumed and committed that is not yet sent."""
        goal = (len(self._acknowledged) + WINDOW) // PARTITIONS + 2

        def is_reached():
            for work in (self._producing, self._consuming):
                assert not work.done(), work.result()
            assert self._failures == []
            return min(self._committed.values()) >= goal

        wait_until(is_reached, "records to flow through every partition", timeout=PATIENCE)

    def check(self):
        """End the traffic on a healed cluster. Nothing may be lost, doubled, reordered or taken back."""
        self._cluster.wait_until_whole()
        self.wait_for_progress()
        self._stop_producing.set()
        expected = right_placements(self._producing.result())
        assert self._failures == []
        assert_each_acknowledged_once(self._acknowledged, expected)
        assert sorted(map(placement, stream_topic(self._cluster, TOPIC))) == expected

        wait_until(
            lambda: sum(self._committed.values()) == len(expected), "the group to finish", timeout=PATIENCE
        )
        self._stop_consuming.set()
        self._consuming.result()
        assert sorted(self._consumed) == expected
        assert committed_offsets(self._cluster, GROUP, TOPIC) == self._committed
        wait_until(self._replicas_are_identical, "every replica to hold the same bytes")

    def _replicas_are_identical(self):
        def content(node, index):
            segments = sorted((self._cluster.data_dir(node) / f"{TOPIC}-{index}").glob("*.log"))
            return b"".join(segment.read_bytes() for segment in segments)

        return all(
            len({content(node, partition.partition_index) for node in partition.replica_nodes}) == 1
            for partition in self._cluster.partitions(TOPIC)
        )

    def _produce(self):
        config = {
            "enable.idempotence": True,
            "batch.num.messages": 20,
            "linger.ms": 0,
            "request.timeout.ms": 1000,
        }
        producer = Producer(client_config(self._cluster, IMPATIENT | config))
        sent = 0
        while sent < MOST_RECORDS and not self._stop_producing.wait(0.004):
            for _ in range(min(15, WINDOW - (sent - len(self._acknowledged)))):
                producer.produce(TOPIC, b"%200d" % sent, partition=partition_of(sent), on_delivery=self._note)
                sent += 1
            producer.poll(0)
        assert producer.flush(0 if self._stop_consuming.is_set() else PATIENCE) == 0
        return sent

    def _note(self, error, message):
        if error:
            self._failures.append(error)
        else:
            self._acknowledged.append(placement(message))

    def _consume(self):
        config = {
            "session.timeout.ms": 3000,
            "heartbeat.interval.ms": 300,
            "coordinator.query.interval.ms": 500,
        }
        with closing(
            new_consumer(self._cluster, GROUP, IMPATIENT | config | {"check.crcs": True})
        ) as consumer:
            consumer.subscribe([TOPIC])
            while not self._stop_consuming.is_set():
                for message in consumer.consume(1000, 0.02):
                    if message.error() is None:
                        assert message.offset() >= self._committed[message.partition()], "a commit was lost"
                        self._consumed.add(placement(message))
                self._commit(consumer)

    def _commit(self, consumer):
        try:
            wanted = [
                p for p in consumer.position(consumer.assignment()) if p.offset > self._committed[p.partition]
            ]
            done = consumer.commit(offsets=wanted, asynchronous=False) if wanted else []
        except KafkaException:
            # Such as in a rebalance. Whether it took effect is unknown, so nothing is expected of it.
            return
        self._committed |= {p.partition: p.offset for p in done if p.error is None}
