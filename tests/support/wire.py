"""A blocking client that sends exactly the requests it is given, good or bad."""

import socket
import time

from klamm.protocol.codec import Reader
from klamm.protocol.frames import exchange_for
from klamm.protocol.messages import create_topics, fetch, list_offsets, metadata, produce
from klamm.protocol.payload import Span
from klamm.records.build import build_batch
from klamm.records.header import HEADER_BYTES, read_header
from klamm.records.read import Record, read_records
from tests.support.waiting import wait_until


class Wire:
    def __init__(self, address, client_id="wire", timeout=30):
        self.socket = socket.create_connection(tuple(address), timeout=timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client_id = client_id
        self._correlation_id = 0
        self._waiting = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def frame(self, api, version, request, *, expect_answer=True):
        """The bytes of a request, for a test that sends them in its own way."""
        exchange = exchange_for(api, version)
        self._correlation_id += 1
        if expect_answer:
            self._waiting.append((exchange, self._correlation_id))
        return b"".join(exchange.write_request(request, self._correlation_id, self.client_id))

    def send(self, api, version, request, *, expect_answer=True):
        self.socket.sendall(self.frame(api, version, request, expect_answer=expect_answer))

    def receive(self):
        """The answer to the oldest request. Raises ConnectionError if the broker has closed."""
        frame = self.receive_frame()
        exchange, correlation_id = self._waiting.pop(0)
        reader = Reader(frame, 0, len(frame))
        assert reader.int32() == correlation_id
        response = exchange.read_response(reader)
        assert reader.at == len(frame)
        return response

    def call(self, api, version, request):
        self.send(api, version, request)
        return self.receive()

    def receive_frame(self):
        return self._receive_exactly(int.from_bytes(self._receive_exactly(4)))

    def is_closed_by_broker(self):
        """Wait for the broker's next move: True if it closes, False if it sends something."""
        try:
            return self.socket.recv(1, socket.MSG_PEEK) == b""
        except ConnectionResetError:
            return True

    def _receive_exactly(self, size):
        data = bytearray()
        while len(data) < size:
            piece = self.socket.recv(size - len(data))
            if not piece:
                raise ConnectionError("The broker closed the connection.")
            data += piece
        return bytes(data)

    # Short forms of the usual requests

    def create_topic(self, name, partitions=1, config=None):
        """Create a topic on a lone broker, wait until it is served, and return its id."""
        configs = [
            create_topics.CreatableTopicConfig(key, str(value)) for key, value in (config or {}).items()
        ]
        request = create_topics.CreateTopicsRequest(
            [create_topics.CreatableTopic(name, partitions, 1, [], configs)]
        )
        (created,) = self.call(create_topics.API, 7, request).topics
        assert created.error_code == 0, created.error_message
        wait_until(
            lambda: all(self.list_offset(name, -1, index).error_code == 0 for index in range(partitions))
        )
        return created.topic_id

    def describe(self, topic):
        request = metadata.MetadataRequest([metadata.MetadataRequestTopic(name=topic)], False)
        return self.call(metadata.API, 12, request).topics[0]

    def produce(self, topic, records, partition=0, *, acks=-1, version=12):
        response = self.call(produce.API, version, produce_request(topic, records, partition, acks=acks))
        return response.responses[0].partition_responses[0]

    def fetch(self, topic, offset, partition=0, *, version=12, **options):
        response = self.call(fetch.API, version, fetch_request(topic, offset, partition, **options))
        return response.responses[0].partitions[0]

    def list_offset(self, topic, timestamp, partition=0, *, version=11, epoch=-1):
        wanted = list_offsets.ListOffsetsPartition(partition, epoch, timestamp)
        request = list_offsets.ListOffsetsRequest(
            -1, 0, [list_offsets.ListOffsetsTopic(topic, [wanted])], 30_000
        )
        return self.call(list_offsets.API, version, request).topics[0].partitions[0]

    def values(self, topic, partition=0):
        """The value of every record that a consumer would read."""
        offset, values = self.list_offset(topic, -2, partition).offset, []
        while True:
            data = self.fetch(topic, offset, partition)
            assert data.error_code == 0
            records = [record for record in records_in(data.records) if record.offset >= offset]
            if not records:
                return values
            values += [record.value for record in records]
            offset = records[-1].offset + 1


def named(topic):
    """A topic's name and id as requests hold them, from either."""
    return (topic, bytes(16)) if isinstance(topic, str) else ("", topic)


def produce_request(topic, records, partition=0, *, acks=-1, timeout_ms=30_000):
    data = produce.PartitionProduceData(partition, None if records is None else Span(records))
    return produce.ProduceRequest(None, acks, timeout_ms, [produce.TopicProduceData(*named(topic), [data])])


def fetch_request(
    topic, offset, partition=0, *, partition_max_bytes=1 << 20, epoch=-1, last_epoch=-1, **fields
):
    wanted = fetch.FetchPartition(partition, epoch, offset, last_epoch, -1, partition_max_bytes)
    return fetch.FetchRequest(topics=[fetch.FetchTopic(*named(topic), [wanted])], **fields)


def now_ms():
    return time.time_ns() // 1_000_000


def batch_of(*values, key=None, timestamp=None, **options):
    timestamp = now_ms() if timestamp is None else timestamp
    return build_batch([Record(key, value, timestamp) for value in values], **options)


def batches_in(span):
    """The header and position of each whole batch."""
    at = span.start
    while span.end - at >= HEADER_BYTES and (header := read_header(span.data, at)).size <= span.end - at:
        yield header, at
        at += header.size


def records_in(span):
    return [record for _, at in batches_in(span) for record in read_records(span.data, at)]
