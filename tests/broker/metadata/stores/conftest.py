import pytest

from tests.broker.metadata.stores.rig import EmbeddedRig, ExternalRig, ServedRig
from tests.support.stores import EtcdCluster, ZooKeeperEnsemble


@pytest.fixture(scope="package")
def etcd(tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def zookeeper(tmp_path_factory):
    with ZooKeeperEnsemble(tmp_path_factory.mktemp("zookeeper")) as ensemble:
        yield ensemble


@pytest.fixture
def new_rig(request, tmp_path):
    def new(kind):
        if kind in ("etcd", "zookeeper"):
            return ExternalRig(request.getfixturevalue(kind))
        return {"embedded": EmbeddedRig, "served": ServedRig}[kind](tmp_path)

    return new
