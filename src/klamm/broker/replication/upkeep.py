"""What is done for the partitions by the clock rather than on request."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Final, TypeVar

from klamm.broker.clock import Clock
from klamm.broker.log.cleaner.cleaner import Candidate, Cleaner
from klamm.broker.replication.partition import Partition
from klamm.broker.replication.replicas import Replicas
from klamm.errors import NotLeaderOrFollower

T = TypeVar("T")

PARTITIONS_PER_TURN: Final = 200


async def apply_retention(replicas: Replicas, clock: Clock) -> None:
    async for partition in _in_slices(replicas.partitions.values()):
        log = partition.log
        start_offset = log.start_offset
        # Internal topics hold the only copy of offsets and transactions. Their age means nothing.
        log.apply_retention(clock.wall_ms(), partition.high_watermark, delete=not partition.is_internal)
        leader = replicas.leaders.get((partition.topic, partition.index))
        if leader is not None and log.start_offset != start_offset:
            leader.notify_all()


async def compact(replicas: Replicas, cleaner: Cleaner) -> None:
    """Clean the logs that are due, in as many passes as their keys need."""
    while True:
        candidates = [
            Candidate(
                partition.log, partial(_high_watermark, partition), partial(_purge_limit, replicas, partition)
            )
            async for partition in _in_slices(replicas.partitions.values())
            if "compact" in partition.config.cleanup_policy
        ]
        if not await cleaner.clean(candidates):
            return


def _high_watermark(partition: Partition) -> int:
    return partition.high_watermark


def _purge_limit(replicas: Replicas, partition: Partition) -> int:
    leader = replicas.leaders.get((partition.topic, partition.index))
    return partition.high_watermark if leader is None else leader.purge_limit()


async def drop_lagging_followers(replicas: Replicas) -> None:
    async for leader in _in_slices(replicas.leaders.values()):
        leader.review_isr()
        leader.advance()


async def release_if_cut_off(replicas: Replicas) -> None:
    """Send the clients that wait on a suspended leader elsewhere."""
    if asyncio.get_running_loop().time() > replicas.lease.session_expires_at:
        async for leader in _in_slices(replicas.leaders.values()):
            if leader.is_suspended():
                leader.release(NotLeaderOrFollower("This broker is cut off from the cluster."))


async def _in_slices(items: Iterable[T]) -> AsyncIterator[T]:
    for count, item in enumerate(list(items), 1):
        yield item
        if count % PARTITIONS_PER_TURN == 0:
            await asyncio.sleep(0)
