"""Security options that are refused, and secrets that stay unseen. Nothing here connects."""

import ssl
import traceback
from pathlib import Path

import pytest

import klamm
from klamm.client.options import ClientOptions, resolve, translate
from klamm.client.producer.core import Settings
from klamm.client.security import security_for
from klamm.errors import ConfigError
from tests.support.secured import KEY_PASSWORD, PLAIN_MODULE, SCRAM_MODULE

SERVERS = "127.0.0.1:1"
SECRET = "s3cr3T"
LOGIN = {"sasl_mechanism": "PLAIN", "sasl_plain_username": "ann", "sasl_plain_password": SECRET}
SASL = LOGIN | {"security_protocol": "SASL_PLAINTEXT"}
TLS = {"security_protocol": "SSL"}


def check_refused(reason, build, *args, **options):
    with pytest.raises(ConfigError, match=reason) as raised:
        build(*args, **options)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("client", [klamm.Producer, klamm.ProducerPool, klamm.Consumer, klamm.Admin])
def test_a_password_without_sasl_is_refused_when_the_client_is_made(client):
    check_refused("no use for .*sasl_plain_password. Set it to SASL_PLAINTEXT", client, SERVERS, **LOGIN)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (SASL | {"ssl_cafile": "ca.pem"}, "no use for ssl_cafile. Set it to SASL_SSL"),
        ({"ssl_check_hostname": False}, "no use for ssl_check_hostname"),
        (SASL | {"sasl_mechanism": None}, "needs sasl_mechanism"),
        (SASL | {"sasl_mechanism": "GSSAPI"}, "must be 'PLAIN' or"),
        (SASL | {"sasl_plain_password": ""}, "needs sasl_plain_password"),
        (SASL | {"sasl_plain_password": SECRET.encode()}, "must be a string or None, not bytes"),
        (SASL | {"sasl_plain_password": f"{SECRET}\0"}, "without a NUL"),
        (SASL | {"sasl_plain_password": f"{SECRET}\udcff"}, "must be UTF-8"),
        (TLS | {"ssl_cafile": "missing.pem"}, "Cannot read 'missing.pem'"),
        (TLS | {"ssl_cafile": ""}, "ssl_cafile is empty"),
        (TLS | {"ssl_cafile": Path(__file__)}, "no certificate to trust"),
        (TLS | {"ssl_ca_pem": ""}, "no certificate to trust"),
        (TLS | {"ssl_cafile": "a", "ssl_ca_pem": "b"}, "give the same thing"),
        (TLS | {"ssl_keyfile": "key.pem"}, "needs the client's certificate"),
        (TLS | {"ssl_password": SECRET}, "needs the client's certificate"),
        (TLS | {"ssl_certfile": "a", "ssl_keyfile": f"-----BEGIN {SECRET}"}, "text itself as ssl_key_pem"),
        (TLS | {"ssl_certificate_pem": SECRET, "ssl_key_pem": SECRET}, "Cannot load a certificate"),
        (TLS | {"ssl_ciphers": "none-such"}, "no cipher"),
        (TLS | {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)}, "made for a server"),
        (TLS | {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ssl_cafile": "a"}, "do nothing"),
        (
            TLS | {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ssl_check_hostname": False},
            "do nothing",
        ),
    ],
)
def test_options_that_cannot_work_are_refused(options, reason):
    check_refused(reason, klamm.AsyncAdmin, SERVERS, **options)


def test_a_key_must_open_and_fit_its_certificate(certificates):
    def check(reason, key, password=None):
        identity = {"ssl_certfile": certificates.client.certificate, "ssl_keyfile": key}
        check_refused(reason, klamm.AsyncAdmin, SERVERS, **TLS, **identity, ssl_password=password)

    check("needs its password", certificates.client.encrypted_key)
    check("needs its password", certificates.client.encrypted_key, SECRET)
    check("is not that of the first certificate", certificates.ann.key)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (
            {"ssl.truststore.password": SECRET, "ssl.truststore.location": "my ca.jks"},
            "keytool -importkeystore -srckeystore 'my ca.jks' .* -nokeys -out 'my ca.pem'",
        ),
        ({"ssl.keystore.location": "ann.p12"}, ": openssl pkcs12 -in ann.p12 -nodes -clcerts -out ann.pem"),
        ({"ssl.keystore.password": SECRET}, "a PEM store has no password"),
        ({"sasl.jaas.config": f'{PLAIN_MODULE} required password="{SECRET}'}, "must be one module"),
        ({"sasl.jaas.config": f'{PLAIN_MODULE} required password="{SECRET}";'}, "must have a username"),
        ({"sasl.jaas.config": f'com.example.Iam required key="{SECRET}";'}, "PlainLoginModule"),
        (
            {"sasl.jaas.config": f"{PLAIN_MODULE} required username=a password=b;", "sasl.password": SECRET},
            "are one setting, and disagree",
        ),
        ({"sasl.mechanism": "OAUTHBEARER"}, "has the mechanisms PLAIN, SCRAM"),
        ({"sasl.pasword": SECRET}, "Did you mean 'sasl.password'"),
        ({f"MIIEvQ{SECRET}": ""}, "looks like part of a secret"),
        ({"enable.ssl.certificate.verification": False}, "Klamm verifies"),
        ({"ssl.enabled.protocols": "TLSv1.3"}, "pass an ssl_context"),
        ({"ssl.endpoint.identification.algorithm": "ldaps"}, "must be https"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(config, reason):
    check_refused(reason, klamm.AsyncAdmin.from_config, {"bootstrap.servers": SERVERS} | config)


@pytest.mark.parametrize("dialect", ["java", "librdkafka"])
@pytest.mark.parametrize(
    "login",
    [
        {
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.jaas.config": rf'{SCRAM_MODULE} required username="7" password=" 0,\"1";',
        },
        {"sasl.mechanisms": "scram-sha-512", "sasl.username": "7", "sasl.password": ' 0,"1'},
    ],
)
def test_a_login_is_taken_as_it_is_written_and_empty_keys_say_nothing(dialect, login):
    config = login | {
        "bootstrap.servers": SERVERS,
        "security.protocol": "sasl_ssl",
        "ssl.protocol": "TLSv1.2",
        "ssl.truststore.location": "",
        "ssl.truststore.password": "",
    }
    security = security_for(resolve(ClientOptions, translate(ClientOptions, config, dialect, {})[1]))
    credentials = security.credentials
    assert (credentials.mechanism, credentials.username, credentials.password) == (
        "SCRAM-SHA-512",
        "7",
        ' 0,"1',
    )
    assert security.tls.check_hostname


@pytest.mark.parametrize(("algorithm", "is_checked"), [("", False), ("none", False), ("HTTPS", True)])
def test_the_certificate_is_verified_even_if_the_host_name_is_not(algorithm, is_checked):
    config = {"bootstrap.servers": SERVERS, "ssl.endpoint.identification.algorithm": algorithm}
    context = security_for(resolve(ClientOptions, TLS | translate(ClientOptions, config, "java", {})[1])).tls
    assert (context.check_hostname, context.verify_mode) == (is_checked, ssl.CERT_REQUIRED)


def test_what_holds_the_options_does_not_show_the_secrets(certificates):
    key = Path(certificates.client.encrypted_key).read_text()
    options = LOGIN | {
        "security_protocol": "SASL_SSL",
        "ssl_certfile": certificates.client.certificate,
        "ssl_key_pem": key,
        "ssl_password": KEY_PASSWORD,
    }
    shown = repr(Settings.check(SERVERS, None, None, options))
    assert "'ann'" in shown
    assert [secret for secret in (SECRET, KEY_PASSWORD, key.splitlines()[1]) if secret in shown] == []
