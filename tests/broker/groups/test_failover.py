"""Offsets in transactions through a change of coordinator, on a simulated cluster."""

import pytest

from klamm import errors
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.protocol.messages import find_coordinator, init_producer_id, offset_fetch
from klamm.protocol.messages import txn_offset_commit as txn
from klamm.protocol.messages import write_txn_markers as markers
from tests.simulation import requests
from tests.simulation.fixtures import new_scene
from tests.simulation.scene import GROUP, TOPIC

__all__ = ["new_scene"]

UNSTABLE = errors.UnstableOffsetCommit.code, -1


@pytest.fixture
def scene(new_scene):
    """Broker 1 coordinates the group, which has committed offset 5, and the transactions."""
    scene = new_scene(transaction_state_log_num_partitions=1, transaction_state_log_replication_factor=3)
    scene.create([1, 2, 3])
    for key_type, topic in enumerate([OFFSETS_TOPIC, "__transaction_state"]):
        scene.call(1, find_coordinator.API, 3, find_coordinator.FindCoordinatorRequest(GROUP, key_type))
        scene.run(1)
        scene.ask(requests.reassign, 1, topic, 0, [1, 2, 3])
    scene.ask(requests.elect_preferred, 1)
    scene.run(1)
    assert scene.ask(requests.commit, 1, GROUP, TOPIC, 0, 5).error_code == 0
    return scene


def commit_in_transaction(scene, offset):
    """Returns the producer."""
    producer = scene.call(1, init_producer_id.API, 5, init_producer_id.InitProducerIdRequest("txn", 600_000))
    topics = [
        txn.TxnOffsetCommitRequestTopic(TOPIC, partitions=[txn.TxnOffsetCommitRequestPartition(0, offset)])
    ]
    request = txn.TxnOffsetCommitRequest(
        "txn", GROUP, producer.producer_id, producer.producer_epoch, topics=topics
    )
    assert scene.call(1, txn.API, 5, request).topics[0].partitions[0].error_code == 0
    return producer


def write_marker(scene, node, producer, commit):
    topics = [markers.WritableTxnMarkerTopic(OFFSETS_TOPIC, [0])]
    marker = markers.WritableTxnMarker(producer.producer_id, producer.producer_epoch, commit, topics, 99)
    response = scene.call(node, markers.API, 1, markers.WriteTxnMarkersRequest([marker]))
    assert response.markers[0].topics[0].partitions[0].error_code == 0


def stable_offset(scene, node):
    asked = [offset_fetch.OffsetFetchRequestTopic(TOPIC, [0])]
    response = scene.call(node, offset_fetch.API, 7, offset_fetch.OffsetFetchRequest(GROUP, asked, [], True))
    if response.error_code:
        return response.error_code, -1
    [partition] = response.topics[0].partitions
    return partition.error_code, partition.committed_offset


@pytest.mark.parametrize("commit", [False, True], ids=["abort", "commit"])
@pytest.mark.parametrize("when", ["before the failover", "while loading", "once loaded"])
def test_a_marker_takes_effect_whenever_it_comes(scene, when, commit):
    producer = commit_in_transaction(scene, 6)
    if when == "before the failover":
        write_marker(scene, 1, producer, commit)
    scene[1].crash()
    scene.run(1)
    scene[2].disk.drop_cache()
    scene[2].disk_latency = 3
    scene.wait_until(lambda: (OFFSETS_TOPIC, 0) in scene[2].replicas.leaders)
    if when == "while loading":
        write_marker(scene, 2, producer, commit)
    assert stable_offset(scene, 2) == (errors.CoordinatorLoadInProgress.code, -1)
    scene[2].disk_latency = 0.001
    scene.run(20)
    if when == "once loaded":
        assert stable_offset(scene, 2) == UNSTABLE
        assert scene.ask(requests.committed, 2, GROUP, TOPIC, 0) == (0, 5)
        write_marker(scene, 2, producer, commit)
    assert stable_offset(scene, 2) == (0, 6 if commit else 5)


def test_a_plain_commit_that_overtook_a_transaction_still_wins_after_a_failover(scene):
    producer = commit_in_transaction(scene, 6)
    scene.ask(requests.commit, 1, GROUP, TOPIC, 0, 7)
    write_marker(scene, 1, producer, True)
    scene[1].crash()
    scene.run(10)
    assert stable_offset(scene, 2) == (0, 7)
