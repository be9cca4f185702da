"""The broker's process seldom looks for cycles, so its traffic must make none."""

import gc
import subprocess
import sys
from collections import Counter

from klamm.protocol.messages import fetch, offset_commit
from klamm.testing import Cluster
from tests.broker.groups.client import Group
from tests.support.wire import Wire, batch_of, fetch_request

VISITS = 40
DOUBLING = """
import gc
from klamm.broker.collector import Collector

collector, full = Collector(), []
gc.callbacks.append(lambda phase, info: phase == "stop" and info["generation"] == 2 and full.append(1))
kept = [[] for _ in range(300_000)]
assert not full and collector.collect_if_grown()
for _ in range(20):
    passing = [[] for _ in range(100_000)]
    assert not collector.collect_if_grown()
assert len(full) == 1
for _ in range(2):
    cycles = [[] for _ in range(300_000)]
    for each in cycles:
        each.append(each)
del cycles, each
assert collector.collect_if_grown() and not gc.collect()
"""


def test_everything_is_collected_when_the_heap_has_doubled_and_not_for_objects_that_pass():
    subprocess.run([sys.executable, "-c", DOUBLING], check=True, timeout=120)


def visit(cluster, member, number):
    address = cluster.bootstrap_servers.split(",")[cluster.leader("t", 0) - 1].split(":")
    with Wire((address[0], int(address[1]))) as reader, Wire((address[0], int(address[1]))) as writer:
        end = reader.list_offset("t", -1).offset
        reader.send(fetch.API, 12, fetch_request("t", end, max_wait_ms=30_000, min_bytes=1))
        assert writer.produce("t", batch_of(bytes(200_000))).error_code == 0
        assert reader.receive().responses[0].partitions[0].records.size
        assert writer.produce("t", b"not a batch").error_code
        assert reader.describe("t").error_code == 0
        reader.fetch("t", end + 1, max_wait_ms=1, min_bytes=1)
        reader.send(fetch.API, 12, fetch_request("t", end + 1, max_wait_ms=30_000, min_bytes=1))
    assert member.heartbeat() == 0
    assert member.commit({"t": {0: number}}) == [0]


def test_requests_and_connections_leave_no_cycles():
    with Cluster(brokers=1) as cluster:
        cluster.create_topic("t", config={"flush.messages": 1})
        host, port = cluster.bootstrap_servers.split(":")
        with Group((host, int(port)), "g", {offset_commit: 9}) as group:
            (member,) = group.settle("a")
            visit(cluster, member, 0)
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL)
            try:
                for number in range(VISITS):
                    visit(cluster, member, number)
                gc.collect()
                garbage = Counter(type(each).__name__ for each in gc.garbage)
            finally:
                gc.set_debug(0)
                gc.garbage.clear()
    assert garbage.total() < VISITS, garbage
