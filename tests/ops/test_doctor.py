"""Each test makes a cluster sick in one way. Where a finding's commands can cure it, they are run."""

from collections import Counter
from contextlib import nullcontext
from itertools import count

import pytest

import klamm
from klamm import TopicPartition
from klamm.cli.connecting import Target
from klamm.ops.doctor.diagnosis import diagnose
from klamm.ops.doctor.survey import take_survey
from klamm.testing import Cluster
from tests.support.backlogs import fill, lose_the_coordinators_log, member, open_transaction
from tests.support.cli import run_klamm
from tests.support.waiting import wait_until

FIRST = TopicPartition("orders", 0)
HOUR = 3600


@pytest.fixture
def one():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def three():
    with Cluster(brokers=3) as cluster:
        yield cluster


def survey_of(cluster, *, max_lag=60, meanwhile=lambda: None):
    """`meanwhile` runs before each look at the groups that are being watched."""
    target = Target(cluster.bootstrap_servers, None)
    with target.admin() as admin, target.onlooker() as consumer:
        return take_survey(admin, consumer, max_lag, 0.3, lambda *_: nullcontext(lambda _: meanwhile()))


def examine(cluster, **options):
    survey = survey_of(cluster, **options)
    assert survey.gaps.reasons == []
    return {finding.id: finding for finding in diagnose(survey) if finding.id != "lone-broker"}


def only(cluster, finding_id, category, **options):
    findings = examine(cluster, **options)
    assert {each.id: (each.category, each.is_note) for each in findings.values()} == {
        finding_id: (category, False)
    }
    return findings[finding_id]


def lines(finding):
    return [" ".join(command.words([])) for command in finding.commands]


def apply(cluster, finding):
    for command in finding.commands:
        needs_yes = command.name != "topic alter" and command != ("cluster elect", None, ())
        run_klamm(*command.words(["--yes"] * needs_yes)[1:], servers=cluster.bootstrap_servers)


def cure(cluster, finding, **options):
    apply(cluster, finding)
    wait_until(lambda: not examine(cluster, **options), "an all-clear")


def admin_of(cluster):
    return klamm.Admin(cluster.bootstrap_servers)


def commit(cluster, offset, group="billing"):
    with admin_of(cluster) as admin:
        admin.alter_group_offsets(group, {FIRST: offset})


def test_a_healthy_cluster_at_work_is_left_alone(three):
    three.create_topic("orders", partitions=6)
    three.create_topic("burst", partitions=3)
    fill(three, "burst", 1500)
    with klamm.Producer(three.bootstrap_servers, transactional_id="shop") as producer:
        with producer.transaction():
            for n in range(3000):
                producer.send("orders", b"v", key=f"customer {n}")
        with member(three, "billing", "orders") as consumer, producer.transaction():
            producer.send("orders", b"in flight").result(timeout=30)
            consumer.commit(dict.fromkeys(consumer.assignment(), 10))

            assert examine(three, meanwhile=lambda: pytest.fail("Nothing needs watching.")) == {}


def test_a_lone_brokers_single_replica_is_only_a_note(one):
    one.create_topic("orders", config={"unclean.leader.election.enable": True})
    assert [(f.id, f.is_note) for f in diagnose(survey_of(one))] == [("lone-broker", True)]


def test_one_replica_among_several_brokers(three):
    three.create_topic("orders", replication_factor=1)
    finding = only(three, "single-replica", "data-loss")
    assert finding.evidence == ["orders has 1 replica, in a cluster of 3 brokers"]
    cure(three, finding)


def test_a_minimum_of_one_on_a_replicated_topic(three):
    three.create_topic("-orders", config={"min.insync.replicas": 1})
    finding = only(three, "min-insync-one", "data-loss")
    assert finding.evidence == ["-orders has 3 replicas, and min.insync.replicas=1"]
    cure(three, finding)


@pytest.mark.parametrize(("minimum", "finding_id"), [(1, "min-insync-one"), (2, "min-insync-all")])
def test_two_replicas_get_a_third_and_not_the_opposite_finding(three, minimum, finding_id):
    three.create_topic("orders", replication_factor=2, config={"min.insync.replicas": minimum})
    assert (
        lines(examine(three)[finding_id])[0] == "klamm cluster balance --replication-factor 3 --topic orders"
    )


def test_unclean_election(three):
    three.create_topic("orders", config={"unclean.leader.election.enable": True})
    cure(three, only(three, "unclean-election", "data-loss"))


def test_a_group_that_retention_by_time_is_about_to_overtake(one):
    one.create_topic("orders", config={"retention.ms": 10 * HOUR * 1000})
    fill(one, "orders", 2, age=9 * HOUR)
    fill(one, "orders", 2, age=7 * HOUR)
    commit(one, 2, "far enough")
    commit(one, 1)

    finding = only(one, "retention-near", "data-loss", max_lag=24 * HOUR)

    assert finding.evidence == [
        "'billing' has yet to read a record of orders-0 that is 9h old, and retention.ms keeps 10h"
    ]
    cure(one, finding, max_lag=24 * HOUR)


def test_a_group_that_retention_by_size_is_about_to_overtake(one):
    one.create_topic("orders", config={"retention.bytes": 100_000})
    fill(one, "orders", 100, value=bytes(1000))
    commit(one, 50, "far enough")
    commit(one, 10)
    finding = only(one, "retention-near", "data-loss", max_lag=HOUR)
    (evidence,) = finding.evidence
    assert evidence.startswith("'billing' has yet to read about 9")
    cure(one, finding, max_lag=HOUR)


def test_retention_does_not_threaten_a_compacted_topic(one):
    one.create_topic("orders", config={"cleanup.policy": "compact", "retention.ms": 1000})
    fill(one, "orders", 2, age=HOUR, key=b"k")
    commit(one, 0)
    assert examine(one, max_lag=24 * HOUR) == {}


def test_a_group_that_retention_has_overtaken(one):
    one.create_topic("orders")
    fill(one, "orders", 5)
    commit(one, 2)
    with admin_of(one) as admin:
        admin.delete_records({FIRST: 5})
    finding = only(one, "retention-passed", "data-loss")
    assert finding.evidence == [
        "'billing' is at offset 2 of orders-0, which now starts at 5: it missed 3 offsets"
    ]
    cure(one, finding)


def test_a_minimum_equal_to_the_replication_factor(three):
    three.create_topic("orders", config={"min.insync.replicas": 3})
    cure(three, only(three, "min-insync-all", "availability"))


def test_under_replicated_partitions_and_those_that_refuse_writes(three):
    three.create_topic("orders")
    three.kill(3)
    finding = only(three, "under-replicated", "availability")
    assert finding.evidence == ["orders-0 is in sync on brokers 1,2, and not on broker 3"]
    assert (finding.remedy[:21], lines(finding)) == ("Start broker 3 again.", ["klamm cluster drain 3"])

    three.kill(2)
    assert "refuses acks=all" in only(three, "under-replicated", "availability").evidence[0]


def test_a_replica_that_is_being_added_is_not_out_of_sync():
    with Cluster(brokers=4) as cluster, admin_of(cluster) as admin:
        admin.create_topic("orders", assignments=[[1, 2, 3]])
        cluster.kill(4)
        admin.alter_partition_reassignments({FIRST: [1, 2, 4]})
        wait_until(lambda: all(4 in p.replicas for p in survey_of(cluster).partitions))
        assert examine(cluster) == {}


def test_an_offline_partition(three):
    with admin_of(three) as admin:
        admin.create_topic("orders", assignments=[[1, 2]])
    three.kill(2)
    three.kill(1)
    three.restart(2)
    finding = examine(three)["offline-partitions"]
    assert (finding.category, finding.evidence) == ("availability", ["orders-0 waits for broker 1"])

    apply(three, finding)
    wait_until(lambda: "offline-partitions" not in examine(three))


def test_leaders_that_did_not_return_after_a_restart(three):
    three.create_topic("orders", partitions=6)
    three.kill(3)
    three.restart(3)
    finding = only(three, "uneven-leaders", "availability")
    assert "broker 3 leads 0 of 6 partitions" in finding.evidence
    assert lines(finding) == ["klamm cluster elect"]
    cure(three, finding)


def test_leaders_that_were_placed_unevenly(three):
    with admin_of(three) as admin:
        admin.create_topic("orders", assignments=[[1, 2, 3]] * 6)
    finding = only(three, "uneven-leaders", "availability")
    assert lines(finding) == ["klamm cluster balance"]
    cure(three, finding)


def test_consumers_that_are_slower_than_producers(one):
    one.create_topic("orders")
    fill(one, "orders", 100, age=600)
    offsets = count(1)
    with member(one, "billing", "orders", client_id="biller") as consumer:
        consumer.commit({FIRST: 0})

        def fall_behind():
            fill(one, "orders", 200)
            consumer.commit({FIRST: next(offsets)})

        finding = only(one, "slow-consumers", "backlog", meanwhile=fall_behind)

    assert finding.evidence[0].startswith("'biller' on 127.0.0.1, of 'billing', is 100 records and 10m")
    assert lines(finding)[0].startswith("klamm topic alter orders --partitions ")


def test_a_group_that_is_catching_up_is_only_a_note(one):
    one.create_topic("orders")
    fill(one, "orders", 100, age=600)
    offsets = count(1)
    with member(one, "billing", "orders") as consumer:
        consumer.commit({FIRST: 0})
        findings = examine(one, meanwhile=lambda: consumer.commit({FIRST: next(offsets)}))
    assert [(f.id, f.is_note) for f in findings.values()] == [("catching-up", True)]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_stuck_member(one, protocol):
    one.create_topic("orders")
    fill(one, "orders", 5, age=600)
    with member(one, "billing", "orders", group_protocol=protocol) as consumer:
        consumer.commit({FIRST: 3})
        finding = only(one, "stuck-member", "backlog")
    assert "stayed at offset 3" in finding.evidence[0]
    assert lines(finding) == [
        "klamm consume orders --partition 0 --from 3 --count 1",
        "klamm group reset billing --topic orders:0 --to 4",
    ]


def test_a_member_that_has_only_a_marker_left_is_not_stuck(one):
    one.create_topic("orders")
    with klamm.Producer(one.bootstrap_servers, transactional_id="shop") as producer, producer.transaction():
        producer.send("orders", b"v")
    wait_until(lambda: one.records("orders"), "the marker")
    with member(one, "billing", "orders") as consumer:
        consumer.commit({FIRST: 1})
        survey = survey_of(one, max_lag=0)
    assert [(lag.records, lag.seconds) for lag in survey.groups] == [(1, 0)]
    assert [finding.id for finding in diagnose(survey)] == ["lone-broker"]


def test_a_group_without_consumers(one):
    one.create_topic("orders")
    fill(one, "orders", 5, age=600)
    commit(one, 1)
    cure(one, only(one, "no-consumer", "backlog"))


def test_a_group_that_has_never_committed_is_only_a_note(one):
    one.create_topic("orders")
    fill(one, "orders", 5, age=600)
    with member(one, "billing", "orders"):
        assert [(f.id, f.is_note) for f in examine(one).values()] == [("no-commits", True)]


def test_a_topic_that_a_running_group_has_dropped_is_no_backlog(one):
    one.create_topic("orders")
    one.create_topic("orders-v2")
    fill(one, "orders", 5, age=600)
    commit(one, 1)
    with member(one, "billing", "orders-v2"):
        assert examine(one) == {}


def test_more_members_than_partitions(one):
    one.create_topic("orders")
    options = {"heartbeat_interval_ms": 100}
    with (
        member(one, "billing", "orders", **options) as first,
        klamm.Consumer(one.bootstrap_servers, group_id="billing", **options) as second,
    ):
        second.subscribe(["orders"])

        def once_both_have_joined():
            first.poll(timeout=0.05), second.poll(timeout=0.05)
            return examine(one).get("idle-members")

        finding = wait_until(once_both_have_joined)
    assert finding.evidence == ["'billing' has 2 members for 1 partition of orders, and 1 got nothing"]
    assert lines(finding) == ["klamm topic alter orders --partitions 2"]


def test_a_skewed_partition_and_its_hot_keys(one):
    one.create_topic("orders", partitions=3)
    fill(one, "orders", 300, partition=0, key=b"ann")
    fill(one, "orders", 600, partition=2, key=b"\xffbob")
    fill(one, "orders", 750, partition=2, key=b"whale")
    assert survey_of(one).skews[0].keys == Counter({b"whale": 750, b"\xffbob": 250})
    assert only(one, "skewed-partition", "backlog").evidence == [
        "orders-2, one of 3 partitions, took 1,350 of 1,650 records in the last 1h; "
        r"of its last 1,000, the hot keys are: 'whale' (75%), '\xffbob' (25%)"
    ]


def test_a_partition_that_is_only_older_than_the_others_is_not_skewed(one):
    one.create_topic("orders", partitions=2)
    fill(one, "orders", 2000, key=b"ann", age=2 * HOUR)
    assert examine(one) == {}


def test_a_hanging_transaction(new_broker):
    server = new_broker()
    with admin_of(server) as admin:
        admin.create_topic("orders")
    producer_id = open_transaction(server, "shop", "orders")
    lose_the_coordinators_log(server)

    finding = only(server, "hanging-transaction", "backlog")

    assert finding.evidence == [
        f"producer {producer_id} has one open in orders-0 from offset 0, and the partition ends at 1"
    ]
    assert b" Hanging " in run_klamm("transaction", "list", servers=server.bootstrap_servers).stdout
    cure(server, finding)


def test_a_transaction_whose_coordinator_is_down_is_not_said_to_hang():
    config = {"transaction.state.log.num.partitions": 1, "transaction.state.log.replication.factor": 1}
    with Cluster(brokers=2, config=config) as cluster, admin_of(cluster) as admin:
        with klamm.Producer(cluster.bootstrap_servers, transactional_id="shop") as producer:
            producer.init_transactions()
            coordinator = admin.describe_transaction("shop").coordinator
            admin.create_topic("orders", assignments=[[3 - coordinator]])
            producer.begin_transaction()
            producer.send("orders", b"v").result(timeout=30)
            cluster.kill(coordinator)

            survey = survey_of(cluster)
            place = ("--topic", "orders", "--partition", 0, "--start-offset", 0, "--yes")
            refused = run_klamm("transaction", "abort", *place, servers=cluster.bootstrap_servers, status=1)

            cluster.restart(coordinator)
            producer.commit_transaction()
        assert survey.transactions == []
        assert "__transaction_state-0 has no leader" in survey.gaps.reasons[0]
        assert b"Cannot tell whether it hangs" in refused.stderr


def test_a_long_transaction_is_blamed_and_not_the_member_that_waits_for_it(one):
    one.create_topic("orders")
    open_transaction(one, "shop", "orders")
    with member(one, "billing", "orders") as consumer:
        consumer.commit({FIRST: 0})
        finding = only(one, "long-transaction", "backlog", max_lag=0)
        assert lines(finding) == ["klamm transaction abort shop"]
        cure(one, finding, max_lag=0)
