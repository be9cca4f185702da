"""One term of following a partition: what to ask its leader for, and what to do with the answer."""

import logging
from typing import Final

from klamm.broker.replication.partition import Partition
from klamm.errors import OffsetOutOfRange
from klamm.protocol.messages.fetch import EpochEndOffset, FetchPartition, PartitionData, SnapshotId
from klamm.protocol.payload import Span

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS: Final = 0.01


class Follower:
    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.epoch = partition.state.leader_epoch
        self._retry_after = FIRST_RETRY_SECONDS

    def request(self, max_bytes: int) -> FetchPartition:
        """The offset in it tells the leader that we have all before it."""
        log = self.partition.log
        return FetchPartition(
            self.partition.index, self.epoch, log.end_offset, log.latest_epoch, log.start_offset, max_bytes
        )

    def take(self, answer: PartitionData, now_ms: int) -> bool:
        """Apply the leader's answer. False if it refused. Raises KafkaError if our log does."""
        partition, log = self.partition, self.partition.log
        if answer.error_code == OffsetOutOfRange.code and answer.log_start_offset >= 0:
            logger.info(
                "%s starts over at its leader's first offset, %d.", partition, answer.log_start_offset
            )
            log.restart_at(answer.log_start_offset)
            partition.high_watermark = answer.log_start_offset
        elif answer.error_code:
            return False
        elif answer.diverging_epoch is not None:
            self._truncate(answer.diverging_epoch)
        elif answer.snapshot_id is not None and not self._can_go_on(answer.snapshot_id):
            logger.warning(
                "%s is rebuilt from its leader, which has compacted away what it missed.", partition
            )
            log.restart_at(max(answer.log_start_offset, log.start_offset))
            partition.high_watermark = log.start_offset
        else:
            records = answer.records
            if isinstance(records, Span) and records.size:
                log.append_replicated(
                    records.data, records.start, records.end, max_epoch=self.epoch, now_ms=now_ms
                )
                partition.flush_if_due()
            partition.high_watermark = max(
                partition.high_watermark, min(answer.high_watermark, log.end_offset)
            )
            log.advance_start_offset(min(answer.log_start_offset, partition.high_watermark))
        self._retry_after = FIRST_RETRY_SECONDS
        return True

    def back_off(self, longest: float) -> float:
        """How long to leave the partition out. Mostly the leader has just not heard of its election yet."""
        delay = min(self._retry_after, longest)
        self._retry_after = 2 * delay
        return delay

    def _can_go_on(self, snapshot: SnapshotId) -> bool:
        """The leader has purged tombstones or markers beyond our end, and we will never see them.

        If we hold the records that they refer to, a deleted key would live on here, or a transaction stay
        open, or end with the next one's marker. We are sure not to only if all that we hold came from this
        leader since its last purge. No clock enters into it.
        """
        partition, name = self.partition, (self.epoch, snapshot.end_offset, snapshot.epoch)
        if partition.log.is_blank:
            partition.copied_snapshot = name
        return partition.copied_snapshot == name

    def _truncate(self, leaders: EpochEndOffset) -> None:
        # Cut where our history leaves the leader's, never at our high watermark. We learn that one fetch
        # late, so records above it may have been acknowledged (KIP-101). If we lack the leader's epoch,
        # this cuts back to the one before, and the next fetch compares again (KIP-279).
        partition, log = self.partition, self.partition.log
        _, our_end = log.end_of_epoch(leaders.epoch)
        offset = leaders.end_offset if our_end < 0 else min(leaders.end_offset, our_end)
        if offset < partition.high_watermark:
            logger.warning(
                "%s loses committed records from offset %d on: its leader lacks them.", partition, offset
            )
        elif offset < log.end_offset:
            logger.info("Truncating %s from offset %d to %d.", partition, log.end_offset, offset)
        log.truncate_to(offset)
        partition.high_watermark = min(partition.high_watermark, log.end_offset)
