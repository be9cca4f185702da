"""Kafka's own tools for moving replicas and leaders, against four brokers."""

import json

import pytest
from confluent_kafka.admin import ConfigResource

from tests.support.clusters import SupervisedCluster
from tests.support.kafka import run_tool
from tests.support.topics import TIMEOUT, Record, admin_client, create_topic, produce, read_topic
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SupervisedCluster(tmp_path_factory.mktemp("cluster"), size=4) as cluster:
        cluster.wait_until_whole()
        yield cluster


def reassign(cluster, *args):
    tool = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
    return run_tool(tool, "--bootstrap-server", cluster.bootstrap_servers, *args).stdout


def plan_file(directory, topic, *assignments):
    partitions = [{"topic": topic, "partition": i, "replicas": nodes} for i, nodes in enumerate(assignments)]
    path = directory / "plan.json"
    path.write_text(json.dumps({"version": 1, "partitions": partitions}))
    return "--reassignment-json-file", path


def replicas(cluster, topic):
    return [partition.replica_nodes for partition in cluster.partitions(topic)]


def throttles(cluster, kind, name):
    admin = admin_client(cluster)
    (described,) = admin.describe_configs([ConfigResource(kind, name)]).values()
    return [
        key for key, entry in described.result(TIMEOUT).items() if "throttled" in key and not entry.is_default
    ]


def test_the_reassignment_tool_generates_executes_and_verifies(cluster, topic_name, tmp_path):
    create_topic(cluster, topic_name, 4, replication_factor=2)
    records = [Record(b"%d" % n, None, (), 1000, n // 5, n % 5) for n in range(20)]
    produce(cluster, topic_name, records)
    topics = tmp_path / "topics.json"
    topics.write_text(json.dumps({"version": 1, "topics": [{"topic": topic_name}]}))

    generated = reassign(cluster, "--generate", "--topics-to-move-json-file", topics, "--broker-list", "3,4")
    proposed = [entry["replicas"] for entry in json.loads(generated.strip().splitlines()[-1])["partitions"]]
    plan = plan_file(tmp_path, topic_name, *proposed)
    assert "Successfully started" in reassign(cluster, "--execute", *plan, "--throttle", 10**7)
    wait_until(lambda: replicas(cluster, topic_name) == proposed, "the replicas to move")
    assert throttles(cluster, "topic", topic_name)

    assert reassign(cluster, "--verify", *plan).count("is completed") == 4
    wait_until(lambda: throttles(cluster, "topic", topic_name) == throttles(cluster, "broker", "3") == [])
    assert read_topic(cluster, topic_name) == records


def test_a_throttled_rise_of_the_replication_factor_is_listed_and_cancelled(cluster, topic_name, tmp_path):
    create_topic(cluster, topic_name)
    for _ in range(10):
        produce(cluster, topic_name, [Record(bytes(900_000))])
    (before,) = replicas(cluster, topic_name)
    added = next(node for node in cluster.nodes if node not in before)
    plan = plan_file(tmp_path, topic_name, [*before, added])

    reassign(cluster, "--execute", *plan, "--throttle", 1000)
    assert f"adding: {added}" in reassign(cluster, "--list")
    assert "Successfully cancelled" in reassign(cluster, "--cancel", *plan)
    wait_until(lambda: replicas(cluster, topic_name) == [before], "the cancellation")
    wait_until(lambda: not any(cluster.data_dir(added).glob(f"{topic_name}*")), "the partial copy to go")


def test_the_election_tool_gives_leadership_to_the_preferred_replica(cluster, topic_name, tmp_path):
    create_topic(cluster, topic_name, replication_factor=2)
    ((first, second),) = replicas(cluster, topic_name)
    reassign(cluster, "--execute", *plan_file(tmp_path, topic_name, [second, first]))
    wait_until(lambda: replicas(cluster, topic_name) == [[second, first]])
    assert cluster.leader(topic_name) == first

    flags = ("--election-type", "preferred", "--topic", topic_name, "--partition", 0)
    run_tool(
        "org.apache.kafka.tools.LeaderElectionCommand",
        "--bootstrap-server",
        cluster.bootstrap_servers,
        *flags,
    )
    wait_until(lambda: cluster.leader(topic_name) == second, "the new leader")
