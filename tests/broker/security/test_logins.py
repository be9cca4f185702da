"""The steps of a login on the wire, right and wrong. Those that take `secured` run on Kafka too."""

import ssl
import struct

import pytest

from klamm.errors import IllegalSaslState, SaslAuthenticationFailed, UnsupportedSaslMechanism
from klamm.protocol.messages import produce
from tests.broker.security.wires import authenticate, brokers, connect, is_super_user, log_in, shake
from tests.support.process import LOOPBACK
from tests.support.secured import PASSWORDS, PROTOCOLS, SCRAM_MODULE, Secured
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, produce_request


@pytest.fixture(params=["klamm", "kafka"])
def secured(request):
    return request.getfixturevalue(f"secured_{request.param}")


@pytest.mark.parametrize("listener", PROTOCOLS)
def test_a_client_is_sent_to_the_listener_that_it_came_in_by(secured, listener):
    with connect(secured, listener, secured.certificates.client) as wire:
        if listener.startswith("SASL"):
            assert log_in(wire, "PLAIN", "ann", PASSWORDS["ann"]).error_code == 0
        assert [broker.port for broker in brokers(wire)] == [secured.ports[listener]]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_certificates_subject_is_the_principal(secured, version):
    with connect(secured, "SSL", secured.certificates.client, version) as wire:
        assert is_super_user(wire)
    with connect(secured, "SSL", secured.certificates.ann, version) as wire:
        assert not is_super_user(wire)


def test_beside_sasl_the_login_is_the_principal_and_not_the_certificate(secured):
    for user in ("admin", "ann"):
        with connect(secured, "SASL_SSL", secured.certificates.client) as wire:
            log_in(wire, "PLAIN", user, PASSWORDS[user])
            assert is_super_user(wire) == (user == "admin")


@pytest.mark.parametrize(
    ("identity", "reason"),
    [(None, "did not return a certificate"), ("expired", "has expired"), ("stranger", "is not accepted")],
)
def test_a_missing_expired_or_foreign_certificate_is_refused_and_logged(secured_klamm, identity, reason):
    wire = connect(secured_klamm, "SSL", identity and getattr(secured_klamm.certificates, identity))
    with wire, pytest.raises((ssl.SSLError, ConnectionError)):
        brokers(wire)
    wait_until(lambda: reason in secured_klamm.server.log)


def test_nothing_is_served_before_a_login_or_in_the_middle_of_one(secured_klamm):
    with connect(secured_klamm, "SASL_PLAINTEXT") as wire, pytest.raises(ConnectionError):
        brokers(wire)
    with connect(secured_klamm, "SASL_PLAINTEXT") as wire:
        shake(wire, "PLAIN")
        with pytest.raises(ConnectionError):
            brokers(wire)


def test_an_unknown_mechanism_is_answered_with_those_that_are_enabled(secured):
    with connect(secured, "SASL_PLAINTEXT") as wire:
        answer = shake(wire, "GSSAPI")
        assert answer.error_code == UnsupportedSaslMechanism.code
        assert sorted(answer.mechanisms) == ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
        assert wire.is_closed_by_broker()


@pytest.mark.parametrize(
    "message", [b"\0ann\0wrong", b"\0nobody\0wrong", b"\0nobody\0", b"admin\0ann\0ann-secret", b"ann", b""]
)
def test_a_bad_plain_message_fails_and_closes(secured, message):
    with connect(secured, "SASL_PLAINTEXT") as wire:
        shake(wire, "PLAIN")
        assert authenticate(wire, message).error_code == SaslAuthenticationFailed.code
        assert wire.is_closed_by_broker()


def test_a_request_sent_behind_a_failing_login_is_not_applied(secured_klamm, topic_name):
    with connect(secured_klamm, "PLAINTEXT") as owner, connect(secured_klamm, "SASL_PLAINTEXT") as wire:
        owner.create_topic(topic_name)
        assert log_in(wire, "PLAIN", "admin", PASSWORDS["admin"]).error_code == 0
        shake(wire, "PLAIN", version=0)
        wrong = b"\0admin\0wrong"
        behind = wire.frame(produce.API, 12, produce_request(topic_name, batch_of(b"x")))
        wire.socket.sendall(struct.pack(">i", len(wrong)) + wrong + behind)
        assert wire.is_closed_by_broker()
        assert owner.values(topic_name) == []


def test_after_the_first_version_of_the_handshake_messages_come_bare(secured):
    with connect(secured, "SASL_PLAINTEXT") as wire:
        assert shake(wire, "PLAIN", version=0).error_code == 0
        message = b"\0admin\0admin-secret"
        wire.socket.sendall(struct.pack(">i", len(message)) + message)
        assert wire.receive_frame() == b""
        assert is_super_user(wire)


def test_a_login_message_outside_a_login_is_an_illegal_state(secured):
    with connect(secured, "SASL_PLAINTEXT") as wire:
        log_in(wire, "PLAIN", "ann", PASSWORDS["ann"])
        assert authenticate(wire, b"\0admin\0admin-secret").error_code == IllegalSaslState.code
        assert not is_super_user(wire)
    with connect(secured, "PLAINTEXT") as wire:
        assert shake(wire, "PLAIN").error_code == IllegalSaslState.code


def test_a_request_is_small_before_the_login_and_may_be_large_after_it(secured, topic_name):
    with connect(secured, "SASL_SSL") as wire:
        wire.socket.sendall(struct.pack(">i", 512 * 1024 + 1))
        with pytest.raises((ConnectionError, ssl.SSLError)):
            wire.receive_frame()
    with connect(secured, "SASL_SSL") as wire:
        log_in(wire, "PLAIN", "admin", PASSWORDS["admin"])
        wire.create_topic(topic_name)
        value = bytes(range(256)) * 4000
        for _ in range(3):
            assert wire.produce(topic_name, batch_of(value)).error_code == 0
        assert wire.values(topic_name) == [value] * 3


def test_logins_expire_and_the_first_scram_user_comes_from_the_settings(certificates, tmp_path):
    secured = Secured(certificates)
    prefix = "listener.name.sasl_plaintext"
    first_user = f'{SCRAM_MODULE} required username="admin" password="m²";'
    config = {
        f"{prefix}.scram-sha-512.sasl.jaas.config": first_user,
        f"{prefix}.plain.connections.max.reauth.ms": 1,
        "connections.max.authentication.ms": 2000,
    }
    with secured.klamm(tmp_path, config) as server:
        silent = [Wire((LOOPBACK, secured.ports[name])) for name in ("SSL", "SASL_PLAINTEXT")]
        with connect(secured, "SASL_PLAINTEXT") as wire:
            assert log_in(wire, "SCRAM-SHA-512", "admin", "m²").session_lifetime_ms == 0
            for each in silent:
                with each:
                    assert each.is_closed_by_broker()
            assert is_super_user(wire)
        with connect(secured, "SASL_PLAINTEXT") as wire:
            assert log_in(wire, "PLAIN", "ann", PASSWORDS["ann"]).session_lifetime_ms == 1
            with pytest.raises(ConnectionError):
                wait_until(lambda: not brokers(wire))
        with connect(secured, "SASL_PLAINTEXT") as wire:
            assert log_in(wire, "SCRAM-SHA-512", "admin", "guessed").error_code
            assert wire.is_closed_by_broker()
        wait_until(lambda: "(as 'admin')" in server.log)
        assert not any(secret in server.log for secret in ("guessed", "m²", *PASSWORDS.values()))
