"""The report and the exit status. tests/ops/test_doctor.py has the findings."""

import shlex
import socket

import klamm
from klamm.testing import Cluster
from tests.support.backlogs import fill
from tests.support.cli import klamm_json, run_klamm
from tests.support.secured import PASSWORDS, PLAIN_MODULE


def test_a_healthy_cluster_gets_one_line():
    with Cluster(brokers=3) as cluster:
        cluster.create_topic("orders", partitions=6)
        done = run_klamm("doctor", servers=cluster.bootstrap_servers)
    assert (done.stdout, done.stderr) == (b"All clear: 3 brokers, 1 topic, 0 groups.\n", b"")


def test_only_the_chosen_kinds_of_finding_fail_and_a_remedy_can_be_pasted():
    group = "night shift; \x1b[2J"
    with Cluster() as cluster, klamm.Admin(cluster.bootstrap_servers) as admin:
        servers = cluster.bootstrap_servers
        cluster.create_topic("orders")
        fill(cluster, "orders", 3, age=600)
        admin.alter_group_offsets(group, {klamm.TopicPartition("orders", 0): 0})

        text = run_klamm("doctor", "--sample", 0.1, servers=servers).stdout.decode()
        report = klamm_json("doctor", "--sample", 0.1, "--fail-on", "backlog", servers=servers, status=3)

    assert text.startswith("BACKLOG [no-consumer] ")
    assert "\x1b" not in text
    assert text.endswith("run three brokers.\n1 finding: 1 broker, 1 topic, 1 group.\n")
    assert [(f["id"], f["is_note"]) for f in report["findings"]] == [
        ("no-consumer", False),
        ("lone-broker", True),
    ]
    assert report["findings"][0]["commands"] == [rf"klamm group delete $'night shift; \x1b[2J' -b {servers}"]


def test_a_risk_of_data_loss_fails_by_default_and_a_long_finding_is_cut():
    with Cluster(brokers=3) as cluster:
        for n in range(12):
            cluster.create_topic(f"topic-{n}", config={"min.insync.replicas": 1})
        text = run_klamm("doctor", servers=cluster.bootstrap_servers, status=3).stdout.decode()
    assert text.count("... and 2 more, which --json lists") == 2


def test_what_cannot_be_checked_is_no_all_clear():
    with Cluster() as cluster:
        cluster.create_topic("orders")
        cluster.fail_next("DescribeConfigs", error="TOPIC_AUTHORIZATION_FAILED")
        text = run_klamm("doctor", servers=cluster.bootstrap_servers, status=1).stdout.decode()
    assert "Not checked: settings: " in text
    assert "All clear" not in text


def test_an_advertised_address_that_cannot_be_reached(new_broker):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        server = new_broker("--advertise", address)
        report = klamm_json("doctor", "--fail-on", "availability", servers=server.bootstrap_servers, status=3)
    (finding,) = report["findings"]
    assert finding["id"] == "unreachable-address"
    assert f"advertises {address}," in finding["evidence"][0]
    assert shlex.split(finding["commands"][0])[:3] == ["klamm", "serve", "--advertise"]


def test_kafka_answers_every_question(kafka, topic_name):
    with klamm.Admin(kafka.bootstrap_servers) as admin:
        admin.create_topic(topic_name, config={"retention.ms": 36_000_000})
        fill(kafka, topic_name, 3, age=9 * 3600)
        admin.alter_group_offsets(topic_name, {klamm.TopicPartition(topic_name, 0): 1})
    report = klamm_json("doctor", "--sample", 0.1, servers=kafka.bootstrap_servers, status=3)
    ours = [f["id"] for f in report["findings"] if any(topic_name in line for line in f["evidence"])]
    assert ours == ["retention-near", "no-consumer"]
    # Other tests leave topics on this broker that no consumer can read.
    assert [gap for gap in report["not_checked"] if gap.startswith(("settings", "moves", "sizes"))] == []


def test_it_logs_in_for_every_question_and_a_user_without_rights_gets_no_all_clear(
    secured_klamm, topic_name, tmp_path
):
    def report_for(user):
        login = f'{PLAIN_MODULE} required username="{user}" password="{PASSWORDS[user]}";'
        file = tmp_path / f"{user}.properties"
        file.write_text(f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config={login}\n")
        servers = secured_klamm.servers("SASL_PLAINTEXT")
        return klamm_json("doctor", "--sample", 0.1, "--command-config", file, servers=servers, status=None)

    with klamm.Admin(secured_klamm.server.bootstrap_servers) as admin:
        admin.create_topic(topic_name)
        fill(secured_klamm.server, topic_name, 3, age=600)
        admin.alter_group_offsets(topic_name, {klamm.TopicPartition(topic_name, 0): 1})

    assert f"'{topic_name}' (Empty) is 2 records and 10m" in str(report_for("admin")["findings"])
    assert "CLUSTER_AUTHORIZATION_FAILED" in str(report_for("bob")["not_checked"])
