"""kafka-python, and what aiokafka has inherited from it."""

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
        with closing(KafkaProducer(bootstrap_servers=self.servers, linger_ms=1000, **options)) as producer:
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
    def __init__(self, consumer, topic):
        super().__init__()
        self.consumer = consumer
        consumer.subscribe([topic], listener=self)
        # If the join overtakes the metadata, the cooperative assignor deals nothing and never tries again.
        consumer.partitions_for_topic(topic)

    def poll(self):
        self.records += polled_records(self.consumer.poll(POLL_MS))

    def commit(self):
        self.consumer.commit()

    def close(self):
        self.consumer.close()
