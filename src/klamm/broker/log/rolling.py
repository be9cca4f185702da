"""When a log starts a new segment. Compiled, and so it keeps its own copy of the topic's limits."""

from typing import final

from klamm.broker.config.topic import TopicConfig
from klamm.broker.log.index import OFFSET_ENTRY, TIME_ENTRY
from klamm.broker.log.segment import MAX_RELATIVE_OFFSET, Segment
from klamm.records.header import BatchHeader


@final
class SegmentLimits:
    def __init__(self, config: TopicConfig) -> None:
        self.max_bytes = config.segment_bytes
        self.index_interval = config.index_interval_bytes
        self._max_age_ms = config.segment_ms
        self._max_jitter_ms = min(config.segment_jitter_ms, config.segment_ms)
        self._max_offset_entries = config.segment_index_bytes // OFFSET_ENTRY.size
        # The time index keeps room for the entry that ends it.
        self._max_time_entries = config.segment_index_bytes // TIME_ENTRY.size - 1

    def must_roll(self, segment: Segment, header: BatchHeader, now_ms: int, jitter: int) -> bool:
        """Whether this batch belongs in a new segment."""
        age = (header.max_timestamp if header.max_timestamp >= 0 else now_ms) - segment.first_timestamp
        if self._max_jitter_ms:
            age += jitter % self._max_jitter_ms
        return segment.size > 0 and (
            segment.size + header.size > self.max_bytes
            or age > self._max_age_ms
            or segment.offsets.count >= self._max_offset_entries
            or segment.times.count >= self._max_time_entries
            or header.last_offset - segment.base_offset > MAX_RELATIVE_OFFSET
        )
