"""Reads a topic straight from its leaders' logs, so that no fault that was meant for a client is used up."""

from typing import Final

from klamm.broker.replication.leader import Leader
from klamm.client.consumer.record import Record
from klamm.client.types import TopicPartition
from klamm.protocol.payload import Span
from klamm.records.header import HEADER_BYTES, read_header
from klamm.records.read import read_records
from klamm.testing.nodes import Nodes
from klamm.testing.rest import come_to_rest

READ_BYTES: Final = 1024 * 1024


async def read_topic(nodes: Nodes, topic: str) -> list[Record[bytes, bytes]]:
    await come_to_rest(nodes)
    records = []
    for index in range(len((await nodes.image()).topic(topic).partitions)):
        records += await _read_partition(await nodes.leader(topic, index))
    return records


async def _read_partition(leader: Leader) -> list[Record[bytes, bytes]]:
    partition, log = leader.partition, leader.partition.log
    where = TopicPartition(partition.topic, partition.index)
    offset, end = log.start_offset, log.stable_offset(partition.high_watermark)
    aborted: dict[int, list[range]] = {}
    for ended in log.aborted_between(offset, end, wait=True):
        aborted.setdefault(ended.producer_id, []).append(range(ended.first_offset, ended.marker_offset))
    records: list[Record[bytes, bytes]] = []
    while True:
        span = log.read(offset, until=end, max_bytes=READ_BYTES, at_least_one=True, copy=True, wait=True)
        assert isinstance(span, Span)
        if not span.size:
            return records
        at = span.start
        while span.end - at >= HEADER_BYTES and at + (header := read_header(span.data, at)).size <= span.end:
            is_aborted = any(header.base_offset in each for each in aborted.get(header.producer_id, ()))
            if not header.is_control and not is_aborted:
                records += [
                    Record(where, r.offset, r.timestamp, r.key, r.value, r.headers)
                    for r in read_records(span.data, at)
                    if r.offset >= offset
                ]
            at, offset = at + header.size, header.last_offset + 1
