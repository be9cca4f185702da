"""Send your own type, and keep one partition for a customer who would crowd out the others."""

import json
import zlib
from dataclasses import asdict, dataclass

import klamm


@dataclass
class Order:
    item: str
    quantity: int


def encode(order: Order) -> bytes:
    return json.dumps(asdict(order)).encode()


def decode(data: bytes) -> Order:
    return Order(**json.loads(data))


def by_customer(topic: str, key: bytes | None, partitions: int) -> int:
    if key == b"wholesale":
        return 0
    # Not hash(), which differs from one process to the next.
    return 1 + zlib.crc32(key or b"") % (partitions - 1)


with klamm.Broker() as broker:
    servers = broker.bootstrap_servers
    with klamm.Admin(servers) as admin:
        admin.create_topic("orders", partitions=4)

    with klamm.Producer(servers, value_serializer=encode, partitioner=by_customer) as producer:
        producer.send("orders", Order("tea", 2), key="ann")
        producer.send("orders", Order("tea", 900), key="wholesale")

    with klamm.Consumer(servers, value_deserializer=decode, auto_offset_reset="earliest") as consumer:
        consumer.assign([klamm.TopicPartition("orders", 0)])
        for record in consumer:
            print(f"partition {record.partition} has {record.value}")
            consumer.stop()
