"""The lasting state of a consumer group: the latest record of each of its keys, and indexes of those.

Nothing here depends on the order in which the records of different keys arrive. So a compacted log replays
like a whole one, and a change that cannot be written is undone by applying the old records again.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Final, TypeVar

from klamm.broker.groups.consumer.holding import Holding, Partition, flatten
from klamm.broker.groups.records import ConsumerKey, Record, Value
from klamm.protocol.messages.consumer_group_log import (
    ConsumerGroupCurrentMemberAssignmentKey,
    ConsumerGroupCurrentMemberAssignmentValue,
    ConsumerGroupMemberMetadataKey,
    ConsumerGroupMemberMetadataValue,
    ConsumerGroupMetadataKey,
    ConsumerGroupMetadataValue,
    ConsumerGroupRegularExpressionKey,
    ConsumerGroupRegularExpressionValue,
    ConsumerGroupTargetAssignmentMemberKey,
    ConsumerGroupTargetAssignmentMemberValue,
    ConsumerGroupTargetAssignmentMetadataKey,
    ConsumerGroupTargetAssignmentMetadataValue,
)

# That of a group without members, as in Kafka. Members join with 0, so no assignment may have that.
FIRST_EPOCH: Final = 1
_NOTHING: Final = Holding()

Member = ConsumerGroupMemberMetadataValue
T = TypeVar("T")


class GroupState:
    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self.epoch = FIRST_EPOCH
        # Of the subscribed topics as they were when the epoch last rose (KIP-1101).
        self.topics_hash = 0
        self.target_epoch = FIRST_EPOCH
        # For a group without members, this is when the last one left.
        self.target_timestamp = 0
        self.members: dict[str, Member] = {}
        self.targets: dict[str, list[Partition]] = {}
        # The topics that each pattern matches.
        self.matches: dict[str, frozenset[str]] = {}
        self.by_instance: dict[str, str] = {}
        # How many members name each topic, pattern and assignor, and how many classic ones each protocol.
        self.topic_names: Counter[str] = Counter()
        self.patterns: Counter[str] = Counter()
        self.assignors: Counter[str] = Counter()
        self.protocols: Counter[str] = Counter()
        self.classic_count = 0
        self._holdings: dict[str, Holding] = {}
        # Counted, since halfway through a compacted log a partition can have two holders.
        self._holders: Counter[Partition] = Counter()
        self._records: dict[tuple[type, str], tuple[ConsumerKey, Value]] = {}
        # What `put` has applied that the log does not have yet: each key with its old and its new value.
        self._unwritten: dict[tuple[type, str], tuple[ConsumerKey, Value | None, Value | None]] = {}

    def holding(self, member_id: str) -> Holding:
        return self._holdings.get(member_id, _NOTHING)

    def is_held_by_another(self, partition: Partition, member_id: str) -> bool:
        own = self.holding(member_id)
        return self._holders[partition] > (partition in own.assigned or partition in own.revoking)

    def topics_of(self, member: Member) -> frozenset[str]:
        matched = self.matches.get(member.subscribed_topic_regex or "", frozenset())
        return matched.union(member.subscribed_topic_names) if member.subscribed_topic_names else matched

    def subscribed_topics(self) -> set[str]:
        return set(self.topic_names).union(*self.matches.values())

    def tombstones(self) -> list[Record]:
        """One for each record. The group goes with the last, that of its epoch."""
        keys = [key for key, _ in self._records.values() if not isinstance(key, ConsumerGroupMetadataKey)]
        return [(key, None) for key in [*keys, ConsumerGroupMetadataKey(self.id)]]

    def put(self, key: ConsumerKey, value: Value | None) -> None:
        """Apply a record ahead of the log, so that the rest of a step can build on it."""
        slot = _slot(key)
        old = self._records[slot][1] if slot in self._records else None
        if value != old:
            written = self._unwritten[slot][1] if slot in self._unwritten else old
            self._unwritten[slot] = key, written, value
            self.apply(key, value)

    def unwritten(self) -> list[Record]:
        return [(key, new) for key, old, new in self._unwritten.values() if new != old]

    def settle(self, *, is_written: bool) -> None:
        """Keep what was put, or take it back."""
        if not is_written:
            for key, old, _ in reversed(self._unwritten.values()):
                self.apply(key, old)
        self._unwritten.clear()

    def apply(self, key: ConsumerKey, value: Value | None) -> None:
        slot = _slot(key)
        if value is None:
            self._records.pop(slot, None)
        else:
            self._records[slot] = key, value
        _, name = slot
        match key:
            case ConsumerGroupMetadataKey():
                group = _as(ConsumerGroupMetadataValue, value) or ConsumerGroupMetadataValue(FIRST_EPOCH)
                self.epoch, self.topics_hash = group.epoch, group.metadata_hash
            case ConsumerGroupTargetAssignmentMetadataKey():
                target = _as(ConsumerGroupTargetAssignmentMetadataValue, value)
                self.target_epoch = FIRST_EPOCH if target is None else target.assignment_epoch
                self.target_timestamp = 0 if target is None else target.assignment_timestamp
            case ConsumerGroupMemberMetadataKey():
                self._set_member(name, _as(Member, value))
            case ConsumerGroupTargetAssignmentMemberKey():
                part = _as(ConsumerGroupTargetAssignmentMemberValue, value)
                _set(self.targets, name, None if part is None else sorted(flatten(part.topic_partitions)))
            case ConsumerGroupCurrentMemberAssignmentKey():
                stored = _as(ConsumerGroupCurrentMemberAssignmentValue, value)
                _count(self._holders, self.holding(name).held, -1)
                _set(self._holdings, name, None if stored is None else Holding.from_stored(stored))
                _count(self._holders, self.holding(name).held, 1)
            case ConsumerGroupRegularExpressionKey():
                matched = _as(ConsumerGroupRegularExpressionValue, value)
                _set(self.matches, name, None if matched is None else frozenset(matched.topics))

    def _set_member(self, member_id: str, member: Member | None) -> None:
        if old := self.members.get(member_id):
            self._index(old, -1)
            if old.instance_id is not None and self.by_instance.get(old.instance_id) == member_id:
                del self.by_instance[old.instance_id]
        _set(self.members, member_id, member)
        if member is not None:
            self._index(member, 1)
            if member.instance_id is not None:
                self.by_instance[member.instance_id] = member_id

    def _index(self, member: Member, change: int) -> None:
        _count(self.topic_names, member.subscribed_topic_names, change)
        _count(self.patterns, filter(None, [member.subscribed_topic_regex]), change)
        _count(self.assignors, filter(None, [member.server_assignor]), change)
        if classic := member.classic_member_metadata:
            self.classic_count += change
            _count(self.protocols, [protocol.name for protocol in classic.supported_protocols], change)


def _slot(key: ConsumerKey) -> tuple[type, str]:
    if isinstance(key, ConsumerGroupMetadataKey | ConsumerGroupTargetAssignmentMetadataKey):
        return type(key), ""
    if isinstance(key, ConsumerGroupRegularExpressionKey):
        return type(key), key.regular_expression
    return type(key), key.member_id


def _as(kind: type[T], value: object) -> T | None:
    assert value is None or isinstance(value, kind), "a key's type decides its value's"
    return value


def _set(table: dict[str, T], name: str, value: T | None) -> None:
    if value is None:
        table.pop(name, None)
    else:
        table[name] = value


def _count(counts: Counter[T], items: Iterable[T], change: int) -> None:
    for item in items:
        if count := counts.get(item, 0) + change:
            counts[item] = count
        else:
            counts.pop(item)
