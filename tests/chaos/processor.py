"""A consume-transform-produce application on confluent-kafka: `python -m tests.chaos.processor SERVERS`.

Input n becomes an entry in the ledger, and the balance of its account in a compacted topic. Every fourth
transaction writes poison instead, and is aborted.
"""

import itertools
import sys
import time
import uuid
from contextlib import closing
from multiprocessing import TimeoutError as NoAnswer
from multiprocessing.pool import ThreadPool
from types import SimpleNamespace

from confluent_kafka import KafkaException, Producer, TopicPartition

from tests.chaos.traffic import IMPATIENT
from tests.support.numbered import PARTITIONS
from tests.support.topics import client_config, new_consumer

INPUT, LEDGER, BALANCES = "input", "ledger", "balances"
GROUP, TRANSACTIONAL_ID = "processors", "processor-1"
POISON = b"poison"
INPUTS_PER_ACCOUNT = 10
LIFETIME = 600  # Seconds. It ends then even if nobody stops it.


def account_of(number):
    """An account's inputs share a partition, so they are in order. It is soon left alone for good."""
    return number // (PARTITIONS * INPUTS_PER_ACCOUNT) * PARTITIONS + number % PARTITIONS


def balance_after(number):
    """The last input of every fifth account deletes it."""
    is_last = account_of(number + PARTITIONS) != account_of(number)
    return None if is_last and account_of(number) % 5 == 0 else b"%d" % number


def write(producer, numbers):
    transaction = uuid.uuid4().hex
    for number in numbers:
        entry = f"{number} {transaction} {len(numbers)}"
        producer.produce(LEDGER, entry, partition=number // PARTITIONS % PARTITIONS)
        account = account_of(number)
        producer.produce(BALANCES, balance_after(number), b"%d" % account, partition=account % PARTITIONS)


def write_poison(producer, numbers):
    for number in numbers:
        producer.produce(LEDGER, POISON, partition=number % PARTITIONS)
        # A finished account, so that no later record hides the loss if compaction prefers this one.
        account = account_of(number) - PARTITIONS
        producer.produce(BALANCES, POISON, b"%d" % account, partition=account % PARTITIONS)


def process(cluster, deadline):
    config = {"transactional.id": TRANSACTIONAL_ID, "request.timeout.ms": 1000, "linger.ms": 0}
    producer = Producer(client_config(cluster, IMPATIENT | config))
    producer.init_transactions(10)
    config = {
        "isolation.level": "read_committed",
        "session.timeout.ms": 3000,
        "heartbeat.interval.ms": 300,
        "coordinator.query.interval.ms": 500,
    }
    batch = []
    with closing(new_consumer(cluster, GROUP, IMPATIENT | config)) as consumer, ThreadPool(1) as aside:
        consumer.subscribe([INPUT], on_revoke=lambda *_: batch.clear())
        turns = itertools.cycle([True, True, True, False])
        while time.monotonic() < deadline:
            while len(batch) < 50 and (message := consumer.poll(0.01)) is not None:
                if message.error() is None:
                    batch.append(message)
            if not batch:
                continue
            numbers = [int(message.value()) for message in batch]
            ends = {message.partition(): message.offset() + 1 for message in batch}
            offsets = [TopicPartition(INPUT, *end) for end in ends.items()]
            commits = next(turns)

            producer.begin_transaction()
            (write if commits else write_poison)(producer, numbers)
            # librdkafka can hang here, whatever the timeout, if the group coordinator that it remembers has
            # left the cluster (librdkafka#5511).
            arguments = offsets, consumer.consumer_group_metadata(), 10
            aside.apply_async(producer.send_offsets_to_transaction, arguments).get(4)
            if commits:
                producer.commit_transaction(10)
                batch.clear()
            else:
                producer.flush(10)  # An abort drops what is not sent yet.
                producer.abort_transaction(10)


def main():
    cluster, deadline = SimpleNamespace(bootstrap_servers=sys.argv[1]), time.monotonic() + LIFETIME
    while time.monotonic() < deadline:
        try:
            process(cluster, deadline)
        except (KafkaException, NoAnswer) as error:
            # A new producer settles the transaction in doubt, and a new consumer learns how it ended.
            print(f"The processor starts over: {error!r}", file=sys.stderr)


if __name__ == "__main__":
    main()
