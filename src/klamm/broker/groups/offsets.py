"""Committed offsets, and when they stop counting. Nothing here depends on how a group's members agree.

Each offset carries its topic's id. One whose topic is gone, or was created again, is never served, whether
or not its tombstone has been written yet.
"""

from collections.abc import Container, Iterator

from msgspec import Struct

from klamm.broker.groups.records import NO_TIMESTAMP
from klamm.broker.metadata.image import Image
from klamm.protocol.messages.consumer_offsets import OffsetCommitKey, OffsetCommitValue
from klamm.protocol.schema import NO_UUID

TopicPartition = tuple[str, int]


class Expiry(Struct, frozen=True):
    """Which of a group's offsets may expire (KIP-211)."""

    # Retention counts from this or from the commit, whichever is later.
    since_ms: int = NO_TIMESTAMP
    kept_topics: Container[str] = ()


class Offsets:
    """Those of one partition's groups. A group has at most one for each partition that exists."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[TopicPartition, OffsetCommitValue]] = {}

    def apply(self, key: OffsetCommitKey, value: OffsetCommitValue | None, image: Image) -> None:
        offsets = self._groups.setdefault(key.group, {})
        if value is None:
            offsets.pop((key.topic, key.partition), None)
            if not offsets:
                del self._groups[key.group]
            return
        if value.topic_id == NO_UUID and key.topic in image.topics:
            # The older formats have no id, so the name is all there is to go by.
            value.topic_id = image.topics[key.topic].id
        offsets[key.topic, key.partition] = value

    def has_any(self, group_id: str) -> bool:
        return group_id in self._groups

    def get(self, group_id: str, partition: TopicPartition, image: Image) -> OffsetCommitValue | None:
        value = self._groups.get(group_id, {}).get(partition)
        return value if value is not None and value.topic_id in image.topic_names else None

    def current(self, group_id: str, image: Image) -> dict[TopicPartition, OffsetCommitValue]:
        return {where: value for where, value in self._of(group_id) if value.topic_id in image.topic_names}

    def partitions(self, group_id: str) -> list[TopicPartition]:
        return [where for where, _ in self._of(group_id)]

    def of_deleted_topics(self, group_id: str, image: Image) -> list[TopicPartition]:
        return [where for where, value in self._of(group_id) if value.topic_id not in image.topic_names]

    def expired(
        self, group_id: str, expiry: Expiry, *, now_ms: int, retention_ms: int
    ) -> list[TopicPartition]:
        def expires_ms(value: OffsetCommitValue) -> int:
            if value.expire_timestamp != NO_TIMESTAMP:
                return value.expire_timestamp
            return max(value.commit_timestamp, expiry.since_ms) + retention_ms

        return [
            (topic, index)
            for (topic, index), value in self._of(group_id)
            if topic not in expiry.kept_topics and expires_ms(value) <= now_ms
        ]

    def _of(self, group_id: str) -> Iterator[tuple[TopicPartition, OffsetCommitValue]]:
        return iter(self._groups.get(group_id, {}).items())
