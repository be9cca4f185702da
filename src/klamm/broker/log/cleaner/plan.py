"""Whether a log is due for cleaning, and how much of it may be cleaned."""

from typing import NamedTuple

from klamm.broker.log.log import Log
from klamm.broker.log.segment import Segment


class Plan(NamedTuple):
    is_overdue: bool
    # The share of the cleanable bytes that no cleaning has seen.
    dirty_ratio: float
    # Where the first segment begins that must be left alone.
    end_offset: int


def is_too_old(segment: Segment, log: Log, now_ms: int) -> bool:
    """Whether `max.compaction.lag.ms` has run out for the segment's first batch."""
    max_lag_ms = log.clock.span_ms(log.config.max_compaction_lag_ms, now_ms)
    return segment.size > 0 and now_ms - segment.first_timestamp > max_lag_ms


def horizon_reached(log: Log, now_ms: int) -> int:
    """The latest delete horizon that has come. Each was set `delete.retention.ms` ahead."""
    ahead_ms = log.config.delete_retention_ms
    return now_ms + ahead_ms - log.clock.span_ms(ahead_ms, now_ms)


def plan_cleaning(log: Log, high_watermark: int, purge_limit: int, now_ms: int) -> Plan | None:
    config, compaction, segments = log.config, log.contents.compaction, log.contents.segments
    # A record that may yet be aborted or truncated must not displace one that is committed.
    stable_offset = log.stable_offset(high_watermark)
    count = total_bytes = dirty_bytes = 0
    is_overdue = False
    min_lag_ms = log.clock.span_ms(config.min_compaction_lag_ms, now_ms)
    for segment in segments[:-1]:
        if segment.end_offset > stable_offset:
            break
        if segment.end_offset > compaction.clean_offset:
            if config.min_compaction_lag_ms and now_ms - segment.newest_ms < min_lag_ms:
                break
            dirty_bytes += segment.size
            is_overdue = is_overdue or is_too_old(segment, log, now_ms)
        count += 1
        total_bytes += segment.size
    end_offset = segments[count].base_offset
    if not total_bytes or end_offset < compaction.clean_offset:
        return None
    ratio = dirty_bytes / total_bytes
    # Even a log that nobody writes to loses its tombstones.
    has_expired = 0 <= compaction.delete_horizon <= horizon_reached(log, now_ms)
    can_purge = has_expired and purge_limit >= compaction.clean_offset
    if is_overdue or can_purge or (dirty_bytes and ratio >= config.min_cleanable_dirty_ratio):
        return Plan(is_overdue, ratio, end_offset)
    return None
