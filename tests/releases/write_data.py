"""Has this version store some of everything, and keeps the result as `data/VERSION.tar.xz`.

    python -m tests.releases.write_data

Run it for a release that stores anything new, after adding that here and to `test_stored_data.py`. An archive
is never written again, and never removed.

Everything is stored twice, under names that begin with `early` and `late`. A metadata snapshot and a clean
stop come between the two, so the first is read from snapshots and recovery points, and the second replayed.
The archive has the directory as `kill -9` then left it, in `killed/`, and after one more clean stop, in
`stopped/`.
"""

import shutil
import tarfile
import tempfile
from pathlib import Path

import klamm
from klamm import Acl, OffsetAndMetadata, TopicPartition
from klamm.broker.disk.local import LocalDisk
from klamm.broker.metadata.log import SNAPSHOT_EVERY
from tests.support.secured import STANDARD_AUTHORIZER
from tests.support.server import KlammServer
from tests.support.topics import read_topic
from tests.support.transactions import RawProducer
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of

ARCHIVES = Path(__file__).with_name("data")
CONFIG = {
    "authorizer.class.name": STANDARD_AUTHORIZER,
    "super.users": "User:ANONYMOUS",
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
    "group.consumer.session.timeout.ms": 1_800_000,
}
TIMESTAMP = 1_700_000_000_000


def write_records(broker, admin, era):
    # One batch fills a segment.
    config = {"retention.ms": -1, "internal.segment.bytes": 200, "index.interval.bytes": 0}
    admin.create_topic(f"{era}-plain", config=config)
    admin.create_partitions(f"{era}-plain", 2)
    admin.alter_topic_config(f"{era}-plain", {"max.message.bytes": 5000})
    with klamm.Producer(broker.bootstrap_servers, enable_idempotence=False) as producer:
        for n in range(8):
            fields = {"key": f"key {n}", "headers": [("n", b"%d" % n)], "timestamp_ms": TIMESTAMP + n}
            producer.send(f"{era}-plain", f"value {n}", partition=n // 6, **fields).result()
    admin.delete_records({TopicPartition(f"{era}-plain", 0): 3})

    admin.create_topic(f"{era}-compressed", config={"retention.ms": -1})
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        with klamm.Producer(broker.bootstrap_servers, compression_type=codec) as producer:
            producer.send(f"{era}-compressed", codec * 100)

    admin.create_topic(f"{era}-idempotent")
    with Wire(broker.address) as wire:
        identity = {"producer_id": RawProducer(wire, f"{era}-idle").start().id, "producer_epoch": 0}
        for n in range(3):
            batch = batch_of(b"%d" % n, base_sequence=n, **identity)
            assert wire.produce(f"{era}-idempotent", batch).error_code == 0
        assert wire.produce("both", batch_of(era.encode())).error_code == 0


def write_compacted(broker, admin, era):
    topic = f"{era}-compacted"
    admin.create_topic(topic, config={"cleanup.policy": "compact", "max.compaction.lag.ms": 100})
    with klamm.Producer(broker.bootstrap_servers) as producer:
        for key, value in [("a", "1"), ("b", "1"), ("c", "1"), ("a", "2"), ("b", None)]:
            producer.send(topic, value, key=key).result()
    wait_until(lambda: len(read_topic(broker, topic)) == 3, "the cleaning")


def write_transactions(broker, admin, era):
    topic = f"{era}-transactional"
    admin.create_topic(topic)
    with klamm.Producer(broker.bootstrap_servers, transactional_id=f"{era}-done") as producer:
        producer.init_transactions()
        for value, offset in [("committed", 1), ("aborted", 2)]:
            producer.begin_transaction()
            producer.send(topic, value).result()
            offsets = {TopicPartition("both", 0): offset}
            producer.send_offsets_to_transaction(offsets, klamm.GroupMetadata(f"{era}-in-transaction"))
            (producer.commit_transaction if value == "committed" else producer.abort_transaction)()
    wait_until(lambda: admin.describe_transaction(f"{era}-done").state == "CompleteAbort")
    with Wire(broker.address) as wire:
        RawProducer(wire, f"{era}-open").start(timeout_ms=900_000).write(topic, b"open")


def write_groups(broker, admin, era):
    for protocol, options in [("classic", {"session_timeout_ms": 1_800_000}), ("consumer", {})]:
        # A static member stays in its group when it closes.
        with klamm.Consumer(
            broker.bootstrap_servers,
            group_id=f"{era}-{protocol}",
            group_instance_id="ann",
            group_protocol=protocol,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            **options,
        ) as consumer:
            consumer.subscribe([f"{era}-plain"])
            next(iter(consumer))
            consumer.commit({TopicPartition(f"{era}-plain", 0): OffsetAndMetadata(4, "noted", 0)})
    admin.alter_group_offsets(f"{era}-deleted", {TopicPartition("both", 0): 1})
    admin.delete_group(f"{era}-deleted")


def write_settings(_broker, admin, era):
    admin.create_topic(f"{era}-deleted")
    admin.delete_topic(f"{era}-deleted")
    revoked = Acl(f"User:{era}", "write", "topic", "both")
    allowed = Acl(f"User:{era}", "read", "topic", era, "prefixed")
    denied = Acl(f"User:{era}", "all", "group", "payroll", permission="deny", host="10.0.0.1")
    admin.create_acls([revoked, allowed, denied])
    admin.delete_acls([revoked])
    admin.set_user_password(era, f"{era} secret")
    admin.alter_quota({"consumer_byte_rate": 1e6}, user=era, client_id="billing")
    admin.alter_broker_config(None if era == "early" else 1, {"log.segment.bytes": len(era) << 20})


def write_all(broker, era):
    with klamm.Admin(broker.bootstrap_servers) as admin:
        for write in (write_records, write_compacted, write_transactions, write_groups, write_settings):
            write(broker, admin, era)


def write_directories(root):
    with KlammServer(root / "stopped", config=CONFIG | {"log.cleaner.backoff.ms": 50}) as broker:
        with klamm.Admin(broker.bootstrap_servers) as admin:
            admin.create_topic("both")
            write_all(broker, "early")
            for n in range(SNAPSHOT_EVERY):
                admin.alter_topic_config("both", {"segment.jitter.ms": n % 2})
        broker.stop()
        write_all(broker.start(), "late")
        broker.kill()
        shutil.copytree(broker.data_dir, root / "killed")
        broker.start()


def pack(root, archive):
    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", int(entry.mtime)
        return entry

    # Wherever it is opened, then, the machine has rebooted since.
    boot_id = LocalDisk().boot_id().encode()
    for state in root.glob("*/klamm.state"):
        state.write_bytes(state.read_bytes().replace(boot_id, b"0" * len(boot_id)))
    for file in filter(Path.is_file, root.rglob("*")):
        assert bytes(root) not in file.read_bytes(), f"{file} would not open elsewhere"
    with tarfile.open(archive, "x:xz") as tar:
        for directory in sorted(root.iterdir()):
            tar.add(directory, directory.name, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_directories(Path(scratch))
        pack(Path(scratch), ARCHIVES / f"{klamm.__version__}.tar.xz")
