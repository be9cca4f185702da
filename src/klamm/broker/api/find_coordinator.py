"""FindCoordinator: which broker leads the partition that holds a group or a transactional id."""

from typing import Final

from klamm.broker.api.auto_create import ensure_topic
from klamm.broker.api.context import Call, Services
from klamm.broker.groups.coordinator import partition_for
from klamm.broker.metadata.image import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic
from klamm.errors import (
    CoordinatorNotAvailable,
    InvalidRequest,
    KafkaError,
)
from klamm.protocol.messages.find_coordinator import (
    Coordinator,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
)

BATCHED_SINCE: Final = 4
GROUP_KEY: Final = 0
TRANSACTION_KEY: Final = 1
TOPICS_BY_KEY_TYPE: Final = {GROUP_KEY: OFFSETS_TOPIC, TRANSACTION_KEY: TRANSACTIONS_TOPIC}


async def handle_find_coordinator(
    broker: Services, request: FindCoordinatorRequest, call: Call
) -> FindCoordinatorResponse:
    keys = request.coordinator_keys if call.version >= BATCHED_SINCE else [request.key]
    if not keys:
        # So one who was refused every key does not create the topic.
        return FindCoordinatorResponse()
    try:
        topic = await _coordinators_topic(broker, request.key_type)
    except KafkaError as error:
        found = [_refusal(key, error) for key in keys]
    else:
        found = [_find(broker, topic, key, call.listener) for key in keys]
    if call.version >= BATCHED_SINCE:
        return FindCoordinatorResponse(coordinators=found)
    [only] = found
    return FindCoordinatorResponse(
        error_code=only.error_code,
        error_message=only.error_message,
        node_id=only.node_id,
        host=only.host,
        port=only.port,
    )


async def _coordinators_topic(broker: Services, key_type: int) -> Topic:
    if key_type not in TOPICS_BY_KEY_TYPE:
        raise InvalidRequest(f"Klamm coordinates groups and transactions, not keys of type {key_type}.")
    name = TOPICS_BY_KEY_TYPE[key_type]
    try:
        return await ensure_topic(broker, name)
    except KafkaError as error:
        raise CoordinatorNotAvailable(f"Cannot create {name}: {error.message}") from None


def _find(broker: Services, topic: Topic, key: str, listener: str) -> Coordinator:
    index = partition_for(key, len(topic.partitions))
    leader = broker.metadata.image.brokers.get(broker.replicas.leader_for_clients(topic, index))
    if leader is None or leader.fenced:
        return _refusal(key, CoordinatorNotAvailable(f"{topic.name}-{index} has no leader. Try again."))
    endpoint = leader.endpoint(listener)
    if endpoint is None:
        return _refusal(key, CoordinatorNotAvailable(f"Broker {leader.node_id} has no listener {listener}."))
    return Coordinator(key, leader.node_id, endpoint.host, endpoint.port)


def _refusal(key: str, error: KafkaError) -> Coordinator:
    return Coordinator(key, node_id=-1, host="", port=-1, error_code=error.code, error_message=error.message)
