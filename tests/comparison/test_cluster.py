"""DescribeCluster, and what one broker can show of elections, reassignments and UnregisterBroker."""

import pytest

from klamm.protocol.messages import alter_partition_reassignments as moves
from klamm.protocol.messages import describe_cluster, elect_leaders, metadata, unregister_broker
from klamm.protocol.messages import list_partition_reassignments as ongoing
from klamm.protocol.messages.describe_cluster import DescribeClusterRequest
from klamm.protocol.messages.unregister_broker import UnregisterBrokerRequest
from tests.comparison.admin import by, codes
from tests.support.wire import Wire

PREFERRED, UNCLEAN = 0, 1
ELECTIONS = [(0, PREFERRED), (1, PREFERRED), (1, UNCLEAN), (2, PREFERRED), (2, UNCLEAN)]


def elect(wire, version, kind, topics):
    wanted = topics and [elect_leaders.TopicPartitions(*pair) for pair in topics]
    response = wire.call(elect_leaders.API, version, elect_leaders.ElectLeadersRequest(kind, wanted))
    response.replica_election_results = by("topic", response.replica_election_results)
    return response


def reassign(wire, topics, version=1, **fields):
    wanted = [
        moves.ReassignableTopic(name, [moves.ReassignablePartition(*pair) for pair in partitions])
        for name, partitions in topics
    ]
    return wire.call(moves.API, version, moves.AlterPartitionReassignmentsRequest(topics=wanted, **fields))


@pytest.mark.parametrize("operations", [False, True])
@pytest.mark.parametrize("version", describe_cluster.API.versions)
def test_every_version_describes_the_cluster_as_metadata_does(both, broker, version, operations):
    request = DescribeClusterRequest(operations, include_fenced_brokers=version >= 2)
    cluster = both.same(describe_cluster.API, version, request, ignore=("port", "cluster_id"))

    assert cluster.cluster_id == both.klamm.call(metadata.API, 13, metadata.MetadataRequest()).cluster_id
    assert [(b.broker_id, (b.host, b.port)) for b in cluster.brokers] == [
        (cluster.controller_id, broker.address)
    ]


@pytest.mark.parametrize(("endpoint_type", "code"), [(2, 114), (0, 115), (9, 115)])
def test_a_broker_describes_no_other_endpoints(both, endpoint_type, code):
    request = DescribeClusterRequest(endpoint_type=endpoint_type)
    assert [both.same(describe_cluster.API, v, request).error_code for v in (1, 2)] == [code, code]


def test_each_partition_of_an_election_has_its_own_index_and_code(both, topic_name):
    both.create_topic(topic_name, 2)
    topics = [(topic_name, [1, 7, -1, 0]), (f"{topic_name}x", [3]), ("~", [2])]

    for answer in both.agree(lambda wire: {e: elect(wire, *e, topics) for e in ELECTIONS}).values():
        results = [result for topic in answer.replica_election_results for result in topic.partition_result]
        assert [r.partition_id for r in results] == [1, 7, -1, 0, 3, 2]
        assert codes(results) == [84, 3, 3, 84, 3, 3]


def test_an_election_answers_topics_and_partitions_as_they_were_asked(both, topic_name):
    both.create_topic(topic_name, 2)
    cases = [[], [(topic_name, [])], [(topic_name, [0, 0])], [(topic_name, [0]), (topic_name, [1])]]
    answers = both.agree(lambda wire: [elect(wire, 2, PREFERRED, topics) for topics in cases])
    assert [len(answer.replica_election_results) for answer in answers] == [0, 1, 1, 2]


def test_an_election_of_everything_reports_no_partition_that_needs_none(both, topic_name):
    both.create_topic(topic_name)

    def scenario(wire):
        answers = [elect(wire, *election, None) for election in ELECTIONS]
        return [[t for t in answer.replica_election_results if t.topic == topic_name] for answer in answers]

    assert [topic.partition_result for (topic,) in both.agree(scenario)] == [[]] * len(ELECTIONS)


def test_an_unknown_kind_of_election_is_refused(both, topic_name):
    assert both.agree(lambda wire: elect(wire, 2, 9, [(topic_name, [4])])).error_code == 42


@pytest.mark.parametrize("version", moves.API.versions)
def test_each_partition_of_a_reassignment_has_its_own_index_and_code(both, topic_name, version):
    both.create_topic(topic_name, 6)
    targets = [(0, [1]), (1, None), (2, []), (3, [7]), (4, [1, 1]), (5, [-1]), (6, [1]), (-1, None)]
    topics = [(topic_name, targets), (f"{topic_name}x", [(3, [1])]), ("~", [(2, None)]), ("none", [])]

    answer = both.agree(lambda wire: reassign(wire, topics, version))

    results = [result for topic in answer.responses for result in topic.partitions]
    assert [r.partition_index for r in results] == [0, 1, 2, 3, 4, 5, 6, -1, 3, 2]
    assert codes(results) == [0, 85, 39, 39, 39, 39, 3, 3, 3, 3]


def test_a_reassignment_may_forbid_another_replication_factor(both, topic_name):
    both.create_topic(topic_name, 4)
    topics = [(topic_name, [(0, [1]), (1, [1, 7]), (2, []), (3, None)])]
    answer = both.agree(lambda wire: reassign(wire, topics, allow_replication_factor_change=False))
    assert codes(answer.responses[0].partitions) == [0, 39, 39, 85]


def test_a_reassignment_to_the_present_replicas_is_over_at_once(both, topic_name):
    both.create_topic(topic_name)
    named = [ongoing.ListPartitionReassignmentsTopics(name, [0, 7]) for name in (topic_name, "absent", "~")]

    def scenario(wire):
        reassign(wire, [(topic_name, [(0, [1])])])
        requests = [ongoing.ListPartitionReassignmentsRequest(topics=topics) for topics in (None, [], named)]
        return [wire.call(ongoing.API, 0, request) for request in requests], wire.describe(topic_name)

    assert [(answer.error_code, answer.topics) for answer in both.agree(scenario)[0]] == [(0, [])] * 3


@pytest.mark.parametrize("node_id", [7, -1])
def test_an_unknown_broker_cannot_be_unregistered(both, node_id):
    assert both.same(unregister_broker.API, 0, UnregisterBrokerRequest(node_id)).error_code == 102


def test_a_running_broker_cannot_be_unregistered(new_broker):
    with Wire(new_broker().address) as wire:
        refused = wire.call(unregister_broker.API, 0, UnregisterBrokerRequest(1))
        assert (refused.error_code, "stop it first" in refused.error_message) == (42, True)
        wire.create_topic("orders")
