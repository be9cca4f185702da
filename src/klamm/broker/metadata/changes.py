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


Change = (
    ClusterCreated
    | BrokerChanged
    | BrokerRemoved
    | BrokerConfigSet
    | ControllerElected
    | TopicCreated
    | TopicDeleted
    | TopicConfigSet
    | PartitionsAdded
    | PartitionChanged
    | ProducerIdsClaimed
    | AclsChanged
    | ScramCredentialsSet
    | QuotaSet
)


def apply(image: Image, changes: Iterable[Change]) -> Image:
    """The image at the next position."""
    # Runs of partition changes are gathered, so that a topic is copied once and not once per partition.
    gathered: dict[bytes, dict[int, PartitionState]] = {}
    for change in changes:
        if isinstance(change, PartitionChanged):
            gathered.setdefault(change.topic_id, {})[change.index] = change.state
        else:
            image = _apply_one(_with_partitions(image, gathered), change)
            gathered = {}
    return replace(_with_partitions(image, gathered), position=image.position + 1)


def _apply_one(image: Image, change: Change) -> Image:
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
        case TopicCreated(topic):
            return replace(_with_topic(image, topic), topic_names=image.topic_names | {topic.id: topic.name})
        case TopicDeleted(name):
            topics, names = image.topics.copy(), image.topic_names.copy()
            topic_id = topics.pop(name).id
            del names[topic_id]
            deleted = (*image.deleted_topic_ids, topic_id)[-REMEMBERED_DELETIONS:]
            return replace(image, topics=topics, topic_names=names, deleted_topic_ids=deleted)
        case TopicConfigSet(name, config):
            return _with_topic(image, replace(image.topics[name], config=config))
        case PartitionsAdded(name, partitions):
            topic = image.topics[name]
            return _with_topic(image, replace(topic, partitions=topic.partitions + partitions))
        case PartitionChanged(topic_id, index, state):
            return _with_partitions(image, {topic_id: {index: state}})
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


def _with_topic(image: Image, topic: Topic) -> Image:
    return replace(image, topics=image.topics | {topic.name: topic})


def _with_partitions(image: Image, changed: dict[bytes, dict[int, PartitionState]]) -> Image:
    if not changed:
        return image
    topics = image.topics.copy()
    for topic_id, states in changed.items():
        topic = image.topic_by_id(topic_id)
        partitions = list(topic.partitions)
        for index, state in states.items():
            partitions[index] = state
        topics[topic.name] = replace(topic, partitions=tuple(partitions))
    return replace(image, topics=topics)
