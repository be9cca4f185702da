"""What a topic's settings let the brokers delete."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from klamm import Admin, TopicDescription
from klamm.ops.extents import find_extents, find_sizes, led_partitions
from klamm.ops.gaps import Gaps

KEYS = ("cleanup.policy", "retention.ms", "retention.bytes")


@dataclass(frozen=True)
class Retention:
    """A limit is None where nothing is deleted by it."""

    ms: int | None
    bytes: int | None
    compacts: bool

    @classmethod
    def of(cls, settings: Mapping[str, str | None]) -> Self:
        policies = {policy.strip() for policy in (settings.get("cleanup.policy") or "").split(",")}

        def limit(key: str) -> int | None:
            value = int(settings.get(key) or -1)
            return value if value >= 0 and "delete" in policies else None

        return cls(limit("retention.ms"), limit("retention.bytes"), "compact" in policies)


def would_delete(
    admin: Admin,
    topic: TopicDescription,
    settings: Mapping[str, str | None],
    changes: Mapping[str, str | None],
    now_ms: int,
) -> bool:
    """Whether valid changes let the brokers delete records that they keep today. True if in doubt."""
    if not changes.keys() & KEYS:
        return False
    gaps = Gaps()
    extents = find_extents(admin, led_partitions([topic]), gaps)
    if len(extents) < len(topic.partitions):
        return True
    filled = {partition: extent for partition, extent in extents.items() if extent.start < extent.end}
    if not filled:
        return False
    # A topic does not say what it would inherit.
    if any(changes.get(key, "") is None for key in KEYS):
        return True
    old, new = Retention.of(settings), Retention.of({**settings, **changes})
    if new.compacts and not old.compacts:
        return True
    if new.bytes is not None and (old.bytes is None or new.bytes < old.bytes):
        sizes = find_sizes(admin, topic, gaps)
        if gaps.reasons or any(size > new.bytes for size in sizes.values()):
            return True
    if new.ms is not None and (old.ms is None or new.ms < old.ms):
        oldest = admin.offsets_for_times(dict.fromkeys(filled, 0)).values()
        return any(first is not None and first.timestamp < now_ms - new.ms for first in oldest)
    return False
