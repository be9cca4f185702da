"""What a client knows of the cluster: its brokers, and who leads each partition. No I/O."""

from collections.abc import Callable
from typing import NamedTuple

from klamm.client.retry import error_for
from klamm.client.types import TopicPartition
from klamm.errors import KafkaError, LeaderNotAvailable, UnknownTopicOrPartition
from klamm.net.address import Address
from klamm.protocol.messages.metadata import MetadataResponse, MetadataResponseTopic
from klamm.protocol.schema import NO_UUID


class Leader(NamedTuple):
    # -1 while the partition has none.
    node_id: int
    # -1 from a broker too old to give a reliable one.
    epoch: int


class Topic(NamedTuple):
    name: str
    # NO_UUID from brokers before Kafka 2.8.
    id: bytes
    is_internal: bool
    # By partition number.
    leaders: list[Leader]


class MetadataCache:
    def __init__(self) -> None:
        self.cluster_id: str | None = None
        self.controller_id = -1
        self.addresses: dict[int, Address] = {}
        self.topics: dict[str, Topic] = {}
        # Called after each update and each accepted hint.
        self.listeners: list[Callable[[], None]] = []
        self._error_codes: dict[str, int] = {}

    def leader(self, partition: TopicPartition) -> Leader | None:
        """None unless the partition has a leader whose address is known."""
        topic = self.topics.get(partition.topic)
        if topic is None or not 0 <= partition.partition < len(topic.leaders):
            return None
        leader = topic.leaders[partition.partition]
        return leader if leader.node_id in self.addresses else None

    def error(self, topic: str) -> KafkaError | None:
        """Why the last answer about this topic did not describe it."""
        code = self._error_codes.get(topic)
        return None if code is None else error_for(code, f"Topic {topic!r}")

    def update(
        self, response: MetadataResponse, *, is_complete: bool = False, has_epochs: bool = True
    ) -> None:
        """Take in a response. A complete one lists every topic, so the others are gone."""
        if response.cluster_id != self.cluster_id:
            self.cluster_id = response.cluster_id
            self.topics.clear()
        self.controller_id = response.controller_id
        self.addresses = {broker.node_id: Address(broker.host, broker.port) for broker in response.brokers}
        if is_complete:
            listed = {topic.name for topic in response.topics}
            self.topics = {name: topic for name, topic in self.topics.items() if name in listed}
            self._error_codes.clear()
        for topic in response.topics:
            if topic.name is None:
                continue
            if topic.error_code or not topic.partitions:
                self._error_codes[topic.name] = topic.error_code or UnknownTopicOrPartition.code
                if topic.error_code != LeaderNotAvailable.code:
                    self.topics.pop(topic.name, None)
            else:
                self._error_codes.pop(topic.name, None)
                self.topics[topic.name] = self._merge(topic.name, topic, has_epochs)
        self._announce()

    def _merge(self, name: str, topic: MetadataResponseTopic, has_epochs: bool) -> Topic:
        old = self.topics.get(name)
        # A recreated topic starts again at epoch 0, so epochs compare only under one known topic id.
        known = old.leaders if old is not None and old.id == topic.topic_id != NO_UUID else []
        # A broker that lags may not know of new partitions either.
        leaders = known + [Leader(-1, -1)] * (len(topic.partitions) - len(known))
        for partition in topic.partitions:
            index = partition.partition_index
            epoch = partition.leader_epoch if has_epochs else -1
            if 0 <= index < len(leaders) and not 0 <= epoch < leaders[index].epoch:
                leaders[index] = Leader(partition.leader_id, epoch)
        return Topic(name, topic.topic_id, topic.is_internal, leaders)

    def hint(self, partition: TopicPartition, leader: Leader, address: Address | None = None) -> bool:
        """Take the new leader that a refusal named (KIP-951). Returns whether it was news."""
        topic = self.topics.get(partition.topic)
        if topic is None or leader.node_id < 0 or not 0 <= partition.partition < len(topic.leaders):
            return False
        if leader.epoch <= topic.leaders[partition.partition].epoch:
            return False
        topic.leaders[partition.partition] = leader
        if address is not None:
            self.addresses[leader.node_id] = address
        self._announce()
        return True

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()
