"""The lines of `surface.txt` that take running brokers: `--json` output, HTTP routes and metrics.

Every command with `--json` runs here but `klamm store copy`, which needs etcd or ZooKeeper.
"""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

import klamm
from tests.support.cli import run_klamm
from tests.support.process import LOOPBACK, free_ports
from tests.support.secured import STANDARD_AUTHORIZER
from tests.support.server import KlammServer
from tests.support.transactions import RawProducer
from tests.support.wire import Wire

CONFIG = {
    "authorizer.class.name": STANDARD_AUTHORIZER,
    "super.users": "User:ANONYMOUS",
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}
RECORD = b'{"key": "ann", "value": {"base64": "/w=="}, "headers": [["trace", "1"]]}\n'


def served_lines(directory):
    [port] = free_ports(1)
    keys = {}

    def runner(servers):
        def run(command, *args, stdin=b""):
            done = run_klamm(*command.split(), *args, "--json", servers=servers, stdin=stdin)
            documents = list(_documents(done.stdout.decode()))
            keys.setdefault(command, set()).update(key for each in documents for key in _keys(each))
            return documents[0]

        return run

    with KlammServer(directory / "data", "--metrics", f"{LOOPBACK}:{port}", config=CONFIG) as broker:
        run = runner(broker.bootstrap_servers)
        _fill(run, broker)
        yield from _http_lines(port)
        _grant_and_revoke(run, directory)
        _empty(run)
    run("log dump", broker.data_dir / "orders-0", "--records")
    for suffix in ("index", "timeindex", "txnindex"):
        run("log dump", broker.data_dir / "orders-0" / f"{0:020}.{suffix}")
    run("log verify", broker.data_dir)
    with klamm.testing.Cluster(brokers=2) as cluster:
        _move(runner(cluster.bootstrap_servers), cluster, directory)
    yield from (f"json of klamm {command}: {' '.join(sorted(found))}" for command, found in keys.items())


def _fill(run, broker):
    run("topic create", "orders", "--set", "retention.ms=-1", "--set", "index.interval.bytes=0")
    run("topic create", "invoices")
    run("produce", "orders", stdin=RECORD * 3)
    run("consume", "orders", "--from", "earliest", "--count", 1, "--group", "billing")
    run("topic alter", "orders", "--set", "retention.bytes=-1", "--yes")
    run("topic list")
    run("topic describe", "orders")
    run("group reset", "billing", "--topic", "orders", "--to", "earliest", "--yes")
    with klamm.Consumer(broker.bootstrap_servers, group_id="billing") as consumer:
        consumer.subscribe(["orders"])
        next(iter(consumer))
        run("group list")
        run("group describe", "billing", "--no-sample")
    with Wire(broker.address) as wire:
        assert wire.produce("absent", None).error_code
        RawProducer(wire, "invoicing").start().write("orders")
    run("transaction list")
    run("transaction describe", "invoicing")
    run("cluster describe")
    run("doctor")


def _grant_and_revoke(run, directory):
    (directory / "password").write_text("secret")
    run("user set", "ann", "--password-file", directory / "password")
    run("user list")
    run("user delete", "ann", "--yes")
    run("acl add", "ann", "--topic", "orders", "--operation", "read")
    run("acl list")
    run("acl remove", "ann", "--yes")
    run("quota set", "--user", "ann", "producer_byte_rate=1000")
    run("quota list")
    run("quota delete", "--user", "ann", "--yes")


def _empty(run):
    run("transaction abort", "invoicing", "--yes")
    run("topic trim", "orders", "--before", 1, "--yes")
    run("group delete", "billing", "--yes")
    run("topic delete", "invoices", "--yes")
    run("bench", "--seconds", 0.2, "--max-mib", 1)


def _move(run, cluster, directory):
    with klamm.Admin(cluster.bootstrap_servers) as admin:
        admin.create_topic("orders", assignments=[[1], [1]])
    topics, plan = directory / "topics.json", directory / "plan.json"
    topics.write_text('{"version": 1, "topics": [{"topic": "orders"}]}')
    generated = run("reassign generate", "--topics-to-move-json-file", topics, "--broker-list", 2)
    plan.write_text(json.dumps(generated["proposed"]))
    run("reassign execute", "--reassignment-json-file", plan, "--yes")
    run("reassign verify", "--reassignment-json-file", plan)
    run("reassign cancel", "--yes")
    run("cluster balance", "--yes")
    run("cluster elect", "--yes")
    run("cluster undrain", 2)
    run("cluster drain", 2, "--yes")
    cluster.kill(2)
    run("cluster remove", 2, "--yes")


def _documents(text):
    while text := text.lstrip():
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]


def _keys(value, path=""):
    """Each key, as jq would name it."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from _keys(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from _keys(member, f"{path}[]")


def _http_lines(port):
    # The answer to a wrong path names the right ones.
    yield from (f"route GET {path}" for path in re.findall(r"/\w+", _get(port, "/")))
    for family in text_string_to_metric_families(_get(port, "/metrics")):
        for sample in family.samples:
            # The others are the library's, and depend on the system.
            if not sample.name.startswith("process_"):
                yield f"metric {sample.name}{{{','.join(sorted(sample.labels))}}} {family.type}"


def _get(port, path):
    with closing(HTTPConnection(LOOPBACK, port, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()
