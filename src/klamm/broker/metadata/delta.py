"""What differs between two images, so that those who follow the metadata need not look at the rest."""

from collections.abc import Iterable, Iterator
from itertools import compress, count
from operator import is_not
from typing import NamedTuple

from klamm.broker.metadata.changes import (
    Change,
    PartitionChanged,
    PartitionsAdded,
    TopicConfigSet,
    TopicCreated,
    TopicDeleted,
)
from klamm.broker.metadata.image import Image, Topic


class Delta(NamedTuple):
    before: Image
    after: Image
    # A topic that was created again under its old name is in both of these.
    deleted: list[Topic]
    created: list[Topic]
    # Each as it was, and as it is.
    altered: list[tuple[Topic, Topic]]

    @property
    def concerns_every_topic(self) -> bool:
        before, after = self.before, self.after
        return before.brokers != after.brokers or before.broker_configs != after.broker_configs


def delta_between(before: Image, after: Image, changes: Iterable[Change] | None = None) -> Delta:
    """Without the changes that led from one to the other, every topic is compared."""
    delta = Delta(before, after, [], [], [])
    for name in before.topics | after.topics if changes is None else dict.fromkeys(_named(changes, after)):
        old, new = before.topics.get(name), after.topics.get(name)
        if old is not None and new is not None and old.id == new.id:
            if old is not new:
                delta.altered.append((old, new))
            continue
        if old is not None:
            delta.deleted.append(old)
        if new is not None:
            delta.created.append(new)
    return delta


def changed_indexes(old: Topic, new: Topic) -> list[int]:
    """The partitions that are new, or may have another state."""
    replaced = compress(count(), map(is_not, old.partitions, new.partitions))
    return [*replaced, *range(len(old.partitions), len(new.partitions))]


def _named(changes: Iterable[Change], after: Image) -> Iterator[str]:
    for change in changes:
        match change:
            case PartitionChanged(topic_id) if topic_id in after.topic_names:
                yield after.topic_names[topic_id]
            case TopicCreated(topic):
                yield topic.name
            case TopicDeleted(name) | TopicConfigSet(name) | PartitionsAdded(name):
                yield name
