"""A group's coordinator fails over with its partition."""

import pytest

from klamm import errors
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.protocol.messages import heartbeat
from tests.simulation import requests
from tests.simulation.scene import GROUP, SESSION_SECONDS, TOPIC


@pytest.fixture
def scene(scene):
    """Broker 1 coordinates the group, which has committed offset 5."""
    scene.ask(requests.find_coordinator_of, 1, GROUP)
    scene.ask(requests.reassign, 1, OFFSETS_TOPIC, 0, [1, 2, 3])
    scene.ask(requests.elect_preferred, 1)
    scene.run(1)
    assert commit(scene, 1, 5) == 0
    return scene


def commit(scene, node, offset):
    return scene.ask(requests.commit, node, GROUP, TOPIC, 0, offset).error_code


def committed(scene, node):
    return scene.ask(requests.committed, node, GROUP, TOPIC, 0)


def test_a_new_coordinator_answers_nothing_until_it_has_loaded(scene):
    scene[1].crash()
    scene.run(1)
    scene[2].disk.drop_cache()
    scene[2].disk_latency = 1
    scene.wait_until(lambda: (OFFSETS_TOPIC, 0) in scene[2].replicas.leaders)
    assert committed(scene, 2) == (errors.CoordinatorLoadInProgress.code, -1)
    assert commit(scene, 2, 6) == errors.CoordinatorLoadInProgress.code
    scene.run(20)
    assert committed(scene, 2) == (0, 5)


def test_a_new_coordinator_answers_nothing_from_records_that_it_does_not_know_to_be_committed(scene):
    scene.cut(1, 3)
    scene.begin(requests.commit, 1, GROUP, TOPIC, 0, 6)
    scene.run(0.1)
    scene.cut(2, 3)
    scene[1].crash()
    scene.wait_until(lambda: scene.coordinator() == 2)
    scene.run(0.1)
    reading = scene.begin(requests.committed, 2, GROUP, TOPIC, 0)
    scene.run(1)
    assert not reading.done()

    scene.mend(2, 3)
    assert scene.finish(reading) == (0, 6)


def test_a_commit_that_was_never_replicated_is_gone_with_the_term(scene):
    scene.cut(1, 2, 3)
    committing = scene.begin(requests.commit, 1, GROUP, TOPIC, 0, 6)
    scene.run(0.1)
    for replicas in ([2, 1, 3], [1, 2, 3]):
        scene.ask(requests.reassign, 2, OFFSETS_TOPIC, 0, replicas)
        scene.ask(requests.elect_preferred, 2)
        assert scene.finish(committing).error_code == errors.NotCoordinator.code
        scene.run(0.1)
        if replicas[0] == 2:
            scene.mend(1, 2, 3)
        scene.settle()
        assert committed(scene, replicas[0]) == (0, 5)


def test_a_coordinator_without_enough_replicas_is_not_available(scene):
    scene[2].crash()
    scene[3].crash()
    scene.wait_for_isr(1)
    assert commit(scene, 1, 6) == errors.CoordinatorNotAvailable.code


def test_a_coordinator_that_is_cut_off_sends_its_members_away(scene):
    scene.cut(1, 2, 3)
    scene.store.unreachable["broker-1"] += 1
    scene.run(SESSION_SECONDS + 1)
    assert committed(scene, 1)[0] == errors.NotCoordinator.code
    beat = scene.call(1, heartbeat.API, 4, heartbeat.HeartbeatRequest(GROUP, 1, "member"))
    assert beat.error_code == errors.NotCoordinator.code
    assert scene.ask(requests.find_coordinator_of, 1, GROUP).error_code == errors.CoordinatorNotAvailable.code
