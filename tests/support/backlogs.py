"""Builds backlogs, groups and open transactions for the commands that report on them."""

import shutil
import time
from contextlib import contextmanager

import klamm
from tests.support.transactions import RawProducer
from tests.support.waiting import wait_until
from tests.support.wire import Wire


def fill(server, topic, count, *, age=0, partition=0, key=None, value=b"v"):
    """Write records that are `age` seconds old."""
    timestamp = round((time.time() - age) * 1000)
    with klamm.Producer(server.bootstrap_servers) as producer:
        for _ in range(count):
            producer.send(topic, value, key=key, partition=partition, timestamp_ms=timestamp)


@contextmanager
def member(server, group_id, topic, **options):
    """A consumer that has been given its partitions, and commits only when told to."""
    defaults = {"enable_auto_commit": False, "auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
    with klamm.Consumer(server.bootstrap_servers, group_id=group_id, **defaults | options) as consumer:
        consumer.subscribe([topic])

        def has_partitions():
            consumer.poll(timeout=0.05)
            return consumer.assignment()

        wait_until(has_partitions, "an assignment")
        yield consumer


def open_transaction(server, transactional_id, topic):
    host, port = server.bootstrap_servers.rsplit(":", 1)
    with Wire((host, int(port))) as wire:
        return RawProducer(wire, transactional_id).start(timeout_ms=600_000).write(topic).id


def lose_the_coordinators_log(server):
    """Whatever transaction is open hangs from then on."""
    server.stop()
    for directory in server.data_dir.glob("__transaction_state-*"):
        shutil.rmtree(directory)
    server.start()
