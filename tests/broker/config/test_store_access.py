"""The settings for TLS and logins to a store."""

import pickle
import re
from pathlib import Path

import pytest

from klamm.broker.config.store_access import STORE_KEYS, Login, StoreAccess
from tests.broker.config.test_loading import loaded, refusal
from tests.support.secured import KEY_PASSWORD

ZOOKEEPER = "zookeeper://a"
TLS = "zookeeper.ssl.client.enable=true"


def test_the_settings_survive_pickling_and_no_secret_is_in_their_repr(certificates):
    config = loaded(
        TLS,
        "zookeeper.clientCnxnSocket=org.apache.zookeeper.ClientCnxnSocketNetty",
        f"zookeeper.ssl.keystore.location={certificates.client.keystore}",
        f"zookeeper.ssl.keystore.password={KEY_PASSWORD}",
        "zookeeper.username=ann",
        "zookeeper.password=secret",
        store=ZOOKEEPER,
    )
    assert (config.store_access.login, config.store_access.sets_acl) == (Login("ann", "secret"), True)
    assert pickle.loads(pickle.dumps(config)) == config
    assert "secret" not in repr(config).replace(certificates.client.keystore, "")


@pytest.mark.parametrize(
    ("store", "settings", "expected"),
    [
        (None, ["etcd.password=secret"], "the store is not etcd"),
        ("etcd://a", [TLS], "the store is not zookeeper"),
        ("etcd://a", ["etcd.password=secret"], "both etcd.username and etcd.password"),
        ("etcd://a", ["etcd.username=ann:secret", "etcd.password=secret"], "no colon"),
        ("etcd://a", ["etcd.username=ann", "etcd.password=\udcffsecret"], "printable"),
        ("etcd://a", ["etcd.pasword=secret"], "Did you mean etcd.password"),
        ("etcd://a", ["etcd.ssl.truststore.location=ca.pem"], "without etcd.ssl.client.enable=true"),
        ("etcd://a/x?password=secret", [], "etcd.password"),
        ("etcd://ann:secret@a", [], "etcd.password"),
        (ZOOKEEPER, ["zookeeper.set.acl=true"], "zookeeper.username"),
        (ZOOKEEPER, ["zookeeper.ssl.client.enable=yes"], "true or false"),
        (ZOOKEEPER, [TLS, "zookeeper.ssl.truststore.location=missing.pem"], "Cannot read 'missing.pem'"),
        (ZOOKEEPER, [TLS, "zookeeper.ssl.keystore.location=ours.jks"], "keytool -importkeystore"),
        (ZOOKEEPER, [TLS, "zookeeper.ssl.endpoint.identification.algorithm=none"], "must be HTTPS"),
        (ZOOKEEPER, [TLS, "zookeeper.ssl.crl.enable=true"], "zookeeper.ssl.crl.enable"),
    ],
)
def test_what_would_not_protect_as_it_seems_to_is_refused(store, settings, expected):
    message = refusal(*settings, store=store)
    assert expected in message
    assert "secret" not in message


def test_switches_that_are_off_suit_any_store():
    off = ("zookeeper.set.acl=false", "zookeeper.ssl.client.enable=false")
    assert [loaded(*off, store=store).store_access for store in (None, "etcd://a", ZOOKEEPER)] == [
        StoreAccess()
    ] * 3


def test_a_password_without_tls_is_warned_of(caplog):
    loaded("etcd.username=ann", "etcd.password=secret", store="etcd://a")
    assert "etcd.password is sent unencrypted" in caplog.text
    assert "secret" not in caplog.text


def test_every_key_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "stores.md").read_text()
    rows = [line.split("|")[1] for line in page.splitlines() if re.match(r"\| `(etcd|zookeeper)\.", line)]
    assert set(re.findall(r"`(.*?)`", "".join(rows))) == set(STORE_KEYS)
