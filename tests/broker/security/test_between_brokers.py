"""A cluster whose brokers encrypt and authenticate what they send each other."""

import shutil
import ssl

import pytest
from confluent_kafka import Producer

from klamm.protocol.messages import create_topics
from tests.broker.security.wires import brokers, connect
from tests.support.process import LOOPBACK, free_ports
from tests.support.secured import SCRAM_MODULE, STANDARD_AUTHORIZER, Secured
from tests.support.waiting import wait_until
from tests.support.wire import Wire


def start_cluster(new_broker, certificates, protocol, *, keystore=None, supers=None):
    ports = free_ports(4)
    login = f'{SCRAM_MODULE} required username="broker" password="broker-secret";'
    config = {
        "listeners": f"PLAINTEXT://{LOOPBACK}:0,BROKERS://{LOOPBACK}:{ports[2]}",
        "listener.security.protocol.map": f"BROKERS:{protocol}",
        "inter.broker.listener.name": "BROKERS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore or certificates.server.keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates.ca,
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^CN=server,.*$/broker/",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.brokers.scram-sha-512.sasl.jaas.config": login,
        "authorizer.class.name": STANDARD_AUTHORIZER,
        "super.users": supers or "User:broker;User:ANONYMOUS",
        "min.insync.replicas": 2,
        "transaction.state.log.num.partitions": 1,
    }
    server = new_broker("--brokers", 2, config=config, port=ports[0])
    with Wire(server.address) as wire:
        request = create_topics.CreateTopicsRequest([create_topics.CreatableTopic("t", 2, 2)])
        assert wire.call(create_topics.API, 7, request).topics[0].error_code == 0
    return server


@pytest.mark.parametrize("protocol", ["SSL", "SASL_SSL"])
def test_replication_and_transactions_cross_the_secured_listener(new_broker, certificates, protocol):
    server = start_cluster(new_broker, certificates, protocol)
    producer = Producer({"bootstrap.servers": server.bootstrap_servers, "transactional.id": "id"})
    producer.init_transactions(60)
    producer.begin_transaction()
    for partition in (0, 1):
        producer.produce("t", bytes(500_000), partition=partition)
    producer.commit_transaction(60)
    with Wire(server.address) as wire:
        for partition in wire.describe("t").partitions:
            with Wire((LOOPBACK, server.port + partition.leader_id - 1)) as leader:
                index = partition.partition_index
                wait_until(lambda: leader.fetch("t", 0, index).last_stable_offset == 2)  # noqa: B023


def test_a_broker_says_why_it_cannot_follow(new_broker, certificates):
    server = start_cluster(new_broker, certificates, "SASL_SSL", keystore=certificates.wrong_name.keystore)
    wait_until(lambda: "Cannot fetch from broker" in server.log and "mismatch" in server.log)
    server = start_cluster(new_broker, certificates, "SASL_SSL", supers="User:ANONYMOUS")
    wait_until(lambda: "Add this broker's principal to super.users" in server.log)


def test_a_certificate_is_renewed_without_a_restart_and_a_broken_file_changes_nothing(certificates, tmp_path):
    secured, keystore = Secured(certificates), tmp_path / "keystore.pem"
    shutil.copy(certificates.expired.keystore, keystore)
    with secured.klamm(tmp_path / "data", {"ssl.keystore.location": keystore}) as server:
        with pytest.raises(ssl.SSLCertVerificationError, match="expired"):
            connect(secured, "SSL", certificates.client)
        for content in (certificates.server.keystore, certificates.ca):
            shutil.copy(content, keystore)
            with connect(secured, "SSL", certificates.client) as wire:
                assert brokers(wire)
        assert "stay in use" in server.log
