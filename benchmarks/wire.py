"""Requests and responses by kio and kafka-python, so that Klamm's codec is not its own judge."""

import io
import random
import socket
import ssl
import struct
import time
from datetime import timedelta

from kafka.record.default_records import DefaultRecordBatchBuilder
from kio.schema.errors import ErrorCode
from kio.schema.fetch.v12 import request as fetch
from kio.schema.metadata.v12 import request as metadata
from kio.schema.produce.v12 import request as produce
from kio.serial import entity_reader, entity_writer

from benchmarks import bare
from tests.support.process import LOOPBACK

TIMEOUT = timedelta(seconds=30)
CORRELATION_ID = 1  # One for all requests, so that the same bytes can be sent again and again.


class WrongAnswer(Exception):
    """A broker refused the work or lost some of it, so its figure would mean nothing."""


def record_batch(value_bytes, batch_bytes=0, *, lz4=False):
    """A batch of as many records as fit uncompressed, and at least one. Half of each value is noise."""
    builder = DefaultRecordBatchBuilder(
        magic=2,
        compression_type=DefaultRecordBatchBuilder.CODEC_LZ4 if lz4 else 0,
        is_transactional=False,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=batch_bytes,
    )
    chance, now, count = random.Random(1), int(time.time() * 1000), 0
    while builder.append(count, now, None, chance.randbytes(value_bytes // 2).ljust(value_bytes, b"x"), []):
        count += 1
    return bytes(builder.build())


def record_count(batch):
    return int.from_bytes(batch[57:61])


def produce_request(topic, batch, partition=0):
    data = produce.PartitionProduceData(index=partition, records=batch)
    topic_data = produce.TopicProduceData(name=topic, partition_data=(data,))
    return produce.ProduceRequest(acks=-1, timeout=TIMEOUT, topic_data=(topic_data,))


def fetch_request(topic, offset, max_bytes, partition=0):
    wanted = fetch.FetchPartition(partition=partition, fetch_offset=offset, partition_max_bytes=max_bytes)
    topics = (fetch.FetchTopic(topic=topic, partitions=(wanted,)),)
    return fetch.FetchRequest(
        max_wait=timedelta(milliseconds=500), min_bytes=1, topics=topics, forgotten_topics_data=()
    )


def metadata_request(topic):
    """It creates the topic, as a producer's does."""
    wanted = metadata.MetadataRequestTopic(topic_id=None, name=topic)
    return metadata.MetadataRequest(topics=(wanted,), include_topic_authorized_operations=False)


def encode(request):
    header = request.__header_schema__(
        request_api_key=request.__api_key__,
        request_api_version=request.__version__,
        correlation_id=CORRELATION_ID,
        client_id="bench",
    )
    body = io.BytesIO()
    for part in header, request:
        entity_writer(type(part))(body, part)
    return body.tell().to_bytes(4) + body.getvalue()


def decode(response_type, frame):
    _header, header_size = entity_reader(response_type.__header_schema__)(frame, 4)
    return entity_reader(response_type)(frame, 4 + header_size)[0]


def check(answer):
    """Return a response, or a part of one, unless it carries an error."""
    if answer.error_code is not ErrorCode.none:
        raise WrongAnswer(f"The broker answered {answer}")
    return answer


class Connection:
    def __init__(self, server, address=None):
        self.socket = socket.create_connection(address or server.address, TIMEOUT.total_seconds())
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Python's own timeout costs a poll before every call; the kernel's is free.
        self.socket.settimeout(None)
        for option in socket.SO_RCVTIMEO, socket.SO_SNDTIMEO:
            self.socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", TIMEOUT.seconds, 0))

    def receive_into(self, buffer):
        if self.socket.recv_into(buffer, 0, socket.MSG_WAITALL) != len(buffer):
            raise WrongAnswer("The broker stopped in the middle of a response")
        return buffer

    def call(self, request):
        """Send a request and return the frame that answers it."""
        self.socket.sendall(encode(request))
        prefix = self.receive_into(bytearray(4))
        return bytes(prefix + self.receive_into(bytearray(int.from_bytes(prefix))))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()


class BareConnection(Connection):
    def __init__(self, server, wish, size):
        super().__init__(server)
        self.socket.sendall(f"{wish} {size}".encode())
        self.receive_into(bytearray(len(bare.ANSWER)))


class TlsConnection(Connection):
    def __init__(self, secured):
        super().__init__(secured.server, (LOOPBACK, secured.ports["SSL"]))
        context = ssl.create_default_context(cafile=secured.certificates.ca)
        self.socket = context.wrap_socket(self.socket, server_hostname=LOOPBACK)
        if self.socket.cipher()[0] != "TLS_AES_256_GCM_SHA384":
            raise WrongAnswer(f"The broker chose {self.socket.cipher()[0]}, so its work would differ")

    def receive_into(self, buffer):
        rest = memoryview(buffer)
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise WrongAnswer("The broker stopped in the middle of a response")
            rest = rest[count:]
        return buffer
