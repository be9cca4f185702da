"""FindCoordinator: which broker leads a group's partition of `__consumer_offsets`."""

from typing import Final

from klamm.broker.api.auto_create import ensure_topic
from klamm.broker.api.context import Call, Services
from klamm.broker.groups.coordinator import partition_for
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.errors import (
    CoordinatorNotAvailable,
    InvalidRequest,
    KafkaError,
    TransactionalIdAuthorizationFailed,
)
from klamm.protocol.messages.find_coordinator import (
    Coordinator,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
)

GROUP: Final = 0
TRANSACTION: Final = 1


async def handle_find_coordinator(
    broker: Services, request: FindCoordinatorRequest, call: Call
) -> FindCoordinatorResponse:
    keys = request.coordinator_keys if call.version >= 4 else [request.key]
    try:
        await _prepare(broker, request.key_type)
    except KafkaError as error:
        found = [_refusal(key, error) for key in keys]
    else:
        found = [_find(broker, key) for key in keys]
    if call.version >= 4:
        return FindCoordinatorResponse(coordinators=found)
    [only] = found
    return FindCoordinatorResponse(
        error_code=only.error_code,
        error_message=only.error_message,
        node_id=only.node_id,
        host=only.host,
        port=only.port,
    )


async def _prepare(broker: Services, key_type: int) -> None:
    if key_type == TRANSACTION:
        # Clients retry most other codes until their own timeout, and never show the message.
        raise TransactionalIdAuthorizationFailed("Klamm has no transactions yet. Unset transactional.id.")
    if key_type != GROUP:
        raise InvalidRequest(f"Klamm coordinates consumer groups only, not keys of type {key_type}.")
    try:
        await ensure_topic(broker, OFFSETS_TOPIC)
    except KafkaError as error:
        raise CoordinatorNotAvailable(f"Cannot create {OFFSETS_TOPIC}: {error.message}") from None


def _find(broker: Services, group_id: str) -> Coordinator:
    image = broker.metadata.image
    topic = image.topics.get(OFFSETS_TOPIC)
    if topic is not None:
        index = partition_for(group_id, len(topic.partitions))
        leader = image.brokers.get(broker.replicas.leader_for_clients(topic, index))
        if leader is not None and not leader.fenced:
            return Coordinator(group_id, leader.node_id, leader.host, leader.port)
    return _refusal(group_id, CoordinatorNotAvailable("The group's partition has no leader. Try again."))


def _refusal(key: str, error: KafkaError) -> Coordinator:
    return Coordinator(key, node_id=-1, host="", port=-1, error_code=error.code, error_message=error.message)
