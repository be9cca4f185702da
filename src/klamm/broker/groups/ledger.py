"""The groups and offsets of one partition of `__consumer_offsets`, kept equal to its log.

Whatever must last is written first and applied second, by the same `apply` that replays the log. So a write
that fails changes nothing. A consumer group's step builds on its own records, so it applies them first, and
takes them back if the write fails.
"""

from collections.abc import Callable, Sequence
from typing import Final, Protocol

from msgspec import Struct

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import ClassicGroup, State
from klamm.broker.groups.consumer.group import ConsumerGroup
from klamm.broker.groups.consumer.target import Moment
from klamm.broker.groups.members import CONSUMER_PROTOCOL_TYPE
from klamm.broker.groups.offsets import Committer, Expiry, Offsets
from klamm.broker.groups.pending import TopicPartition
from klamm.broker.groups.records import (
    NO_TIMESTAMP,
    RECORD_OVERHEAD_BYTES,
    Key,
    Record,
    Value,
    encode_key,
    encode_value,
)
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
from klamm.protocol.messages.consumer_group_log import ConsumerGroupMetadataKey
from klamm.protocol.messages.consumer_offsets import (
    GroupMetadataKey,
    GroupMetadataValue,
    OffsetCommitKey,
    OffsetCommitValue,
)

# Tombstones go in batches of about this size, so that no group is too large to delete.
TOMBSTONE_BATCH_BYTES: Final = 16 * 1024
MAX_TIMESTAMP: Final = 2**63 - 1

Group = ClassicGroup | ConsumerGroup


class Write(Protocol):
    def __call__(
        self, records: Sequence[tuple[bytes, bytes | None]], producer: tuple[int, int] | None = None
    ) -> None:
        """Append one batch, in the transaction of the producer with that id and epoch if there is one."""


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
        self.groups: dict[str, Group] = {}
        self.offsets = Offsets()
        self._config = config
        self._clock = clock
        self._image = image
        self._write = write

    def moment(self, now: float) -> Moment:
        return Moment(now, self._clock.wall_ms(), self._image())

    def apply(self, key: Key, value: Value | None, now: float) -> None:
        """Compaction may have removed any earlier record, so none is taken for granted.

        A value makes its group one of its own protocol, and a tombstone spares a group of the other.
        """
        if isinstance(key, OffsetCommitKey):
            assert value is None or isinstance(value, OffsetCommitValue)
            self.offsets.apply(key, value, self._image())
            if value is not None:
                self.ensure(key.group)
        elif isinstance(key, GroupMetadataKey):
            group = self.groups.get(key.group)
            if isinstance(value, GroupMetadataValue):
                if not isinstance(group, ClassicGroup):
                    group = self.groups[key.group] = ClassicGroup(self._config)
                group.apply(value, now)
            elif isinstance(group, ClassicGroup):
                self._forget(key.group)
        else:
            group = self.groups.get(key.group_id)
            if value is not None and not isinstance(group, ConsumerGroup):
                group = self.groups[key.group_id] = ConsumerGroup(key.group_id, self._config)
            if isinstance(group, ConsumerGroup):
                group.state.apply(key, value)
                if value is None and isinstance(key, ConsumerGroupMetadataKey):
                    self._forget(key.group_id)

    def stage(self, producer_id: int, key: Key, value: Value | None) -> None:
        """Take on a record of an open transaction. Only offsets are written in those."""
        if isinstance(key, OffsetCommitKey) and isinstance(value, OffsetCommitValue):
            self.offsets.stage(producer_id, key, value, self._image())
            self.ensure(key.group)

    def ensure(self, group_id: str) -> Group:
        group = self.groups.get(group_id)
        if group is None:
            group = self.groups[group_id] = ClassicGroup(self._config)
        return group

    def require(self, group_id: str) -> Group:
        group = self.groups.get(group_id)
        if group is None:
            raise GroupIdNotFound(f"There is no group {group_id!r}.")
        return group

    def forget_if_unused(self, group_id: str) -> None:
        """Drop a group that the log does not know, once those who tried to join it are gone."""
        group = self.groups[group_id]
        is_stored = isinstance(group, ConsumerGroup) or group.stored is not None
        if group.is_idle and not is_stored and not self.offsets.has_any(group_id):
            del self.groups[group_id]

    def store_group(self, group_id: str, record: GroupMetadataValue, now: float) -> None:
        record.current_state_timestamp = self._clock.wall_ms()
        self._store([(GroupMetadataKey(group_id), record)], now)

    def store_consumer_group(self, group: ConsumerGroup) -> bool:
        """Write what its last step has put, in place of any classic group. Returns whether there was any."""
        group_id, records = group.state.id, group.state.unwritten()
        if isinstance(self.groups.get(group_id), ClassicGroup):
            records.insert(0, (GroupMetadataKey(group_id), None))
        self._append(records)
        self.groups[group_id] = group
        return bool(records)

    def replace_by_classic(
        self, group: ConsumerGroup, record: GroupMetadataValue, now: float
    ) -> ClassicGroup:
        group_id = group.state.id
        self._store([*group.state.tombstones(), (GroupMetadataKey(group_id), record)], now)
        stored = self.groups[group_id]
        assert isinstance(stored, ClassicGroup)
        classic = self.groups[group_id] = stored.reloaded(now)
        return classic

    def commit(
        self, group_id: str, who: Committer, commits: Sequence[Commit], now: float
    ) -> list[KafkaError | None]:
        """Store offsets in one batch, and return a verdict for each."""
        if who.generation >= 0 or group_id in self.groups:
            _allow_commit(self.require(group_id), who, commits, now)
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
        records = [(OffsetCommitKey(group_id, *where), value) for where, value in latest.items()]
        self._store(records, now, who.producer)
        return verdicts

    def fetch(
        self, group_id: str, partitions: Sequence[TopicPartition] | None
    ) -> dict[TopicPartition, OffsetCommitValue]:
        """Those of the partitions that have an offset; with None, all that have."""
        image = self._image()
        if partitions is None:
            return self.offsets.current(group_id, image)
        return {where: value for where in partitions if (value := self.offsets.get(group_id, where, image))}

    def allow_fetch(self, group_id: str, member_id: str | None, epoch: int) -> None:
        if isinstance(group := self.groups.get(group_id), ConsumerGroup):
            group.allow_fetch(member_id, epoch)

    def delete_offsets(
        self, group_id: str, partitions: Sequence[TopicPartition], now: float
    ) -> list[KafkaError | None]:
        group = self.require(group_id)
        subscribed: set[str] | None
        if isinstance(group, ConsumerGroup):
            subscribed = group.state.subscribed_topics()
        elif group.state is State.EMPTY or group.protocol_type == CONSUMER_PROTOCOL_TYPE:
            subscribed = group.members.subscribed_topics()
        else:
            raise NonEmptyGroup(f"Group {group_id!r} has members, and they are not consumers.")
        unread = dict.fromkeys(p for p in partitions if subscribed is not None and p[0] not in subscribed)
        self._erase_offsets(group_id, [p for p in self.offsets.partitions(group_id) if p in unread], now)
        return [None if where in unread else GroupSubscribedToTopic() for where in partitions]

    def delete_group(self, group_id: str, now: float) -> None:
        group = self.require(group_id)
        if not (group.is_idle if isinstance(group, ConsumerGroup) else group.state is State.EMPTY):
            raise NonEmptyGroup(f"Group {group_id!r} still has members. Stop them first.")
        self._erase_offsets(group_id, self.offsets.partitions(group_id), now)
        self._store(
            [(GroupMetadataKey(group_id), None)]
            if isinstance(group, ClassicGroup)
            else group.state.tombstones(),
            now,
        )

    def drop_deleted_topics(self, group_id: str, now: float) -> None:
        self._erase_offsets(group_id, self.offsets.of_deleted_topics(group_id, self._image()), now)

    def expire(self, group_id: str, now: float) -> None:
        """Delete the offsets whose retention is over, and the group if that leaves nothing of it."""
        group = self.groups[group_id]
        expiry = _expiry_of(group)
        if expiry is None:
            return
        now_ms = self._clock.wall_ms()
        retention_ms = self._clock.span_ms(self._config.offsets_retention_minutes * 60_000, now_ms)
        expired = self.offsets.expired(group_id, expiry, now_ms=now_ms, retention_ms=retention_ms)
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

    def _forget(self, group_id: str) -> None:
        del self.groups[group_id]
        if self.offsets.has_any(group_id):
            self.ensure(group_id)

    def _store(self, records: Sequence[Record], now: float, producer: tuple[int, int] | None = None) -> None:
        self._append(records, producer)
        for key, value in records:
            if producer is None:
                self.apply(key, value, now)
            else:
                self.stage(producer[0], key, value)

    def _append(self, records: Sequence[Record], producer: tuple[int, int] | None = None) -> None:
        if not records:
            return
        try:
            self._write([(encode_key(key), encode_value(value)) for key, value in records], producer)
        except (MessageTooLarge, RecordListTooLarge, ProtocolError) as error:
            # Kafka's code for this. Clients know no better one here, and a retry would not help.
            raise UnknownServerError(f"This is too large for __consumer_offsets to store: {error}") from None


def _allow_commit(group: Group, who: Committer, commits: Sequence[Commit], now: float) -> None:
    if who.producer is not None and who.is_anonymous:
        # Before KIP-447 a producer could not name its consumer. Only its transactional id fences it.
        return
    if isinstance(group, ConsumerGroup):
        group.allow_commit(who, ((commit.topic.id, commit.partition) for commit in commits))
    elif who.producer is None:
        group.allow_commit(who.member_id, who.instance_id, who.generation, now)
    else:
        group.allow_transactional_commit(who.member_id, who.instance_id, who.generation)


def _expiry_of(group: Group) -> Expiry | None:
    """None while members might need any of the offsets."""
    if isinstance(group, ConsumerGroup):
        if group.is_idle:
            return Expiry(since_ms=group.state.target_timestamp)
        return Expiry(kept_topics=group.state.subscribed_topics())
    if group.state is State.EMPTY:
        return Expiry() if group.stored is None else Expiry(since_ms=group.stored.current_state_timestamp)
    if group.state is State.STABLE and group.protocol_type == CONSUMER_PROTOCOL_TYPE:
        subscribed = group.members.subscribed_topics()
        return None if subscribed is None else Expiry(kept_topics=subscribed)
    return None
