"""Short forms of the requests that workloads and scenarios send. Each gives its one result, or None."""

from klamm.protocol.messages import (
    alter_partition_reassignments as alter,
)
from klamm.protocol.messages import (
    create_topics,
    delete_records,
    delete_topics,
    elect_leaders,
    fetch,
    find_coordinator,
    incremental_alter_configs,
    list_offsets,
    offset_commit,
    offset_fetch,
)
from tests.support.wire import fetch_request

LATEST = -1
EARLIEST = -2
TIMEOUT_MS = 2000
_TOPIC, _BROKER = 2, 4


async def create_topic(client, node, name, assignments, config):
    topic = create_topics.CreatableTopic(
        name,
        -1,
        -1,
        [create_topics.CreatableReplicaAssignment(i, list(nodes)) for i, nodes in enumerate(assignments)],
        [create_topics.CreatableTopicConfig(key, str(value)) for key, value in config.items()],
    )
    response = await client.call(
        node, create_topics.API, 7, create_topics.CreateTopicsRequest([topic], TIMEOUT_MS)
    )
    return response and response.topics[0]


async def delete_topic(client, node, topic_id):
    request = delete_topics.DeleteTopicsRequest(
        [delete_topics.DeleteTopicState(None, topic_id)], [], TIMEOUT_MS
    )
    response = await client.call(node, delete_topics.API, 6, request)
    return response and response.responses[0]


async def set_config(client, node, topic, config):
    """Without a topic, the settings are for all brokers."""
    api = incremental_alter_configs
    edits = [api.AlterableConfig(key, 0, str(value)) for key, value in config.items()]
    resource = api.AlterConfigsResource(_TOPIC if topic else _BROKER, topic or "", edits)
    response = await client.call(node, api.API, 1, api.IncrementalAlterConfigsRequest([resource]))
    return response and response.responses[0]


async def reassign(client, node, topic, index, replicas):
    """Without replicas, cancel."""
    wanted = alter.ReassignableTopic(topic, [alter.ReassignablePartition(index, replicas)])
    request = alter.AlterPartitionReassignmentsRequest(TIMEOUT_MS, True, [wanted])
    response = await client.call(node, alter.API, 1, request)
    return response and response.responses[0].partitions[0]


async def elect_preferred(client, node):
    return await client.call(
        node, elect_leaders.API, 2, elect_leaders.ElectLeadersRequest(0, None, TIMEOUT_MS)
    )


async def delete_before(client, node, topic, index, offset):
    wanted = delete_records.DeleteRecordsTopic(topic, [delete_records.DeleteRecordsPartition(index, offset)])
    response = await client.call(
        node, delete_records.API, 2, delete_records.DeleteRecordsRequest([wanted], TIMEOUT_MS)
    )
    return response and response.topics[0].partitions[0]


async def read(client, node, topic, index, offset, **options):
    version = 12 if isinstance(topic, str) else 17
    response = await client.call(node, fetch.API, version, fetch_request(topic, offset, index, **options))
    return response and response.responses[0].partitions[0]


async def list_offset(client, node, topic, index, timestamp, *, epoch=-1, version=9):
    wanted = list_offsets.ListOffsetsTopic(
        topic, [list_offsets.ListOffsetsPartition(index, epoch, timestamp)]
    )
    response = await client.call(
        node, list_offsets.API, version, list_offsets.ListOffsetsRequest(-1, 0, [wanted])
    )
    return response and response.topics[0].partitions[0]


async def find_coordinator_of(client, node, key, key_type=0):
    return await client.call(
        node, find_coordinator.API, 3, find_coordinator.FindCoordinatorRequest(key, key_type)
    )


async def commit(client, node, group, topic, index, offset, *, generation=-1, member_id="", version=8):
    partition = offset_commit.OffsetCommitRequestPartition(index, offset)
    topics = [offset_commit.OffsetCommitRequestTopic(topic, partitions=[partition])]
    request = offset_commit.OffsetCommitRequest(group, generation, member_id, topics=topics)
    response = await client.call(node, offset_commit.API, version, request)
    return response and response.topics[0].partitions[0]


async def committed(client, node, group, topic, index, *, stable=False):
    """The error code and the offset."""
    request = offset_fetch.OffsetFetchRequest(group, [offset_fetch.OffsetFetchRequestTopic(topic, [index])])
    request.require_stable = stable
    response = await client.call(node, offset_fetch.API, 7, request)
    if response is None or response.error_code:
        return response and (response.error_code, -1)
    partition = response.topics[0].partitions[0]
    return partition.error_code, partition.committed_offset
