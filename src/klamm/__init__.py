"""Klamm: Kafka in Python.

Each name is imported on first use, so a broker does not load the clients, nor a client the broker.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from klamm import errors, testing
    from klamm.broker.embedded.broker import Broker
    from klamm.client.admin.admin import Admin, AsyncAdmin
    from klamm.client.admin.results import (
        Acl,
        BrokerDescription,
        ClusterDescription,
        ConfigEntry,
        GroupDescription,
        GroupListing,
        LogDirDescription,
        MemberDescription,
        PartitionDescription,
        ProducerDescription,
        Quota,
        Reassignment,
        ReplicaDescription,
        TopicDescription,
        TransactionDescription,
        TransactionListing,
        UserListing,
    )
    from klamm.client.consumer.asynchronous import AsyncConsumer
    from klamm.client.consumer.blocking import Consumer
    from klamm.client.consumer.record import Record
    from klamm.client.producer.asynchronous import AsyncProducer
    from klamm.client.producer.batch import Delivery
    from klamm.client.producer.blocking import Producer
    from klamm.client.producer.outcome import RecordMetadata
    from klamm.client.producer.partitioners import SaltedPartitioner
    from klamm.client.producer.pool import ProducerPool
    from klamm.client.types import GroupMetadata, OffsetAndMetadata, OffsetAndTimestamp, TopicPartition

__version__ = "0.1.0"

__all__ = [
    "Acl",
    "Admin",
    "AsyncAdmin",
    "AsyncConsumer",
    "AsyncProducer",
    "Broker",
    "BrokerDescription",
    "ClusterDescription",
    "ConfigEntry",
    "Consumer",
    "Delivery",
    "GroupDescription",
    "GroupListing",
    "GroupMetadata",
    "LogDirDescription",
    "MemberDescription",
    "OffsetAndMetadata",
    "OffsetAndTimestamp",
    "PartitionDescription",
    "Producer",
    "ProducerDescription",
    "ProducerPool",
    "Quota",
    "Reassignment",
    "Record",
    "RecordMetadata",
    "ReplicaDescription",
    "SaltedPartitioner",
    "TopicDescription",
    "TopicPartition",
    "TransactionDescription",
    "TransactionListing",
    "UserListing",
    "__version__",
    "errors",
    "testing",
]

# Where each name is defined. A submodule is its own home.
_HOMES = {
    "Acl": "klamm.client.admin.results",
    "Admin": "klamm.client.admin.admin",
    "AsyncAdmin": "klamm.client.admin.admin",
    "AsyncConsumer": "klamm.client.consumer.asynchronous",
    "AsyncProducer": "klamm.client.producer.asynchronous",
    "Broker": "klamm.broker.embedded.broker",
    "BrokerDescription": "klamm.client.admin.results",
    "ClusterDescription": "klamm.client.admin.results",
    "ConfigEntry": "klamm.client.admin.results",
    "Consumer": "klamm.client.consumer.blocking",
    "Delivery": "klamm.client.producer.batch",
    "GroupDescription": "klamm.client.admin.results",
    "GroupListing": "klamm.client.admin.results",
    "GroupMetadata": "klamm.client.types",
    "LogDirDescription": "klamm.client.admin.results",
    "MemberDescription": "klamm.client.admin.results",
    "OffsetAndMetadata": "klamm.client.types",
    "OffsetAndTimestamp": "klamm.client.types",
    "PartitionDescription": "klamm.client.admin.results",
    "Producer": "klamm.client.producer.blocking",
    "ProducerDescription": "klamm.client.admin.results",
    "ProducerPool": "klamm.client.producer.pool",
    "Quota": "klamm.client.admin.results",
    "Reassignment": "klamm.client.admin.results",
    "Record": "klamm.client.consumer.record",
    "RecordMetadata": "klamm.client.producer.outcome",
    "ReplicaDescription": "klamm.client.admin.results",
    "SaltedPartitioner": "klamm.client.producer.partitioners",
    "TopicDescription": "klamm.client.admin.results",
    "TopicPartition": "klamm.client.types",
    "TransactionDescription": "klamm.client.admin.results",
    "TransactionListing": "klamm.client.admin.results",
    "UserListing": "klamm.client.admin.results",
    "errors": "klamm.errors",
    "testing": "klamm.testing",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'klamm' has no attribute {name!r}")
        home = importlib.import_module(_HOMES[name])
        value = globals()[name] = home if home.__name__ == f"klamm.{name}" else getattr(home, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
