"""One client cannot take more than its share, or disturb another."""

import socket
import sys
from contextlib import ExitStack, suppress
from random import Random

import pytest

from klamm.errors import InvalidRequest
from klamm.protocol.messages import describe_configs, describe_producers, fetch, metadata, produce
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, fetch_request, produce_request


@pytest.fixture
def wire(broker, topic_name):
    with Wire(broker.address) as wire:
        wire.create_topic(topic_name)
        yield wire


def test_a_client_that_does_not_read_is_not_served_further_and_loses_nothing(broker, wire, topic_name):
    wire.produce(topic_name, batch_of(bytes(1_000_000)))
    with Wire(broker.address) as deaf:
        # Far more than the kernel's buffers hold.
        for _ in range(100):
            deaf.send(fetch.API, 12, fetch_request(topic_name, 0, partition_max_bytes=1))
        deaf.send(produce.API, 12, produce_request(topic_name, batch_of(b"behind the fetches")))
        assert [wire.produce(topic_name, batch_of(b"other")).base_offset for _ in range(20)] == [
            *range(1, 21)
        ]

        assert all(deaf.receive().responses[0].partitions[0].records.size > 1_000_000 for _ in range(100))
        assert deaf.receive().responses[0].partition_responses[0].base_offset == 21


def test_a_client_that_only_sends_is_made_to_wait(broker, wire, topic_name):
    with Wire(broker.address) as deaf:
        request = deaf.frame(metadata.API, 12, metadata.MetadataRequest([], False))
        deaf.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            deaf.socket.sendall(request * (50_000_000 // len(request)))
        assert wire.produce(topic_name, batch_of(b"v")).error_code == 0


def test_a_request_that_is_never_finished_appends_nothing_and_holds_nobody_up(broker, wire, topic_name):
    with Wire(broker.address) as slow:
        slow.socket.sendall(slow.frame(produce.API, 12, produce_request(topic_name, batch_of(b"half")))[:-1])
        assert wire.produce(topic_name, batch_of(b"whole")).base_offset == 0
    assert wire.values(topic_name) == [b"whole"]


def test_damaged_requests_never_store_a_damaged_record_or_disturb_another_client(broker, wire, topic_name):
    random = Random(1)
    sound = wire.frame(produce.API, 12, produce_request(topic_name, batch_of(b"sound")), expect_answer=False)
    for _ in range(500):
        damaged = bytearray(sound)
        # The API's key and version stay, or it might become a request to delete something.
        for _ in range(random.randint(1, 3)):
            damaged[random.randrange(8, len(damaged))] = random.choice([0, 0xFF, 0x80, random.randrange(256)])
        with socket.create_connection(broker.address, 30) as connection, suppress(ConnectionError):
            connection.sendall(damaged)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    assert wire.produce(topic_name, batch_of(b"sound")).error_code == 0
    assert set(wire.values(topic_name)) == {b"sound"}


def test_the_broker_caps_a_whole_fetch_response_whatever_the_client_allows(new_broker):
    with Wire(new_broker(config={"fetch.max.bytes": 10_000}).address) as wire:
        wire.create_topic("t", 30)
        for index in range(30):
            wire.produce("t", batch_of(bytes(1000)), index)
        wanted = [fetch.FetchPartition(index, partition_max_bytes=10**6) for index in range(30)]
        request = fetch.FetchRequest(max_bytes=2**31 - 1, topics=[fetch.FetchTopic("t", partitions=wanted)])
        sizes = [data.records.size for data in wire.call(fetch.API, 12, request).responses[0].partitions]
        assert 9000 < sum(sizes) <= 10_000


def test_with_the_session_cache_full_a_fetch_is_served_without_a_session(new_broker):
    with Wire(new_broker(config={"max.incremental.fetch.session.cache.slots": 2}).address) as wire:
        wire.create_topic("t")
        wire.produce("t", batch_of(b"v"))
        answers = [wire.call(fetch.API, 12, fetch_request("t", 0, session_epoch=0)) for _ in range(3)]
        assert [answer.session_id != 0 for answer in answers] == [True, True, False]
        assert answers[2].responses[0].partitions[0].records.size > 0


def test_an_idle_connection_is_closed_but_not_one_that_waits_for_us(new_broker):
    broker = new_broker(config={"connections.max.idle.ms": 1000})
    with Wire(broker.address) as waiting:
        waiting.create_topic("t")
        waiting.send(fetch.API, 12, fetch_request("t", 0, max_wait_ms=60_000, min_bytes=1))
        with Wire(broker.address) as idle:
            assert idle.is_closed_by_broker()
        with Wire(broker.address) as producer:
            producer.produce("t", batch_of(b"v"))
        assert waiting.receive().responses[0].partitions[0].records.size > 0


def test_connections_cannot_take_the_descriptors_that_partitions_need(new_broker):
    broker = new_broker(program=("sh", "-c", 'ulimit -n 64; exec "$0" -m klamm "$@"', sys.executable))
    with Wire(broker.address) as wire:
        wire.create_topic("t")
        wire.produce("t", batch_of(b"v"))
        with ExitStack() as crowd:
            for _ in range(80):
                crowd.enter_context(Wire(broker.address))
            wait_until(lambda: "(ulimit -n)" in broker.log)
            wire.create_topic("new")
            for topic in ("t", "new"):
                assert wire.produce(topic, batch_of(b"v")).error_code == 0
        assert wire.values("t") == [b"v", b"v"]


def test_naming_a_resource_or_a_partition_again_does_not_make_the_answer_grow(wire, topic_name):
    names = [*[(2, topic_name)] * 3, (4, "1"), (4, "01"), (4, "001"), (4, "")]
    resources = [describe_configs.DescribeConfigsResource(*name, None) for name in names]
    results = wire.call(describe_configs.API, 4, describe_configs.DescribeConfigsRequest(resources)).results
    assert [result.error_code for result in results] == [0, 0, InvalidRequest.code] * 2 + [0]

    topics = [describe_producers.TopicRequest(topic_name, [0, 0])] * 2
    response = wire.call(describe_producers.API, 0, describe_producers.DescribeProducersRequest(topics))
    assert [len(topic.partitions) for topic in response.topics] == [1]


def test_a_long_name_is_not_repeated_in_the_error_of_each_partition(wire):
    name = "\0" * 30_000
    assert len(wire.produce(name, batch_of(b"v")).error_message) < 400
    request = describe_producers.DescribeProducersRequest([describe_producers.TopicRequest(name, [0])])
    assert len(wire.call(describe_producers.API, 0, request).topics[0].partitions[0].error_message) < 400
