"""kafka-python, and what aiokafka has inherited from it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor

from tests.interop.clients.member import HEARTBEAT_MS, POLL_MS, SESSION_MS, Member, numbers
from tests.support.topics import TIMEOUT, Record

CONSUMER_OPTIONS = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "fetch_max_wait_ms": POLL_MS,
    "heartbeat_interval_ms": HEARTBEAT_MS,
    "session_timeout_ms": SESSION_MS,
}


def producer_options(acks, codec, idempotent):
    return {
        "acks": acks,
        "compression_type": None if codec == "none" else codec,
        "enable_idempotence": idempotent,
    }


def send(producer, topic, record):
    place = {"partition": record.partition, "timestamp_ms": record.timestamp}
    return producer.send(topic, record.value, key=record.key, headers=list(record.headers), **place)


def polled_records(by_partition):
    return [
        Record(each.value, each.key, tuple(each.headers), each.timestamp, each.partition, each.offset)
        for records in by_partition.values()
        for each in records
    ]


class ListeningMember(Member):
    def on_partitions_assigned(self, assigned):
        self.on_assigned(numbers(assigned))

    def on_partitions_revoked(self, revoked):
        self.on_revoked(numbers(revoked))


class KafkaPythonClient:
    def __init__(self, broker):
        self.servers = broker.bootstrap_servers

    def produce(self, topic, records, *, acks, codec, idempotent):
        options = producer_options(acks, codec, idempotent)
        with closing(KafkaProducer(bootstrap_servers=self.servers, **options)) as producer:
            deliveries = [send(producer, topic, record) for record in records]
            producer.flush(TIMEOUT)
            return [delivery.get(TIMEOUT).offset for delivery in deliveries]

    def offset_for_time(self, topic, timestamp):
        with closing(KafkaConsumer(bootstrap_servers=self.servers)) as consumer:
            [found] = consumer.offsets_for_times({TopicPartition(topic, 0): timestamp}).values()
        return found and found.offset

    def join(self, topic, group, *, cooperative, instance_id):
        consumer = KafkaConsumer(
            bootstrap_servers=self.servers,
            group_id=group,
            group_instance_id=instance_id,
            partition_assignment_strategy=[
                CooperativeStickyAssignor if cooperative else RangePartitionAssignor
            ],
            **CONSUMER_OPTIONS,
        )
        return KafkaPythonMember(consumer, topic)


class KafkaPythonMember(ListeningMember, ConsumerRebalanceListener):
    """It polls without pause on a thread of its own.

    kafka-python 3.0 drops the result of a join that ends between two polls, and joins again. Members that
    took turns on one thread would rebalance for ever.
    """

    def __init__(self, consumer, topic):
        super().__init__()
        self.consumer = consumer
        consumer.subscribe([topic], listener=self)
        consumer.partitions_for_topic(topic)  # Or the first join may overtake the metadata and deal nothing.
        self.closing = False
        self.thread = ThreadPoolExecutor(1)
        self.polls = [self.thread.submit(self.keep_polling)]

    def keep_polling(self):
        if not self.closing:
            self.records += polled_records(self.consumer.poll(3 * HEARTBEAT_MS))
            self.polls.append(self.thread.submit(self.keep_polling))

    def poll(self):
        time.sleep(POLL_MS / 1000)
        while self.polls[0].done():
            self.polls.pop(0).result()  # Raises what the thread met.

    def commit(self):
        self.thread.submit(self.consumer.commit).result()

    def close(self):
        self.closing = True
        self.thread.submit(self.consumer.close).result()
        self.thread.shutdown()
