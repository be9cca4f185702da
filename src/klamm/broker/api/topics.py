"""CreateTopics, CreatePartitions and DeleteTopics. A topic that is named twice gets one refusal."""

from klamm.broker.api.admin import carry_out, error_of, warn_of_caveats
from klamm.broker.api.context import Call, Services
from klamm.broker.config.topic import TOPIC_SETTINGS
from klamm.broker.metadata.changes import TopicCreated
from klamm.broker.metadata.configs import describe_topic
from klamm.broker.metadata.image import Image, Topic
from klamm.broker.metadata.outcomes import Outcome, repeated
from klamm.broker.metadata.topics import Growth, NewTopic, create_topics, delete_topics, grow_topics
from klamm.errors import InvalidRequest, TopicDeletionDisabled
from klamm.protocol.messages.create_partitions import (
    CreatePartitionsRequest,
    CreatePartitionsResponse,
    CreatePartitionsTopicResult,
)
from klamm.protocol.messages.create_topics import (
    CreatableTopicConfigs,
    CreatableTopicResult,
    CreateTopicsRequest,
    CreateTopicsResponse,
)
from klamm.protocol.messages.delete_topics import (
    DeletableTopicResult,
    DeleteTopicsRequest,
    DeleteTopicsResponse,
)
from klamm.protocol.schema import NO_UUID


async def handle_create_topics(
    broker: Services, request: CreateTopicsRequest, call: Call
) -> CreateTopicsResponse:
    wanted = [
        NewTopic(
            topic.name,
            topic.num_partitions,
            topic.replication_factor,
            [(assignment.partition_index, assignment.broker_ids) for assignment in topic.assignments],
            [(entry.name, entry.value) for entry in topic.configs],
        )
        for topic in request.topics
    ]
    outcomes = await carry_out(
        broker,
        lambda image: create_topics(broker.config, image, broker.metadata.census, broker.random, wanted),
        items=len(wanted),
        validate_only=request.validate_only,
        timeout_ms=request.timeout_ms,
    )
    results = {}
    for new, outcome in zip(wanted, outcomes, strict=True):
        match outcome:
            case [TopicCreated(topic)]:
                results[new.name] = _created(broker, topic)
                if not request.validate_only:
                    warn_of_caveats(f"topic {topic.name!r}", TOPIC_SETTINGS, new.config)
            case _:
                results[new.name] = CreatableTopicResult(new.name, NO_UUID, *error_of(outcome))
    return CreateTopicsResponse(topics=list(results.values()))


def _created(broker: Services, topic: Topic) -> CreatableTopicResult:
    described = describe_topic(broker.config, broker.metadata.image, topic)
    return CreatableTopicResult(
        name=topic.name,
        topic_id=topic.id,
        error_message=None,
        num_partitions=len(topic.partitions),
        replication_factor=len(topic.partitions[0].replicas),
        configs=[
            CreatableTopicConfigs(d.setting.name, d.value, config_source=d.source.value) for d in described
        ],
    )


async def handle_create_partitions(
    broker: Services, request: CreatePartitionsRequest, call: Call
) -> CreatePartitionsResponse:
    wanted = [
        Growth(t.name, t.count, None if t.assignments is None else [a.broker_ids for a in t.assignments])
        for t in request.topics
    ]
    outcomes = await carry_out(
        broker,
        lambda image: grow_topics(broker.config, image, broker.metadata.census, broker.random, wanted),
        items=len(wanted),
        validate_only=request.validate_only,
        timeout_ms=request.timeout_ms,
    )
    by_name = {growth.name: outcome for growth, outcome in zip(wanted, outcomes, strict=True)}
    results = [CreatePartitionsTopicResult(name, *error_of(outcome)) for name, outcome in by_name.items()]
    return CreatePartitionsResponse(results=results)


async def handle_delete_topics(
    broker: Services, request: DeleteTopicsRequest, call: Call
) -> DeleteTopicsResponse:
    asked: list[tuple[str | None, bytes]] = [(topic.name, topic.topic_id) for topic in request.topics]
    asked += [(name, NO_UUID) for name in request.topic_names]
    if not broker.config.delete_topic_enable:
        refusal = TopicDeletionDisabled if call.version >= 3 else InvalidRequest
        error = error_of(refusal("Topics cannot be deleted while delete.topic.enable is false."))
        return DeleteTopicsResponse(responses=[DeletableTopicResult(*pair, *error) for pair in asked])

    unclear = InvalidRequest("Give either a topic's name or its id.")
    results = [
        DeletableTopicResult(name, topic_id, *error_of(unclear))
        for name, topic_id in asked
        if (name is None) == (topic_id == NO_UUID)
    ]
    wanted = [
        topic_id if name is None else name
        for name, topic_id in asked
        if (name is None) != (topic_id == NO_UUID)
    ]
    judged = broker.metadata.image

    def decide(image: Image) -> list[Outcome]:
        nonlocal judged
        judged = image
        return delete_topics(image, wanted)

    outcomes = await carry_out(broker, decide, items=len(wanted), timeout_ms=request.timeout_ms)
    twice = repeated(wanted)
    by_topic = {
        _as_given(key) if key in twice else _name_and_id(judged, key): outcome
        for key, outcome in zip(wanted, outcomes, strict=True)
    }
    results += [DeletableTopicResult(*pair, *error_of(outcome)) for pair, outcome in by_topic.items()]
    return DeleteTopicsResponse(responses=results)


def _as_given(key: str | bytes) -> tuple[str | None, bytes]:
    return (None, key) if isinstance(key, bytes) else (key, NO_UUID)


def _name_and_id(image: Image, key: str | bytes) -> tuple[str | None, bytes]:
    if isinstance(key, bytes):
        return image.topic_names.get(key), key
    return key, image.topics[key].id if key in image.topics else NO_UUID
