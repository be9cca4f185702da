import pytest

import klamm
from klamm.net.address import Address
from klamm.testing import Cluster
from tests.support.wire import Wire


@pytest.fixture
def lone():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def three():
    with Cluster(brokers=3) as cluster:
        yield cluster


@pytest.fixture
def wire(lone):
    with connect(lone) as wire:
        yield wire


@pytest.fixture
def admin(lone):
    with klamm.Admin(lone.bootstrap_servers, retry_backoff_ms=5) as admin:
        yield admin


def connect(cluster, node_id=1):
    return Wire(Address.parse(cluster.bootstrap_servers.split(",")[node_id - 1]))


def values(cluster, topic="orders"):
    return [record.value for record in cluster.records(topic)]
