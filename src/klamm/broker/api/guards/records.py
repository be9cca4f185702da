"""Rules for Produce and Fetch. Where all is allowed, they add no task and copy nothing."""

from typing import Any

from msgspec.structs import replace

from klamm.broker.api.fetch import replica_id_of
from klamm.broker.api.guards.gate import UNKNOWN_ID, Gate, denial, rule
from klamm.broker.api.guards.needs import CLUSTER_ACTION, READ_TOPIC, WRITE_TOPIC, WRITE_TRANSACTION
from klamm.errors import KafkaError, ProtocolError
from klamm.protocol.messages.fetch import FetchRequest
from klamm.protocol.messages.produce import ProduceRequest, TopicProduceData


@rule(WRITE_TOPIC, WRITE_TRANSACTION)
def produce(gate: Gate, request: ProduceRequest) -> Any:
    transactional_id = request.transactional_id
    of_all = None if transactional_id is None else gate.check(WRITE_TRANSACTION, transactional_id)

    def verdict(topic: TopicProduceData) -> KafkaError | None:
        error = of_all or gate.check_topic(WRITE_TOPIC, topic)
        # The handler refuses it before the image can change, and remembers to expect the batch again.
        return None if error is UNKNOWN_ID and transactional_id is None else error

    if request.acks:
        return gate.screen(request, "topic_data", verdict)
    passed = [topic for topic in request.topic_data if verdict(topic) is None]
    gate.proceed(replace(request, topic_data=passed))
    if len(passed) < len(request.topic_data):
        raise ProtocolError("A write with acks=0 was not authorized.")
    return None


@rule(READ_TOPIC, CLUSTER_ACTION)
def fetch(gate: Gate, request: FetchRequest) -> Any:
    if replica_id_of(request) < 0:
        # A session holds partitions that the request does not name.
        gate.limit_topics(lambda name: gate.check(READ_TOPIC, name) is None)
    elif gate.check(CLUSTER_ACTION):
        # Before a session is made, which would displace that of the real follower.
        return replace(gate.refuse(request, denial(READ_TOPIC)), error_code=0)
    return gate.proceed(request)
