"""Kafka's spellings for listeners and their security, and what is refused."""

from pathlib import Path

import pytest

from klamm.broker.config.loading import Flags, load
from klamm.broker.security.contexts import Context
from klamm.errors import InvalidConfig
from tests.broker.config.test_loading import loaded, refusal
from tests.support.secured import KEY_PASSWORD, PLAIN_MODULE, SCRAM_MODULE

PEM = ["ssl.keystore.type=PEM", "ssl.keystore.location=key.pem"]
TRUST = ["ssl.truststore.type=PEM", "ssl.truststore.location=ca.pem"]
SSL = ["listeners=SSL://localhost:9093", *PEM]
SASL = ["listeners=SASL_PLAINTEXT://localhost:9093", "sasl.enabled.mechanisms=PLAIN"]
USERS = f'sasl.jaas.config={PLAIN_MODULE} required user_ann="hunter2";'


def test_a_listeners_own_key_wins_and_a_variable_can_spell_it():
    config = loaded(
        "listeners=SSL://localhost:1,SASL_SSL://localhost:2",
        *PEM,
        *TRUST,
        "ssl.client.auth=Required",
        "sasl.enabled.mechanisms=SCRAM-SHA-256",
        "listener.name.sasl_ssl.ssl.keystore.location=other.pem",
        environment={
            "KLAMM_CFG_LISTENER_NAME_SASL_SSL_SSL_KEYSTORE_LOCATION": "weaker.pem",
            "KLAMM_CFG_LISTENER_NAME_SASL_SSL_SCRAM_SHA_256_CONNECTIONS_MAX_REAUTH_MS": "7",
        },
    )
    assert [(each.tls.keystore_file, each.tls.client_auth) for each in config.listeners] == [
        ("key.pem", "required"),
        ("other.pem", "none"),
    ]
    assert config.listeners[1].sasl.mechanisms == {"SCRAM-SHA-256": 7}


def test_the_flag_moves_a_listener_and_leaves_it_secured():
    (listener,) = loaded(*SSL, listen="127.0.0.1:7").listeners
    assert (listener.address.port, listener.tls.keystore_file) == (7, "key.pem")


@pytest.mark.parametrize(
    ("assignments", "advice"),
    [
        ([SSL[0]], "needs a key and a certificate"),
        (
            [SSL[0], "ssl.keystore.location=a b.jks", "ssl.keystore.password=hunter2"],
            "-srckeystore 'a b.jks'",
        ),
        (
            [*SSL, "ssl.truststore.location=t.p12", "ssl.truststore.type=PKCS12"],
            "openssl pkcs12 -in t.p12 -nokeys",
        ),
        ([*SSL, "ssl.client.auth=required"], "anyone with a public certificate"),
        ([*SSL, "listener.name.sll.ssl.client.auth=required"], "is for no listener"),
        (
            [*SSL, "listener.name.ssl.ssl.client.auht=required"],
            "Did you mean listener.name.ssl.ssl.client.auth?",
        ),
        ([*SSL, "ssl.enabled.protocols=TLSv1.2,TLSv1.1"], "TLSv1.2, TLSv1.3 or both"),
        ([*SSL, "ssl.principal.mapping.rules=RULE:(/x/"], "is no pattern"),
        ([*SSL, "inter.broker.listener.name=INSIDE"], "the listeners are SSL"),
        ([*SSL, "advertised.listeners=PLAINTEXT://localhost:1"], "no entry of that name"),
        ([SASL[0]], "Set sasl.enabled.mechanisms"),
        (SASL, "PLAIN has no users"),
        ([*SASL, USERS.replace(" required", "")], "It must be one module"),
        ([*SASL, USERS.replace(PLAIN_MODULE, SCRAM_MODULE)], "must be Kafka's PlainLoginModule"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_without_its_secret(assignments, advice):
    message = refusal(*assignments)
    assert advice in message
    assert "hunter2" not in message


def test_only_a_cluster_needs_a_login_of_the_brokers_own():
    assert loaded(*SASL, USERS).inter_broker_login is None
    assert "username and password" in refusal(*SASL, USERS, brokers=2)
    own = USERS.replace(";", ' username="ann" password="hunter2";')
    assert loaded(*SASL, own, brokers=2).inter_broker_login.username == "ann"


def test_a_key_may_be_text_in_the_file_and_no_line_of_it_is_quoted_if_backslashes_are_missing(
    certificates, tmp_path
):
    key = Path(certificates.server.encrypted_key).read_text().strip()
    chain = Path(certificates.server.certificate).read_text().strip().replace("\n", " \\\n")
    file = tmp_path / "server.properties"

    def write(key_text, password):
        lines = [SSL[0], f"ssl.keystore.key={key_text}", f"ssl.keystore.certificate.chain={chain}"]
        file.write_text("\n".join([*lines, f"ssl.key.password={password}"]))

    def context():
        return Context("SSL", loaded(file=file).listeners[0].tls, accepts=True)

    write(key.replace("\n", " \\\n"), KEY_PASSWORD)
    assert context().current()
    write(key.replace("\n", " \\\n"), "hunter2")
    with pytest.raises(InvalidConfig, match="an encrypted key needs its password"):
        context()
    write(key, KEY_PASSWORD)
    message = refusal(file=file)
    assert "with a backslash" in message
    assert not any(line[:10] in message for line in key.splitlines())


@pytest.mark.parametrize(
    ("assignments", "warning"),
    [
        (["listeners=PLAINTEXT://10.0.0.1:1"], "without authentication"),
        (["listeners=SSL://10.0.0.1:1", *PEM], "without authentication"),
        (["listeners=SASL_PLAINTEXT://10.0.0.1:1", SASL[1], USERS], "without TLS"),
        (["ssl.client.auth=required"], "secure nothing: ['ssl.client.auth']"),
        (["listeners=SSL://10.0.0.1:1", *PEM, *TRUST, "ssl.client.auth=required"], None),
        (["listeners=PLAINTEXT://[::1]:1"], None),
    ],
)
def test_the_log_warns_of_a_listener_that_is_open_to_the_network(caplog, assignments, warning):
    loaded(*assignments)
    assert warning in caplog.text if warning else not caplog.text


def test_a_bad_escape_in_a_password_is_found_by_its_line_and_not_quoted(tmp_path):
    file = tmp_path / "server.properties"
    file.write_text("# One\nnum.partitions=1\nssl.key.password=a\\uhunter2\n")
    with pytest.raises(InvalidConfig, match="line 3") as caught:
        load(Flags(), [], {}, str(file))
    assert "hunt" not in str(caught.value)
