"""`klamm serve --metrics`, read as Prometheus reads it."""

import re
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import klamm
from klamm.broker.metrics.http import MAX_CONNECTIONS, MAX_REQUEST_BYTES
from klamm.errors import TopicAuthorizationFailed
from klamm.protocol.messages import metadata
from tests.support.cli import PROGRAM, run_klamm
from tests.support.clusters import SupervisedCluster
from tests.support.process import LOOPBACK, free_ports
from tests.support.secured import STANDARD_AUTHORIZER
from tests.support.server import KlammServer
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of

DOCS = Path(__file__).parents[3] / "docs" / "operations.md"


def get(port, path, method="GET"):
    with closing(HTTPConnection(LOOPBACK, port, timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(*ports):
    families = [f for port in ports for f in text_string_to_metric_families(get(port, "/metrics")[1])]
    return [sample for family in families for sample in family.samples]


def values(samples, name, **labels):
    return [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = {"offsets.topic.num.partitions": 3}
    with KlammServer(
        tmp_path_factory.mktemp("metrics"), "--metrics", f"{LOOPBACK}:0", config=config
    ) as server:
        yield server


@pytest.fixture
def port(server):
    yield int(re.search(r"Metrics are on http://\S+:(\d+)/metrics", server.log)[1])
    server.check_log()


@pytest.fixture
def admin(server):
    with klamm.Admin(server.bootstrap_servers) as admin:
        yield admin


def test_requests_errors_and_bytes_are_counted_and_only_topics_that_exist_are_named(server, port, admin):
    admin.create_topic("counted")
    before = scrape(port)
    with Wire(server.address) as wire:
        wire.produce("counted", batch_of(b"x" * 100))
        wire.produce("absent", batch_of(b"x"))
        wire.produce("counted", None, partition=7)
        size = wire.fetch("counted", 0).records.size
    after = scrape(port)

    def added(name, **labels):
        return sum(values(after, name, **labels)) - sum(values(before, name, **labels))

    assert added("klamm_requests_total", api="Produce") == 3
    assert added("klamm_request_duration_seconds_bucket", api="Produce", le="+Inf") == 3
    assert added("klamm_request_errors_total", api="Produce", error="UNKNOWN_TOPIC_OR_PARTITION") == 2
    assert added("klamm_topic_received_bytes_total") == size > 100
    assert added("klamm_topic_sent_bytes_total", topic="counted") == size
    assert values(after, "klamm_request_duration_seconds_count", api="CreateTopics")
    assert values(after, "kafka_topic_partition_current_offset", topic="counted") == [1]

    admin.delete_topic("counted")
    assert not [sample for sample in scrape(port) if sample.labels.get("topic") in ("counted", "absent")]


def test_a_group_id_stays_text_and_an_overlong_one_is_left_out(port, admin):
    admin.create_topic("grouped")
    odd = 'a"} 1\nklamm_leaders 99 \\ é'
    admin.alter_group_offsets(odd, {klamm.TopicPartition("grouped", 0): 0})
    samples = scrape(port)
    assert values(samples, "kafka_consumergroup_lag", consumergroup=odd) == [0]
    assert values(samples, "klamm_metrics_truncated") == [0]

    admin.alter_group_offsets("g" * 256, {klamm.TopicPartition("grouped", 0): 0})
    samples = scrape(port)
    assert [s.labels for s in samples if s.name == "kafka_consumergroup_members"] == [{"consumergroup": odd}]
    assert values(samples, "klamm_metrics_truncated") == [1]


def test_what_is_no_request_for_a_page_is_refused(port):
    assert get(port, "/livez?verbose") == get(port, "/readyz") == (200, "ok\n")
    assert get(port, "/metrics", "HEAD") == (200, "")
    assert (get(port, "/")[0], get(port, "/metrics", "POST")[0]) == (404, 405)
    for request, answer in [(b"\0\0\0\x08\r\n\r\n", b"HTTP/1.1 400"), (b"x" * (MAX_REQUEST_BYTES + 4), b"")]:
        with socket.create_connection((LOOPBACK, port), timeout=10) as connection:
            connection.sendall(request)
            assert connection.recv(12) == answer


def test_idle_connections_make_way_for_a_probe(port):
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection((LOOPBACK, port), timeout=10))
            for _ in range(MAX_CONNECTIONS)
        ]
        assert get(port, "/livez")[0] == 200
        assert idle[0].recv(1) == b""


def test_a_port_that_is_taken_stops_the_start(port, tmp_path):
    flags = "--data-dir", tmp_path, "--listen", f"{LOOPBACK}:0", "--metrics", f"{LOOPBACK}:{port}"
    assert b"Choose another --metrics." in run_klamm("serve", *flags, status=1).stderr


def test_without_the_flag_no_port_is_opened(new_broker):
    server = new_broker()
    listening = [c for c in psutil.Process(server.pid).net_connections() if c.status == psutil.CONN_LISTEN]
    assert [connection.laddr.port for connection in listening] == [server.port]


def test_a_cluster_reports_lag_once_and_shows_the_loss_of_a_broker(tmp_path):
    ports = free_ports(3)

    class Monitored(SupervisedCluster):
        def _flags(self):
            return [*super()._flags(), "--metrics", f"{LOOPBACK}:{ports[0]}"]

    config = {"offsets.topic.num.partitions": 1, "replica.fetch.backoff.ms": 20}
    with Monitored(tmp_path, config=config) as cluster, klamm.Admin(cluster.bootstrap_servers) as admin:
        admin.create_topic("orders", assignments=[[1, 2, 3], [2, 3, 1], [3, 1, 2]])
        admin.create_topic("lone", assignments=[[3]])
        for node in cluster.nodes:
            with cluster.wire(node) as wire:
                assert not wire.produce("orders", batch_of(*[b"v"] * 10 * node), node - 1).error_code
                assert wire.produce("absent", None).error_code
        admin.alter_group_offsets("billing", {klamm.TopicPartition("orders", i): 4 for i in range(3)})
        with cluster.wire(1) as wire:
            wire.fetch("orders", 0)
        cluster.wait_until_whole()

        samples = wait_until(lambda: values(found := scrape(*ports), "kafka_consumergroup_lag_sum") and found)
        assert sorted(values(samples, "kafka_consumergroup_lag", consumergroup="billing")) == [6, 16, 26]
        assert values(samples, "kafka_consumergroup_lag_sum", topic="orders") == [48]
        assert all(values(samples, "klamm_replication_sent_bytes_total"))
        assert all(values(samples, "klamm_loop_delay_seconds_count"))
        assert values(samples, "klamm_under_replicated_partitions") == [0, 0, 0]
        served = {re.sub(r"_seconds_(bucket|count|sum)$", "_seconds", s.name) for s in samples}
        documented = set(re.findall(r"^\| `((?:klamm|kafka)_\w+)`", DOCS.read_text(), re.MULTILINE))
        assert {name for name in served if not name.startswith("process_")} == documented

        def total(name):
            return sum(values(scrape(*ports[:2]), name))

        joined = total("klamm_isr_expansions_total")
        cluster.stop(3)
        wait_until(
            lambda: total("klamm_under_replicated_partitions") == total("klamm_isr_shrinks_total") == 4
        )
        wait_until(lambda: total("klamm_offline_partitions") == 2)
        cluster.start(3)
        wait_until(lambda: get(ports[2], "/readyz")[0] == 200)
        wait_until(lambda: total("klamm_isr_expansions_total") == joined + 4)


def test_the_listeners_of_the_container_example_each_send_clients_their_own_way(tmp_path, monkeypatch):
    inside, outside, metrics = free_ports(3)
    for name, value in re.findall(r"(KLAMM_CFG_\w+): (\S+)", DOCS.read_text()):
        value = value.replace("0.0.0.0", LOOPBACK).replace("//klamm:", f"//{LOOPBACK}:")
        monkeypatch.setenv(name, re.sub(r":(1?)9092", lambda m: f":{inside if m[1] else outside}", value))

    class Contained(KlammServer):
        def command(self):
            return [*PROGRAM, "serve", "--data-dir", str(tmp_path), "--metrics", f"{LOOPBACK}:{metrics}"]

    with Contained(tmp_path, port=inside):
        assert get(metrics, "/readyz")[0] == 200
        for host, port in [(LOOPBACK, inside), ("localhost", outside)]:
            with Wire((LOOPBACK, port)) as wire:
                (broker,) = wire.call(metadata.API, 12, metadata.MetadataRequest([], False)).brokers
            assert (broker.host, broker.port) == (host, port)


def test_a_request_that_the_authorizer_refuses_is_counted(new_broker):
    (port,) = free_ports(1)
    broker = new_broker(
        "--metrics", f"{LOOPBACK}:{port}", config={"authorizer.class.name": STANDARD_AUTHORIZER}
    )
    with Wire(broker.address) as wire:
        assert wire.produce("t", batch_of(b"v")).error_code == TopicAuthorizationFailed.code
    assert values(scrape(port), "klamm_request_errors_total", api="Produce") == [1]
