"""Takes what this broker has to say about its partitions to the metadata log, many partitions to an entry."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata import isr_changes
from klamm.broker.metadata.changes import Change
from klamm.broker.metadata.image import Image, LogEnd, PartitionState
from klamm.broker.metadata.isr_changes import Claim
from klamm.broker.metadata.log import Decision, MetadataLog
from klamm.broker.metadata.membership import MAX_CHANGES
from klamm.broker.replication.leader import Leader
from klamm.broker.replication.partition import Partition
from klamm.errors import KafkaError, PolicyViolation

logger = logging.getLogger(__name__)


class _Pending(NamedTuple):
    decide: Decision
    on_settled: Callable[[], None] | None = None


class Claims:
    def __init__(self, config: BrokerConfig, metadata: MetadataLog) -> None:
        self.broker_epoch = -1
        self._config = config
        self._metadata = metadata
        # At most one for each partition: a later claim outdates an earlier one.
        self._pending: dict[tuple[bytes, int], _Pending] = {}
        self._has_pending = asyncio.Event()

    def propose_isr(self, leader: Leader) -> None:
        partition, isr = leader.partition, leader.isr.proposed
        assert isr is not None
        logger.info(
            "Proposing the ISR %s for %s, in place of %s.", list(isr), partition, list(partition.state.isr)
        )
        claim = self._claim(partition.topic_id, partition.index, partition.state)
        epochs = {node: follower.broker_epoch for node, follower in leader.isr.followers.items()}
        decide = partial(
            isr_changes.alter_isr, config=self._config, claim=claim, isr=isr, broker_epochs=epochs
        )
        self._add(claim, _Pending(decide, leader.settle_proposal))

    def withdraw(self, topic_id: bytes, index: int, state: PartitionState, *, has_failed: bool) -> None:
        claim = self._claim(topic_id, index, state)
        decide = partial(isr_changes.withdraw, config=self._config, claim=claim, has_failed=has_failed)
        # A failed log has no leader left to wait for its proposal. A full one has, and will withdraw again.
        if has_failed or (topic_id, index) not in self._pending:
            self._add(claim, _Pending(decide))

    def report_log_end(self, partition: Partition) -> None:
        log = partition.log
        end = LogEnd(log.epoch_at(log.end_offset - 1), log.end_offset, self._config.node_id)
        claim = self._claim(partition.topic_id, partition.index, partition.state)
        self._add(
            claim, _Pending(partial(isr_changes.report_log_end, config=self._config, claim=claim, end=end))
        )

    async def run(self) -> None:
        while True:
            await self._has_pending.wait()
            batch = [self._pending.pop(key) for key in list(islice(self._pending, MAX_CHANGES))]
            if not self._pending:
                self._has_pending.clear()
            await self._append(batch)

    async def _append(self, batch: list[_Pending]) -> None:
        try:
            # No timeout: a leader must not forget a proposal that may yet take effect.
            await self._metadata.change(partial(_decide_all, batch), timeout=None)
        except PolicyViolation:
            # Too large for one entry, and nothing was appended.
            await self._append(batch[: len(batch) // 2])
            await self._append(batch[len(batch) // 2 :])
        else:
            for pending in batch:
                if pending.on_settled is not None:
                    pending.on_settled()

    def _claim(self, topic_id: bytes, index: int, state: PartitionState) -> Claim:
        return Claim(self._config.node_id, self.broker_epoch, topic_id, index, state)

    def _add(self, claim: Claim, pending: _Pending) -> None:
        self._pending[claim.topic_id, claim.index] = pending
        self._has_pending.set()


def _decide_all(batch: list[_Pending], image: Image) -> list[Change]:
    changes: list[Change] = []
    for pending in batch:
        try:
            changes += pending.decide(image)
        except KafkaError as refusal:
            # The image that outdated the claim makes the partition claim again, if it still has cause.
            logger.debug("A claim was refused: %s", refusal)
    return changes
