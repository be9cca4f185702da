"""Waits for what clients have set going, so that a test sees its end and not its middle."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Final

from klamm.broker.groups.shard import Shard as GroupShard
from klamm.broker.transactions.shard import Shard as TransactionShard
from klamm.errors import CoordinatorLoadInProgress, KafkaError
from klamm.testing.nodes import POLL_SECONDS, Nodes

# Some things never end: a marker cannot be written while its partition has no leader.
WAIT_SECONDS: Final = 10.0


async def come_to_rest(nodes: Nodes) -> None:
    """Until coordinators have loaded, ended transactions have their markers, and records are replicated."""
    await nodes.settle()
    with suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS):
            for broker in nodes.services():
                for groups in broker.groups.shards():
                    await _until(partial(_has_loaded, groups))
                for transactions in broker.transactions.shards():
                    await _until(partial(_has_finished, transactions))
            for leader in [each for broker in nodes.services() for each in broker.replicas.leaders.values()]:
                # With too few replicas in sync, the rest stays hidden from consumers too.
                with suppress(KafkaError):
                    await leader.committed(leader.partition.log.end_offset, WAIT_SECONDS)


async def _has_loaded(shard: GroupShard) -> bool:
    shard.check_serving()
    return True


async def _has_finished(shard: TransactionShard) -> bool:
    return await shard.read(lambda known: not any(each.is_finishing for each in known.values()))


async def _until(is_done: Callable[[], Awaitable[bool]]) -> None:
    # A coordinator that cannot write will finish nothing.
    with suppress(KafkaError):
        while True:
            with suppress(CoordinatorLoadInProgress):
                if await is_done():
                    return
            await asyncio.sleep(POLL_SECONDS)
