"""Where partitions begin and end, and how large they are."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from klamm import Admin, LogDirDescription, TopicDescription, TopicPartition
from klamm.ops.gaps import PATIENCE_SECONDS, Gaps


class Extent(NamedTuple):
    """`stable_end` is where the oldest open transaction begins, and `read_committed` consumers stop."""

    start: int
    stable_end: int
    end: int


def led_partitions(topics: Iterable[TopicDescription]) -> list[TopicPartition]:
    """Those with a leader. A question about any other would only time out."""
    return [p.topic_partition for topic in topics for p in topic.partitions if p.leader is not None]


def find_extents(
    admin: Admin, partitions: Collection[TopicPartition], gaps: Gaps
) -> dict[TopicPartition, Extent]:
    # Each only grows, so asking in this order keeps them in this order.
    starts = gaps.answers(
        "offsets", lambda: admin.list_offsets(partitions, "earliest", timeout=PATIENCE_SECONDS)
    )
    stable_ends = gaps.answers(
        "offsets",
        lambda: admin.list_offsets(starts, isolation_level="read_committed", timeout=PATIENCE_SECONDS),
    )
    ends = gaps.answers("offsets", lambda: admin.list_offsets(stable_ends, timeout=PATIENCE_SECONDS))
    return {each: Extent(starts[each], stable_ends[each], end) for each, end in ends.items()}


def find_sizes(admin: Admin, topic: TopicDescription, gaps: Gaps) -> dict[TopicPartition, int]:
    leaders = {p.leader for p in topic.partitions if p.leader is not None}
    directories = gaps.answers("sizes", lambda: admin.describe_log_dirs(leaders, timeout=PATIENCE_SECONDS))
    return sizes_on_leaders([topic], directories)


def sizes_on_leaders(
    topics: Iterable[TopicDescription], directories: Mapping[int, list[LogDirDescription]]
) -> dict[TopicPartition, int]:
    leaders = {p.topic_partition: p.leader for topic in topics for p in topic.partitions}
    return {
        replica.topic_partition: replica.size_bytes
        for node_id, of_broker in directories.items()
        for directory in of_broker
        for replica in directory.replicas
        if leaders.get(replica.topic_partition) == node_id and not replica.is_future
    }
