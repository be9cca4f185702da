"""Our clients under each protocol and mechanism, and what they say when they cannot get in."""

import asyncio
import logging
import re
import ssl
import time
import traceback
from pathlib import Path

import pytest

import klamm
from klamm import errors
from tests.support.logins import PASSWORD, login
from tests.support.secured import KEY_PASSWORD, PASSWORDS, PLAIN_MODULE, SESSION_MS, Secured
from tests.support.waiting import wait_until

WAYS = [
    ("SSL", None),
    ("SASL_PLAINTEXT", "PLAIN"),
    ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
    ("SASL_SSL", "PLAIN"),
    ("SASL_SSL", "SCRAM-SHA-256"),
    ("SASL_SSL", "SCRAM-SHA-512"),
]
# Many TLS records, and more than a socket holds.
LARGE = bytes(range(256)) * 3500


@pytest.fixture
def owner(root, topic, user):
    """A SCRAM user who may use the topic, and the group of the same name."""
    root.create_acls([klamm.Acl(f"User:{user}", "all", kind, topic) for kind in ("topic", "group")])
    return user


def values(consumer, count):
    found = []
    wait_until(lambda: found.extend(r.value for r in consumer.poll()) or len(found) >= count, "the records")
    return found


@pytest.mark.parametrize(("protocol", "mechanism"), WAYS)
def test_records_go_there_and_back(secured, topic, owner, protocol, mechanism):
    options = login(secured, protocol, mechanism, "admin" if mechanism == "PLAIN" else owner)
    sent = [b"small", LARGE, LARGE, b"last"]
    with klamm.Producer(**options) as producer:
        for value in sent:
            producer.send(topic, value)
    with klamm.Consumer(**options, group_id=topic, auto_offset_reset="earliest") as consumer:
        consumer.subscribe([topic])
        assert values(consumer, len(sent)) == sent
    with klamm.Admin(**options) as admin:
        assert [each.offset for each in admin.list_group_offsets(topic).values()] == [len(sent)]


def test_the_pool_and_the_async_clients_take_the_same_options(secured, topic):
    options = login(secured, "SASL_SSL", "PLAIN")
    with klamm.ProducerPool(size=2, **options) as pool:
        pool.send(topic, b"pooled")

    async def use():
        async with (
            klamm.AsyncProducer(**options, transactional_id=topic) as producer,
            klamm.AsyncConsumer(**options, auto_offset_reset="earliest") as consumer,
            klamm.AsyncAdmin(**options) as admin,
        ):
            async with producer.transaction():
                await producer.send(topic, b"awaited")
            assert topic in await admin.list_topics()
            consumer.assign([klamm.TopicPartition(topic, 0)])
            records = aiter(consumer)
            return [(await anext(records)).value for _ in range(2)]

    assert asyncio.run(use()) == [b"pooled", b"awaited"]


def configs(certificates):
    """Each way to spell mutual TLS."""
    client = certificates.client
    ca, certificate, key = (Path(p).read_text() for p in (certificates.ca, client.certificate, client.key))
    pem = {"ssl.keystore.type": "PEM", "ssl.truststore.type": "PEM"}
    yield "java", pem | {"ssl.truststore.location": certificates.ca, "ssl.keystore.location": client.keystore}
    # As a properties file leaves them, on one line.
    yield (
        "java",
        pem
        | {
            "ssl.truststore.certificates": ca.replace("\n", " "),
            "ssl.keystore.certificate.chain": certificate.replace("\n", ""),
            "ssl.keystore.key": Path(client.encrypted_key).read_text().replace("\n", " "),
            "ssl.key.password": KEY_PASSWORD,
        },
    )
    yield (
        "librdkafka",
        {
            "ssl.ca.location": certificates.ca,
            "ssl.certificate.location": client.certificate,
            "ssl.key.location": client.encrypted_key,
            "ssl.key.password": KEY_PASSWORD,
        },
    )
    yield "librdkafka", {"ssl.ca.pem": ca, "ssl.certificate.pem": certificate, "ssl.key.pem": key}


def test_certificates_come_from_files_or_text_in_either_dialect(secured, topic):
    for dialect, config in configs(secured.certificates):
        config |= {"bootstrap.servers": f"SSL://{secured.servers('SSL')}", "security.protocol": "ssl"}
        with klamm.Admin.from_config(config, dialect) as admin:
            assert topic in admin.list_topics()


def test_a_jaas_line_and_a_context_of_ones_own(secured, topic):
    config = {
        "bootstrap.servers": secured.servers("SASL_SSL"),
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": f"{PLAIN_MODULE} required username='admin' password=\"{PASSWORDS['admin']}\";",
    }
    context = ssl.create_default_context(cafile=secured.certificates.ca)
    with klamm.Producer.from_config(config, ssl_context=context) as producer:
        assert producer.send(topic, b"in").result().offset == 0


def test_a_login_is_renewed_on_the_connection_that_it_was_made_on(secured_kafka, topic_name):
    with klamm.Admin(secured_kafka.servers("PLAINTEXT")) as root:
        keep_sending_across_sessions(secured_kafka, root, topic_name)


def test_a_login_is_renewed_by_klamm_too(certificates, tmp_path, topic_name):
    secured = Secured(certificates)
    with (
        secured.klamm(tmp_path, {"connections.max.reauth.ms": SESSION_MS}),
        klamm.Admin(secured.servers("PLAINTEXT")) as root,
    ):
        keep_sending_across_sessions(secured, root, topic_name)


def keep_sending_across_sessions(secured, root, name):
    root.create_topic(name)
    root.set_user_password(name, PASSWORD)
    root.create_acls([klamm.Acl(f"User:{name}", "write", "topic", name)])
    options = login(secured, "SASL_SSL", "SCRAM-SHA-512", name)
    with klamm.Producer(**options, retries=0, linger_ms=20) as producer:

        def failure():
            try:
                producer.send(name, b"more").result()
            except errors.DeliveryFailed as error:
                return error.cause
            return None

        # Without retries, each session that ran out would fail a record. So may a machine that stalls.
        def outlasts_a_session():
            end = time.monotonic() + 1.3 * SESSION_MS / 1000
            while failure() is None:
                if time.monotonic() > end:
                    return True
            return False

        assert failure() is None
        wait_until(outlasts_a_session, "a connection to outlast its session")
        root.set_user_password(name, "another")
        wait_until(lambda: isinstance(failure(), errors.SaslAuthenticationFailed), "the old password to fail")


def refusal(options, kind, caplog):
    """Returns the error's text. With time-outs of an hour, only a refusal can end these calls."""
    hour = 3_600_000
    with caplog.at_level(logging.DEBUG):
        with klamm.Admin(**options, default_api_timeout_ms=hour) as admin, pytest.raises(kind) as raised:
            admin.list_topics()
        with klamm.Consumer(**options, group_id="g", default_api_timeout_ms=hour) as consumer:
            consumer.subscribe(["t"])
            with pytest.raises(kind):
                consumer.poll(timeout=None)
        with klamm.Producer(**options, delivery_timeout_ms=hour) as producer:
            with pytest.raises(errors.DeliveryFailed) as failed:
                producer.send("t", b"refused").result()
            assert isinstance(failed.value.cause, kind)
            assert not failed.value.maybe_written
        with (
            klamm.Producer(**options, transactional_id="t", max_block_ms=hour) as producer,
            pytest.raises(kind),
        ):
            producer.init_transactions()
    shown = caplog.text + "".join(traceback.format_exception(raised.value))
    assert options.get("sasl_plain_password", "no password") not in shown
    return str(raised.value)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_a_wrong_password_is_named_at_once(secured, user, mechanism, caplog):
    name = "ann" if mechanism == "PLAIN" else user
    options = login(secured, "SASL_PLAINTEXT", mechanism, name, "not-this-one")
    text = refusal(options, errors.SaslAuthenticationFailed, caplog)
    assert f"as {name!r} by {mechanism}. Check the user name and password." in text


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        ("PLAINTEXT", "SSL", "uses TLS, but the security protocol is PLAINTEXT"),
        ("SASL_PLAINTEXT", "SASL_SSL", "uses TLS, .* Set it to SASL_SSL"),
        ("SSL", "PLAINTEXT", "does not use TLS"),
        ("SASL_SSL", "SASL_PLAINTEXT", "does not use TLS"),
        ("PLAINTEXT", "SASL_PLAINTEXT", "demands a login, .* Set it to SASL_PLAINTEXT, .*SCRAM-SHA-512"),
        ("SSL", "SASL_SSL", "demands a login, .* Set it to SASL_SSL"),
        ("SASL_PLAINTEXT", "PLAINTEXT", "does not use SASL, .* Set it to PLAINTEXT"),
    ],
)
def test_a_wrong_protocol_is_named_at_once(secured, ours, theirs, reason, caplog):
    options = login(secured, ours, "PLAIN") | {"bootstrap_servers": secured.servers(theirs)}
    assert re.search(reason, refusal(options, errors.WrongSecurityProtocol, caplog))


def test_a_broker_that_no_trusted_ca_vouches_for_is_refused(secured, caplog):
    options = login(secured, "SASL_SSL", "PLAIN")
    for ca in (secured.certificates.other_ca, None):
        text = refusal(options | {"ssl_cafile": ca}, errors.SslAuthenticationFailed, caplog)
        assert "No trusted CA signed it" in text


def test_a_revoked_certificate_is_refused(secured_klamm, caplog):
    options = login(secured_klamm, "SSL") | {"ssl_crlfile": Path(secured_klamm.certificates.revocations)}
    assert "certificate revoked" in refusal(options, errors.SslAuthenticationFailed, caplog)


@pytest.mark.parametrize("name", ["expired", "stranger", None])
def test_a_client_certificate_that_the_broker_refuses_is_named(secured, name, caplog):
    keystore = name and getattr(secured.certificates, name).keystore
    options = login(secured, "SSL") | {"ssl_certfile": keystore, "ssl_keyfile": None}
    text = refusal(options, errors.SslAuthenticationFailed, caplog)
    assert "refused the TLS connection" in text
    assert "client certificate" in text


def test_a_brokers_bad_certificate_or_missing_mechanism_is_named(certificates, tmp_path, caplog):
    secured = Secured(certificates)
    config = {
        "listener.name.ssl.ssl.keystore.location": certificates.expired.keystore,
        "listener.name.sasl_ssl.ssl.keystore.location": certificates.wrong_name.keystore,
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN",
    }
    with secured.klamm(tmp_path, config):
        text = refusal(login(secured, "SSL"), errors.SslAuthenticationFailed, caplog)
        assert "certificate has expired" in text

        options = login(secured, "SASL_SSL", "PLAIN")
        assert "not valid for '127.0.0.1'" in refusal(options, errors.SslAuthenticationFailed, caplog)
        with klamm.Admin(**options, ssl_check_hostname=False) as admin:
            assert admin.list_topics() == []

        options = login(secured, "SASL_PLAINTEXT", "SCRAM-SHA-256")
        assert "It offers PLAIN." in refusal(options, errors.UnsupportedSaslMechanism, caplog)
