"""What is done for the partitions by the clock rather than on request."""

import asyncio
from functools import partial
from typing import Final

from klamm.broker.clock import Clock
from klamm.broker.log.cleaner.cleaner import Candidate, Cleaner
from klamm.broker.replication.partition import Partition
from klamm.broker.replication.replicas import Replicas
from klamm.broker.slices import in_slices
from klamm.errors import NotLeaderOrFollower

PARTITIONS_PER_TURN: Final = 200


async def apply_retention(replicas: Replicas, clock: Clock) -> None:
    async for partition in in_slices(replicas.partitions.values(), PARTITIONS_PER_TURN):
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
            async for partition in in_slices(replicas.compacted, PARTITIONS_PER_TURN)
        ]
        if not await cleaner.clean(candidates):
            return


def _high_watermark(partition: Partition) -> int:
    return partition.high_watermark


def _purge_limit(replicas: Replicas, partition: Partition) -> int:
    leader = replicas.leaders.get((partition.topic, partition.index))
    return partition.high_watermark if leader is None else leader.purge_limit()


async def drop_lagging_followers(replicas: Replicas) -> None:
    """A follower that was level can lag only in a log that has changed since."""
    changed = filter(None, map(replicas.leaders.get, replicas.logs.changed()))
    replicas.unproven.update((leader, None) for leader in changed if leader.isr.followers)
    async for leader in in_slices(replicas.unproven, PARTITIONS_PER_TURN):
        leader.review_isr()
        leader.advance()
        isr, end_offset = leader.partition.state.isr, leader.partition.log.end_offset
        if all(node in isr and each.end_offset >= end_offset for node, each in leader.isr.followers.items()):
            replicas.unproven.pop(leader, None)


async def release_if_cut_off(replicas: Replicas) -> None:
    """Send the clients that wait on a suspended leader elsewhere."""
    if asyncio.get_running_loop().time() > replicas.lease.session_expires_at:
        async for leader in in_slices(replicas.leaders.values(), PARTITIONS_PER_TURN):
            if leader.is_suspended():
                leader.release(NotLeaderOrFollower("This broker is cut off from the cluster."))
