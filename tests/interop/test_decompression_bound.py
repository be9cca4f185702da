"""produce.max.decompressed.bytes: what a request has no room for is sent again, and nothing is lost."""

import asyncio

import pytest

from klamm.errors import MessageTooLarge, NotEnoughReplicas
from klamm.protocol.messages import produce
from klamm.protocol.payload import Span
from klamm.records.compression import NONE, ZSTD
from tests.interop.clients.aio import AiokafkaClient
from tests.interop.clients.confluent import ConfluentClient
from tests.interop.clients.java import JavaClient
from tests.interop.clients.kafka_python import KafkaPythonClient
from tests.support.server import KlammServer
from tests.support.topics import create_topic, numbered_records, read_topic
from tests.support.wire import Wire, batch_of

PARTITIONS = 4


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = {"produce.max.decompressed.bytes": 3000}
    with KlammServer(tmp_path_factory.mktemp("bounded"), config=config) as server:
        yield server


def test_each_request_has_an_allowance_of_its_own_which_plain_batches_do_not_use(server, topic_name):
    def codes(*batches):
        data = [produce.PartitionProduceData(index, Span(batch)) for index, batch in enumerate(batches)]
        request = produce.ProduceRequest(
            None, -1, 30_000, [produce.TopicProduceData(topic_name, bytes(16), data)]
        )
        return [
            result.error_code
            for result in wire.call(produce.API, 12, request).responses[0].partition_responses
        ]

    fits, too_large, plain = (
        batch_of(bytes(size), codec=codec) for size, codec in [(2000, ZSTD), (4000, ZSTD), (4000, NONE)]
    )
    with Wire(server.address) as wire:
        wire.create_topic(topic_name, PARTITIONS)
        assert codes(plain, fits, fits, plain) == [0, 0, NotEnoughReplicas.code, 0]
        assert codes(too_large) == [MessageTooLarge.code]
        assert codes(fits) == [0]
        assert [len(wire.values(topic_name, index)) for index in range(PARTITIONS)] == [2, 1, 0, 1]


@pytest.fixture(params=["confluent", "kafka_python", "aiokafka", "java"])
def client(request, server):
    with asyncio.Runner() as runner:
        yield {
            "confluent": lambda: ConfluentClient(server),
            "kafka_python": lambda: KafkaPythonClient(server),
            "aiokafka": lambda: AiokafkaClient(server, runner),
            "java": lambda: JavaClient(server, request.getfixturevalue("java").call),
        }[request.param]()


def test_a_stock_producer_sends_again_what_found_no_room(server, client, topic_name):
    create_topic(server, topic_name, PARTITIONS)
    # Each partition's records take more than half of the allowance.
    records = [record for index in range(PARTITIONS) for record in numbered_records(10, partition=index)]
    client.produce(topic_name, records, acks="all", codec="gzip", idempotent=True)
    assert read_topic(server, topic_name) == records
