"""Metadata, DescribeCluster and DescribeTopicPartitions: the image, as clients may see it."""

import asyncio
from typing import Final

from klamm.broker.api.authorized_operations import CLUSTER_OPERATIONS, NOT_REQUESTED, TOPIC_OPERATIONS
from klamm.broker.api.auto_create import create_missing
from klamm.broker.api.context import Call, Services
from klamm.broker.metadata.image import INTERNAL_TOPICS, NO_LEADER, Endpoint, Image, Topic
from klamm.broker.metadata.topics import is_legal_name
from klamm.errors import (
    InvalidRequest,
    InvalidTopic,
    LeaderNotAvailable,
    ListenerNotFound,
    MismatchedEndpointType,
    ReplicaNotAvailable,
    UnknownTopicId,
    UnknownTopicOrPartition,
    UnsupportedEndpointType,
)
from klamm.protocol.messages.describe_cluster import (
    DescribeClusterBroker,
    DescribeClusterRequest,
    DescribeClusterResponse,
)
from klamm.protocol.messages.describe_topic_partitions import (
    Cursor,
    DescribeTopicPartitionsRequest,
    DescribeTopicPartitionsResponse,
    DescribeTopicPartitionsResponsePartition,
    DescribeTopicPartitionsResponseTopic,
)
from klamm.protocol.messages.metadata import (
    MetadataRequest,
    MetadataResponse,
    MetadataResponseBroker,
    MetadataResponsePartition,
    MetadataResponseTopic,
)
from klamm.protocol.schema import NO_UUID

BROKER_ENDPOINT: Final = 1
CONTROLLER_ENDPOINT: Final = 2
LISTENER_NOT_FOUND_SINCE: Final = 6
# A listing of every topic lets other requests in after so many.
PARTITIONS_PER_SLICE: Final = 500

# The brokers that a client can use, and where it reaches them.
_Visible = dict[int, Endpoint]


async def handle_metadata(broker: Services, request: MetadataRequest, call: Call) -> MetadataResponse:
    image = broker.metadata.image
    asked = request.topics or []
    ids = dict.fromkeys(topic.topic_id for topic in asked if topic.topic_id != NO_UUID)
    names = dict.fromkeys(topic.name for topic in asked if topic.name is not None)
    if not is_valid_metadata_request(request, call.version):
        refused = [MetadataResponseTopic(InvalidRequest.code, t.name or "", t.topic_id) for t in asked]
        return MetadataResponse(topics=refused, error_code=InvalidRequest.code)
    if ids:
        names = dict.fromkeys(image.topic_names[key] for key in ids if key in image.topic_names)
    elif request.topics is None or (call.version == 0 and not asked):
        names = dict.fromkeys(image.topics)
    if call.may_use is not None:
        names = dict.fromkeys(filter(call.may_use, names))

    visible = _visible_brokers(image, call.listener)
    if len(visible) > 1 and broker.replicas.is_cut_off():
        # Clients keep asking the broker that they are connected to, for as long as it lists itself.
        visible.pop(broker.config.node_id, None)
    operations = TOPIC_OPERATIONS if request.include_topic_authorized_operations else NOT_REQUESTED
    topics = [MetadataResponseTopic(UnknownTopicId.code, None, i) for i in ids if i not in image.topic_names]
    listed = 0
    for name in names:
        if listed >= PARTITIONS_PER_SLICE:
            listed = 0
            await asyncio.sleep(0)
        entry = MetadataResponseTopic(0, name, NO_UUID, name in INTERNAL_TOPICS, [], operations)
        if topic := image.topics.get(name):
            entry.topic_id = topic.id
            indexes = range(len(topic.partitions))
            entry.partitions = [_metadata_partition(broker, visible, topic, i, call) for i in indexes]
            listed += len(indexes)
        else:
            entry.error_code = _absence(name)
        topics.append(entry)

    if request.allow_auto_topic_creation and broker.config.auto_create_topics_enable:
        missing = [name for name in names if name not in image.topics and is_legal_name(name)]
        if missing:
            # They are still reported as unknown, as Kafka does, and are there when the client asks again.
            await create_missing(broker, missing)
    return MetadataResponse(
        brokers=[
            MetadataResponseBroker(n, at.host, at.port, image.brokers[n].rack) for n, at in visible.items()
        ],
        cluster_id=image.cluster_id,
        controller_id=_controller(image, visible),
        topics=topics,
        cluster_authorized_operations=_cluster_operations(request.include_cluster_authorized_operations),
    )


def is_valid_metadata_request(request: MetadataRequest, version: int) -> bool:
    asked = request.topics or []
    if any(topic.topic_id != NO_UUID for topic in asked):
        # Versions 10 and 11 have the field for an id, but Kafka never served it.
        return version >= 12
    return all(topic.name is not None for topic in asked)


def _metadata_partition(
    broker: Services, visible: _Visible, topic: Topic, index: int, call: Call
) -> MetadataResponsePartition:
    state = topic.partitions[index]
    leader = _leader(broker, visible, topic, index)
    replicas, isr = list(state.replicas), list(state.isr)
    offline = [node for node in replicas if node not in visible]
    error_code = 0
    if call.version == 0 and offline:
        # The first clients failed on a replica that was not among the brokers.
        replicas, isr = [n for n in replicas if n in visible], [n for n in isr if n in visible]
        error_code = ReplicaNotAvailable.code
    if leader == NO_LEADER:
        elected = broker.metadata.image.brokers.get(state.leader)
        lacks_listener = elected is not None and elected.endpoint(call.listener) is None
        is_understood = call.version >= LISTENER_NOT_FOUND_SINCE
        error_code = ListenerNotFound.code if lacks_listener and is_understood else LeaderNotAvailable.code
    return MetadataResponsePartition(error_code, index, leader, state.leader_epoch, replicas, isr, offline)


def handle_describe_cluster(
    broker: Services, request: DescribeClusterRequest, call: Call
) -> DescribeClusterResponse:
    if request.endpoint_type != BROKER_ENDPOINT:
        is_known = request.endpoint_type == CONTROLLER_ENDPOINT
        return DescribeClusterResponse(
            error_code=MismatchedEndpointType.code if is_known else UnsupportedEndpointType.code,
            error_message="Klamm has only broker endpoints. Connect with bootstrap.servers.",
        )
    image = broker.metadata.image
    visible = _visible_brokers(image, call.listener)
    listed = [
        DescribeClusterBroker(each.node_id, at.host, at.port, each.rack, each.fenced)
        for each in image.brokers.values()
        if (at := each.endpoint(call.listener)) and (request.include_fenced_brokers or not each.fenced)
    ]
    return DescribeClusterResponse(
        cluster_id=image.cluster_id,
        controller_id=_controller(image, visible),
        brokers=listed,
        cluster_authorized_operations=_cluster_operations(request.include_cluster_authorized_operations),
    )


def handle_describe_topic_partitions(
    broker: Services, request: DescribeTopicPartitionsRequest, call: Call
) -> DescribeTopicPartitionsResponse:
    image = broker.metadata.image
    asked = [topic.name for topic in request.topics]
    cursor = request.cursor or Cursor()
    if not is_valid_cursor(request):
        refused = [DescribeTopicPartitionsResponseTopic(InvalidRequest.code, name) for name in asked]
        return DescribeTopicPartitionsResponse(topics=refused)

    response = DescribeTopicPartitionsResponse()
    visible = _visible_brokers(image, call.listener)
    room = max(1, min(request.response_partition_limit, broker.config.max_request_partition_size_limit))
    names = sorted({name for name in asked or image.topics if name >= cursor.topic_name})
    for name in names if call.may_use is None else filter(call.may_use, names):
        if room == 0:
            response.next_cursor = Cursor(name, 0)
            break
        topic = image.topics.get(name)
        entry = DescribeTopicPartitionsResponseTopic(
            0, name, NO_UUID, name in INTERNAL_TOPICS, [], TOPIC_OPERATIONS
        )
        response.topics.append(entry)
        if topic is None:
            entry.error_code = _absence(name)
            continue
        remaining = range(cursor.partition_index if name == cursor.topic_name else 0, len(topic.partitions))
        entry.topic_id = topic.id
        entry.partitions = [_described_partition(broker, visible, topic, index) for index in remaining[:room]]
        if len(remaining) > room:
            response.next_cursor = Cursor(name, remaining[room])
            break
        room -= len(remaining)
    return response


def is_valid_cursor(request: DescribeTopicPartitionsRequest) -> bool:
    cursor, asked = request.cursor, [topic.name for topic in request.topics]
    return cursor is None or (cursor.partition_index >= 0 and (not asked or cursor.topic_name in asked))


def _described_partition(
    broker: Services, visible: _Visible, topic: Topic, index: int
) -> DescribeTopicPartitionsResponsePartition:
    state = topic.partitions[index]
    return DescribeTopicPartitionsResponsePartition(
        partition_index=index,
        leader_id=_leader(broker, visible, topic, index),
        leader_epoch=state.leader_epoch,
        replica_nodes=list(state.replicas),
        isr_nodes=list(state.isr),
        eligible_leader_replicas=list(state.elr),
        last_known_elr=list(state.last_known_elr),
        offline_replicas=[node for node in state.replicas if node not in visible],
    )


def _visible_brokers(image: Image, listener: str) -> _Visible:
    return {n: at for n, each in image.brokers.items() if not each.fenced and (at := each.endpoint(listener))}


def _leader(broker: Services, visible: _Visible, topic: Topic, index: int) -> int:
    leader = broker.replicas.leader_for_clients(topic, index)
    return leader if leader in visible else NO_LEADER


def _controller(image: Image, visible: _Visible) -> int:
    # Admin clients need an address for it, and any broker serves their requests.
    return image.controller_id if image.controller_id in visible else next(iter(visible), -1)


def _cluster_operations(wanted: bool) -> int:
    return CLUSTER_OPERATIONS if wanted else NOT_REQUESTED


def _absence(name: str) -> int:
    return UnknownTopicOrPartition.code if is_legal_name(name) else InvalidTopic.code
