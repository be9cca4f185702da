"""Other people's clients under each protocol and mechanism, across the ends of their sessions."""

import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psutil
import pytest
from kafka import KafkaConsumer, KafkaProducer

import klamm
from tests.interop.clients.child import Refused
from tests.interop.clients.confluent import ConfluentMember
from tests.interop.clients.java import JavaClient
from tests.interop.clients.kafka_python import CONSUMER_OPTIONS, KafkaPythonMember
from tests.interop.clients.member import HEARTBEAT_MS, POLL_MS, poll_until
from tests.support import topics
from tests.support.logins import login
from tests.support.secured import PASSWORDS, PLAIN_MODULE, SCRAM_MODULE, SESSION_MS, Secured
from tests.support.topics import TIMEOUT, Record

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
WAYS = [("SSL", None), *((protocol, m) for protocol in ("SASL_PLAINTEXT", "SASL_SSL") for m in MECHANISMS)]


@pytest.fixture(scope="module")
def secured(request, certificates, tmp_path_factory):
    secured = Secured(certificates)
    start = getattr(secured, request.config.getoption("--broker"))
    with start(tmp_path_factory.mktemp("short-sessions"), {"connections.max.reauth.ms": SESSION_MS}):
        with klamm.Admin(secured.servers("PLAINTEXT")) as root:
            root.set_user_password("admin", PASSWORDS["admin"])
        yield secured


class KafkaPython:
    """Its options are ours."""

    def __init__(self, options):
        self.options = options

    def produce(self, topic, value):
        with closing(KafkaProducer(**self.options)) as producer:
            producer.send(topic, value).get(TIMEOUT)

    def join(self, topic, group):
        return KafkaPythonMember(KafkaConsumer(**self.options, group_id=group, **CONSUMER_OPTIONS), topic)


class Confluent:
    KEYS = {
        "security_protocol": "security.protocol",
        "ssl_cafile": "ssl.ca.location",
        "ssl_certfile": "ssl.certificate.location",
        "ssl_keyfile": "ssl.key.location",
        "sasl_mechanism": "sasl.mechanism",
        "sasl_plain_username": "sasl.username",
        "sasl_plain_password": "sasl.password",
    }

    def __init__(self, options):
        self.broker = SimpleNamespace(bootstrap_servers=options["bootstrap_servers"])
        self.config = {key: options[name] for name, key in self.KEYS.items() if name in options}

    def produce(self, topic, value):
        topics.produce(self.broker, topic, [Record(value)], self.config)

    def join(self, topic, group):
        config = self.config | {"heartbeat.interval.ms": HEARTBEAT_MS, "fetch.wait.max.ms": 5 * POLL_MS}
        return ConfluentMember(topics.new_consumer(self.broker, group, config), topic)


class Java:
    def __init__(self, options, call, certificates):
        self.client = JavaClient(SimpleNamespace(bootstrap_servers=options["bootstrap_servers"]), call)
        self.client.config |= {
            "security.protocol": options["security_protocol"],
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
        }
        if mechanism := options.get("sasl_mechanism"):
            module = PLAIN_MODULE if mechanism == "PLAIN" else SCRAM_MODULE
            user, password = options["sasl_plain_username"], options["sasl_plain_password"]
            self.client.config |= {
                "sasl.mechanism": mechanism,
                "sasl.jaas.config": f'{module} required username="{user}" password="{password}";',
            }
        else:
            self.client.config |= {
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": certificates.client.keystore,
            }

    def produce(self, topic, value):
        record = Record(value, timestamp=int(time.time() * 1000))
        self.client.produce(topic, [record], acks=-1, codec="none", idempotent=True)

    def join(self, topic, group):
        return self.client.join(topic, group, cooperative=False, instance_id=None)


@pytest.fixture
def new_client(request, secured):
    def new(protocol, mechanism, password=PASSWORDS["admin"]):
        options = login(secured, protocol, mechanism, "admin", password)
        if request.param is Java:
            return Java(options, request.getfixturevalue("java").call, secured.certificates)
        return request.param(options)

    return new


def connections(secured):
    ports = {secured.ports["SASL_PLAINTEXT"], secured.ports["SASL_SSL"]}
    sockets = psutil.Process(secured.server.pid).net_connections("tcp")
    return {each.raddr for each in sockets if each.raddr and each.laddr.port in ports}


@pytest.mark.parametrize("new_client", [Confluent, KafkaPython, Java], indirect=True)
def test_a_client_gets_in_by_each_way_and_stays_in(secured, new_client, topic_name):
    clients = [new_client(*way) for way in WAYS]
    sent = [str(way).encode() for way in WAYS]
    with klamm.Admin(secured.servers("PLAINTEXT")) as root:
        root.create_topic(topic_name)
    for client, value in zip(clients, sent, strict=True):
        client.produce(topic_name, value)

    def have_read_all():
        # On a busy machine the Java client may renew too late, join again, and read twice.
        return all({record.value for record in member.records} == set(sent) for member in members)

    with ExitStack() as stack:
        members = [
            stack.enter_context(closing(client.join(topic_name, f"{topic_name}-{number}")))
            for number, client in enumerate(clients)
        ]
        poll_until(members, have_read_all, "every member to read")

        # A client whose session ran out would connect again.
        seen, calm_since = set(), 0

        def outlast_a_session():
            nonlocal calm_since
            if new := connections(secured) - seen:
                seen.update(new)
                calm_since = time.monotonic()
            return time.monotonic() - calm_since > 1.3 * SESSION_MS / 1000

        poll_until(members, outlast_a_session, "all connections to outlast a session")
        assert len(connections(secured)) >= len(members) - 1
        sent.append(b"later")
        clients[0].produce(topic_name, sent[-1])
        poll_until(members, have_read_all, "every member to read on")


@pytest.mark.parametrize("new_client", [Java], indirect=True)
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_is_an_authentication_failure_to_the_java_client(new_client, mechanism, topic_name):
    with pytest.raises(Refused, match="SaslAuthenticationException"):
        new_client("SASL_SSL", mechanism, "wrong").produce(topic_name, b"refused")
