"""Every record gets one outcome, in time, and somebody hears of each failure."""

import asyncio
import gc
import threading
import tracemalloc
from contextlib import suppress

import pytest

import klamm
from klamm import errors
from klamm.client.producer.sealing import Sealer
from klamm.testing import Cluster
from tests.support.topics import admin_client, create_topic, read_topic
from tests.support.waiting import wait_until

WAIT = 30
QUICK = {"retry_backoff_ms": 5, "reconnect_backoff_ms": 5, "retry_backoff_max_ms": 50}


def numbers(cluster, topic="orders"):
    return [int(record.value) for record in cluster.records(topic)]


def test_retries_neither_duplicate_nor_reorder_with_five_in_flight(cluster):
    with klamm.Producer(cluster.bootstrap_servers, batch_size=200, **QUICK) as producer:
        deliveries = []
        for start in range(0, 1200, 400):
            cluster.drop_next_response("Produce")
            cluster.fail_next("Produce", error="NOT_ENOUGH_REPLICAS", times=2)
            cluster.drop_next_response("Produce")
            cluster.fail_next("Produce", error="NOT_LEADER_OR_FOLLOWER")
            deliveries += [producer.send("orders", b"%d" % n) for n in range(start, start + 400)]
            deliveries[start + 300].result(WAIT)
    assert numbers(cluster) == [delivery.result(0).offset for delivery in deliveries] == list(range(1200))


def test_nothing_is_lost_or_reordered_when_the_leader_dies():
    with Cluster(brokers=3) as cluster:
        cluster.create_topic("orders", partitions=1)
        with klamm.Producer(cluster.bootstrap_servers, batch_size=200, **QUICK) as producer:
            deliveries = [producer.send("orders", b"%d" % n) for n in range(3000)]
            deliveries[100].result(WAIT)
            cluster.kill(cluster.leader("orders", 0))
            producer.send("orders", b"3000")
        assert numbers(cluster) == list(range(3001))


def test_a_batch_that_fails_for_good_blocks_neither_its_partition_nor_an_idle_one(server, topic_name):
    topic = create_topic(server, topic_name, partitions=2, config={"cleanup.policy": "compact"})
    with klamm.Producer(server.bootstrap_servers, batch_size=0) as producer:
        for partition in (0, 1):
            producer.send(topic, b"0", key="0", partition=partition).result(WAIT)
        keyless = producer.send(topic, b"refused", partition=0)
        for n in range(1, 9):
            producer.send(topic, b"%d" % n, key=str(n), partition=0)
        with pytest.raises(errors.DeliveryFailed, match=r"was not written.*INVALID_RECORD"):
            keyless.result(WAIT)
        producer.flush(WAIT)
        producer.send(topic, b"1", key="1", partition=1)
    assert [int(record.value) for record in read_topic(server, topic)] == [*range(9), 0, 1]


def test_a_batch_that_expires_unanswered_is_maybe_written_and_the_producer_goes_on(cluster):
    with klamm.Producer(cluster.bootstrap_servers, delivery_timeout_ms=1500, **QUICK) as producer:
        producer.send("orders", b"0").result(WAIT)
        cluster.delay("Produce", seconds=WAIT)
        with pytest.raises(errors.DeliveryFailed, match="may or may not have been written") as failure:
            producer.send("orders", b"1").result(WAIT)
        cluster.clear_faults()
        producer.send("orders", b"2").result(WAIT)
    assert failure.value.maybe_written
    assert isinstance(failure.value.cause, errors.TimedOut)
    assert numbers(cluster) == [0, 1, 2]


def test_retries_are_counted(cluster):
    with klamm.Producer(cluster.bootstrap_servers, retries=2, **QUICK) as producer:
        cluster.fail_next("Produce", error="NOT_ENOUGH_REPLICAS", times=5)
        with pytest.raises(errors.DeliveryFailed, match=r"was not written.*NOT_ENOUGH_REPLICAS"):
            producer.send("orders", b"0").result(WAIT)
        assert producer.send("orders", b"1").result(WAIT).offset == 0


def test_a_producer_follows_a_topic_that_was_recreated(server, topic_name):
    create_topic(server, topic_name)
    with klamm.Producer(server.bootstrap_servers, allow_auto_create_topics=False, **QUICK) as producer:
        producer.send(topic_name, b"old").result(WAIT)
        admin = admin_client(server)
        admin.delete_topics([topic_name])[topic_name].result(WAIT)
        create_topic(server, topic_name)
        assert producer.send(topic_name, b"new").result(WAIT).offset == 0


def test_a_record_fails_within_the_delivery_timeout_with_no_flush_and_names_the_address(dead_address):
    reports = []
    with klamm.Producer(dead_address, delivery_timeout_ms=300) as producer:
        producer.send("orders", b"x", on_delivery=lambda *report: reports.append(report))
        wait_until(lambda: reports)
    [(error, metadata)] = reports
    assert (metadata, error.maybe_written) == (None, False)
    assert f"Cannot connect to {dead_address}" in str(error)
    assert "advertise" not in str(error)


def test_an_advertised_address_that_cannot_be_reached_is_called_that(new_broker, dead_address):
    broker = new_broker("--advertise", dead_address)
    with klamm.Producer("{}:{}".format(*broker.address), **QUICK) as producer:
        delivery = producer.send("orders", b"x")

        def complaint():
            with pytest.raises(errors.TimedOut) as timeout:
                delivery.result(0.05)
            return str(timeout.value)

        wait_until(
            lambda: f"Cannot connect to {dead_address}" in (text := complaint()) and "advertises" in text
        )
        with pytest.raises(errors.DeliveryFailed):
            producer.close(0)


def test_a_partition_that_does_not_exist_fails_long_before_the_delivery_timeout(cluster):
    with (
        klamm.Producer(cluster.bootstrap_servers) as producer,
        pytest.raises(errors.DeliveryFailed, match="has partitions 0 to 0, and no partition 5"),
    ):
        producer.send("orders", b"x", partition=5).result(WAIT)


@pytest.mark.parametrize(
    ("api", "error"),
    [("Metadata", "TOPIC_AUTHORIZATION_FAILED"), ("InitProducerId", "CLUSTER_AUTHORIZATION_FAILED")],
)
def test_a_refusal_fails_the_records_that_wait_and_later_ones_ask_again(cluster, api, error):
    with klamm.Producer(cluster.bootstrap_servers) as producer:
        cluster.fail_next(api, error=error, times=1000)
        with pytest.raises(errors.DeliveryFailed, match=error):
            producer.send("orders", b"0").result(WAIT)
        cluster.clear_faults()
        assert producer.send("orders", b"1").result(WAIT).offset == 0


def test_flush_raises_once_for_the_failures_that_nobody_was_told_of(cluster):
    with klamm.Producer(cluster.bootstrap_servers, linger_ms=10_000) as producer:
        cluster.fail_next("Produce", error="INVALID_RECORD")
        asked = producer.send("orders", b"asked after")
        producer.send("orders", b"called back", on_delivery=lambda error, metadata: None)
        for _ in range(2):
            producer.send("orders", b"forgotten")
        with pytest.raises(errors.TimedOut):
            asked.result(0)
        with pytest.raises(errors.DeliveryFailed, match=r"3 records failed.*INVALID_RECORD") as failure:
            producer.flush()
        assert (failure.value.count, failure.value.maybe_written) == (3, False)
        producer.flush()


def test_a_callback_that_raises_or_waits_harms_no_other_record(cluster, caplog):
    offsets = []
    with klamm.Producer(cluster.bootstrap_servers) as producer:
        for harm in (lambda *_: 1 / 0, lambda *_: exit(), lambda *_: producer.flush()):
            producer.send("orders", b"x", on_delivery=harm)
            producer.send("orders", b"y", on_delivery=lambda _, metadata: offsets.append(metadata.offset))
        producer.flush(WAIT)
    assert offsets == [1, 3, 5]
    assert [record.exc_info[0] for record in caplog.records if record.name == "klamm.producer"] == [
        ZeroDivisionError,
        SystemExit,
        errors.IllegalState,
    ]


async def coroutine_function(error, metadata):
    pass


@pytest.mark.parametrize("callback", [lambda only_one: None, coroutine_function])
def test_a_callback_that_cannot_run_has_not_heard_of_a_failure(cluster, callback, caplog):
    with klamm.Producer(cluster.bootstrap_servers) as producer:
        cluster.fail_next("Produce", error="INVALID_RECORD")
        producer.send("orders", b"x", on_delivery=callback)
        with pytest.raises(errors.DeliveryFailed, match="INVALID_RECORD"):
            producer.flush(WAIT)
    assert "TypeError" in caplog.text


def test_a_callback_can_send_to_a_topic_that_the_producer_has_not_seen(cluster):
    with klamm.Producer(cluster.bootstrap_servers) as producer:
        cluster.fail_next("Produce", error="INVALID_RECORD")
        producer.send("orders", b"1", on_delivery=lambda *_: producer.send("dead-letters", b"1"))
        producer.flush(WAIT)
    assert numbers(cluster, "dead-letters") == [1]


def test_a_crash_of_the_sender_fails_every_record(cluster, monkeypatch):
    monkeypatch.setattr(Sealer, "seal", lambda *_: 1 / 0)
    with klamm.Producer(cluster.bootstrap_servers) as producer:
        with pytest.raises(errors.DeliveryFailed, match="internal error: ZeroDivisionError"):
            producer.send("orders", b"x").result(WAIT)
        with pytest.raises(errors.KlammError, match="internal error"):
            producer.send("orders", b"y")


def test_cancelling_one_wait_withdraws_nothing_and_disturbs_no_other(cluster):
    async def main():
        async with klamm.AsyncProducer(cluster.bootstrap_servers, linger_ms=10_000) as producer:
            deliveries = [await producer.send("orders", b"%d" % n) for n in range(2)]
            cancelled, patient = map(asyncio.ensure_future, deliveries)
            await asyncio.sleep(0)
            cancelled.cancel()
            await producer.flush()
            return (await patient).offset, (await deliveries[0]).offset

    assert asyncio.run(main()) == (1, 0)


def test_a_send_that_is_cancelled_while_it_waits_for_room_sends_nothing(cluster):
    async def main():
        async with klamm.AsyncProducer(cluster.bootstrap_servers, buffer_memory=10_000) as producer:
            await producer.send("orders", b"0".rjust(6000))
            waiting = asyncio.create_task(producer.send("orders", b"1".rjust(6000)))
            await asyncio.sleep(0)
            waiting.cancel()
            await producer.send("orders", b"2".rjust(6000))

    asyncio.run(main())
    assert numbers(cluster) == [0, 2]


def test_a_full_buffer_blocks_until_there_is_room(cluster):
    with klamm.Producer(cluster.bootstrap_servers, buffer_memory=10_000) as producer:
        cluster.delay("Produce", seconds=WAIT)
        producer.send("orders", b"0".rjust(6000))
        blocked = threading.Thread(target=producer.send, args=["orders", b"1".rjust(6000)])
        blocked.start()
        wait_until(lambda: not cluster.unfired_faults())
        assert blocked.is_alive()
        cluster.clear_faults()
        blocked.join()
    assert numbers(cluster) == [0, 1]


@pytest.mark.parametrize(
    ("size", "partitions", "callbacks", "is_known"),
    [
        (100, 1, False, True),
        (70_000, 40, False, True),
        (1, 40, False, True),
        (1, 4, True, True),
        (1, 4, True, False),
    ],
    ids=["small", "large", "tiny and spread", "callbacks", "topic not yet known"],
)
def test_memory_stays_within_the_buffer_while_the_broker_is_down(
    cluster, size, partitions, callbacks, is_known
):
    limit = 1_000_000 if size > 1 or callbacks else 250_000
    cluster.create_topic("wide", partitions=partitions)
    producer = klamm.Producer(cluster.bootstrap_servers, buffer_memory=limit, max_block_ms=0)
    for partition in range(partitions):
        producer.send("wide" if is_known else "orders", b"", partition=partition if is_known else 0)
    producer.flush(WAIT)
    cluster.kill(1)

    def fill():
        for n in range(limit):
            callback = (lambda *_, n=n: n) if callbacks else None
            producer.send("wide", bytes(size), partition=n % partitions, on_delivery=callback)

    tracemalloc.start()
    try:
        with pytest.raises(errors.BufferFull, match="had no room"):
            fill()
        gc.collect()
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        counted = producer.buffered_bytes
        with suppress(errors.DeliveryFailed):
            producer.close(0)
    assert limit / 2 < counted <= limit
    assert limit / 3 < allocated < limit + 50_000
    assert producer.buffered_bytes == 0
