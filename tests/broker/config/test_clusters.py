"""The settings that make a broker one of several."""

import pytest

from klamm.broker.config.store_url import StoreUrl
from tests.broker.config.test_loading import loaded, refusal


@pytest.mark.parametrize(
    ("text", "in_full"),
    [
        ("etcd://a:1,b:2/x/y", "etcd://a:1,b:2/x/y"),
        ("etcd://a", "etcd://a:2379/klamm"),
        ("zookeeper://a, [::1]:7/", "zookeeper://a:2181,[::1]:7/klamm"),
        ("zookeeper://a:1,a:1/x/", "zookeeper://a:1/x"),
    ],
)
def test_a_store_url_has_a_default_port_and_path(text, in_full):
    assert str(StoreUrl.parse(text)) == in_full


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a:1",
        "http://a",
        "etcd://",
        "etcd://a:0",
        "etcd://a:70000",
        "etcd://a,/x",
        "etcd://a/x//y",
        "etcd://a/..",
    ],
)
def test_a_bad_store_url_is_refused(text):
    assert "store" in refusal(store=text)


def test_a_password_in_a_store_url_is_not_repeated():
    assert "secret" not in refusal(store="etcd://ann:secret@a:1/x")


def test_zookeeper_connect_selects_that_store_unless_the_flag_names_another():
    connect = "zookeeper.connect=a:1,b:2/kafka"
    assert str(loaded(connect).store) == "zookeeper://a:1,b:2/kafka"
    assert loaded(connect, store="etcd://c").store.scheme == "etcd"


def test_a_kraft_quorum_is_ignored_once_there_is_a_store():
    assert loaded("controller.quorum.voters=1@a:1,2@b:1", store="etcd://c").store


@pytest.mark.parametrize(
    ("flags", "replicas"), [({}, 1), ({"brokers": 2}, 2), ({"brokers": 5}, 3), ({"store": "etcd://a"}, 3)]
)
def test_the_default_replication_factor_follows_the_kind_of_cluster(flags, replicas):
    config = loaded(**flags)
    assert (config.default_replication_factor, config.offsets_topic_replication_factor) == (
        replicas,
        replicas,
    )
    assert loaded("default.replication.factor=7", **flags).default_replication_factor == 7


def test_settings_that_cannot_hold_together_are_refused():
    assert "--brokers" in refusal(brokers=3, store="etcd://a")
    assert "consecutive ports" in refusal(brokers=3, listen="127.0.0.1:65534")
    assert "replica.lag.time.max.ms" in refusal("replica.lag.time.max.ms=100")
    assert "running broker" in refusal("leader.replication.throttled.rate=5")
