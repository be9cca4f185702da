"""confluent-kafka, which wraps a current librdkafka."""

from contextlib import closing

from confluent_kafka import OFFSET_END, TopicPartition

from tests.interop.clients.member import HEARTBEAT_MS, POLL_MS, SESSION_MS, Member, numbers
from tests.support import topics


class ConfluentClient:
    def __init__(self, broker):
        self.broker = broker

    def produce(self, topic, records, *, acks, codec, idempotent):
        config = {"acks": acks, "compression.type": codec, "enable.idempotence": idempotent}
        return topics.produce(self.broker, topic, records, config)

    def offset_for_time(self, topic, timestamp):
        with closing(topics.new_consumer(self.broker, "unused")) as consumer:
            [found] = consumer.offsets_for_times([TopicPartition(topic, 0, timestamp)], topics.TIMEOUT)
        assert found.error is None
        return None if found.offset == OFFSET_END else found.offset

    def join(self, topic, group, *, cooperative, instance_id):
        config = {
            "partition.assignment.strategy": "cooperative-sticky" if cooperative else "range",
            "group.instance.id": instance_id,
            "heartbeat.interval.ms": HEARTBEAT_MS,
            "session.timeout.ms": SESSION_MS,
            "check.crcs": True,
        }
        return ConfluentMember(topics.new_consumer(self.broker, group, config), topic)

    def join_consumer_group(self, group, *, topic=None, pattern=None, instance_id=None):
        config = {"group.protocol": "consumer", "group.instance.id": instance_id}
        return ConfluentMember(topics.new_consumer(self.broker, group, config), topic or f"^{pattern}")


class ConfluentMember(Member):
    def __init__(self, consumer, topic):
        super().__init__()
        self.consumer = consumer
        consumer.subscribe(
            [topic],
            on_assign=lambda _, partitions: self.on_assigned(numbers(partitions)),
            on_revoke=lambda _, partitions: self.on_revoked(numbers(partitions)),
        )

    def poll(self):
        self.records += map(topics.Record.from_confluent, self.consumer.consume(500, POLL_MS / 1000))

    def commit(self):
        self.consumer.commit(asynchronous=False)

    def close(self):
        self.consumer.close()
