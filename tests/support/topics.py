"""Sets topics up and reads them back with confluent-kafka, so that Klamm is never its own witness."""

import time
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.waiting import wait_until

TIMEOUT = 30
# From a broker that has not heard of a new topic, or of its own election.
NOT_YET = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
)


class Record(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: tuple[tuple[str, bytes], ...] = ()
    timestamp: int = 0  # librdkafka replaces 0 with the current time.
    partition: int = 0
    offset: int | None = None

    @classmethod
    def from_confluent(cls, message):
        if message.error():
            raise KafkaException(message.error())
        content = message.value(), message.key(), tuple(message.headers() or ())
        return cls(*content, message.timestamp()[1], message.partition(), message.offset())


def numbered_records(count, *, partition=0, start=0):
    """Records that compress well, one millisecond apart, each with the offset that it should get."""
    an_hour_ago = int(time.time() - 3600) * 1000
    return [
        Record(b"value %d " % n * 20, b"key %d" % n, (), an_hour_ago + n, partition, n)
        for n in range(start, start + count)
    ]


def client_config(broker, config=None):
    # By default librdkafka leaves a full second between some retries, which is most of a short test.
    patience = {"retry.backoff.ms": 20, "reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 200}
    return {"bootstrap.servers": broker.bootstrap_servers, **patience, **(config or {})}


def admin_client(broker):
    return AdminClient(client_config(broker))


def new_consumer(broker, group, config=None):
    defaults = {"enable.auto.commit": False, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
    return Consumer(client_config(broker, {"group.id": group, **defaults, **(config or {})}))


def create_topic(broker, name, partitions=1, config=None, *, replication_factor=1, replicas=None):
    """Create a topic, and wait until its partitions are served: Kafka answers a moment before that."""
    admin = admin_client(broker)
    settings = {key: str(value) for key, value in (config or {}).items()}
    placement = (
        {"replica_assignment": [replicas] * partitions}
        if replicas
        else {"replication_factor": replication_factor}
    )
    admin.create_topics([NewTopic(name, partitions, config=settings, **placement)])[name].result(TIMEOUT)
    wait_until(lambda: name in admin.list_topics(timeout=TIMEOUT).topics, f"topic {name} to appear")
    offset_ranges(broker, name)
    return name


def offset_ranges(broker, topic):
    """The first and the next offset of each partition, in a list."""
    with closing(new_consumer(broker, "unused")) as consumer:

        def offset_range(partition):
            try:
                return consumer.get_watermark_offsets(TopicPartition(topic, partition), TIMEOUT)
            except KafkaException as error:
                if error.args[0].code() not in NOT_YET:
                    raise
                return None

        partitions = wait_until(lambda: sorted(consumer.list_topics(topic, TIMEOUT).topics[topic].partitions))
        return [wait_until(lambda p=p: offset_range(p), f"a leader of {topic}-{p}") for p in partitions]


def produce(broker, topic, records, config=None):
    """Send the records, and return the offsets that the broker acknowledged."""
    producer = Producer(client_config(broker, config))
    producer.list_topics(topic, TIMEOUT)
    reports = {}
    for index, record in enumerate(records):
        producer.produce(
            topic,
            record.value,
            record.key,
            record.partition,
            on_delivery=lambda _error, message, index=index: reports.update({index: message}),
            timestamp=record.timestamp,
            headers=list(record.headers),
        )
    assert producer.flush(TIMEOUT) == 0, "the broker did not answer in time"
    return [Record.from_confluent(reports[index]).offset for index in range(len(records))]


def stream_topic(broker, topic, config=None):
    """Yield every message that the topic holds now, checksums verified, each partition's in order."""
    starts = [start for start, _end in offset_ranges(broker, topic)]
    unfinished = set(range(len(starts)))
    config = {"enable.partition.eof": True, "check.crcs": True, "fetch.queue.backoff.ms": 5} | (config or {})
    with closing(new_consumer(broker, "unused", config)) as consumer:
        consumer.assign([TopicPartition(topic, partition, start) for partition, start in enumerate(starts)])
        while unfinished:
            message = consumer.poll(TIMEOUT)
            assert message is not None, f"partitions {unfinished} of {topic} did not reach their end"
            if message.error() is None:
                yield message
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(message.partition())
            else:
                raise KafkaException(message.error())


def read_topic(broker, topic, config=None):
    """Every record that the topic holds now, partition by partition."""
    return sorted(
        map(Record.from_confluent, stream_topic(broker, topic, config)), key=lambda record: record.partition
    )


def commit_offsets(broker, group, topic, offsets):
    """Commit a mapping from partition to offset, from outside the group."""
    with closing(new_consumer(broker, group)) as consumer:
        wanted = [TopicPartition(topic, partition, offset) for partition, offset in offsets.items()]
        assert [p.error for p in consumer.commit(offsets=wanted, asynchronous=False)] == [None] * len(wanted)


def committed_offsets(broker, group, topic):
    """A mapping from partition to offset, without the partitions for which nothing is committed."""
    with closing(new_consumer(broker, group)) as consumer:
        partitions = consumer.list_topics(topic, TIMEOUT).topics[topic].partitions
        found = consumer.committed([TopicPartition(topic, partition) for partition in partitions], TIMEOUT)
    assert [p.error for p in found] == [None] * len(partitions)
    return {p.partition: p.offset for p in found if p.offset >= 0}
