"""Decides which segments have outlived their topic's limits. Only whole segments go, oldest first."""

from klamm.broker.config.topic import TopicConfig
from klamm.broker.log.segment import Segment


def count_expired(
    segments: list[Segment], config: TopicConfig, start_offset: int, high_watermark: int, keep_from_ms: int
) -> int:
    """How many of the first segments can go. All of them, if the active one has expired too."""
    has_limits = "delete" in config.cleanup_policy
    excess = -1
    if has_limits and config.retention_bytes >= 0:
        excess = sum(segment.size for segment in segments) - config.retention_bytes

    for count, segment in enumerate(segments):
        # What lies at or above the high watermark may exist on no other replica yet.
        if segment.end_offset > high_watermark or (segment is segments[-1] and not segment.size):
            return count
        is_too_old = has_limits and config.retention_ms >= 0 and segment.newest_ms < keep_from_ms
        if not (is_too_old or segment.size <= excess or segment.end_offset <= start_offset):
            return count
        excess -= segment.size
    return len(segments)
