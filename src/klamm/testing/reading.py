"""Reads a topic straight from its leaders' logs, so that no fault that was meant for a client is used up."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Final, NamedTuple

from klamm.broker.replication.leader import Leader
from klamm.broker.transactions.state import Transaction
from klamm.errors import CoordinatorLoadInProgress, KafkaError
from klamm.protocol.payload import Span
from klamm.records.header import HEADER_BYTES, read_header
from klamm.records.read import read_records
from klamm.testing.nodes import POLL_SECONDS, Nodes

READ_BYTES: Final = 1024 * 1024
# Markers cannot be written while a partition has no leader.
MARKER_WAIT_SECONDS: Final = 5.0


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


async def read_topic(nodes: Nodes, topic: str) -> list[Record]:
    await come_to_rest(nodes)
    records = []
    for index in range(len((await nodes.image()).topic(topic).partitions)):
        records += await _read_partition(await nodes.leader(topic, index))
    return records


async def come_to_rest(nodes: Nodes) -> None:
    """Wait for what clients have set going: the markers of ended transactions, and replication."""
    await nodes.settle()
    with suppress(TimeoutError):
        async with asyncio.timeout(MARKER_WAIT_SECONDS):
            await _finish_transactions(nodes)
    for broker in nodes.services():
        for leader in list(broker.replicas.leaders.values()):
            # With too few replicas in sync, the rest stays hidden from consumers too.
            with suppress(KafkaError):
                await leader.committed(leader.partition.log.end_offset, MARKER_WAIT_SECONDS)


async def _finish_transactions(nodes: Nodes) -> None:
    def finishing(known: Mapping[str, Transaction]) -> dict[str, Transaction]:
        return {name: transaction for name, transaction in known.items() if transaction.is_finishing}

    for shard in [shard for broker in nodes.services() for shard in broker.transactions.shards()]:
        # A coordinator that cannot write finishes nothing.
        with suppress(KafkaError):
            while True:
                with suppress(CoordinatorLoadInProgress):
                    if not await shard.read(finishing):
                        break
                await asyncio.sleep(POLL_SECONDS)


async def _read_partition(leader: Leader) -> list[Record]:
    partition, log = leader.partition, leader.partition.log
    offset, end = log.start_offset, log.stable_offset(partition.high_watermark)
    aborted: dict[int, list[range]] = {}
    for ended in log.aborted_between(offset, end, wait=True):
        aborted.setdefault(ended.producer_id, []).append(range(ended.first_offset, ended.marker_offset))
    records = []
    while span := log.read(offset, until=end, max_bytes=READ_BYTES, at_least_one=True, copy=True, wait=True):
        assert isinstance(span, Span)
        if not span.size:
            break
        at = span.start
        while span.end - at >= HEADER_BYTES and at + (header := read_header(span.data, at)).size <= span.end:
            is_aborted = any(header.base_offset in each for each in aborted.get(header.producer_id, ()))
            if not header.is_control and not is_aborted:
                records += [
                    Record(partition.topic, partition.index, r.offset, r.timestamp, r.key, r.value, r.headers)
                    for r in read_records(span.data, at)
                    if r.offset >= offset
                ]
            at, offset = at + header.size, header.last_offset + 1
    return records
