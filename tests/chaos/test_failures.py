"""Real processes die and hang under load from a stock client. Nothing acknowledged is lost or doubled."""

import time

from tests.chaos.traffic import GROUP, TOPIC
from tests.support.topics import create_topic

ROLES = {
    "leader": lambda cluster: cluster.leader(TOPIC),
    "controller": lambda cluster: cluster.controller(),
    "coordinator": lambda cluster: cluster.coordinator(GROUP),
}


def test_kill_9_of_the_leader_the_controller_and_the_coordinator(cluster, traffic):
    for find in ROLES.values():
        node = find(cluster)
        cluster.kill(node)
        traffic.wait_for_progress()
        cluster.start(node)
        cluster.wait_until_whole()
    traffic.check()


def test_sigstop_of_the_leader_the_controller_and_the_coordinator(cluster, traffic):
    for find in ROLES.values():
        node = find(cluster)
        cluster.pause(node)
        cluster.wait_until_fenced(node)
        traffic.wait_for_progress()
        assert find(cluster) != node
        cluster.resume(node)
        cluster.wait_until_whole()
    traffic.check()


def test_a_leader_returns_with_a_wiped_disk(cluster, traffic):
    node = cluster.leader(TOPIC)
    cluster.kill(node)
    cluster.wipe(node)
    cluster.start(node)
    traffic.check()


def test_the_store_hangs_for_longer_than_a_session_and_is_then_killed(cluster, traffic):
    cluster.wait_until_whole()
    cluster.pause_store()
    try:
        deadline = time.monotonic() + 2 * cluster.config["broker.session.timeout.ms"] / 1000
        while time.monotonic() < deadline:
            traffic.wait_for_progress()
    finally:
        cluster.resume_store()
    traffic.wait_for_progress()
    cluster.restart_store()
    traffic.check()
    create_topic(cluster, "afterwards", replication_factor=3)
