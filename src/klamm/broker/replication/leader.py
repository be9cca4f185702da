"""One term of leading a partition: it takes appends, moves the high watermark and tells those who wait."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Protocol

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.topic import TopicConfig
from klamm.broker.log.failures import NotInCache
from klamm.broker.log.producers import Producer
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.replication.isr import Isr
from klamm.broker.replication.lease import Lease
from klamm.broker.replication.partition import Partition
from klamm.errors import (
    KafkaError,
    KafkaStorageError,
    NotEnoughReplicas,
    NotEnoughReplicasAfterAppend,
    NotLeaderOrFollower,
    OffsetNotAvailable,
    OffsetOutOfRange,
    PolicyViolation,
)
from klamm.protocol.payload import Span
from klamm.records.allowance import Allowance
from klamm.records.compression import CODEC_NAMES
from klamm.records.control import Marker
from klamm.records.header import BatchHeader
from klamm.records.validate import BatchRules, validate_batch

# Called once, with None when the offset is reached or with the reason that it may never be.
Waiter = Callable[[KafkaError | None], None]


class Watcher(Protocol):
    """A fetch that has read all there is."""

    def notify(self, *, urgent: bool) -> None:
        """Something changed. If it is not urgent, it can wait for the next response."""


class Leader:
    def __init__(
        self,
        partition: Partition,
        config: BrokerConfig,
        metadata: MetadataLog,
        lease: Lease,
        propose_isr: Callable[["Leader"], None],
    ) -> None:
        self.partition = partition
        self.epoch = partition.state.leader_epoch
        self.has_resigned = False
        # Each is dropped once it is told of something urgent, so an append costs nothing for idle fetches.
        self.consumers: dict[Watcher, None] = {}
        self.followers: dict[Watcher, None] = {}
        # Told the producer id and whether it commits, as soon as a marker is in the log.
        self.on_marker: Callable[[int, bool], None] | None = None
        self._log = partition.log
        self._broker_config = config
        self._metadata = metadata
        self._lease = lease
        self._propose_isr = propose_isr
        self._now = asyncio.get_running_loop().time
        # In order of offset. Each connection can have only so many here, and all go when the term ends.
        self._awaiting_commit: deque[tuple[int, Waiter]] = deque()
        self._awaiting_write: deque[tuple[int, Waiter]] = deque()

        self._log.begin_epoch(self.epoch)
        self._epoch_start_offset = self._log.end_offset
        max_lag = config.replica_lag_time_max_ms / 1000
        self.isr = Isr(partition.state, self._epoch_start_offset, max_lag, self._now())
        self._log.syncer.listener = self.advance
        self.refresh()

    def refresh(self) -> None:
        """Take in a change of the partition's state or settings."""
        state, config = self.partition.state, self.partition.config
        self._rules = _batch_rules(config, self._broker_config, is_internal=self.partition.is_internal)
        if self.isr.update(state, self._now()):
            _notify(self.followers)
        self._min_isr = min(config.min_insync_replicas, len(state.original or state.replicas))
        # Eligible replicas must hold all that is committed, so while there are any, nothing more is.
        self._is_under_min_isr = len(state.isr) < self._min_isr or bool(state.elr)
        if self._is_under_min_isr:
            _fail(self._awaiting_commit, NotEnoughReplicasAfterAppend(self._describe_shortfall()))
        self.advance()
        self.review_isr()

    def resign(self, reason: KafkaError) -> None:
        self.has_resigned = True
        self._log.syncer.listener = None
        self.release(reason)

    def release(self, reason: KafkaError) -> None:
        """Fail those who wait for a write, and make every fetch look again."""
        _fail(self._awaiting_commit, reason)
        _fail(self._awaiting_write, reason)
        self.notify_all()

    def notify_all(self) -> None:
        _notify(self.consumers)
        _notify(self.followers)

    def is_suspended(self) -> bool:
        """Whether this broker cannot tell that it still leads. Only followers are served meanwhile."""
        return not self._lease.covers(self.isr, self._now())

    def check_high_watermark(self) -> None:
        """Refuse to name the end of the log while it could be lower than the last leader's (KIP-207)."""
        if self.partition.high_watermark < self._epoch_start_offset:
            raise OffsetNotAvailable(
                f"The new leader of {self.partition} has yet to hear from its followers."
            )

    def append(
        self,
        header: BatchHeader,
        data: bytes,
        at: int,
        *,
        all_replicas: bool,
        now_ms: int,
        allowance: Allowance | None = None,
    ) -> int:
        """Validate and append a batch, and return its base offset. After an error nothing was appended."""
        if self.has_resigned:
            raise NotLeaderOrFollower(f"This broker no longer leads {self.partition}.")
        if all_replicas and self._is_under_min_isr:
            raise NotEnoughReplicas(self._describe_shortfall())
        batch = validate_batch(header, data, at, self._rules, now_ms, allowance)
        if self.isr.followers:
            self.isr.appending(self._log.end_offset, self._now())
        try:
            base_offset = self._log.append(batch, self.epoch, now_ms)
        except KafkaStorageError:
            self.partition.on_refusal()
            raise
        self.partition.flush_if_due()
        if self.followers:
            _notify(self.followers)
        self.advance()
        return base_offset

    def append_marker(
        self,
        producer_id: int,
        producer_epoch: int,
        coordinator_epoch: int,
        *,
        commit: bool,
        bumps_epoch: bool,
        now_ms: int,
    ) -> int:
        """End a producer's transaction, and return the offset after the marker."""
        if self.has_resigned:
            raise NotLeaderOrFollower(f"This broker no longer leads {self.partition}.")
        if self._is_under_min_isr:
            raise NotEnoughReplicas(self._describe_shortfall())
        self.isr.appending(self._log.end_offset, self._now())
        marker = Marker(commit, coordinator_epoch)
        try:
            offset = self._log.append_marker(
                producer_id, producer_epoch, marker, self.epoch, now_ms, bumps_epoch=bumps_epoch
            )
        except KafkaStorageError:
            self.partition.on_refusal()
            raise
        self.partition.flush_if_due()
        _notify(self.followers)
        self.advance()
        if self.on_marker is not None:
            self.on_marker(producer_id, commit)
        return offset + 1

    def has_open_transaction(self, producer_id: int, producer_epoch: int) -> bool:
        return self._log.contents.producers.has_open_transaction(producer_id, producer_epoch)

    def producer_state(self, producer_id: int) -> Producer | None:
        return self._log.contents.producers.by_id.get(producer_id)

    def last_marker_offset(self, producer_id: int) -> int:
        producer = self.producer_state(producer_id)
        return -1 if producer is None else producer.marker_offset

    def is_done(self, offset: int, *, all_replicas: bool) -> bool:
        """Whether a producer may be told that all below `offset` is written."""
        return offset <= (self.partition.high_watermark if all_replicas else self.partition.written_offset)

    def wait(self, offset: int, waiter: Waiter, *, all_replicas: bool) -> None:
        """Call `waiter` when `is_done` turns true."""
        (self._awaiting_commit if all_replicas else self._awaiting_write).append((offset, waiter))

    async def committed(self, offset: int, timeout: float) -> None:
        if self.has_resigned or self.is_suspended():
            raise NotLeaderOrFollower(f"This broker no longer leads {self.partition}.")
        if self.is_done(offset, all_replicas=True):
            return
        if self._is_under_min_isr:
            raise NotEnoughReplicasAfterAppend(self._describe_shortfall())
        outcome: asyncio.Future[KafkaError | None] = asyncio.get_running_loop().create_future()
        self.wait(offset, outcome.set_result, all_replicas=True)
        async with asyncio.timeout(timeout):
            error = await asyncio.shield(outcome)
        if error is not None:
            raise type(error)(error.message)

    async def copy(self, offset: int, max_bytes: int) -> Span:
        """Batches from `offset` on, committed or not, for this broker's own use."""
        wait = False
        while not self.has_resigned:
            try:
                until = self._log.end_offset
                span = self._log.read(
                    offset, until=until, max_bytes=max_bytes, at_least_one=True, copy=True, wait=wait
                )
            except NotInCache as cold:
                await asyncio.shield(cold.ready)
                wait = True
            else:
                assert isinstance(span, Span)
                return span
        raise NotLeaderOrFollower(f"This broker no longer leads {self.partition}.")

    def delete_records(self, offset: int) -> int:
        """Hide the records below an offset, or all that are committed for -1. Returns that offset."""
        if "delete" not in self.partition.config.cleanup_policy and self.partition.config.cleanup_policy:
            raise PolicyViolation(f"The cleanup.policy of {self.partition.topic} does not allow deleting.")
        offset = self.partition.high_watermark if offset == -1 else offset
        if not 0 <= offset <= self.partition.high_watermark:
            raise OffsetOutOfRange(f"Offset {offset} is not among the committed ones.")
        self._log.advance_start_offset(offset)
        self.notify_all()
        return offset

    def low_watermark(self) -> int:
        """The lowest offset that any live replica still has."""
        image = self._metadata.image
        starts = [
            follower.start_offset for node, follower in self.isr.followers.items() if image.is_active(node)
        ]
        return min([self._log.start_offset, *starts])

    def purge_limit(self) -> int:
        """Tombstones and markers stay from here on, so that no live follower has to start over."""
        image, purged_offset = self._metadata.image, self._log.contents.compaction.purged_offset
        ends = [follower.end_offset for node, follower in self.isr.followers.items() if image.is_active(node)]
        return min([self.partition.high_watermark, *(end if end >= purged_offset else 0 for end in ends)])

    def snapshot_for(self, node_id: int) -> tuple[int, int]:
        """Names the state of the purged part of the log, for a follower that ends within it.

        The follower gives up its own copy on hearing this, so first nothing may depend on that copy.
        """
        contents = self._log.contents
        if self._log.synced_offset < contents.compaction.purged_offset:
            self._log.sync()
        elif node_id not in self.partition.state.isr:
            return contents.compaction.purged_offset, contents.purges
        raise OffsetNotAvailable(f"Broker {node_id} cannot start its copy of {self.partition} over yet.")

    def follower_fetched(self, node_id: int, broker_epoch: int, offset: int, start_offset: int) -> None:
        """Note that a follower's log is the same as ours up to `offset`."""
        follower = self.isr.followers.get(node_id)
        if follower is None or broker_epoch < follower.broker_epoch:
            raise NotLeaderOrFollower(f"That run of broker {node_id} is no replica of {self.partition}.")
        follower.broker_epoch = broker_epoch
        follower.start_offset = start_offset
        follower.fetched(offset, self._log.end_offset, self._now())
        if node_id not in self.partition.state.isr:
            self.review_isr()
        self.advance()

    def review_isr(self) -> None:
        """Propose to drop the followers that lag, and to add those that have caught up."""
        if self.isr.followers and self.isr.proposed is None and not self.has_resigned:
            high_watermark, image = self.partition.high_watermark, self._metadata.image
            wanted = self.isr.wanted(high_watermark, self._log.end_offset, image, self._now())
            if wanted != self.partition.state.isr:
                self.isr.proposed = wanted
                self._propose_isr(self)

    def settle_proposal(self) -> None:
        """The proposed ISR is now either the partition's, or never will be."""
        self.isr.proposed = None
        self.review_isr()
        self.advance()

    def advance(self) -> None:
        """Move the high watermark as far as it may go."""
        partition = self.partition
        offset = partition.written_offset
        if self._awaiting_write:
            _release(self._awaiting_write, offset)
        if self._is_under_min_isr or self.has_resigned:
            return
        if self.isr.followers:
            offset = self.isr.replicated_offset(offset, self._metadata.image.is_active, self._now())
        if offset > partition.high_watermark:
            partition.high_watermark = offset
            if self._awaiting_commit:
                _release(self._awaiting_commit, offset)
            if self.consumers:
                _notify(self.consumers)
            for follower in self.followers:
                follower.notify(urgent=False)

    def _describe_shortfall(self) -> str:
        return (
            f"{self.partition} has {len(self.partition.state.isr)} in-sync replicas and needs "
            f"{self._min_isr}. Bring a broker back, or lower the topic's min.insync.replicas."
        )


def _notify(watchers: dict[Watcher, None]) -> None:
    for watcher in watchers:
        watcher.notify(urgent=True)
    watchers.clear()


def _release(waiters: deque[tuple[int, Waiter]], offset: int) -> None:
    while waiters and waiters[0][0] <= offset:
        waiters.popleft()[1](None)


def _fail(waiters: deque[tuple[int, Waiter]], error: KafkaError) -> None:
    while waiters:
        waiters.popleft()[1](error)


def _batch_rules(topic: TopicConfig, broker: BrokerConfig, *, is_internal: bool) -> BatchRules:
    levels = {
        "gzip": None if topic.compression_gzip_level < 0 else topic.compression_gzip_level,
        "lz4": topic.compression_lz4_level,
        "zstd": topic.compression_zstd_level,
    }
    return BatchRules(
        max_bytes=topic.max_message_bytes,
        # A batch may not expand to more than it could have been sent as.
        max_decompressed_bytes=broker.socket_request_max_bytes,
        max_decompressed_record_bytes=topic.max_decompressed_message_bytes,
        needs_keys="compact" in topic.cleanup_policy,
        needs_sequences=not is_internal,
        log_append_time=topic.message_timestamp_type == "LogAppendTime",
        before_max_ms=topic.message_timestamp_before_max_ms,
        after_max_ms=topic.message_timestamp_after_max_ms,
        codec=None if topic.compression_type == "producer" else CODEC_NAMES.index(topic.compression_type),
        level=levels.get(topic.compression_type),
    )
