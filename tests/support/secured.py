"""Certificates, users and broker settings for the tests of security, on Klamm and Kafka alike."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.support.kafka import KafkaServer, Quorum
from tests.support.process import LOOPBACK, free_ports
from tests.support.server import KlammServer

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
# The users of the PLAIN mechanism. A test creates those of SCRAM.
PASSWORDS = {"admin": "admin-secret", "ann": "ann-secret", "bob": "bob-secret"}
KEY_PASSWORD = "key-secret"
# Kafka lets a connection log in again only once a second.
SESSION_MS = 1500
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
STANDARD_AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"


class Identity:
    """A certificate and its key, as the paths of PEM files.

    `keystore` has both, as Kafka wants them. `encrypted_key` opens with KEY_PASSWORD.
    """

    def __init__(self, directory, name, ca, host=LOOPBACK, **validity):
        issued = ca.issue_cert(host, common_name=name, organization_name="klamm", **validity)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        certificate = issued.cert_chain_pems[0].bytes()

        def pkcs8(encryption):
            return key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
            )

        def save(suffix, data):
            path = Path(directory, f"{name}.{suffix}")
            path.write_bytes(data)
            return str(path)

        self.principal = f"User:CN={name},OU={name},O=klamm"
        self.certificate = save("crt", certificate)
        self.key = save("key", pkcs8(serialization.NoEncryption()))
        self.encrypted_key = save(
            "encrypted.key", pkcs8(serialization.BestAvailableEncryption(KEY_PASSWORD.encode()))
        )
        self.keystore = save("pem", pkcs8(serialization.NoEncryption()) + certificate)


class Certificates:
    """`ca` and `other_ca` are paths. The others are an Identity each, good for a server and for a client."""

    def __init__(self, directory):
        ca, other_ca = trustme.CA(), trustme.CA()
        self.ca, self.other_ca = str(Path(directory, "ca.pem")), str(Path(directory, "other-ca.pem"))
        ca.cert_pem.write_to_path(self.ca)
        other_ca.cert_pem.write_to_path(self.other_ca)

        def identity(name, issuer=ca, **options):
            return Identity(directory, name, issuer, organization_unit_name=name, **options)

        self.server = identity("server")
        self.client = identity("client")
        self.ann = identity("ann")
        self.expired = identity("expired", not_after=datetime.now(UTC) - timedelta(days=1))
        self.wrong_name = identity("wrong-name", host="elsewhere.invalid")
        self.stranger = identity("stranger", other_ca)
        # A list of the CA's that revokes `server`.
        self.revocations = str(Path(directory, "revocations.pem"))
        Path(self.revocations).write_bytes(_revoking(ca, self.server))


def _revoking(ca, identity):
    certificate = x509.load_pem_x509_certificate(Path(identity.certificate).read_bytes())
    yesterday = datetime.now(UTC) - timedelta(days=1)
    entry = (
        x509.RevokedCertificateBuilder().serial_number(certificate.serial_number).revocation_date(yesterday)
    )
    revocations = (
        x509.CertificateRevocationListBuilder()
        .issuer_name(certificate.issuer)
        .last_update(yesterday)
        .next_update(yesterday + timedelta(days=30))
        .add_revoked_certificate(entry.build())
        .sign(serialization.load_pem_private_key(ca.private_key_pem.bytes(), None), hashes.SHA256())
    )
    return revocations.public_bytes(serialization.Encoding.PEM)


class Secured:
    """A broker with one listener for each of PROTOCOLS, named after it. SSL demands a client certificate.

    The super users are `admin`, the certificates `client` and `server`, and whoever comes by PLAINTEXT.
    Everyone else is refused what no ACL allows.
    """

    def __init__(self, certificates, plaintext_port=None):
        self.certificates = certificates
        self.ports = dict(zip(PROTOCOLS, free_ports(len(PROTOCOLS)), strict=True))
        self.ports["PLAINTEXT"] = plaintext_port or self.ports["PLAINTEXT"]
        self.server = None

    def servers(self, listener):
        return f"{LOOPBACK}:{self.ports[listener]}"

    def settings(self):
        certificates = self.certificates
        users = " ".join(f'user_{name}="{password}"' for name, password in PASSWORDS.items())
        supers = [
            "User:admin",
            "User:ANONYMOUS",
            certificates.client.principal,
            certificates.server.principal,
        ]
        settings = {
            "listeners": ",".join(f"{name}://{self.servers(name)}" for name in self.ports),
            "listener.security.protocol.map": ",".join(f"{name}:{name}" for name in PROTOCOLS),
            "inter.broker.listener.name": "PLAINTEXT",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates.server.keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "authorizer.class.name": STANDARD_AUTHORIZER,
            "super.users": ";".join(supers),
        }
        for listener in ("sasl_plaintext", "sasl_ssl"):
            prefix = f"listener.name.{listener}"
            settings[f"{prefix}.plain.sasl.jaas.config"] = f"{PLAIN_MODULE} required {users};"
            settings[f"{prefix}.scram-sha-256.sasl.jaas.config"] = f"{SCRAM_MODULE} required;"
            settings[f"{prefix}.scram-sha-512.sasl.jaas.config"] = f"{SCRAM_MODULE} required;"
        return settings

    def kafka(self, directory, config=None, **options):
        """Returns the server, which is not started yet."""
        quorum = Quorum(1)
        quorum.broker_ports[1] = self.ports["PLAINTEXT"]
        settings = self.settings() | (config or {})
        settings["listeners"] += f",CONTROLLER://{LOOPBACK}:{quorum.controller_ports[1]}"
        settings["listener.security.protocol.map"] += ",CONTROLLER:PLAINTEXT"
        self.server = KafkaServer(directory, settings, quorum=quorum, **options)
        return self.server

    def klamm(self, directory, config=None):
        """Returns the server, which is not started yet."""
        self.server = _ListeningAsConfigured(
            directory, config=self.settings() | (config or {}), port=self.ports["PLAINTEXT"]
        )
        return self.server


class _ListeningAsConfigured(KlammServer):
    def command(self):
        command = super().command()
        at = command.index("--listen")
        return command[:at] + command[at + 2 :]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def secured_kafka(certificates, tmp_path_factory):
    """One Secured for the whole pytest process. Name your own topics and SCRAM users.

    A login by SCRAM-SHA-512 over SASL_SSL lasts only SESSION_MS.
    """
    secured = Secured(certificates)
    config = {"listener.name.sasl_ssl.scram-sha-512.connections.max.reauth.ms": SESSION_MS}
    with secured.kafka(tmp_path_factory.mktemp("secured-kafka"), config):
        yield secured


@pytest.fixture(scope="session")
def secured_klamm(certificates, tmp_path_factory):
    secured = Secured(certificates)
    with secured.klamm(tmp_path_factory.mktemp("secured-klamm")):
        yield secured
