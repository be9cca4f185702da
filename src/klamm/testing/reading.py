"""Reads a topic straight from its leaders' logs, so that no fault that was meant for a client is used up."""

from typing import Final, NamedTuple

from klamm.broker.replication.leader import Leader
from klamm.client.types import TopicPartition
from klamm.protocol.payload import Span
from klamm.records.header import HEADER_BYTES, read_header
from klamm.records.read import read_records
from klamm.testing.nodes import Nodes
from klamm.testing.rest import come_to_rest

READ_BYTES: Final = 1024 * 1024


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]

    @property
    def topic_partition(self) -> TopicPartition:
        return TopicPartition(self.topic, self.partition)


async def read_topic(nodes: Nodes, topic: str) -> list[Record]:
    await come_to_rest(nodes)
    records = []
    for index in range(len((await nodes.image()).topic(topic).partitions)):
        records += await _read_partition(await nodes.leader(topic, index))
    return records


async def _read_partition(leader: Leader) -> list[Record]:
    partition, log = leader.partition, leader.partition.log
    offset, end = log.start_offset, log.stable_offset(partition.high_watermark)
    aborted: dict[int, list[range]] = {}
    for ended in log.aborted_between(offset, end, wait=True):
        aborted.setdefault(ended.producer_id, []).append(range(ended.first_offset, ended.marker_offset))
    records: list[Record] = []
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
                    Record(partition.topic, partition.index, r.offset, r.timestamp, r.key, r.value, r.headers)
                    for r in read_records(span.data, at)
                    if r.offset >= offset
                ]
            at, offset = at + header.size, header.last_offset + 1
