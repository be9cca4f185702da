"""What does an application do when its write succeeds, but the answer is lost? Run this with pytest."""

import klamm
from klamm.testing import Cluster


def charge(servers: str, *, idempotent: bool) -> None:
    """The application under test. It could use any Kafka client."""
    with klamm.Producer(servers, enable_idempotence=idempotent) as producer:
        producer.send("charges", "9.99", key="ann")


def test_a_plain_retry_charges_twice(klamm_broker: Cluster) -> None:
    klamm_broker.drop_next_response("Produce")

    charge(klamm_broker.bootstrap_servers, idempotent=False)

    assert [record.value for record in klamm_broker.records("charges")] == [b"9.99", b"9.99"]


def test_an_idempotent_retry_charges_once(klamm_broker: Cluster) -> None:
    klamm_broker.drop_next_response("Produce")

    charge(klamm_broker.bootstrap_servers, idempotent=True)

    assert [record.value for record in klamm_broker.records("charges")] == [b"9.99"]
