"""Lets time pass for what a cluster stores, and does the upkeep that would have come due."""

from contextlib import suppress

from klamm.broker.replication import upkeep
from klamm.errors import KafkaError
from klamm.testing.nodes import Nodes, until
from klamm.testing.rest import come_to_rest


async def advance_time(nodes: Nodes, skipped_ms: int) -> None:
    await come_to_rest(nodes)
    await _let_followers_learn(nodes)
    for broker in nodes.services():
        for partition in broker.replicas.partitions.values():
            # Only whole segments are compacted or deleted, and later records must not keep these alive.
            if partition.log.contents.segments[-1].size:
                partition.log.roll()
    # A tombstone's time runs from the first cleaning that sees it, which would have come early on.
    await _compact(nodes)
    await nodes.clock.skip(skipped_ms)
    for broker in nodes.services():
        for partition in broker.replicas.partitions.values():
            # The cleaner would not come back until the last of the log's tombstones is due.
            compaction = partition.log.contents.compaction
            compaction.delete_horizon = min(compaction.delete_horizon, 0)
    await _compact(nodes)
    for broker in nodes.services():
        await upkeep.apply_retention(broker.replicas, nodes.clock)
        await broker.replicas.logs.idle()
        for groups in broker.groups.shards():
            with suppress(KafkaError):
                groups.check_serving()
                await groups.expire()
        for transactions in broker.transactions.shards():
            with suppress(KafkaError):
                await transactions.read(len)
                await transactions.expire()
    await come_to_rest(nodes)


async def _let_followers_learn(nodes: Nodes) -> None:
    """A replica cleans only below its own high watermark, and should clean the same as its leader."""
    targets = [
        (nodes.running[node_id].broker.services.replicas.partitions[key], leader.partition.high_watermark)
        for broker in nodes.services()
        for key, leader in broker.replicas.leaders.items()
        for node_id in leader.partition.state.isr
    ]
    await until(
        lambda: all(replica.high_watermark >= offset or replica.log.failure for replica, offset in targets),
        "The followers did not learn the high watermarks",
    )


async def _compact(nodes: Nodes) -> None:
    for node in list(nodes.running.values()):
        if node.broker.services.config.log_cleaner_enable:
            await node.broker.compact()
