"""`klamm cluster`."""

import signal
import subprocess
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

import klamm
from klamm import errors
from klamm.ops.moves.cordons import CORDONED, cordon, is_cordoned
from klamm.ops.moves.throttles import RATES, RECEIVERS, SENDERS
from klamm.testing import Cluster
from tests.support.cli import PROGRAM, klamm_json, run_klamm
from tests.support.moves import RECORDS, SLOW, fill, replicas_of, throttles, wait_until_unthrottled
from tests.support.waiting import wait_until


@pytest.fixture
def cluster():
    with Cluster(brokers=3) as cluster:
        yield cluster


@pytest.fixture
def admin(cluster):
    with klamm.Admin(cluster.bootstrap_servers) as admin:
        yield admin


@pytest.fixture
def run(cluster):
    return partial(run_klamm, "cluster", servers=cluster.bootstrap_servers)


@pytest.fixture
def ask(cluster):
    return partial(klamm_json, "cluster", servers=cluster.bootstrap_servers)


def leaders(admin, topic):
    return [partition.leader for partition in admin.describe_topic(topic).partitions]


def test_balance_shows_its_plan_asks_and_then_evens_out_replicas_and_leaders(cluster, admin, run, ask):
    admin.create_topic("orders", assignments=[[1]] * 6)
    fill(cluster, "orders", 5)
    refused = run("balance", "--replication-factor", 2, status=2)
    assert b"Replicas to copy: 8 " in refused.stdout
    assert b"Pass --yes" in refused.stderr
    planned = ask("balance", "--dry-run")
    assert (len(planned["moves"]), planned["applied"], planned["finished"]) == (4, False, False)
    assert replicas_of(admin, "orders") == [[1]] * 6

    done = ask("balance", "--replication-factor", 2, "--yes")
    assert (done["applied"], done["finished"]) == (True, True)
    wait_until(lambda: Counter(leaders(admin, "orders")) == {1: 2, 2: 2, 3: 2})
    wait_until_unthrottled(admin)
    assert [(b["replicas"], b["preferred_leaders"]) for b in ask("describe")["brokers"]] == [(4, 2)] * 3
    assert len(cluster.records("orders")) == RECORDS
    assert run("balance").stdout == b"Nothing needs to move.\n"


def test_a_plan_warns_of_each_topic_that_it_shrinks_below_its_minimum_in_sync(admin, run):
    admin.create_topic("payments", replication_factor=3, config={"min.insync.replicas": 3})
    admin.create_topic("orders", replication_factor=3)
    (warning,) = run("balance", "--replication-factor", 2, "--dry-run", "--json").stderr.splitlines()
    assert b"payments will have 2 replicas, below its min.insync.replicas of 3" in warning


def test_an_interrupted_drain_is_finished_by_another_and_the_broker_removed(cluster, admin, run, ask):
    admin.create_topic("orders", assignments=[[3, 1], [1, 2]])
    fill(cluster, "orders")
    assert b"still holds orders-0" in run("remove", 3, "--yes", status=1).stderr

    command = [*PROGRAM, "cluster", "drain", "3", f"--throttle={SLOW}", "-y", "-b", cluster.bootstrap_servers]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as first:
        try:
            wait_until(admin.list_partition_reassignments, "the move to start")
        finally:
            first.send_signal(signal.SIGINT)
        assert b"Run this again" in first.communicate(timeout=30)[1]
    assert first.returncode == 130
    wait_until(
        lambda: throttles(admin) == {SENDERS: "0:3,0:1", RECEIVERS: "0:2", **dict.fromkeys(RATES, str(SLOW))}
    )
    assert b" draining " in run("describe").stdout

    (move,) = ask("drain", 3, "--yes")["moves"]
    assert (sorted(move["from"]), move["to"]) == ([1, 3], [2, 1])
    wait_until(lambda: replicas_of(admin, "orders") == [[2, 1], [1, 2]])
    wait_until_unthrottled(admin)
    admin.create_topic("later", partitions=3, replication_factor=2)
    assert all(3 not in replicas for replicas in replicas_of(admin, "later"))

    assert b"is running" in run("remove", 3, "--yes", status=1).stderr
    cluster.kill(3)
    assert ask("remove", 3, "--dry-run", "--yes") == {"node_id": 3, "applied": False}
    run("remove", 3, "--yes")
    wait_until(lambda: [broker.node_id for broker in admin.describe_cluster().brokers] == [1, 2])
    assert len(cluster.records("orders")) == RECORDS


def test_throttles_that_outlasted_their_moves_are_cleared_by_the_next_run(admin, run, ask):
    admin.create_topic("orders", assignments=[[3]])
    started = ask("drain", 3, "--yes", "--no-wait")
    assert (started["applied"], started["finished"], started["cordoned"]) == (True, False, True)
    wait_until(lambda: not admin.list_partition_reassignments() and len(throttles(admin)) == 4)
    run("drain", 3, "--yes")
    wait_until_unthrottled(admin)


def test_a_dead_broker_is_drained_of_all_that_has_another_copy(cluster, admin, run):
    admin.create_topic("full", assignments=[[3, 1, 2]])
    admin.create_topic("lone", assignments=[[3]])
    cluster.kill(3)
    assert b"Broker 3 is down" in run("balance", status=1).stderr
    assert b"--shrink" in run("drain", 3, "--yes", status=1).stderr
    assert b"lone-0 cannot be moved" in run("drain", 3, "--shrink", "--yes", status=1).stderr
    wait_until(lambda: (replicas_of(admin, "full"), replicas_of(admin, "lone")) == ([[1, 2]], [[3]]))


def test_elect_returns_a_partition_to_its_preferred_leader_and_asks_before_an_unclean_one(
    cluster, admin, run, ask
):
    admin.create_topic("orders", assignments=[[1, 2]])
    cluster.kill(1)
    assert b"PREFERRED_LEADER_NOT_AVAILABLE" in run("elect", status=1).stderr
    cluster.restart(1)
    assert ask("elect", "--topic", "orders") == {
        "applied": True,
        "elected": [{"topic": "orders", "partition": 0}],
        "failed": [],
    }

    cluster.kill(2)
    cluster.kill(1)
    cluster.restart(2)
    assert b"will be lost" in run("elect", "--unclean", status=2).stderr
    assert leaders(admin, "orders") == [None]
    run("elect", "--unclean", "--dry-run", "--yes")
    assert len(ask("elect", "--unclean", "--topic", "orders:0,0", "--yes")["elected"]) == 1
    wait_until(lambda: leaders(admin, "orders") == [2])


@pytest.mark.parametrize("kind", ["klamm", "kafka"])
def test_a_cordon_is_seen_refuses_new_partitions_and_is_lifted_by_undrain(kind, request, topic_name):
    server = request.getfixturevalue("kafka") if kind == "kafka" else request.getfixturevalue("new_broker")()

    def is_refused():
        with suppress(errors.InvalidReplicationFactor):
            admin.create_topic(f"{topic_name}-new", validate_only=True)
            return False
        return True

    with klamm.Admin(server.bootstrap_servers) as admin:
        admin.create_topic(topic_name)
        for node, text in [(None, "*"), (1, "/elsewhere"), (1, f"*,{server.data_dir}")]:
            with pytest.raises(errors.InvalidRequest):
                admin.alter_broker_config(node, {CORDONED: text})
        try:
            assert cordon(admin, 1)
            wait_until(lambda: is_cordoned(admin, 1) and is_refused())
            with pytest.raises(errors.InvalidReplicaAssignment):
                admin.create_partitions(topic_name, 2, assignments=[[1]])
            (described,) = klamm_json("cluster", "describe", servers=server.bootstrap_servers)["brokers"]
            assert (described["port"], described["is_up"], described["is_drained"]) == (
                server.port,
                True,
                True,
            )
        finally:
            run_klamm("cluster", "undrain", 1, servers=server.bootstrap_servers)
            wait_until(lambda: not is_cordoned(admin, 1) and not is_refused())
