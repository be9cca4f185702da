"""Committed offsets, and when they stop counting. Nothing here depends on how a group's members agree.

Each offset carries its topic's id. One whose topic is gone, or was created again, is never served, whether
or not its tombstone has been written yet.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct

from klamm.broker.groups.pending import PendingOffsets, TopicPartition
from klamm.broker.groups.records import NO_TIMESTAMP
from klamm.broker.metadata.image import Image
from klamm.protocol.messages.consumer_offsets import OffsetCommitKey, OffsetCommitValue
from klamm.protocol.schema import NO_UUID


class Committer(Struct, frozen=True, gc=False):
    """The defaults are those of a client that keeps offsets in a group without joining it."""

    member_id: str = ""
    instance_id: str | None = None
    # In a consumer group, the member's epoch.
    generation: int = -1
    knows_member_epochs: bool = True
    # The id and epoch of the producer, if the offsets are part of its transaction.
    producer: tuple[int, int] | None = None

    @property
    def is_anonymous(self) -> bool:
        return self.generation < 0 and not self.member_id and self.instance_id is None


class Expiry(Struct, frozen=True):
    """Which of a group's offsets may expire (KIP-211)."""

    # Retention counts from this or from the commit, whichever is later.
    since_ms: int = NO_TIMESTAMP
    kept_topics: Container[str] = ()


class Offsets:
    """Those of one partition's groups. A group has at most one for each partition that exists."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[TopicPartition, OffsetCommitValue]] = {}
        # By topic: how many offsets each group has in it.
        self._readers: dict[str, Counter[str]] = {}
        self._pending = PendingOffsets()

    def apply(self, key: OffsetCommitKey, value: OffsetCommitValue | None, image: Image) -> None:
        where = key.topic, key.partition
        if value is None:
            self._pending.erase(key.group, where)
            self._erase(key.group, where)
        else:
            self._pending.overtake(key.group, where)
            self._put(key.group, where, _with_topic_id(key, value, image))

    def stage(self, producer_id: int, key: OffsetCommitKey, value: OffsetCommitValue, image: Image) -> None:
        self._pending.add(
            producer_id, key.group, (key.topic, key.partition), _with_topic_id(key, value, image)
        )

    def end_transaction(self, producer_id: int, commit: bool) -> None:
        for group_id, where, value in self._pending.end(producer_id, commit=commit):
            self._put(group_id, where, value)

    def unstable(self, group_id: str) -> Container[TopicPartition]:
        """The partitions for which an open transaction has an offset."""
        return self._pending.of(group_id)

    def has_any(self, group_id: str) -> bool:
        return group_id in self._groups or bool(self._pending.of(group_id))

    def get(self, group_id: str, partition: TopicPartition, image: Image) -> OffsetCommitValue | None:
        value = self._groups.get(group_id, {}).get(partition)
        return value if value is not None and value.topic_id in image.topic_names else None

    def current(self, group_id: str, image: Image) -> dict[TopicPartition, OffsetCommitValue]:
        return {where: value for where, value in self._of(group_id) if value.topic_id in image.topic_names}

    def partitions(self, group_id: str) -> list[TopicPartition]:
        """All that need a tombstone. Without one, a pending offset would bring a deleted group back."""
        return list(dict.fromkeys([*self._groups.get(group_id, ()), *self._pending.of(group_id)]))

    def groups_in(self, topics: Iterable[str]) -> list[str]:
        """Those with an offset in one of these topics, and those to which a transaction may give one."""
        readers = (group_id for topic in topics for group_id in self._readers.get(topic, ()))
        return list(dict.fromkeys([*readers, *self._pending.groups()]))

    def of_deleted_topics(self, group_id: str, image: Image) -> list[TopicPartition]:
        committed, pending = self._groups.get(group_id, {}), self._pending.of(group_id)

        def is_needed(where: TopicPartition) -> bool:
            # One tombstone would delete them all, and some may be for a new topic of the same name.
            values = [committed.get(where), *pending.get(where, {}).values()]
            return any(value is not None and value.topic_id in image.topic_names for value in values)

        return [where for where in self.partitions(group_id) if not is_needed(where)]

    def expired(
        self, group_id: str, expiry: Expiry, *, now_ms: int, retention_ms: int
    ) -> list[TopicPartition]:
        def expires_ms(value: OffsetCommitValue) -> int:
            if value.expire_timestamp != NO_TIMESTAMP:
                return value.expire_timestamp
            return max(value.commit_timestamp, expiry.since_ms) + retention_ms

        pending = self._pending.of(group_id)
        return [
            where
            for where, value in self._of(group_id)
            if where[0] not in expiry.kept_topics and where not in pending and expires_ms(value) <= now_ms
        ]

    def _put(self, group_id: str, where: TopicPartition, value: OffsetCommitValue) -> None:
        offsets = self._groups.setdefault(group_id, {})
        if where not in offsets:
            self._readers.setdefault(where[0], Counter())[group_id] += 1
        offsets[where] = value

    def _erase(self, group_id: str, where: TopicPartition) -> None:
        if self._groups.get(group_id, {}).pop(where, None) is None:
            return
        if not self._groups[group_id]:
            del self._groups[group_id]
        readers = self._readers[where[0]]
        readers[group_id] -= 1
        if not readers[group_id]:
            del readers[group_id]
            if not readers:
                del self._readers[where[0]]

    def _of(self, group_id: str) -> Iterator[tuple[TopicPartition, OffsetCommitValue]]:
        return iter(self._groups.get(group_id, {}).items())


def _with_topic_id(key: OffsetCommitKey, value: OffsetCommitValue, image: Image) -> OffsetCommitValue:
    if value.topic_id == NO_UUID and key.topic in image.topics:
        # The older formats have no id, so the name is all there is to go by.
        value.topic_id = image.topics[key.topic].id
    return value
