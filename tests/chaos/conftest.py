"""Every chaos test runs on each kind of store."""

import pytest

from tests.chaos.traffic import Traffic
from tests.support.clusters import ExternalCluster, SupervisedCluster
from tests.support.stores import EtcdCluster, ZooKeeperEnsemble

STORES = {"embedded": None, "etcd": EtcdCluster, "zookeeper": ZooKeeperEnsemble}
CONFIG = {
    "broker.session.timeout.ms": 2000,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "log.cleaner.backoff.ms": 500,
    "group.min.session.timeout.ms": 1000,
}


@pytest.fixture(scope="session", params=STORES)
def store(request, tmp_path_factory):
    if STORES[request.param] is None:
        yield None
    else:
        with STORES[request.param](tmp_path_factory.mktemp(request.param)) as servers:
            yield servers


@pytest.fixture
def cluster(store, tmp_path):
    """Three brokers."""
    directory = tmp_path / "cluster"
    if store is None:
        cluster = SupervisedCluster(directory, config=CONFIG)
    else:
        cluster = ExternalCluster(directory, store, config=CONFIG)
    with cluster:
        cluster.wait_until_whole()
        yield cluster


@pytest.fixture
def traffic(cluster):
    with Traffic(cluster) as traffic:
        traffic.wait_for_progress()
        yield traffic
