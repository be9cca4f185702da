"""Klamm's own producer and consumer, while real brokers die and hang."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import klamm
from tests.support.topics import committed_offsets, create_topic
from tests.support.waiting import wait_until

IMPATIENT = {"request_timeout_ms": 2000, "retry_backoff_max_ms": 200, "reconnect_backoff_max_ms": 200}


# The clients cannot tell one store from another.
@pytest.mark.parametrize("store", ["embedded"], indirect=True)
def test_every_record_is_read_in_order_through_a_kill_and_a_hang(cluster):
    create_topic(cluster, "t", replication_factor=3)
    is_over, seen = threading.Event(), []

    def produce():
        with klamm.Producer(cluster.bootstrap_servers, **IMPATIENT) as producer:
            number = 0
            while not is_over.wait(0.002):
                producer.send("t", b"%d" % number)
                number += 1
        return number

    def consume():
        with consumer:
            consumer.subscribe(["t"])
            for record in consumer:
                seen.append((record.offset, int(record.value)))

    def wait_for(count):
        wait_until(lambda: len(seen) >= count or consuming.done(), f"{count} records", timeout=90)

    options = {"group_id": "g", "auto_offset_reset": "earliest", "auto_commit_interval_ms": 100, **IMPATIENT}
    consumer = klamm.Consumer(cluster.bootstrap_servers, **options)
    with ThreadPoolExecutor() as pool:
        producing, consuming = pool.submit(produce), pool.submit(consume)
        try:
            wait_for(100)
            for find in (lambda: cluster.leader("t"), lambda: cluster.coordinator("g")):
                cluster.kill(node := find())
                wait_for(len(seen) + 100)
                cluster.start(node)
                cluster.wait_until_whole()
            cluster.pause(node := cluster.leader("t"))
            try:
                cluster.wait_until_fenced(node)
                wait_for(len(seen) + 100)
            finally:
                cluster.resume(node)
            is_over.set()
            wait_for(sent := producing.result())
        finally:
            is_over.set()
            consumer.stop()
        consuming.result()

    # The session outlasts every fault, so the group never rebalances, and nothing is read twice.
    assert seen == [(number, number) for number in range(sent)]
    assert committed_offsets(cluster, "g", "t") == {0: sent}
