"""Data that a release stored opens whole: a broker starts on a copy of each directory in `data/`.

`write_data.py` says what they hold. What is expected is spelt out here, since that script may change.
"""

import sys
import tarfile

import pytest

import klamm
from klamm import Acl, OffsetAndMetadata, Quota, TopicPartition
from tests.releases.write_data import ARCHIVES, CONFIG, TIMESTAMP
from tests.support.process import LOOPBACK, free_ports
from tests.support.server import KlammServer
from tests.support.topics import Record, read_topic
from tests.support.transactions import RawProducer
from tests.support.wire import Wire, batch_of

# Whatever today's date, the broker's clock goes on from when the archive was written, so nothing has expired.
BACK_THEN = """
import time
real_ns = time.time_ns
shift_ns = {seconds} * 10**9 - real_ns()
time.time_ns = lambda: real_ns() + shift_ns
time.time = lambda: time.time_ns() / 10**9
from klamm.cli import main
main()
"""
DIRECTORIES = [(archive, name) for archive in sorted(ARCHIVES.iterdir()) for name in ("stopped", "killed")]


@pytest.fixture(scope="module", params=DIRECTORIES, ids=lambda each: f"{each[0].name}/{each[1]}")
def opened(request, tmp_path_factory):
    archive, name = request.param
    root = tmp_path_factory.mktemp("release")
    with tarfile.open(archive) as tar:
        tar.extractall(root, filter="data")
        seconds = max(entry.mtime for entry in tar) + 1
    [sasl_port] = free_ports(1)
    config = CONFIG | {
        "listeners": f"PLAINTEXT://{LOOPBACK}:0,SASL_PLAINTEXT://{LOOPBACK}:{sasl_port}",
        "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
    }
    program = sys.executable, "-c", BACK_THEN.format(seconds=seconds)
    with KlammServer(root / name, config=config, program=program) as server:
        server.sasl_servers, server.now_ms = f"{LOOPBACK}:{sasl_port}", seconds * 1000
        yield server


@pytest.fixture
def admin(opened):
    with klamm.Admin(opened.bootstrap_servers) as admin:
        yield admin


@pytest.fixture(params=["early", "late"])
def era(request):
    return request.param


def values(broker, topic, isolation="read_committed"):
    return [record.value for record in read_topic(broker, topic, {"isolation.level": isolation})]


def set_by_hand(config):
    return {name: entry.value for name, entry in config.items() if entry.source.startswith("DYNAMIC")}


def test_recovery_finds_nothing_to_repair(opened):
    assert "damaged" not in opened.log
    assert "ERROR" not in opened.log
    assert [*opened.data_dir.rglob("*.cut"), *opened.data_dir.glob("*-stray")] == []


def test_topics_have_their_settings(admin, era):
    kinds = ["compacted", "compressed", "idempotent", "plain", "transactional"]
    assert [name for name in admin.list_topics() if name.startswith(era)] == [f"{era}-{k}" for k in kinds]
    expected = {"retention.ms": "-1", "index.interval.bytes": "0", "max.message.bytes": "5000"}
    assert expected.items() <= set_by_hand(admin.describe_topic_config(f"{era}-plain")).items()


def test_brokers_have_their_settings(admin):
    assert set_by_hand(admin.describe_broker_config(None)) == {"log.segment.bytes": str(5 << 20)}
    assert set_by_hand(admin.describe_broker_config(1)) == {"log.segment.bytes": str(4 << 20)}


def test_records_are_whole_and_deleted_ones_stay_deleted(opened, admin, era):
    assert read_topic(opened, f"{era}-plain") == [
        Record(b"value %d" % n, b"key %d" % n, (("n", b"%d" % n),), TIMESTAMP + n, *divmod(n, 6))
        for n in range(3, 8)
    ]
    first = TopicPartition(f"{era}-plain", 0)
    assert admin.offsets_for_times({first: TIMESTAMP + 5}) == {first: (5, TIMESTAMP + 5)}


def test_a_log_is_read_on_both_sides_of_its_recovery_point(opened):
    assert values(opened, "both") == [b"early", b"late"]


def test_every_codec_is_read(opened, era):
    assert values(opened, f"{era}-compressed") == [c * 100 for c in (b"gzip", b"snappy", b"lz4", b"zstd")]


def test_a_compacted_log_has_its_offsets_and_its_tombstone(opened, era):
    found = [(record.offset, record.key, record.value) for record in read_topic(opened, f"{era}-compacted")]
    assert found == [(2, b"c", b"1"), (3, b"a", b"2"), (4, b"b", None)]


def test_an_idempotent_producer_may_repeat_a_batch_and_go_on(opened, admin, era):
    topic, producer_id = f"{era}-idempotent", admin.describe_transaction(f"{era}-idle").producer_id
    with Wire(opened.address) as wire:
        for n in (1, 3):
            fields = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": n}
            answer = wire.produce(topic, batch_of(b"%d" % n, timestamp=opened.now_ms, **fields))
            assert (answer.error_code, answer.base_offset) == (0, n)
    assert values(opened, topic) == [b"0", b"1", b"2", b"3"]


def test_a_producer_id_is_not_given_out_again(opened, admin):
    used = [listing.producer_id for listing in admin.list_transactions().values()]
    assert len(used) == 6
    with Wire(opened.address) as wire:
        assert RawProducer(wire, "new").start().id > max(used)


def test_transactions_keep_their_outcomes_and_an_open_one_can_be_committed(opened, admin, era):
    topic = f"{era}-transactional"
    assert values(opened, topic, "read_uncommitted") == [b"committed", b"aborted", b"open"]
    assert values(opened, topic) == [b"committed"]
    assert admin.describe_transaction(f"{era}-done").state == "CompleteAbort"
    assert admin.list_group_offsets(f"{era}-in-transaction", require_stable=True)["both", 0].offset == 1

    still_open = admin.describe_transaction(f"{era}-open")
    with Wire(opened.address) as wire:
        producer = RawProducer(wire, f"{era}-open")
        producer.id, producer.epoch = still_open.producer_id, still_open.producer_epoch
        producer.finish(commit=True)
    assert values(opened, topic) == [b"committed", b"open"]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_has_its_member_and_its_offsets(admin, era, protocol):
    partitions = [TopicPartition(f"{era}-plain", index) for index in (0, 1)]
    group = admin.describe_group(f"{era}-{protocol}")
    assert group.type == protocol
    assert [(member.group_instance_id, member.assignment) for member in group.members] == [
        ("ann", partitions)
    ]
    assert admin.list_group_offsets(group.group_id) == {partitions[0]: OffsetAndMetadata(4, "noted", 0)}


def test_a_deleted_group_stays_deleted(admin, era):
    found = {name.removeprefix(f"{era}-") for name in admin.list_groups() if name.startswith(era)}
    assert found == {"classic", "consumer", "in-transaction"}


def test_a_user_has_their_acls_and_their_quota(admin, era):
    assert sorted(admin.list_acls(principal=f"User:{era}")) == [
        Acl(f"User:{era}", "all", "group", "payroll", permission="deny", host="10.0.0.1"),
        Acl(f"User:{era}", "read", "topic", era, "prefixed"),
    ]
    assert Quota(era, "billing", None, {"consumer_byte_rate": 1e6}) in admin.list_quotas()


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_user_logs_in_and_sees_only_their_topics(opened, era, mechanism):
    login = {"sasl_mechanism": mechanism, "sasl_plain_username": era, "sasl_plain_password": f"{era} secret"}
    with klamm.Admin(opened.sasl_servers, security_protocol="SASL_PLAINTEXT", **login) as admin:
        assert {name.partition("-")[0] for name in admin.list_topics()} == {era}
