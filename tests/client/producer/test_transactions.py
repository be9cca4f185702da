"""Transactions under both protocols. confluent-kafka, which reads only what is committed, is the witness."""

import asyncio
import contextlib

import pytest

import klamm
from klamm import errors
from klamm.client.link import Link
from klamm.client.producer.coordinator import Coordinator
from tests.support.topics import committed_offsets, create_topic, read_topic
from tests.support.waiting import wait_until

WAIT = 30
QUICK = {"retry_backoff_ms": 5, "reconnect_backoff_ms": 5, "retry_backoff_max_ms": 50}
BY_HAND = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}


@pytest.fixture(params=["kip-890", "old protocol"], autouse=True)
def protocol(request, monkeypatch):
    if request.param == "old protocol":
        # Both brokers have the feature, and still serve the clients that do not know it.
        monkeypatch.setattr(Coordinator, "kip_890_level", 99)
    return request.param


def transactional(server, name="t", **options):
    return klamm.Producer(server.bootstrap_servers, transactional_id=name, **QUICK, **options)


def assert_committed(server, topic, expected):
    """A commit is answered before its markers are written."""
    found = wait_until(lambda: len(records := read_topic(server, topic)) >= len(expected) and records)
    assert sorted(record.value.decode() for record in found) == sorted(expected)


def poll(consumer, count):
    records = []
    wait_until(
        lambda: records.extend(consumer.poll(max_records=count - len(records))) or len(records) == count
    )
    return records


def test_only_committed_transactions_are_read(server, topic):
    with transactional(server, topic) as producer:
        for name in ("a", "b", "aborted", "c"):
            with contextlib.suppress(KeyError), producer.transaction():
                deliveries = [producer.send(topic, f"{name}{n}", partition=n) for n in range(3)]
                if name == "aborted":
                    deliveries[0].result(WAIT)
                    producer.send(topic, "unsent")
                    raise KeyError
        with producer.transaction():
            pass
    assert_committed(server, topic, [f"{name}{n}" for name in "abc" for n in range(3)])


def test_the_protocol_follows_the_brokers_features(cluster, protocol):
    cluster.fail_next("AddPartitionsToTxn", error="CONCURRENT_TRANSACTIONS")
    with transactional(cluster) as producer, producer.transaction():
        producer.send("orders", "x")
    assert bool(cluster.unfired_faults()) == (protocol == "kip-890")
    cluster.clear_faults()


def test_offsets_are_committed_with_the_output_and_an_abort_rewinds_the_consumer(server, topic):
    source = create_topic(server, f"{topic}-in")
    with klamm.Producer(server.bootstrap_servers) as producer:
        for n in range(6):
            producer.send(source, str(n))
    with (
        klamm.Consumer(server.bootstrap_servers, group_id=topic, **BY_HAND) as consumer,
        transactional(server, topic) as producer,
    ):
        consumer.subscribe([source])
        for fails in (True, False, True, False):
            records = poll(consumer, 3)
            with contextlib.suppress(KeyError), producer.transaction(consumer):
                for record in records:
                    producer.send(topic, record.value)
                if fails:
                    producer.flush()
                    raise KeyError
    assert_committed(server, topic, list("012345"))
    assert committed_offsets(server, topic, source) == {0: 6}


def test_the_async_producer_commits_and_rewinds_too(cluster):
    async def main():
        servers = cluster.bootstrap_servers
        async with (
            klamm.AsyncConsumer(servers, group_id="g", **BY_HAND) as consumer,
            klamm.AsyncProducer(servers, transactional_id="t") as producer,
        ):
            async with producer.transaction():
                await producer.send("orders", "x")
            consumer.subscribe(["orders"])
            for fails in (True, False):
                [record] = await consumer.poll(timeout=WAIT)
                with contextlib.suppress(KeyError):
                    async with producer.transaction(consumer):
                        await producer.send_and_wait("invoices", record.value)
                        if fails:
                            raise KeyError

    asyncio.run(main())
    assert_committed(cluster, "invoices", ["x"])
    # Before or after the marker that follows the record.
    assert committed_offsets(cluster, "g", "orders")[0] in (1, 2)


def test_a_successor_fences_the_producer_and_aborts_its_transaction(server, topic):
    with transactional(server, topic) as zombie, transactional(server, topic) as successor:
        zombie.init_transactions()
        zombie.begin_transaction()
        zombie.send(topic, "zombie", partition=0).result(WAIT)
        with successor.transaction():
            successor.send(topic, "successor", partition=0)
        zombie.send(topic, "late", partition=0)
        for call in (zombie.commit_transaction, zombie.begin_transaction, lambda: zombie.send(topic, "")):
            with pytest.raises(errors.ProducerFenced, match="Close this producer"):
                call()
    assert_committed(server, topic, ["successor"])


def test_a_failed_record_aborts_its_transaction_and_the_next_one_works(server, topic_name):
    topic = create_topic(server, topic_name, config={"cleanup.policy": "compact"})
    with transactional(server, topic, batch_size=0) as producer:
        with pytest.raises(errors.TransactionAborted, match="INVALID_RECORD"), producer.transaction():  # noqa: PT012
            producer.send(topic, "written", key="a").result(WAIT)
            producer.send(topic, "keyless")
            producer.send(topic, "behind it", key="b")
        with producer.transaction():
            producer.send(topic, "again", key="c")
    assert_committed(server, topic, ["again"])


def test_a_deposed_members_offsets_abort_the_transaction(server, topic):
    with (
        klamm.Consumer(server.bootstrap_servers, group_id=topic, **BY_HAND) as consumer,
        transactional(server, topic) as producer,
    ):
        consumer.subscribe([topic])
        wait_until(lambda: consumer.poll(timeout=0.05) or consumer.assignment())
        deposed = consumer.group_metadata()._replace(member_id="gone")
        producer.init_transactions()
        producer.begin_transaction()
        with pytest.raises(errors.TransactionAborted, match="UNKNOWN_MEMBER_ID"):
            producer.send_offsets_to_transaction({(topic, 0): 5}, deposed)
        with pytest.raises(errors.TransactionAborted):
            producer.commit_transaction()
        producer.abort_transaction()
    assert committed_offsets(server, topic, topic) == {}


@pytest.mark.parametrize("api", ["InitProducerId", "Produce", "TxnOffsetCommit", "EndTxn"])
def test_a_lost_answer_changes_nothing(cluster, api):
    cluster.drop_next_response(api)
    with transactional(cluster) as producer:
        for n in range(3):
            with producer.transaction():
                producer.send("orders", str(n))
                producer.send_offsets_to_transaction({("orders", 0): n}, "g")
    assert_committed(cluster, "orders", list("012"))
    assert committed_offsets(cluster, "g", "orders") == {0: 2}


def test_a_commit_that_timed_out_can_only_be_retried(cluster):
    with transactional(cluster) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send("orders", "x").result(WAIT)
        cluster.delay("EndTxn", seconds=WAIT)
        with pytest.raises(errors.CommitUnknown):
            producer.commit_transaction(timeout=0.3)
        for call in (
            producer.abort_transaction,
            producer.begin_transaction,
            lambda: producer.send("orders", ""),
        ):
            with pytest.raises(errors.CommitUnknown, match="Call commit_transaction again"):
                call()
        cluster.clear_faults()
        producer.commit_transaction()
        with producer.transaction():
            producer.send("orders", "y")
    assert_committed(cluster, "orders", ["x", "y"])


def test_a_commit_that_is_cancelled_is_not_turned_into_an_abort(cluster):
    async def main():
        async with klamm.AsyncProducer(cluster.bootstrap_servers, transactional_id="t") as producer:

            async def transact():
                async with producer.transaction():
                    await producer.send("orders", "x")

            cluster.fail_next("EndTxn", error="COORDINATOR_LOAD_IN_PROGRESS", times=1000)
            task = asyncio.create_task(transact())
            while cluster.unfired_faults():
                await asyncio.sleep(0.01)
            task.cancel()
            await asyncio.wait([task])
            cluster.clear_faults()
            with pytest.raises(errors.CommitUnknown):
                await transact()
            await producer.commit_transaction()

    asyncio.run(main())
    assert_committed(cluster, "orders", ["x"])


def test_a_rewind_that_was_put_off_happens_before_the_next_transaction(cluster):
    with klamm.Producer(cluster.bootstrap_servers) as producer:
        for n in range(2):
            producer.send("orders", str(n))
    with (
        klamm.Consumer(cluster.bootstrap_servers, group_id="g", **BY_HAND) as consumer,
        transactional(cluster) as producer,
    ):
        consumer.subscribe(["orders"])
        poll(consumer, 1)
        cluster.delay("EndTxn", seconds=WAIT)
        with pytest.raises(KeyboardInterrupt), producer.transaction(consumer):  # noqa: PT012
            producer.send("invoices", "0").result(WAIT)
            raise KeyboardInterrupt
        cluster.clear_faults()
        assert poll(consumer, 1)[0].offset == 1
        with pytest.raises(errors.TransactionAborted, match="poll again"), producer.transaction(consumer):
            pytest.fail("committing this would skip a record")
        assert poll(consumer, 1)[0].offset == 0


def test_calls_out_of_turn_are_refused(cluster):
    servers = cluster.bootstrap_servers
    with klamm.Producer(servers) as plain, pytest.raises(errors.IllegalState, match="transactional_id"):
        plain.init_transactions()
    with transactional(cluster) as producer, klamm.Consumer(servers, group_id="g") as consumer:
        with pytest.raises(errors.IllegalState, match="not initialised"):
            producer.send("orders", "x")
        with (
            pytest.raises(errors.ConfigError, match="enable_auto_commit=False"),
            producer.transaction(consumer),
        ):
            pass
        with producer.transaction():
            producer.send("orders", "outer")
            with pytest.raises(errors.IllegalState, match="open already"), producer.transaction():
                pass
        for call in (producer.commit_transaction, lambda: producer.send("orders", "x")):
            with pytest.raises(errors.IllegalState, match="No transaction is open"):
                call()
    assert_committed(cluster, "orders", ["outer"])


def test_close_aborts_an_open_transaction(cluster):
    with transactional(cluster) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send("orders", "open").result(WAIT)
    with klamm.Producer(cluster.bootstrap_servers) as producer:
        producer.send("orders", "behind it")
    assert_committed(cluster, "orders", ["behind it"])


@pytest.mark.parametrize("protocol", ["as the broker says"], indirect=True)
def test_the_versions_that_kafka_2_1_has_are_enough(server, topic, monkeypatch):
    newest = {0: 7, 3: 7, 10: 2, 22: 1, 24: 1, 25: 1, 26: 1, 28: 2}
    learn = Link._learn_versions

    async def learn_as_of_old(link):
        await learn(link)
        link.features, link._versions = {}, {key: range(version + 1) for key, version in newest.items()}

    monkeypatch.setattr(Link, "_learn_versions", learn_as_of_old)
    with transactional(server, topic, compression_type="zstd") as producer:
        for name in ("a", "aborted", "b"):
            with contextlib.suppress(KeyError), producer.transaction():
                producer.send(topic, name).result(WAIT)
                producer.send_offsets_to_transaction({(topic, 0): 1}, topic)
                if name == "aborted":
                    producer.send(topic, "unsent")
                    raise KeyError
    assert_committed(server, topic, ["a", "b"])
    assert committed_offsets(server, topic, topic) == {0: 1}


@pytest.fixture
def orders(cluster):
    """A consumer of six orders, for transactions."""
    with klamm.Producer(cluster.bootstrap_servers) as producer:
        for n in range(6):
            producer.send("orders", str(n))
    with klamm.Consumer(cluster.bootstrap_servers, group_id="g", fetch_max_wait_ms=20, **BY_HAND) as consumer:
        consumer.subscribe(["orders"])
        yield consumer


def test_a_producer_that_is_fenced_or_closed_rewinds_the_consumer_for_its_replacement(cluster, orders):
    with transactional(cluster) as zombie, transactional(cluster) as successor:
        poll(orders, 2)
        with pytest.raises(errors.ProducerFenced), zombie.transaction(orders):  # noqa: PT012
            zombie.send("invoices", "x").result(WAIT)
            successor.init_transactions()
        assert poll(orders, 1)[0].offset == 0
        with pytest.raises(errors.ProducerFenced), zombie.transaction(orders):
            pass
    assert poll(orders, 1)[0].offset == 0
    with pytest.raises(errors.ClientClosed), successor.transaction(orders):
        pass
    assert poll(orders, 1)[0].offset == 0


@pytest.mark.parametrize("start", [0, 1])
def test_an_abort_does_not_undo_a_seek_behind_the_committed_offset(cluster, orders, start):
    with transactional(cluster) as producer:
        poll(orders, 6)
        with producer.transaction(orders):
            pass
        partition = klamm.TopicPartition("orders", 0)
        orders.seek_to_beginning()
        if start:
            assert orders.position(partition) == 0
            orders.seek(partition, start)
        for first, fails in ((start, True), (start, False), (start + 2, True), (start + 2, False)):
            assert [record.offset for record in orders.poll(timeout=WAIT, max_records=2)] == [
                first,
                first + 1,
            ]
            with contextlib.suppress(KeyError), producer.transaction(orders):
                if fails:
                    raise KeyError


def test_closing_a_producer_whose_commit_is_unknown_takes_the_consumer_to_what_was_committed(cluster, orders):
    with transactional(cluster, max_block_ms=1000) as producer:
        producer.init_transactions(WAIT)
        poll(orders, 2)
        cluster.fail_next("EndTxn", error="COORDINATOR_LOAD_IN_PROGRESS", times=10_000)
        with pytest.raises((errors.CommitUnknown, errors.TransactionAborted)), producer.transaction(orders):
            pass
        cluster.clear_faults()
    with transactional(cluster) as replacement:
        replacement.init_transactions()
        assert poll(orders, 1)[0].offset == 0


def test_a_blocking_producer_rewinds_an_async_consumer_and_the_other_way_round(cluster, orders):
    async def main():
        servers = cluster.bootstrap_servers
        async with klamm.AsyncConsumer(servers, group_id="h", **BY_HAND) as consumer:
            consumer.subscribe(["orders"])
            with transactional(cluster) as producer:
                for _ in range(2):
                    assert (await consumer.poll(timeout=WAIT, max_records=1))[0].offset == 0
                    with pytest.raises(KeyError), producer.transaction(consumer):
                        raise KeyError
        async with klamm.AsyncProducer(servers, transactional_id="u") as producer:
            for _ in range(2):
                assert poll(orders, 1)[0].offset == 0
                with pytest.raises(KeyError):
                    async with producer.transaction(orders):
                        raise KeyError

    asyncio.run(main())
