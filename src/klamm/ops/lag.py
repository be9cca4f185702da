"""How far groups are behind, in records and in time. All that a broker knows of it is what they commit."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from klamm import Admin, Consumer, GroupDescription, MemberDescription, TopicPartition
from klamm.ops.extents import Extent, find_extents, led_partitions
from klamm.ops.gaps import PATIENCE_SECONDS, Gaps
from klamm.ops.peeking import peek


@dataclass(frozen=True)
class PartitionLag:
    """`seconds` is the age of the record at `next_record`, the oldest that the group has yet to read."""

    partition: TopicPartition
    owner: MemberDescription | None
    committed: int | None
    extent: Extent | None
    next_record: int | None = None
    seconds: float | None = None

    @property
    def records(self) -> int | None:
        """Counted in offsets, as Kafka does, less those that are deleted."""
        if self.committed is None or self.extent is None:
            return None
        return max(self.extent.end - max(self.committed, self.extent.start), 0)

    @property
    def readable(self) -> range:
        if self.committed is None or self.extent is None:
            return range(0)
        return range(max(self.committed, self.extent.start), self.extent.stable_end)


@dataclass(frozen=True)
class GroupLag:
    """`measured_at` is on the monotonic clock."""

    group: GroupDescription
    partitions: list[PartitionLag]
    measured_at: float

    @property
    def records(self) -> int | None:
        known = [p.records for p in self.partitions if p.records is not None]
        return sum(known) if known and self._has_all_ends else None

    @property
    def seconds(self) -> float | None:
        oldest = max((p.seconds for p in self.partitions if p.seconds is not None), default=None)
        return oldest if oldest or self._has_all_ends else None

    @property
    def _has_all_ends(self) -> bool:
        """Without a partition that is offline, a group would seem nearer to the end than it is."""
        return all(p.committed is None or p.extent is not None for p in self.partitions)


def describe_all_groups(admin: Admin, gaps: Gaps) -> list[GroupDescription]:
    """Kafka's share groups and streams groups have APIs of their own, and are left out."""
    listed = gaps.answers("groups", lambda: admin.list_groups(timeout=PATIENCE_SECONDS))
    ids = [group_id for group_id, group in listed.items() if group.type in ("classic", "consumer")]
    return list(gaps.answers("groups", lambda: admin.describe_groups(ids, timeout=PATIENCE_SECONDS)).values())


def committed_offsets(admin: Admin, group_id: str, gaps: Gaps) -> dict[TopicPartition, int]:
    ask = partial(admin.list_group_offsets, group_id, timeout=PATIENCE_SECONDS)
    return {each: at.offset for each, at in gaps.answers(f"the offsets of {group_id!r}", ask).items()}


def measure_lag(admin: Admin, groups: Iterable[GroupDescription], gaps: Gaps) -> list[GroupLag]:
    """In records, for each partition that a group has been assigned or has an offset in."""
    # Commits are read before ends, or a group could seem to be past the end.
    commits = [(group, committed_offsets(admin, group.group_id, gaps)) for group in groups]
    wanted = {each for group, offsets in commits for each in (*offsets, *_owners(group))}
    names = {each.topic for each in wanted}
    topics = gaps.answers("topics", lambda: admin.describe_topics(names, timeout=PATIENCE_SECONDS))
    extents = find_extents(admin, wanted.intersection(led_partitions(topics.values())), gaps)
    now, lags = time.monotonic(), []
    for group, offsets in commits:
        owners = _owners(group)
        partitions = [
            PartitionLag(each, owners.get(each), offsets.get(each), extents.get(each))
            for each in sorted(offsets.keys() | owners.keys())
        ]
        lags.append(GroupLag(group, partitions, now))
    return lags


def with_ages(consumer: Consumer, lag: GroupLag, gaps: Gaps) -> GroupLag:
    """Adds the lag in seconds, for which it reads one record of each partition that has any left."""
    found: dict[TopicPartition, tuple[int, int]] = {}
    is_complete = False
    with gaps.allowed(f"the age of what {lag.group.group_id!r} has not read"):
        for record in peek(consumer, {p.partition: p.readable for p in lag.partitions}, most=1):
            found[record.topic_partition] = record.offset, record.timestamp
        is_complete = True
    now = time.time()

    def with_age(p: PartitionLag) -> PartitionLag:
        if p.partition in found:
            offset, timestamp = found[p.partition]
            seconds = None if timestamp < 0 else max(now - timestamp / 1000, 0)
            return replace(p, next_record=offset, seconds=seconds)
        # A transaction's marker has an offset too, so a group that has read everything may lag by one.
        is_settled = p.committed is not None and p.extent is not None and p.extent.stable_end == p.extent.end
        return replace(p, seconds=0) if p.records == 0 or (is_complete and is_settled) else p

    return replace(lag, partitions=[with_age(p) for p in lag.partitions])


def _owners(group: GroupDescription) -> dict[TopicPartition, MemberDescription]:
    return {partition: member for member in group.members for partition in member.assignment}
