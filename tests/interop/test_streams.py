"""Kafka Streams with `exactly_once_v2` counts exactly, while brokers and the application are killed."""

import random
import shutil
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import OFFSET_BEGINNING, Producer, TopicPartition

from tests.support.applications import Application
from tests.support.clusters import PATIENCE, SupervisedCluster
from tests.support.kafka import QUICK_START_FLAGS, java_command
from tests.support.programs import require_program
from tests.support.topics import client_config, create_topic, new_consumer, read_topic
from tests.support.waiting import wait_until

APPLICATION = "wordcount"
CHANGELOG = f"{APPLICATION}-totals-changelog"
REPARTITION = f"{APPLICATION}-words-repartition"
PARTITIONS = 3
WORDS = [f"word{n}" for n in range(40)]
MOST_WORDS_IN_FLIGHT = 3000
BROKER_CONFIG = {
    "broker.session.timeout.ms": 2000,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.max.compaction.lag.ms": 1000,
}
SETTINGS = {
    "application.id": APPLICATION,
    "processing.guarantee": "exactly_once_v2",
    "replication.factor": 3,
    # Without a cache every step of a count is written, so that no error can cancel out another.
    "statestore.cache.max.bytes": 0,
    # These only shorten the wait for a killed instance's membership and transaction to expire.
    "session.timeout.ms": 3000,
    "heartbeat.interval.ms": 300,
    "transaction.timeout.ms": 6000,
}


def word_count(cluster, directory):
    require_program("javac")  # Running a source file takes a JDK.
    settings = SETTINGS | {"bootstrap.servers": cluster.bootstrap_servers, "state.dir": directory / "state"}
    # RocksDB unpacks its library there, and a killed JVM leaves it behind.
    flags = (*QUICK_START_FLAGS, f"-Djava.io.tmpdir={directory}")
    arguments = [f"{name}={value}" for name, value in settings.items()]
    return Application(java_command(Path(__file__).with_name("WordCount.java"), *arguments, flags=flags))


class Text:
    """Writes lines to the application, and checks each count as a read_committed consumer gets it."""

    def __init__(self, cluster, application):
        self.application = application
        self.written, self.counted = Counter(), defaultdict(int)
        self.chance = random.Random(1)
        config = {"enable.idempotence": True, "log_level": 0}
        self.producer = Producer(client_config(cluster, config))
        self.consumer = new_consumer(cluster, "unused", {"isolation.level": "read_committed", "log_level": 0})
        self.consumer.assign([TopicPartition("counts", p, OFFSET_BEGINNING) for p in range(PARTITIONS)])

    def close(self):
        self.consumer.close()

    def write(self, words):
        self.producer.produce("lines", " ".join(words), partition=self.chance.randrange(PARTITIONS))
        self.written.update(words)

    def flow(self):
        """Until words that are not yet written have been counted. More are on their way when it returns."""
        goal = {word: self.written[word] + 5 for word in WORDS}

        def step():
            if self.written.total() - sum(self.counted.values()) < MOST_WORDS_IN_FLIGHT:
                self.write(self.chance.sample(WORDS, 10))
            self._read()
            return all(self.counted[word] >= goal[word] for word in WORDS)

        wait_until(step, "new words to be counted", timeout=PATIENCE)

    def drain(self):
        wait_until(lambda: self._read() or self.counted == self.written, "the last counts", timeout=PATIENCE)

    def _read(self):
        self.application.check_alive()
        self.producer.poll(0)
        for message in self.consumer.consume(1000, 0.01):
            if message.error() is None:
                word = message.key().decode()
                self.counted[word] += 1
                assert int.from_bytes(message.value()) == self.counted[word] <= self.written[word], word


@pytest.mark.timeout(400)
def test_counts_are_exact_through_kills_and_a_restore_from_a_compacted_changelog(tmp_path):
    with SupervisedCluster(tmp_path / "cluster", config=BROKER_CONFIG) as cluster:
        cluster.wait_until_whole()
        for topic in ("lines", "counts"):
            create_topic(cluster, topic, PARTITIONS, replication_factor=3)
        with word_count(cluster, tmp_path) as application, closing(Text(cluster, application)) as text:
            # Its count will have to come from the oldest, most often cleaned part of the changelog.
            text.write(["rare"] * 7)
            text.flow()
            assert len(cluster.partitions(REPARTITION)) == PARTITIONS

            # Each broker in turn, so that every leader and coordinator is among them.
            for node in cluster.nodes:
                cluster.kill(node)
                text.flow()
                cluster.start(node)
                cluster.wait_until_whole()

            text.flow()
            application.kill()
            application.start()
            text.flow()

            application.kill()
            shutil.rmtree(tmp_path / "state")

            def counts_of_the_rare_word():
                return [int.from_bytes(r.value) for r in read_topic(cluster, CHANGELOG) if r.key == b"rare"]

            wait_until(lambda: counts_of_the_rare_word() == [7], "compaction", timeout=PATIENCE, interval=0.5)
            application.start()
            text.write(["rare"])
            text.flow()
            text.drain()

        assert text.counted["rare"] == 8
        assert len(read_topic(cluster, "counts")) == text.written.total()
