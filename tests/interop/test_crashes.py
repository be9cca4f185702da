"""`kill -9` under load from a stock client."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import Producer, TopicPartition

from tests.support.numbered import (
    PARTITIONS,
    assert_each_acknowledged_once,
    partition_of,
    placement,
    right_placements,
)
from tests.support.topics import (
    TIMEOUT,
    client_config,
    committed_offsets,
    create_topic,
    new_consumer,
    stream_topic,
)
from tests.support.waiting import wait_until

KILLS = 6
MOST_RECORDS = 3_000_000  # The load ends here even if nobody stops it.
WINDOW = 1_000


class Load:
    """An idempotent producer that sends 0, 1, 2, ... and always has requests in flight."""

    def __init__(self, broker, topic):
        config = {"enable.idempotence": True, "batch.num.messages": 10, "linger.ms": 0, "log_level": 2}
        self.producer = Producer(client_config(broker, config))
        self.topic = topic
        self.stopping = threading.Event()
        self.acknowledged = []
        self.failures = []

    def run(self):
        """Return the number of records sent."""
        sent = 0
        while sent < MOST_RECORDS and not self.stopping.is_set():
            if len(self.producer) < WINDOW:
                self.producer.produce(
                    self.topic, b"%300d" % sent, partition=partition_of(sent), on_delivery=self.note
                )
                sent += 1
            else:
                self.producer.poll(0.01)
        return sent

    def note(self, error, message):
        if error:
            self.failures.append(error)
        else:
            self.acknowledged.append(placement(message))

    def wait_for_more(self, count):
        goal = len(self.acknowledged) + count
        wait_until(
            lambda: len(self.acknowledged) >= goal or self.failures, "acknowledgements", interval=0.005
        )
        assert self.failures == []


def test_kill_9_loses_and_doubles_no_acknowledged_record_or_committed_offset(new_broker):
    broker = new_broker(config={"offsets.topic.num.partitions": 2})
    create_topic(broker, "orders", PARTITIONS, {"segment.bytes": 1024 * 1024})
    load = Load(broker, "orders")
    chance = random.Random(1)

    with ThreadPoolExecutor(1) as background:
        sending = background.submit(load.run)
        try:
            for kill in range(KILLS):
                load.wait_for_more(chance.randrange(2 * WINDOW, 6 * WINDOW))
                # A group for each kill, so that no later commit covers up a lost one.
                with closing(new_consumer(broker, f"group-{kill}", {"log_level": 2})) as consumer:
                    consumer.commit(offsets=[TopicPartition("orders", 0, 100 + kill)], asynchronous=False)
                    broker.kill()
                broker.start()
            load.wait_for_more(2 * WINDOW)
        finally:
            load.stopping.set()
        sent = sending.result()
    assert load.producer.flush(TIMEOUT) == 0

    expected = right_placements(sent)
    assert load.failures == []
    assert_each_acknowledged_once(load.acknowledged, expected)
    assert sorted(map(placement, stream_topic(broker, "orders"))) == expected
    for kill in range(KILLS):
        assert committed_offsets(broker, f"group-{kill}", "orders") == {0: 100 + kill}
