"""`klamm reassign`. tests/ops/test_move_files.py has the bad files."""

import json
from functools import partial

import pytest

import klamm
from klamm.testing import Cluster
from tests.support.cli import run_klamm
from tests.support.kafka import run_tool
from tests.support.moves import RECORDS, SLOW, fill, plan_of, replicas_of, throttles, wait_until_unthrottled
from tests.support.waiting import wait_until


@pytest.fixture
def cluster():
    with Cluster(brokers=3) as cluster:
        yield cluster


@pytest.fixture
def admin(cluster):
    with klamm.Admin(cluster.bootstrap_servers) as admin:
        admin.create_topic("orders", assignments=[[1], [1]])
        fill(cluster, "orders")
        yield admin


@pytest.fixture
def plan(tmp_path):
    return tmp_path / "plan.json"


def reassign(server, plan, action, *args, **options):
    flags = "--reassignment-json-file", plan
    return run_klamm("reassign", action, *flags, *args, servers=server.bootstrap_servers, **options)


def generate(server, plan, topic, brokers):
    topics = plan.with_name("topics.json")
    topics.write_text(json.dumps({"version": 1, "topics": [{"topic": topic}]}))
    flags = "--topics-to-move-json-file", topics, "--broker-list", brokers
    plan.write_bytes(run_klamm("reassign", "generate", *flags, servers=server.bootstrap_servers).stdout)


def test_a_generated_plan_is_run_verified_by_kafkas_tool_and_undone(cluster, admin, plan):
    generate(cluster, plan, "orders", "2,3")
    printed = reassign(cluster, plan, "execute", "--yes").stdout.decode()
    wait_until(lambda: sorted(replicas_of(admin, "orders")) == [[2], [3]])
    wait_until_unthrottled(admin)
    tool = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
    flags = "--bootstrap-server", cluster.bootstrap_servers, "--reassignment-json-file", plan
    assert run_tool(tool, "--verify", *flags).stdout.count("is completed") == 2

    plan.write_text(next(line for line in printed.splitlines() if line.startswith("{")))
    reassign(cluster, plan, "execute", "--yes", "--throttle", -1)
    wait_until(lambda: replicas_of(admin, "orders") == [[1], [1]])
    assert len(cluster.records("orders")) == RECORDS


def test_a_move_under_way_keeps_its_throttle_and_other_plans_out_until_it_is_cancelled(cluster, admin, plan):
    run = partial(reassign, cluster, plan)
    plan.write_text(plan_of(("orders", 0, [2])))
    run("execute", "--yes", "--no-wait", "--throttle", SLOW)
    verdict = json.loads(run("verify", "--json", status=1).stdout)
    assert (verdict["partitions"][0]["state"], verdict["throttles_cleared"]) == ("moving", False)

    other = plan.with_name("other.json")
    other.write_text(plan_of(("orders", 1, [3])))
    assert b"--additional" in reassign(cluster, other, "execute", "--yes", status=1).stderr
    done = reassign(cluster, other, "execute", "--yes", "--additional", "--throttle", SLOW)
    assert b"throttles that they need are left" in done.stderr
    assert "0:2" in throttles(admin)["follower.replication.throttled.replicas"]

    run("cancel", status=2)
    assert b"Nothing was changed" in run("cancel", "--dry-run", "--yes").stdout
    assert json.loads(run("cancel", "--yes", "--json").stdout) == {
        "cancelled": [{"topic": "orders", "partition": 0}],
        "applied": True,
    }
    wait_until(lambda: replicas_of(admin, "orders") == [[1], [3]])
    wait_until_unthrottled(admin)
    assert b"differs" in run("verify", status=1).stdout


def test_a_plan_with_one_bad_entry_changes_nothing(cluster, admin, plan):
    plan.write_text(plan_of(("orders", 0, [2]), ("orders", 1, [9])))
    refused = reassign(cluster, plan, "execute", "--yes", status=2)
    assert (
        refused.stderr.decode()
        == f"klamm: {plan}, line 3: There is no broker 9. The cluster has [1, 2, 3].\n"
    )
    assert (replicas_of(admin, "orders"), throttles(admin)) == ([[1], [1]], {})


def test_on_kafka_a_plan_is_generated_and_a_throttle_cleared(kafka, topic_name, plan):
    key = "leader.replication.throttled.replicas"
    with klamm.Admin(kafka.bootstrap_servers) as admin:
        admin.create_topic(topic_name, partitions=2, config={key: "0:1"})
        generate(kafka, plan, topic_name, "1")
        assert reassign(kafka, plan, "verify").stdout.count(b" done\n") == 2
        wait_until(lambda: not admin.describe_topic_config(topic_name)[key].value)
