"""Feeds processor.py through a test's faults, and watches what it writes with read_committed."""

from collections import Counter
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Producer, TopicPartition

from tests.chaos.processor import BALANCES, GROUP, INPUT, LEDGER, POISON, account_of, balance_after
from tests.chaos.traffic import IMPATIENT
from tests.support.clusters import PATIENCE
from tests.support.numbered import PARTITIONS, partition_of
from tests.support.topics import (
    TIMEOUT,
    client_config,
    committed_offsets,
    create_topic,
    new_consumer,
    read_topic,
)
from tests.support.waiting import wait_until

WINDOW = 600
COMPACTED = {"cleanup.policy": "compact", "max.compaction.lag.ms": 1000, "delete.retention.ms": 1000}


class Pipeline:
    """Input n holds the number n. It is sent only while the test waits in one of these methods."""

    def __init__(self, cluster):
        self._cluster = cluster
        for topic, config in {INPUT: {}, LEDGER: {}, BALANCES: COMPACTED}.items():
            create_topic(cluster, topic, PARTITIONS, config, replication_factor=3)
        self._sent = 0
        self._entries = {}  # For each input seen in the ledger, its transaction and that one's size.
        config = {"enable.idempotence": True, "request.timeout.ms": 1000}
        self._producer = Producer(client_config(cluster, IMPATIENT | config))
        self._watcher = new_consumer(cluster, "unused", IMPATIENT | {"isolation.level": "read_committed"})
        self._watcher.assign(
            [TopicPartition(t, p, OFFSET_BEGINNING) for t in (LEDGER, BALANCES) for p in range(PARTITIONS)]
        )

    def close(self):
        self._watcher.close()

    def wait_for_progress(self, application):
        """Until inputs that are not yet sent are in the ledger. More are on their way when it returns."""
        awaited = range(self._sent + 100, self._sent + 100 + PARTITIONS**2)

        def step():
            application.check_alive()
            for _ in range(min(30, WINDOW - (self._sent - len(self._entries)))):
                self._producer.produce(INPUT, b"%d" % self._sent, partition=partition_of(self._sent))
                self._sent += 1
            self._watch()
            return all(number in self._entries for number in awaited)

        wait_until(step, "inputs to flow through every partition", timeout=PATIENCE, interval=0)

    def check(self):
        """On a healed cluster, with the application running."""
        wait_until(lambda: self._watch() or len(self._entries) >= self._sent, "the rest", timeout=PATIENCE)
        assert sorted(self._entries) == list(range(self._sent))
        for (transaction, size), found in Counter(self._entries.values()).items():
            assert found == size, f"transaction {transaction} was read in part"
        assert sum(committed_offsets(self._cluster, GROUP, INPUT).values()) == self._sent

        latest = {b"%d" % account_of(number): balance_after(number) for number in range(self._sent)}
        balances = sorted((account, value) for account, value in latest.items() if value is not None)
        for node in self._cluster.nodes:
            self._cluster.make_leader(node, LEDGER, BALANCES)
            wait_until(self._nothing_is_open, f"the last stable offsets of broker {node} to reach the end")
            ledger = [record.value for record in read_topic(self._cluster, LEDGER)]
            assert sorted(map(_parse, ledger)) == sorted(self._entries.items())
            assert wait_until(self._compacted_balances, f"broker {node} to compact", interval=0.2) == balances

        everything = read_topic(self._cluster, LEDGER, {"isolation.level": "read_uncommitted"})
        assert POISON in [record.value for record in everything], "no abort was put to the test"

    def _watch(self):
        self._producer.poll(0)
        for message in self._watcher.consume(1000, 0.02):
            if message.error() is None:
                assert message.value() != POISON, f"an aborted record was read from {message.topic()}"
                if message.topic() == LEDGER:
                    number, transaction = _parse(message.value())
                    assert number not in self._entries, f"input {number} was processed twice"
                    self._entries[number] = transaction

    def _nothing_is_open(self):
        def ends(isolation):
            with closing(new_consumer(self._cluster, "unused", {"isolation.level": isolation})) as consumer:
                latest = [TopicPartition(t, p, -1) for t in (LEDGER, BALANCES) for p in range(PARTITIONS)]
                return [found.offset for found in consumer.offsets_for_times(latest, TIMEOUT)]

        stable = ends("read_committed")
        return min(stable) > 0 and stable == ends("read_uncommitted")

    def _compacted_balances(self):
        """None while the leader still has a poisoned record, a tombstone or a key twice."""
        records = read_topic(self._cluster, BALANCES, {"isolation.level": "read_uncommitted"})
        pairs = [(record.key, record.value) for record in records]
        is_clean = len(dict(pairs)) == len(pairs) and not {POISON, None} & {value for _, value in pairs}
        if not is_clean:
            return None
        return sorted((record.key, record.value) for record in read_topic(self._cluster, BALANCES))


def _parse(entry):
    number, transaction, size = entry.split()
    return int(number), (transaction, int(size))
