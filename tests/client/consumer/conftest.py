"""`server` is Klamm and then Kafka. `new_consumer` makes consumers of it that are closed after the test."""

from contextlib import ExitStack

import pytest

import klamm
from klamm.testing import Cluster
from tests.client.consumer.reading import QUICK
from tests.support.topics import create_topic


@pytest.fixture(params=["broker", "kafka"])
def server(request):
    server = request.getfixturevalue(request.param)
    yield server
    if hasattr(server, "check_log"):
        server.check_log()


@pytest.fixture
def cluster():
    """One broker of the test's own, with faults. It has the topic "t", of one partition."""
    with Cluster(
        config={"group.consumer.heartbeat.interval.ms": 100, "group.consumer.min.heartbeat.interval.ms": 100}
    ) as cluster:
        cluster.create_topic("t", partitions=1)
        yield cluster
        assert cluster.unfired_faults() == []


@pytest.fixture
def topic(server, topic_name):
    return create_topic(server, topic_name)


@pytest.fixture
def new_consumer():
    """`new_consumer(server, **options)`. Ask for it after the server, so that its consumers close first."""
    with ExitStack() as stack:

        def new(server, **options):
            is_classic = options.get("group_protocol", "classic") == "classic"
            defaults = QUICK | ({"heartbeat_interval_ms": 100} if is_classic else {})
            consumer = klamm.Consumer(server.bootstrap_servers, **defaults | options)
            stack.callback(consumer.close, 5)
            return consumer

        yield new


@pytest.fixture(params=["classic", "consumer"])
def protocol(request):
    return request.param
