"""`klamm bench`: what it reports, and that its topic goes."""

import signal
import subprocess

import klamm
from klamm.testing import Cluster
from tests.support.cli import PROGRAM, klamm_json, run_klamm
from tests.support.waiting import wait_until

SMALL = ("--seconds", "0.2", "--rate", "100", "--max-mib", "1", "--record-size", "1024", "--partitions", "2")


def bench_topics(server):
    with klamm.Admin(server.bootstrap_servers) as admin:
        return [name for name in admin.list_topics() if name.startswith("klamm-bench-")]


def test_it_measures_kafka_within_its_bound_and_leaves_no_topic(kafka):
    result = klamm_json("bench", *SMALL, servers=kafka.bootstrap_servers)

    assert result["produce"]["records"] == result["consume"]["records"] == 1024
    assert result["timed_records"] == 20
    assert 0 < result["end_to_end"]["p50_ms"] <= result["end_to_end"]["max_ms"]
    assert bench_topics(kafka) == []


def test_a_slow_broker_shows_in_the_latency():
    with Cluster() as cluster:
        cluster.delay("Produce", seconds=0.05)

        shown = run_klamm("bench", *SMALL, servers=cluster.bootstrap_servers).stdout.decode()

    (line,) = (line for line in shown.splitlines() if line.startswith("acknowledged"))
    # A lower bound, which no slow machine can break.
    assert float(line.split()[1].replace(",", "")) >= 45


def test_its_topic_goes_when_it_is_terminated(broker):
    command = [*PROGRAM, "bench", *SMALL, "--seconds", "60", "--rate", "10", "-b", broker.bootstrap_servers]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: bench_topics(broker))
        finally:
            process.terminate()

    assert (process.returncode, bench_topics(broker)) == (128 + signal.SIGTERM, [])
