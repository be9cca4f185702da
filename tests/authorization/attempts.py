"""A request of every API that would read or change something, and the things that they aim at."""

import importlib
from typing import NamedTuple

from msgspec.structs import astuple

from klamm.broker.metadata.acls import ANY, Operation, Resource
from klamm.protocol.payload import Span
from tests.authorization.site import allow, upsertion
from tests.broker.groups.client import Group
from tests.support.transactions import RawProducer
from tests.support.waiting import wait_until
from tests.support.wire import batch_of

SECRET = "classified"


class Target(NamedTuple):
    """A topic, a group, a transactional id and a user, all of one name."""

    name: str
    topic_id: bytes = b"no such topic id"
    producer: tuple[int, int] = (4711, 0)


def build(site, name):
    """Make them all exist, with a record, a committed offset and an open transaction."""
    topic_id = site.admin.create_topic(name, config={"retention.ms": 123_456_789})
    assert site.admin.produce(name, batch_of(SECRET.encode())).error_code == 0
    with Group(site.admin.socket.getpeername(), name) as group:
        assert group.commit({topic_id: {0: 1}}, metadata=SECRET) == [0]
    producer = RawProducer(site.admin, name)
    producer.start(timeout_ms=600_000)
    listing = m.list_transactions.ListTransactionsRequest()
    wait_until(
        lambda: site.admin.call(m.list_transactions.API, 1, listing).error_code == 0, "every coordinator"
    )
    producer.write(name, SECRET.encode())
    site.callback(producer.end, commit=False)
    return Target(name, topic_id, (producer.id, producer.epoch))


class Messages:
    """`m.fetch` is the module of that API's messages."""

    def __getattr__(self, name):
        return importlib.import_module(f"klamm.protocol.messages.{name}")


m = Messages()


def attempts(*targets):
    """Pairs of an API and a request. A request with room for one group or producer takes the first's."""
    return [
        (importlib.import_module(type(request).__module__).API, request)
        for kind in (_looking, _in_groups, _writing, _administering, _deleting)
        for request in kind(targets, targets[0].name, [target.name for target in targets])
    ]


def versions_of(api, request):
    """Those that can carry it."""
    if api is m.metadata.API:
        return range(0 if request.topics else 1, 14) if not _is_by_id(request) else range(12, 14)
    if api is m.delete_topics.API:
        return range(1, 6) if request.topic_names else [6]
    if api is m.add_partitions_to_txn.API:
        return range(4, 6) if request.transactions else range(4)
    if api is m.offset_fetch.API and request.topics is None:
        return api.versions[1:]
    if api is m.fetch.API and request.replica_id >= 0:
        return range(4, 15)
    if api is m.fetch.API and request.replica_state:
        return range(15, 19)
    return api.versions


def _is_by_id(request):
    return any(topic.name is None for topic in request.topics or ())


def _looking(targets, first, names):
    yield m.api_versions.ApiVersionsRequest("wire", "1")
    yield m.sasl_handshake.SaslHandshakeRequest("PLAIN")
    yield m.sasl_authenticate.SaslAuthenticateRequest(b"\0admin\0wrong")
    by_name = [m.metadata.MetadataRequestTopic(name=name) for name in names]
    by_id = [m.metadata.MetadataRequestTopic(t.topic_id, None) for t in targets]
    for topics in (by_name, by_id, None):
        yield m.metadata.MetadataRequest(topics, True, True, True)
    yield m.describe_cluster.DescribeClusterRequest(True)
    for topics in ([m.describe_topic_partitions.TopicRequest(name) for name in names], []):
        yield m.describe_topic_partitions.DescribeTopicPartitionsRequest(topics)
    wanted = [m.fetch.FetchPartition(0, partition_max_bytes=1 << 20)]
    topics = [m.fetch.FetchTopic(t.name, t.topic_id, wanted) for t in targets]
    yield m.fetch.FetchRequest(topics=topics)
    yield m.fetch.FetchRequest(topics=topics, replica_id=99)
    yield m.fetch.FetchRequest(topics=topics, replica_state=m.fetch.ReplicaState(99, 1))
    wanted = [m.list_offsets.ListOffsetsPartition(0, -1, -1)]
    yield m.list_offsets.ListOffsetsRequest(
        -1, 0, [m.list_offsets.ListOffsetsTopic(n, wanted) for n in names], 9000
    )
    epochs = m.offset_for_leader_epoch
    yield epochs.OffsetForLeaderEpochRequest(
        -1, [epochs.OffsetForLeaderTopic(name, [epochs.OffsetForLeaderPartition(0)]) for name in names]
    )
    yield m.describe_producers.DescribeProducersRequest(
        [m.describe_producers.TopicRequest(n, [0]) for n in names]
    )
    yield m.describe_transactions.DescribeTransactionsRequest(names)
    yield m.list_transactions.ListTransactionsRequest()
    yield m.describe_log_dirs.DescribeLogDirsRequest(None)
    for resources in ([(2, name) for name in names], [(32, name) for name in names], [(4, "1")]):
        described = [m.describe_configs.DescribeConfigsResource(*each, None) for each in resources]
        yield m.describe_configs.DescribeConfigsRequest(described)
    yield m.list_partition_reassignments.ListPartitionReassignmentsRequest()
    yield m.describe_acls.DescribeAclsRequest(ANY, None, ANY, None, None, ANY, ANY)
    yield m.describe_client_quotas.DescribeClientQuotasRequest()
    # Not null, which Kafka leaves unanswered when it refuses.
    yield m.describe_user_scram_credentials.DescribeUserScramCredentialsRequest([])


def _in_groups(targets, first, names):
    for key_type in (0, 1):
        yield m.find_coordinator.FindCoordinatorRequest(first, key_type, names)
    yield m.list_groups.ListGroupsRequest()
    yield m.describe_groups.DescribeGroupsRequest(names, True)
    yield m.consumer_group_describe.ConsumerGroupDescribeRequest(names, True)
    fetching = m.offset_fetch
    topics = [fetching.OffsetFetchRequestTopics(t.name, t.topic_id, [0]) for t in targets]
    yield fetching.OffsetFetchRequest(
        first,
        [fetching.OffsetFetchRequestTopic(name, [0]) for name in names],
        [fetching.OffsetFetchRequestGroup(name, topics=topics) for name in names],
    )
    yield fetching.OffsetFetchRequest(
        first, None, [fetching.OffsetFetchRequestGroup(n, topics=None) for n in names]
    )
    offsets = [m.offset_commit.OffsetCommitRequestPartition(0, 7)]
    topics = [m.offset_commit.OffsetCommitRequestTopic(t.name, t.topic_id, offsets) for t in targets]
    yield m.offset_commit.OffsetCommitRequest(first, topics=topics)
    protocols = [m.join_group.JoinGroupRequestProtocol("range")]
    yield m.join_group.JoinGroupRequest(first, 10_000, 10_000, "", None, "other", protocols)
    yield m.sync_group.SyncGroupRequest(first, 1, "m", None, "other", "range")
    yield m.heartbeat.HeartbeatRequest(first, 1, "m")
    yield m.leave_group.LeaveGroupRequest(first, "m", [m.leave_group.MemberIdentity("m")])
    yield m.consumer_group_heartbeat.ConsumerGroupHeartbeatRequest(
        f"{first}.2", "m", 0, rebalance_timeout_ms=10_000, subscribed_topic_names=names, topic_partitions=[]
    )


def _writing(targets, first, names):
    producer = targets[0].producer
    for transactional_id, options in (
        (None, {}),
        (
            first,
            {
                "transactional": True,
                "producer_id": producer[0],
                "producer_epoch": producer[1],
                "base_sequence": 1,
            },
        ),
    ):
        data = [m.produce.PartitionProduceData(0, Span(batch_of(b"forged", **options)))]
        topics = [m.produce.TopicProduceData(t.name, t.topic_id, data) for t in targets]
        yield m.produce.ProduceRequest(transactional_id, -1, 9000, topics)
    adding = m.add_partitions_to_txn
    topics = [adding.AddPartitionsToTxnTopic(name, [0]) for name in names]
    yield adding.AddPartitionsToTxnRequest([], first, *producer, topics)
    yield adding.AddPartitionsToTxnRequest(
        [adding.AddPartitionsToTxnTransaction(first, *producer, False, topics)]
    )
    yield m.add_offsets_to_txn.AddOffsetsToTxnRequest(first, *producer, first)
    offsets = [m.txn_offset_commit.TxnOffsetCommitRequestPartition(0, 8)]
    topics = [m.txn_offset_commit.TxnOffsetCommitRequestTopic(t.name, t.topic_id, offsets) for t in targets]
    yield m.txn_offset_commit.TxnOffsetCommitRequest(first, first, *producer, topics=topics)
    yield m.end_txn.EndTxnRequest(first, *producer, False)
    topics = [m.write_txn_markers.WritableTxnMarkerTopic(name, [0]) for name in names]
    yield m.write_txn_markers.WriteTxnMarkersRequest(
        [m.write_txn_markers.WritableTxnMarker(*producer, False, topics, 0)]
    )
    for transactional_id in (None, first):
        yield m.init_producer_id.InitProducerIdRequest(transactional_id, 60_000)


def _administering(targets, first, names):
    for suffix in ("", ".2"):
        yield m.create_topics.CreateTopicsRequest(
            [m.create_topics.CreatableTopic(n + suffix, 1, 1) for n in names]
        )
    grown = [m.create_partitions.CreatePartitionsTopic(name, 2, None) for name in names]
    yield m.create_partitions.CreatePartitionsRequest(grown, 9000)
    whole, incremental = m.alter_configs, m.incremental_alter_configs
    yield whole.AlterConfigsRequest([whole.AlterConfigsResource(2, name) for name in names])
    yield whole.AlterConfigsRequest([whole.AlterConfigsResource(4, "1")], validate_only=True)
    edits = [incremental.AlterableConfig("retention.ms", 0, "987654321")]
    for resources in ([(2, name, edits) for name in names], [(32, name) for name in names], [(4, "")]):
        yield incremental.IncrementalAlterConfigsRequest(
            [incremental.AlterConfigsResource(*r) for r in resources]
        )
    moving = m.alter_partition_reassignments
    yield moving.AlterPartitionReassignmentsRequest(
        topics=[moving.ReassignableTopic(first, [moving.ReassignablePartition(0, [1])])]
    )
    yield m.elect_leaders.ElectLeadersRequest(0, [m.elect_leaders.TopicPartitions(first, [0])])
    yield m.unregister_broker.UnregisterBrokerRequest(99)
    acl = astuple(allow(first, Operation.READ, Resource.TOPIC, first))
    yield m.create_acls.CreateAclsRequest([m.create_acls.AclCreation(*acl)])
    yield m.delete_acls.DeleteAclsRequest(
        [m.delete_acls.DeleteAclsFilter(ANY, None, ANY, f"User:{first}", None, ANY, ANY)]
    )
    quotas = m.alter_client_quotas
    yield quotas.AlterClientQuotasRequest(
        [quotas.EntryData([quotas.EntityData("user", first)], [quotas.OpData("producer_byte_rate", 1e9)])]
    )
    yield m.alter_user_scram_credentials.AlterUserScramCredentialsRequest([], [upsertion(first, 2)])


def _deleting(targets, first, names):
    wanted = [m.offset_delete.OffsetDeleteRequestPartition(0)]
    yield m.offset_delete.OffsetDeleteRequest(
        first, [m.offset_delete.OffsetDeleteRequestTopic(n, wanted) for n in names]
    )
    yield m.delete_groups.DeleteGroupsRequest(names)
    wanted = [m.delete_records.DeleteRecordsPartition(0, 1)]
    yield m.delete_records.DeleteRecordsRequest(
        [m.delete_records.DeleteRecordsTopic(n, wanted) for n in names], 9000
    )
    deleting = m.delete_topics
    yield deleting.DeleteTopicsRequest(
        [deleting.DeleteTopicState(None, t.topic_id) for t in targets], [], 9000
    )
    yield deleting.DeleteTopicsRequest([deleting.DeleteTopicState(f"{name}.2") for name in names], [], 9000)
    yield deleting.DeleteTopicsRequest([], names, 9000)
