import socket

import pytest

from klamm.testing import Cluster
from tests.support.topics import create_topic


@pytest.fixture(params=["broker", "kafka"])
def server(request):
    """Klamm, and then Apache Kafka."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def topic(server, topic_name):
    return create_topic(server, topic_name, partitions=3)


@pytest.fixture
def cluster():
    """One Klamm with faults to switch on, and the topic "orders" of one partition."""
    with Cluster() as cluster:
        cluster.create_topic("orders", partitions=1)
        yield cluster
        assert cluster.unfired_faults() == []


@pytest.fixture
def dead_address():
    """A port that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"
