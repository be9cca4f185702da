"""Finds partitions that take far more than their share of records, and the keys that cause it."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final

from klamm import Admin, Consumer, TopicDescription, TopicPartition
from klamm.ops.extents import Extent
from klamm.ops.gaps import PATIENCE_SECONDS, Gaps
from klamm.ops.peeking import peek

# Whole logs would not do: a partition that was added later is shorter until retention evens it out.
WINDOW_SECONDS: Final = 3600
# Times the mean of the topic's other partitions.
SKEWED_FROM: Final = 3
# Fewer are no load, and may be chance. So many are also read for their keys.
MIN_RECORDS: Final = 1000
# Keys are told apart, and shown, by so many bytes.
KEY_BYTES: Final = 200


@dataclass(frozen=True)
class Skew:
    """`keys` counts those of the partition's latest records."""

    partition: TopicPartition
    records: int
    topic_records: int
    keys: Counter[bytes | None]


def find_skews(
    admin: Admin,
    consumer: Consumer,
    topics: Iterable[TopicDescription],
    extents: Mapping[TopicPartition, Extent],
    gaps: Gaps,
) -> list[Skew]:
    candidates = [
        partitions
        for topic in topics
        if not topic.is_internal
        and len(partitions := [p.topic_partition for p in topic.partitions]) > 1
        and all(p in extents for p in partitions)
        and any(extents[p].end - extents[p].start >= MIN_RECORDS for p in partitions)
    ]
    since_ms = round((time.time() - WINDOW_SECONDS) * 1000)
    asked = {partition: since_ms for partitions in candidates for partition in partitions}
    firsts = gaps.answers("traffic", lambda: admin.offsets_for_times(asked, timeout=PATIENCE_SECONDS))
    recent = {p: max(extents[p].end - first.offset, 0) if first else 0 for p, first in firsts.items()}

    skews = {}
    for partitions in candidates:
        if all(p in recent for p in partitions):
            hottest, total = max(partitions, key=recent.__getitem__), sum(recent[p] for p in partitions)
            mean_of_others = (total - recent[hottest]) / (len(partitions) - 1)
            if recent[hottest] >= max(MIN_RECORDS, SKEWED_FROM * mean_of_others):
                skews[hottest] = Skew(hottest, recent[hottest], total, Counter())

    latest = {
        p: range(max(extents[p].stable_end - MIN_RECORDS, extents[p].start), extents[p].stable_end)
        for p in skews
    }
    with gaps.allowed("hot keys"):
        for record in peek(consumer, latest, MIN_RECORDS):
            skews[record.topic_partition].keys[record.key and record.key[:KEY_BYTES]] += 1
    return list(skews.values())
