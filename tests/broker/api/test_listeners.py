"""Answers to a client whose listener one of two brokers lacks."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from klamm.broker.api.cluster import handle_describe_cluster, handle_metadata
from klamm.broker.api.context import Call
from klamm.broker.api.find_coordinator import handle_find_coordinator
from klamm.broker.api.leader_hints import leader_hint
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.image import OFFSETS_TOPIC, Endpoint
from klamm.broker.metadata.topics import NewTopic
from klamm.errors import CoordinatorNotAvailable, LeaderNotAvailable, ListenerNotFound
from klamm.protocol.messages.describe_cluster import DescribeClusterRequest
from klamm.protocol.messages.find_coordinator import FindCoordinatorRequest
from klamm.protocol.messages.metadata import MetadataRequest
from tests.broker.metadata.images import cluster, with_topics


@pytest.fixture
def broker():
    """Broker 1 leads partition 0, and broker 2, which has no listener OUTSIDE, leads partition 1."""
    image = with_topics(cluster(2), NewTopic(OFFSETS_TOPIC, -1, -1, [(0, [1, 2]), (1, [2, 1])]))
    endpoints = {
        1: {"INSIDE": Endpoint("one.inside", 1), "OUTSIDE": Endpoint("one.outside", 2)},
        2: {"INSIDE": Endpoint("two.inside", 1)},
    }
    brokers = {node: replace(each, endpoints=endpoints[node]) for node, each in image.brokers.items()}
    return SimpleNamespace(
        config=BrokerConfig(),
        metadata=SimpleNamespace(image=replace(image, brokers=brokers, controller_id=2)),
        replicas=SimpleNamespace(
            is_cut_off=lambda: False, leader_for_clients=lambda topic, index: topic.partitions[index].leader
        ),
    )


def outside(version):
    return Call(version, "client", "10.0.0.1", "OUTSIDE")


@pytest.mark.parametrize(("version", "error"), [(5, LeaderNotAvailable), (6, ListenerNotFound)])
def test_metadata_leaves_the_broker_out_and_its_partitions_without_a_leader(broker, version, error):
    response = asyncio.run(handle_metadata(broker, MetadataRequest(None), outside(version)))
    assert [(b.node_id, b.host, b.port) for b in response.brokers] == [(1, "one.outside", 2)]
    assert response.controller_id == 1
    partitions = [(p.error_code, p.leader_id, p.offline_replicas) for p in response.topics[0].partitions]
    assert partitions == [(0, 1, [2]), (error.code, -1, [2])]


def test_no_other_answer_gives_an_address_of_another_listener(broker):
    described = handle_describe_cluster(
        broker, DescribeClusterRequest(include_fenced_brokers=True), outside(2)
    )
    assert [each.host for each in described.brokers] == ["one.outside"]

    request = FindCoordinatorRequest(coordinator_keys=["b", "a"])
    found = asyncio.run(handle_find_coordinator(broker, request, outside(4))).coordinators
    assert [(each.error_code, each.host) for each in found] == [
        (0, "one.outside"),
        (CoordinatorNotAvailable.code, ""),
    ]

    assert leader_hint(broker, OFFSETS_TOPIC, 0, "OUTSIDE").host == "one.outside"
    assert leader_hint(broker, OFFSETS_TOPIC, 1, "OUTSIDE") is None
    assert leader_hint(broker, OFFSETS_TOPIC, 1, "INSIDE").host == "two.inside"
