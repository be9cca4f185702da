"""Rules for the APIs that show, create and delete topics, and that show and change settings."""

from contextlib import suppress
from functools import partial
from typing import Any, Final

from msgspec.structs import replace

from klamm.broker.api import configs
from klamm.broker.api.cluster import is_valid_cursor, is_valid_metadata_request
from klamm.broker.api.guards.gate import UNKNOWN_ID, Gate, Rule, denial, rule, settled
from klamm.broker.api.guards.needs import (
    CREATE_IN_CLUSTER,
    CREATE_TOPIC,
    DELETE_IN_CLUSTER,
    DELETE_TOPIC,
    DESCRIBE_CLUSTER,
    DESCRIBE_TOPIC,
    DESCRIBE_TOPIC_CONFIGS,
)
from klamm.broker.metadata.acls import Operation, Resource
from klamm.broker.security.acl_index import Need
from klamm.errors import KafkaError, TopicAuthorizationFailed, UnknownTopicOrPartition
from klamm.protocol.messages.create_topics import CreateTopicsRequest, CreateTopicsResponse
from klamm.protocol.messages.delete_topics import (
    DeletableTopicResult,
    DeleteTopicsRequest,
    DeleteTopicsResponse,
)
from klamm.protocol.messages.describe_topic_partitions import (
    DescribeTopicPartitionsRequest,
    DescribeTopicPartitionsResponse,
    DescribeTopicPartitionsResponseTopic,
)
from klamm.protocol.messages.metadata import MetadataRequest, MetadataResponse, MetadataResponseTopic
from klamm.protocol.schema import NO_UUID

_DENIED: Final = TopicAuthorizationFailed.code


@rule(DESCRIBE_TOPIC, CREATE_TOPIC, CREATE_IN_CLUSTER)
async def metadata(gate: Gate, request: MetadataRequest) -> MetadataResponse:
    image, asked = gate.broker.metadata.image, request.topics or []
    if not is_valid_metadata_request(request, gate.call.version):
        invalid: MetadataResponse = await settled(gate.proceed(request))
        return invalid
    creates = request.allow_auto_topic_creation and gate.broker.config.auto_create_topics_enable

    def is_refused(name: str) -> bool:
        if gate.check(DESCRIBE_TOPIC, name):
            return True
        is_new = creates and name not in image.topics
        return is_new and not gate.allows(CREATE_IN_CLUSTER) and gate.check(CREATE_TOPIC, name) is not None

    # If a request has ids, its names do not count.
    if ids := dict.fromkeys(topic.topic_id for topic in asked if topic.topic_id != NO_UUID):
        names = {image.topic_names[key]: key for key in ids if key in image.topic_names}
        refused = {n: MetadataResponseTopic(_DENIED, None, key) for n, key in names.items() if is_refused(n)}
    else:
        named = dict.fromkeys(topic.name or "" for topic in asked)
        refused = {name: MetadataResponseTopic(_DENIED, name) for name in named if is_refused(name)}
    gate.limit_topics((lambda name: name not in refused) if asked else partial(gate.allows, DESCRIBE_TOPIC))
    response: MetadataResponse = await settled(gate.proceed(request))
    _narrow_topics(gate, response.topics)
    response.topics += refused.values()
    return response


@rule(DESCRIBE_TOPIC)
async def describe_topic_partitions(
    gate: Gate, request: DescribeTopicPartitionsRequest
) -> DescribeTopicPartitionsResponse:
    gate.limit_topics(partial(gate.allows, DESCRIBE_TOPIC))
    response: DescribeTopicPartitionsResponse = await settled(gate.proceed(request))
    if is_valid_cursor(request):
        _narrow_topics(gate, response.topics)
        first = request.cursor.topic_name if request.cursor else ""
        response.topics += [
            DescribeTopicPartitionsResponseTopic(_DENIED, name)
            for name in sorted({topic.name for topic in request.topics})
            if name >= first and gate.check(DESCRIBE_TOPIC, name)
        ]
    return response


def _narrow_topics(gate: Gate, topics: list[Any]) -> None:
    for topic in topics:
        topic.topic_authorized_operations = gate.narrowed(
            topic.topic_authorized_operations, Resource.TOPIC, topic.name
        )


@rule(DESCRIBE_CLUSTER)
async def cluster_operations(gate: Gate, request: Any) -> Any:
    """Anyone is told the brokers and the cluster's id."""
    response = await settled(gate.proceed(request))
    if response.cluster_authorized_operations > 0:
        operations = gate.narrowed(response.cluster_authorized_operations, Resource.CLUSTER)
        response.cluster_authorized_operations = operations if gate.allows(DESCRIBE_CLUSTER) else 0
    return response


@rule(DESCRIBE_TOPIC_CONFIGS)
async def created_settings(gate: Gate, request: CreateTopicsRequest) -> CreateTopicsResponse:
    response: CreateTopicsResponse = await settled(gate.proceed(request))
    for topic in response.topics:
        if not (topic.error_code or gate.allows(DESCRIBE_TOPIC_CONFIGS, topic.name)):
            topic.topic_config_error_code = _DENIED
            topic.num_partitions, topic.replication_factor, topic.configs = -1, -1, []
    return response


@rule(DESCRIBE_TOPIC, DELETE_TOPIC, DELETE_IN_CLUSTER)
async def delete_topics(gate: Gate, request: DeleteTopicsRequest) -> DeleteTopicsResponse:
    refused: list[DeletableTopicResult] = []

    def passes(name: str | None, topic_id: bytes) -> bool:
        # The handler refuses an item with both a name and an id, or with neither.
        if (name is None) != (topic_id == NO_UUID):
            shown, error = _judge_deletion(gate, name, topic_id)
            if error is not None:
                refused.append(DeletableTopicResult(shown, topic_id, error.code, error.message))
                return False
        return True

    if not gate.allows(DELETE_IN_CLUSTER):
        # The topic may have been created a moment ago, at another broker.
        with suppress(KafkaError):
            await gate.broker.metadata.change(lambda image: [])
        request = replace(
            request,
            topics=[topic for topic in request.topics if passes(topic.name, topic.topic_id)],
            topic_names=[name for name in request.topic_names if passes(name, NO_UUID)],
        )
    response: DeleteTopicsResponse = await settled(gate.proceed(request))
    response.responses += refused
    return response


def _judge_deletion(gate: Gate, given: str | None, topic_id: bytes) -> tuple[str | None, KafkaError | None]:
    """The name that the caller may be told, and the error if any."""
    image = gate.broker.metadata.image
    name = image.topic_names.get(topic_id) if given is None else given
    if name is None:
        return None, UNKNOWN_ID
    if gate.check(DESCRIBE_TOPIC, name):
        return given, denial(DELETE_TOPIC)
    if name not in image.topics:
        return name, UnknownTopicOrPartition("There is no such topic.")
    return name, gate.check(DELETE_TOPIC, name)


def settings(operation: Operation) -> Rule:
    """On each topic or group, and on the cluster for the settings of anything else."""
    on_cluster = Need(operation, Resource.CLUSTER)
    by_type = {configs.TOPIC: Need(operation, Resource.TOPIC), configs.GROUP: Need(operation, Resource.GROUP)}

    def apply(gate: Gate, request: Any) -> Any:
        def verdict(item: Any) -> KafkaError | None:
            need = by_type.get(item.resource_type)
            return gate.check(on_cluster) if need is None else gate.check(need, item.resource_name)

        return gate.screen(request, "resources", verdict)

    return Rule((*by_type.values(), on_cluster), apply)
