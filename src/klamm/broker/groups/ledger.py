"""The groups and offsets of one partition of `__consumer_offsets`, kept equal to its log.

Whatever must last is written first and applied second, by the same `apply` that replays the log. So a write
that fails changes nothing.
"""

from collections.abc import Callable, Sequence
from typing import Final

from msgspec import Struct

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import ClassicGroup, State
from klamm.broker.groups.members import CONSUMER_PROTOCOL_TYPE
from klamm.broker.groups.offsets import Expiry, Offsets, TopicPartition
from klamm.broker.groups.records import NO_TIMESTAMP, Key, Record, Value, encode_key, encode_value
from klamm.broker.metadata.image import Image, Topic
from klamm.errors import (
    GroupIdNotFound,
    GroupSubscribedToTopic,
    KafkaError,
    MessageTooLarge,
    NonEmptyGroup,
    OffsetMetadataTooLarge,
    ProtocolError,
    RecordListTooLarge,
    UnknownServerError,
)
from klamm.protocol.messages.consumer_offsets import (
    GroupMetadataKey,
    GroupMetadataValue,
    OffsetCommitKey,
    OffsetCommitValue,
)

# Tombstones go in batches of about this size, so that no group is too large to delete.
TOMBSTONE_BATCH_BYTES: Final = 16 * 1024
RECORD_OVERHEAD_BYTES: Final = 32
MAX_TIMESTAMP: Final = 2**63 - 1

Write = Callable[[Sequence[tuple[bytes, bytes | None]]], None]


class Committer(Struct, frozen=True, gc=False):
    """The defaults are those of a client that keeps offsets in a group without joining it."""

    member_id: str = ""
    instance_id: str | None = None
    generation: int = -1


class Commit(Struct, frozen=True, gc=False):
    topic: Topic
    partition: int
    offset: int
    leader_epoch: int = -1
    metadata: str = ""
    # In place of offsets.retention.minutes, unless it is -1.
    retention_ms: int = -1


class Ledger:
    """As in Kafka, only time bounds the number of groups: a member goes when its session ends, an offset
    after offsets.retention.minutes, and a group with the last of both.
    """

    def __init__(self, config: BrokerConfig, clock: Clock, image: Callable[[], Image], write: Write) -> None:
        self.groups: dict[str, ClassicGroup] = {}
        self.offsets = Offsets()
        self._config = config
        self._clock = clock
        self._image = image
        self._write = write

    def apply(self, key: Key, value: Value | None, now: float) -> None:
        """Compaction may have removed any earlier record, so none is taken for granted."""
        if isinstance(key, OffsetCommitKey):
            assert not isinstance(value, GroupMetadataValue)
            self.offsets.apply(key, value, self._image())
            if value is not None:
                self.ensure(key.group)
        elif isinstance(value, GroupMetadataValue):
            self.ensure(key.group).apply(value, now)
        else:
            self.groups.pop(key.group, None)
            if self.offsets.has_any(key.group):
                self.ensure(key.group)

    def ensure(self, group_id: str) -> ClassicGroup:
        group = self.groups.get(group_id)
        if group is None:
            group = self.groups[group_id] = ClassicGroup(self._config)
        return group

    def require(self, group_id: str) -> ClassicGroup:
        group = self.groups.get(group_id)
        if group is None:
            raise GroupIdNotFound(f"There is no group {group_id!r}.")
        return group

    def forget_if_unused(self, group_id: str) -> None:
        """Drop a group that the log does not know, once those who tried to join it are gone."""
        group = self.groups[group_id]
        if group.is_idle and group.stored is None and not self.offsets.has_any(group_id):
            del self.groups[group_id]

    def store_group(self, group_id: str, record: GroupMetadataValue, now: float) -> None:
        record.current_state_timestamp = self._clock.wall_ms()
        self._store([(GroupMetadataKey(group_id), record)], now)

    def commit(
        self, group_id: str, who: Committer, commits: Sequence[Commit], now: float
    ) -> list[KafkaError | None]:
        """Store offsets in one batch, and return a verdict for each."""
        if who.generation >= 0 or group_id in self.groups:
            self.require(group_id).allow_commit(who.member_id, who.instance_id, who.generation, now)
        now_ms, limit = self._clock.wall_ms(), self._config.offset_metadata_max_bytes
        # Each record repeats the group's id, so only the last commit of each partition becomes one.
        latest: dict[TopicPartition, OffsetCommitValue] = {}
        verdicts: list[KafkaError | None] = []
        for commit in commits:
            # Despite the setting's name, Kafka counts characters.
            if len(commit.metadata) > limit:
                verdicts.append(OffsetMetadataTooLarge(f"offset.metadata.max.bytes is {limit:,}."))
                continue
            value = OffsetCommitValue(
                commit.offset, commit.leader_epoch, commit.metadata, now_ms, NO_TIMESTAMP, commit.topic.id
            )
            if commit.retention_ms != -1:
                value.expire_timestamp = min(now_ms + commit.retention_ms, MAX_TIMESTAMP)
            latest[commit.topic.name, commit.partition] = value
            verdicts.append(None)
        self._store([(OffsetCommitKey(group_id, *where), value) for where, value in latest.items()], now)
        return verdicts

    def fetch(
        self, group_id: str, partitions: Sequence[TopicPartition] | None
    ) -> dict[TopicPartition, OffsetCommitValue]:
        """Those of the partitions that have an offset; with None, all that have."""
        image = self._image()
        if partitions is None:
            return self.offsets.current(group_id, image)
        return {where: value for where in partitions if (value := self.offsets.get(group_id, where, image))}

    def delete_offsets(
        self, group_id: str, partitions: Sequence[TopicPartition], now: float
    ) -> list[KafkaError | None]:
        group = self.require(group_id)
        if group.state is not State.EMPTY and group.protocol_type != CONSUMER_PROTOCOL_TYPE:
            raise NonEmptyGroup(f"Group {group_id!r} has members, and they are not consumers.")
        subscribed = group.members.subscribed_topics()
        unread = dict.fromkeys(p for p in partitions if subscribed is not None and p[0] not in subscribed)
        self._erase_offsets(group_id, list(self.fetch(group_id, list(unread))), now)
        return [None if where in unread else GroupSubscribedToTopic() for where in partitions]

    def delete_group(self, group_id: str, now: float) -> None:
        if self.require(group_id).state is not State.EMPTY:
            raise NonEmptyGroup(f"Group {group_id!r} still has members. Stop them first.")
        self._erase_offsets(group_id, self.offsets.partitions(group_id), now)
        self._store([(GroupMetadataKey(group_id), None)], now)

    def drop_deleted_topics(self, group_id: str, now: float) -> None:
        self._erase_offsets(group_id, self.offsets.of_deleted_topics(group_id, self._image()), now)

    def expire(self, group_id: str, now: float) -> None:
        """Delete the offsets whose retention is over, and the group if that leaves nothing of it."""
        group = self.groups[group_id]
        expiry = _expiry_of(group)
        if expiry is None:
            return
        retention_ms = self._config.offsets_retention_minutes * 60_000
        expired = self.offsets.expired(
            group_id, expiry, now_ms=self._clock.wall_ms(), retention_ms=retention_ms
        )
        self._erase_offsets(group_id, expired, now)
        if group.is_idle and not self.offsets.has_any(group_id):
            self.delete_group(group_id, now)

    def _erase_offsets(self, group_id: str, partitions: Sequence[TopicPartition], now: float) -> None:
        batch: list[Record] = []
        size = 0
        for topic, index in partitions:
            batch.append((OffsetCommitKey(group_id, topic, index), None))
            size += len(group_id) + len(topic) + RECORD_OVERHEAD_BYTES
            if size >= TOMBSTONE_BATCH_BYTES:
                self._store(batch, now)
                batch, size = [], 0
        self._store(batch, now)

    def _store(self, records: Sequence[Record], now: float) -> None:
        if not records:
            return
        try:
            self._write([(encode_key(key), encode_value(value)) for key, value in records])
        except (MessageTooLarge, RecordListTooLarge, ProtocolError) as error:
            # Kafka's code for this. Clients know no better one here, and a retry would not help.
            raise UnknownServerError(f"This is too large for __consumer_offsets to store: {error}") from None
        for key, value in records:
            self.apply(key, value, now)


def _expiry_of(group: ClassicGroup) -> Expiry | None:
    """None while members might need any of the offsets."""
    if group.state is State.EMPTY:
        return Expiry() if group.stored is None else Expiry(since_ms=group.stored.current_state_timestamp)
    if group.state is State.STABLE and group.protocol_type == CONSUMER_PROTOCOL_TYPE:
        subscribed = group.members.subscribed_topics()
        return None if subscribed is None else Expiry(kept_topics=subscribed)
    return None
