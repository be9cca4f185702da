"""One replica on this broker: what it has whether it leads or follows."""

import asyncio
from collections.abc import Callable
from typing import Final

from klamm.broker.config.topic import TopicConfig
from klamm.broker.log.log import Log
from klamm.broker.metadata.image import PartitionState, Topic

# A flush.ms beyond this is Kafka's way to say "never", and too long for a timer.
_NEVER_MS: Final = 2**40


class Partition:
    def __init__(self, topic: Topic, index: int, log: Log, high_watermark: int, *, fsync: bool) -> None:
        self.topic = topic.name
        self.topic_id = topic.id
        self.index = index
        self.is_internal = topic.is_internal
        self.state: PartitionState = topic.partitions[index]
        self.log = log
        # Every offset below this is committed. Consumers see nothing else.
        self.high_watermark = min(max(high_watermark, log.start_offset), log.end_offset)
        # Called when the disk refuses an append.
        self.on_refusal: Callable[[], None] = lambda: None
        self.keeps_leading_until = 0.0
        # The leader epoch and the snapshot from which the log was last filled: see `Follower._can_go_on`.
        self.copied_snapshot: tuple[int, int, int] | None = None
        self._fsync = fsync
        self._flush_timer: asyncio.TimerHandle | None = None
        self._flush_requested_at = 0
        self.configure(log.config)

    def __str__(self) -> str:
        return f"{self.topic}-{self.index}"

    def configure(self, config: TopicConfig) -> None:
        self.config = self.log.config = config
        # Whether a record counts as written only once it is on the disk itself.
        self.syncs_first = self._fsync or config.flush_messages == 1
        self._has_flush_policy = self._fsync or min(config.flush_messages, config.flush_ms) < _NEVER_MS
        self.close()
        self.flush_if_due()

    @property
    def written_offset(self) -> int:
        """The end of what this replica vouches for."""
        return self.log.synced_offset if self.syncs_first else self.log.end_offset

    def flush_if_due(self) -> None:
        """Apply --fsync, flush.messages and flush.ms. Call it after every append."""
        if not self._has_flush_policy or self.log.synced_offset >= self.log.end_offset:
            return
        unflushed = self.log.end_offset - max(self.log.synced_offset, self._flush_requested_at)
        if self.syncs_first or not 0 <= unflushed < self.config.flush_messages:
            self._flush()
        elif self._flush_timer is None and self.config.flush_ms < _NEVER_MS:
            self._flush_timer = asyncio.get_running_loop().call_later(
                self.config.flush_ms / 1000, self._flush
            )

    def close(self) -> None:
        if self._flush_timer is not None:
            self._flush_timer.cancel()
            self._flush_timer = None

    def _flush(self) -> None:
        self.close()
        self._flush_requested_at = self.log.end_offset
        self.log.syncer.request()
