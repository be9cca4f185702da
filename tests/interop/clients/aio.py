"""aiokafka. Its tasks advance whenever any call here runs the shared event loop."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from tests.interop.clients.kafka_python import (
    CONSUMER_OPTIONS,
    ListeningMember,
    polled_records,
    producer_options,
    send,
)
from tests.interop.clients.member import POLL_MS


class AiokafkaClient:
    def __init__(self, broker, runner):
        self.servers = broker.bootstrap_servers
        self.run = runner.run

    def produce(self, topic, records, *, acks, codec, idempotent):
        async def produce():
            options = producer_options(acks, codec, idempotent)
            async with AIOKafkaProducer(bootstrap_servers=self.servers, **options) as producer:
                deliveries = [await send(producer, topic, record) for record in records]
                reports = [await delivery for delivery in deliveries]
            return [report and report.offset for report in reports]

        return self.run(produce())

    def offset_for_time(self, topic, timestamp):
        async def look_up():
            async with AIOKafkaConsumer(bootstrap_servers=self.servers) as consumer:
                [found] = (await consumer.offsets_for_times({TopicPartition(topic, 0): timestamp})).values()
            return found and found.offset

        return self.run(look_up())

    def join(self, topic, group, *, cooperative, instance_id):
        assert not cooperative, "aiokafka rebalances eagerly only"

        async def start():
            consumer = AIOKafkaConsumer(
                bootstrap_servers=self.servers,
                group_id=group,
                group_instance_id=instance_id,
                partition_assignment_strategy=[RangePartitionAssignor],
                **CONSUMER_OPTIONS,
            )
            await consumer.start()
            return AiokafkaMember(consumer, topic, self.run)

        return self.run(start())


class AiokafkaMember(ListeningMember, ConsumerRebalanceListener):
    def __init__(self, consumer, topic, run):
        super().__init__()
        self.consumer = consumer
        self.run = run
        self.polling = None
        consumer.subscribe([topic], listener=self)

    def poll(self):
        # During a rebalance `getmany` outlasts its timeout, and the other members must get their turn.
        async def poll():
            self.polling = self.polling or asyncio.create_task(self.consumer.getmany(timeout_ms=POLL_MS))
            await asyncio.wait([self.polling], timeout=2 * POLL_MS / 1000)

        self.run(poll())
        if self.polling.done():
            self.records += polled_records(self.polling.result())
            self.polling = None

    def commit(self):
        self.run(self.consumer.commit())

    def close(self):
        if self.polling:
            self.polling.cancel()
        self.run(self.consumer.stop())
