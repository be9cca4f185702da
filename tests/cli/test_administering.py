"""`klamm topic`, `klamm group` and `klamm transaction`. The main paths run on Kafka too."""

import os
import pty
import subprocess
import threading
from functools import partial
from itertools import count

import pytest

import klamm
from klamm import TopicPartition
from klamm.cli.connecting import Target
from klamm.testing import Cluster
from tests.support.backlogs import fill, member, open_transaction
from tests.support.cli import PROGRAM, klamm_json, run_klamm
from tests.support.waiting import wait_until

on_both = pytest.mark.parametrize("server", ["broker", "kafka"], indirect=True)


@pytest.fixture
def server(request):
    return request.getfixturevalue(getattr(request, "param", "broker"))


@pytest.fixture
def admin(server):
    with klamm.Admin(server.bootstrap_servers) as admin:
        yield admin


@pytest.fixture
def run(server):
    return partial(run_klamm, servers=server.bootstrap_servers)


@pytest.fixture
def ask(server):
    return partial(klamm_json, servers=server.bootstrap_servers)


@pytest.fixture
def topic(server, admin, topic_name):
    """Partition 0 has four records that are two hours old, and then six new ones. Partition 1 is empty."""
    admin.create_topic(topic_name, partitions=2)
    fill(server, topic_name, 4, age=7200)
    fill(server, topic_name, 6)
    return topic_name


def rows(done):
    return [line.split() for line in done.stdout.decode().splitlines()]


def setting(admin, topic, key):
    return admin.describe_topic_config(topic)[key].value


def start_of(admin, topic):
    return admin.list_offsets([TopicPartition(topic, 0)], "earliest")[topic, 0]


@on_both
def test_a_topic_from_its_creation_to_its_deletion(server, admin, run, ask, topic_name):
    name = topic_name
    created = run("topic", "create", name, "--partitions", 2, "--set", "cleanup.policy=compact,delete")
    assert created.stdout.decode() == f"Created {name}, with 2 partitions of 1 replica.\n"
    fill(server, name, 5, key=b"k")
    assert [name, "2", "1"] in rows(run("topic", "list"))

    run("topic", "alter", name, "--partitions", 3, "--set", "retention.ms=86400000")
    wait_until(lambda: setting(admin, name, "retention.ms") == "86400000")
    trimmed = ask("topic", "trim", name, "--partition", 0, "--before", 2, "--yes")
    assert trimmed["partitions"] == [
        {"partition": 0, "old_start_offset": 0, "new_start_offset": 2, "records": 2}
    ]

    described = ask("topic", "describe", name)
    assert described["settings"] == {"cleanup.policy": "compact,delete", "retention.ms": "86400000"}
    assert [(p["start_offset"], p["end_offset"], p["size_bytes"] > 0) for p in described["partitions"]] == [
        (2, 5, True),
        (0, 0, False),
        (0, 0, False),
    ]
    assert ask("topic", "delete", name, "--yes") == {
        "topic": name,
        "partitions": 3,
        "records": 3,
        "applied": True,
    }
    assert name not in admin.list_topics()


def test_describe_shows_replicas_that_are_out_of_sync_and_partitions_that_are_offline():
    with Cluster(brokers=3) as cluster, klamm.Admin(cluster.bootstrap_servers) as admin:
        admin.create_topic("orders", assignments=[[1, 2], [2, 3]])
        cluster.kill(2)
        cluster.kill(3)
        header, first, second = rows(
            run_klamm("topic", "describe", "orders", servers=cluster.bootstrap_servers)
        )[-3:]
    assert header == ["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "OUT-OF-SYNC", "START", "END", "SIZE"]
    assert first == ["0", "1", "1,2", "1", "2", "0", "0", "0B"]
    assert (second[:3], second[-3:]) == (["1", "-", "2,3"], ["-", "-", "-"])


def test_creating_a_topic_twice_fails_unless_that_is_expected(run, ask, topic):
    assert b"already exists" in run("topic", "create", topic, status=1).stderr
    again = ask("topic", "create", topic, "--partitions", 9, "--if-not-exists")
    assert (again["applied"], again["partitions"]) == (False, 2)


def test_a_change_of_which_half_is_refused_changes_nothing(admin, run, topic):
    run("topic", "alter", topic, "--partitions", 5, "--set", "retention.ms=soon", status=1)
    assert len(admin.describe_topic(topic).partitions) == 2


@pytest.mark.parametrize("change", ["retention.ms=3600000", "retention.bytes=10", "cleanup.policy=compact"])
def test_a_setting_that_would_delete_records_is_asked_about(admin, run, topic, change):
    key, value = change.split("=")
    assert b"may delete records" in run("topic", "alter", topic, "--set", change, status=2).stderr
    assert setting(admin, topic, key) != value


def test_trim_takes_an_age_and_refuses_an_offset_past_the_end(admin, run, topic):
    assert b"ends at offset 10" in run("topic", "trim", topic, "--before", 11, "--yes", status=1).stderr
    preview = run("topic", "trim", topic, "--before", "1h", "--dry-run")
    assert rows(preview)[1:3] == [["0", "0", "4", "4"], ["1", "0", "0", "0"]]
    run("topic", "trim", topic, "--before", "1h", status=2)
    assert start_of(admin, topic) == 0


@pytest.mark.parametrize(("answer", "status"), [(b"\n", 1), (b"y\n", 0)])
def test_a_terminal_is_asked_before_a_deletion(server, admin, topic, answer, status):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, answer)
        command = [*PROGRAM, "topic", "delete", topic, "--json", "-b", server.bootstrap_servers]
        done = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=120)
    finally:
        os.close(keyboard), os.close(terminal)
    assert "RECORDS     10\nDelete " in done.stderr
    assert (done.returncode, topic in admin.list_topics()) == (status, status == 1)


def test_the_brokers_own_topics_are_not_deleted(admin, run, topic):
    admin.alter_group_offsets(topic, {TopicPartition(topic, 0): 0})
    assert b"own topic" in run("topic", "delete", "__consumer_offsets", "--yes", status=1).stderr


@pytest.mark.parametrize("slip", ["x", " "])
def test_a_missing_topic_is_one_line_with_the_nearest_name(run, topic, slip):
    done = run("topic", "describe", topic + slip, status=1)
    assert done.stderr.decode() == f"klamm: There is no topic '{topic}{slip}'. Did you mean '{topic}'?\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("topic create t --set retention.ms", "KEY=VALUE"),
        ("topic alter t --set a=1 --unset a", "given twice"),
        ("group reset g --to latest", "--topic or --all-topics"),
        ("group reset g --to latest --topic t:x", "orders:0,1"),
        ("group reset g --to soon --all-topics", "not a position"),
        ("transaction abort id --partition 0", "either"),
        ("doctor --sample nan", "seconds above 0"),
    ],
)
def test_wrong_usage_names_the_cause(run, arguments, complaint):
    assert complaint in run(*arguments.split(), status=2).stderr.decode()


@on_both
def test_a_group_is_described_reset_and_deleted(server, admin, run, ask, topic):
    first = TopicPartition(topic, 0)
    with member(server, topic, topic, client_id="biller") as consumer:
        consumer.commit({first: 3})
        described = ask("group", "describe", topic, "--no-sample")
        refused = run("group", "reset", topic, "--all-topics", "--to", "earliest", "--yes", status=1)
    assert b"1 member, such as 'biller' on 127.0.0.1" in refused.stderr
    (owner,) = described["members"]
    assert (owner["client_id"], owner["partitions"], described["lag"]) == ("biller", 2, 7)
    assert [(p["committed_offset"], p["lag"], p["member_id"]) for p in described["partitions"]] == [
        (3, 7, owner["member_id"]),
        (None, None, owner["member_id"]),
    ]
    assert 7199 < described["lag_seconds"] < 7800
    assert [topic, "classic", "Empty", "0", "7"] in rows(run("group", "list"))

    reset = ask("group", "reset", topic, "--all-topics", "--to", "1h", "--yes")
    assert (reset["skipped"], reset["repeated"]) == (1, 0)
    assert {p: at.offset for p, at in admin.list_group_offsets(topic).items()} == {first: 4, (topic, 1): 0}

    run("group", "delete", topic, "--yes")
    assert topic not in admin.list_groups()


def test_a_reset_is_previewed_and_changes_nothing_unasked(admin, run, topic):
    first = TopicPartition(topic, 0)
    admin.alter_group_offsets(topic, {first: 9})
    reset = ("group", "reset", topic, "--to", 2, "--topic")

    preview = run(*reset, f"{topic}:0", status=2)
    missing = run(*reset, f"{topic}:0,7", "--yes", status=1)

    assert rows(preview)[1] == [topic, "0", "9", "2"]
    assert b"skip 0 records, and read 7 again" in preview.stdout
    assert b"no partition 7" in missing.stderr
    assert admin.list_group_offsets(topic)[first].offset == 9


def test_describe_tells_whether_a_group_catches_up(server, run, ask, topic):
    first, done = TopicPartition(topic, 0), threading.Event()
    fill(server, topic, 5000)
    with member(server, topic, topic) as consumer:
        consumer.commit({first: 0})
        stuck = run("group", "describe", topic, "--sample", 0.1)

        def work():
            for offset in count(1):
                consumer.commit({first: offset})
                if done.wait(0.05):
                    return

        worker = threading.Thread(target=work)
        worker.start()
        try:
            moving = wait_until(lambda: ask("group", "describe", topic, "--sample", 0.3)["catch_up_seconds"])
        finally:
            done.set()
            worker.join()
    assert rows(stuck)[-1] == ["CATCHES-UP", "never,", "at", "these", "rates"]
    assert moving > 0


@on_both
def test_a_transaction_is_listed_described_and_aborted(server, admin, run, ask, topic):
    first = TopicPartition(topic, 0)
    producer_id = open_transaction(server, topic, topic)
    (listed,) = (row for row in rows(run("transaction", "list")) if row[0] == topic)
    assert (listed[1:3], listed[4]) == ([str(producer_id), "Ongoing"], f"{topic}-0")
    described = ask("transaction", "describe", topic)
    assert (described["timeout_ms"], described["partitions"]) == (600_000, [first._asdict()])

    place = ("--topic", topic, "--partition", 0, "--start-offset", 10, "--yes")
    assert b"may yet commit" in run("transaction", "abort", *place, status=1).stderr
    run("transaction", "abort", topic, "--yes")
    assert admin.list_offsets([first], isolation_level="read_committed") == {first: 12}


def test_an_id_with_nothing_open_is_not_fenced(server, run, topic):
    with klamm.Producer(server.bootstrap_servers, transactional_id=topic) as producer:
        producer.init_transactions()
        assert b"no transaction to abort" in run("transaction", "abort", topic, "--yes", status=1).stderr
        with producer.transaction():
            producer.send(topic, b"v")


def test_an_empty_address_is_refused_and_no_other_cluster_is_asked(broker, tmp_path):
    file = tmp_path / "client.properties"
    file.write_text(f"bootstrap.servers={broker.bootstrap_servers}\n")
    run_klamm("topic", "list", "-b", "", "--command-config", file, servers=broker.bootstrap_servers, status=2)


@pytest.mark.parametrize(
    ("variable", "text", "culprit"),
    [
        (None, "# To be filled in.\n", "The config file"),
        (None, "client.id=ops\nbootstrap.servers=\n", "bootstrap.servers in"),
        ("", "client.id=ops\n", "KLAMM_BOOTSTRAP_SERVERS"),
    ],
)
def test_what_came_out_empty_never_means_the_default_address(variable, text, culprit, tmp_path, monkeypatch):
    """It only makes a Target, which connects to nothing: a failure here cannot reach a developer's broker."""
    monkeypatch.delenv("KLAMM_BOOTSTRAP_SERVERS", raising=False)
    if variable is not None:
        monkeypatch.setenv("KLAMM_BOOTSTRAP_SERVERS", variable)
    file = tmp_path / "client.properties"
    file.write_text(text)
    with pytest.raises(klamm.errors.ConfigError, match=f"^{culprit} .*is empty"):
        Target(None, str(file))
    assert Target("127.0.0.1:1", str(file)).servers == "127.0.0.1:1"


@pytest.mark.parametrize("line", ["group describe g --sample 1 --no-sample", "bench --seconds nan"])
def test_options_that_make_no_sense_are_wrong_usage(broker, line):
    assert b" --s" in run_klamm(*line.split(), servers=broker.bootstrap_servers, status=2).stderr
