"""The changes that the metadata log is made of, and the one function that applies them.

A change states a result and decides nothing, so every broker, of any release, derives the same image.
The tags and the order of fields are a stored format.
"""

from collections.abc import Iterable
from typing import Final, assert_never

from msgspec.structs import replace

from klamm.broker.metadata.image import (
    Acl,
    Image,
    PartitionState,
    Quota,
    Registration,
    ScramCredential,
    Stored,
    Topic,
)

REMEMBERED_DELETIONS: Final = 1000


class ClusterCreated(Stored, frozen=True, tag=0):
    cluster_id: str


class BrokerChanged(Stored, frozen=True, tag=1):
    broker: Registration


class BrokerRemoved(Stored, frozen=True, tag=2):
    node_id: int


class BrokerConfigSet(Stored, frozen=True, tag=3):
    name: str
    config: dict[str, str]


class ControllerElected(Stored, frozen=True, tag=4):
    node_id: int
    epoch: int


class TopicCreated(Stored, frozen=True, tag=5):
    topic: Topic


class TopicDeleted(Stored, frozen=True, tag=6):
    name: str


class TopicConfigSet(Stored, frozen=True, tag=7):
    name: str
    config: dict[str, str]


class PartitionsAdded(Stored, frozen=True, tag=8):
    name: str
    partitions: tuple[PartitionState, ...]


class PartitionChanged(Stored, frozen=True, tag=9):
    # The id, which is short, since one failover changes thousands of partitions.
    topic_id: bytes
    index: int
    state: PartitionState


class ProducerIdsClaimed(Stored, frozen=True, tag=10):
    next_producer_id: int


class AclsChanged(Stored, frozen=True, tag=11):
    added: tuple[Acl, ...]
    removed: tuple[Acl, ...]


class ScramCredentialsSet(Stored, frozen=True, tag=12):
    user: str
    # All that the user has. With none, the user is gone.
    credentials: dict[str, ScramCredential]


class QuotaSet(Stored, frozen=True, tag=13):
    # With no values, it is gone.
    quota: Quota


_ClusterChange = (
    ClusterCreated
    | BrokerChanged
    | BrokerRemoved
    | BrokerConfigSet
    | ControllerElected
    | ProducerIdsClaimed
    | AclsChanged
    | ScramCredentialsSet
    | QuotaSet
)
_TopicChange = TopicCreated | TopicDeleted | TopicConfigSet | PartitionsAdded | PartitionChanged
Change = _ClusterChange | _TopicChange


def apply(image: Image, changes: Iterable[Change]) -> Image:
    """The image at the next position."""
    topics = None
    for change in changes:
        if isinstance(change, _TopicChange):
            topics = topics or _Topics(image)
            topics.apply(change)
        else:
            image = _apply_one(image, change)
    return replace(image if topics is None else topics.put_into(image), position=image.position + 1)


class _Topics:
    """The next image's topics in the making. Each table is copied once, however many changes there are."""

    def __init__(self, image: Image) -> None:
        self._topics = image.topics.copy()
        self._names = self._old_names = image.topic_names
        self._deleted_ids: list[bytes] = []
        self._partitions: dict[str, list[PartitionState]] = {}

    def apply(self, change: _TopicChange) -> None:
        match change:
            case PartitionChanged(topic_id, index, state):
                self._own_partitions(self._names[topic_id])[index] = state
            case TopicCreated(topic):
                self._topics[topic.name] = topic
                self._own_names()[topic.id] = topic.name
            case TopicDeleted(name):
                self._deleted_ids.append(self._topics.pop(name).id)
                del self._own_names()[self._deleted_ids[-1]]
                self._partitions.pop(name, None)
            case TopicConfigSet(name, config):
                self._topics[name] = replace(self._topics[name], config=config)
            case PartitionsAdded(name, partitions):
                self._own_partitions(name).extend(partitions)
            case _:
                assert_never(change)

    def put_into(self, image: Image) -> Image:
        for name, partitions in self._partitions.items():
            self._topics[name] = replace(self._topics[name], partitions=tuple(partitions))
        deleted = (image.deleted_topic_ids + tuple(self._deleted_ids))[-REMEMBERED_DELETIONS:]
        return replace(image, topics=self._topics, topic_names=self._names, deleted_topic_ids=deleted)

    def _own_names(self) -> dict[bytes, str]:
        if self._names is self._old_names:
            self._names = self._names.copy()
        return self._names

    def _own_partitions(self, name: str) -> list[PartitionState]:
        if name not in self._partitions:
            self._partitions[name] = list(self._topics[name].partitions)
        return self._partitions[name]


def _apply_one(image: Image, change: _ClusterChange) -> Image:
    match change:
        case ClusterCreated(cluster_id):
            return replace(image, cluster_id=cluster_id)
        case BrokerChanged(broker):
            return replace(image, brokers=image.brokers | {broker.node_id: broker})
        case BrokerRemoved(node_id):
            return replace(image, brokers={key: b for key, b in image.brokers.items() if key != node_id})
        case BrokerConfigSet(name, config):
            return replace(image, broker_configs=image.broker_configs | {name: config})
        case ControllerElected(node_id, epoch):
            return replace(image, controller_id=node_id, controller_epoch=epoch)
        case ProducerIdsClaimed(next_producer_id):
            return replace(image, next_producer_id=next_producer_id)
        case AclsChanged(added, removed):
            gone = set(removed)
            kept = (acl for acl in (*image.acls, *added) if acl not in gone)
            return replace(image, acls=tuple(dict.fromkeys(kept)))
        case ScramCredentialsSet(user, credentials):
            users = image.scram_credentials | {user: credentials}
            return replace(image, scram_credentials={name: each for name, each in users.items() if each})
        case QuotaSet(quota):
            others = tuple(each for each in image.quotas if each.entity != quota.entity)
            return replace(image, quotas=(*others, quota) if quota.values else others)
    assert_never(change)
