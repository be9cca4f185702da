"""Closing, forking, Ctrl-C and cancellation."""

import asyncio
import socket
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import klamm
from klamm import TopicPartition, errors
from tests.client.consumer.reading import QUICK, fill, offsets, read
from tests.support.topics import admin_client, committed_offsets
from tests.support.waiting import wait_until

T0 = TopicPartition("t", 0)
# Longer than a test may take: a call that waited it out would fail the test.
FOR_EVER = 3600


def run_script(cluster, body):
    opening = f"""
        import asyncio, os, signal, sys, threading, klamm
        options = dict(group_id="g", **{QUICK})
        servers = {cluster.bootstrap_servers!r}
    """
    script = textwrap.dedent(opening) + textwrap.dedent(body)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_forked_child_raises_at_once_and_leaves_the_parents_membership_alone(cluster):
    fill(cluster, "t", 5)
    printed = run_script(
        cluster,
        """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        consumer = klamm.Consumer(servers, **options)
        consumer.subscribe(["t"])
        records = iter(consumer)
        next(records)
        member = consumer.group_metadata()
        if os.fork() == 0:
            for call in (records.__next__, consumer.poll, consumer.commit, consumer.assignment):
                try:
                    call()
                except klamm.errors.UsedAfterFork:
                    print("refused")
            consumer.close()
            sys.exit()
        os.wait()
        print(next(records).offset)
        consumer.commit()
        print(consumer.group_metadata() == member)
        """,
    )
    assert printed == ["refused"] * 4 + ["1", "True"]


def test_ctrl_c_leaves_the_consumer_usable_and_a_signal_handler_can_stop_it(cluster):
    fill(cluster, "t", 2)
    printed = run_script(
        cluster,
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with klamm.Consumer(servers, **options) as consumer:
            signal.signal(signal.SIGTERM, lambda *_: consumer.stop())
            consumer.subscribe(["t"])
            for number in (signal.SIGINT, signal.SIGTERM):
                try:
                    for record in consumer:
                        print(record.offset)
                        if record.offset == 1:
                            main = threading.main_thread().ident
                            threading.Timer(0.1, signal.pthread_kill, (main, number)).start()
                except KeyboardInterrupt:
                    print("interrupted")
                    consumer.seek_to_beginning()
        """,
    )
    assert printed == ["0", "1", "interrupted", "0", "1"]
    assert committed_offsets(cluster, "g", "t") == {0: 2}


def test_ctrl_c_in_the_middle_of_a_poll_skips_no_record(cluster, new_consumer):
    fill(cluster, "t", 5)
    interruptions = [KeyboardInterrupt]

    def deserialize(key):
        if key == b"key 4" and interruptions:
            raise interruptions.pop()

    consumer, seen = new_consumer(cluster, key_deserializer=deserialize), []
    consumer.assign([T0])
    with pytest.raises(KeyboardInterrupt):
        wait_until(lambda: seen.extend(consumer.poll()))
    assert offsets(seen + read(consumer, 5 - len(seen))) == [0, 1, 2, 3, 4]


def test_an_unclosed_consumer_commits_what_is_finished_and_leaves_at_exit(cluster):
    fill(cluster, "t", 5)
    run_script(
        cluster,
        """
        consumer = klamm.Consumer(servers, **options)
        consumer.subscribe(["t"])
        for record in consumer:
            if record.offset == 3:
                break
        """,
    )
    admin = admin_client(cluster)
    assert admin.describe_consumer_groups(["g"])["g"].result(30).members == []
    assert committed_offsets(cluster, "g", "t") == {0: 3}


@pytest.mark.parametrize("trouble", ["dead", "silent"])
def test_close_keeps_its_deadline_whatever_the_broker_does(cluster, protocol, trouble, caplog):
    fill(cluster, "t", 2)
    threads = set(threading.enumerate())
    patient = {"request_timeout_ms": FOR_EVER * 1000, "default_api_timeout_ms": FOR_EVER * 1000}
    consumer = klamm.Consumer(
        cluster.bootstrap_servers, group_id="g", group_protocol=protocol, **QUICK | patient
    )
    failures = []

    def on_revoke(_):
        with pytest.raises(errors.TimedOut) as caught:
            consumer.commit()
        failures.append(caught.value)

    consumer.subscribe(["t"], on_revoke=on_revoke)
    read(consumer, 2)
    if trouble == "dead":
        cluster.kill(cluster.node_ids[0])
    else:
        cluster.delay("OffsetCommit", seconds=FOR_EVER)

    consumer.close(timeout=0.3)
    consumer.close()

    assert len(failures) == 1
    assert "may be read again" in caplog.text
    wait_until(lambda: not [t for t in set(threading.enumerate()) - threads if "Consumer" in t.name])
    with pytest.raises(errors.ClientClosed):
        consumer.poll()
    cluster.clear_faults()


def test_close_does_not_wait_for_a_deleted_topic(cluster, new_consumer):
    fill(cluster, "t", 2)
    consumer = new_consumer(cluster, group_id="g", allow_auto_create_topics=False)
    consumer.subscribe(["t"])
    read(consumer, 2)
    admin = admin_client(cluster)
    admin.delete_topics(["t"])["t"].result(30)
    consumer.close(timeout=FOR_EVER)
    assert admin.describe_consumer_groups(["g"])["g"].result(30).members == []


def test_close_wakes_a_poll_on_another_thread(cluster, new_consumer):
    consumer = new_consumer(cluster, group_id="g")
    assigned = threading.Event()
    consumer.subscribe(["t"], on_assign=lambda _: assigned.set())
    with ThreadPoolExecutor() as pool:
        polling = pool.submit(consumer.poll, timeout=None)
        assert assigned.wait(30)
        with pytest.raises(errors.IllegalState, match="polled already"):
            consumer.poll()
        consumer.close()
        assert polling.result(30) == []


@pytest.mark.parametrize("callback", ["on_assign", "on_revoke"])
def test_a_callback_may_close_its_consumer(cluster, new_consumer, callback):
    fill(cluster, "t", 2)
    consumer = new_consumer(cluster, group_id="g")
    consumer.subscribe(["t"], **{callback: lambda _: consumer.close(FOR_EVER)})
    for _ in consumer:
        consumer.subscribe(["other"], **{callback: lambda _: consumer.close(FOR_EVER)})
    with pytest.raises(errors.ClientClosed):
        consumer.poll()


def test_a_cluster_that_never_answered_is_named(caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with klamm.Consumer(address, default_api_timeout_ms=300) as consumer:
            consumer.assign([T0])
            with pytest.raises(errors.TimedOut, match=address):
                next(iter(consumer))
            with pytest.raises(errors.TimedOut, match=address):
                consumer.position(T0)
    assert address in caplog.text


def test_cancelling_at_any_step_loses_no_record(cluster, protocol):
    fill(cluster, "t", 60)

    async def scenario():
        seen, turns = [], 0
        async with klamm.AsyncConsumer(
            cluster.bootstrap_servers, group_id="g", group_protocol=protocol, **QUICK
        ) as consumer:
            consumer.subscribe(["t"], on_assign=lambda _: asyncio.sleep(0))

            async def step():
                seen.extend(await consumer.poll(timeout=None, max_records=2))
                await consumer.commit()

            while len(seen) < 60:
                task, turns = asyncio.create_task(step()), turns + 1
                for _ in range(turns % 7):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                assert task.cancelled() or task.result() is None
                await asyncio.sleep(0.001)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return seen

    assert offsets(asyncio.run(scenario())) == list(range(60))
    assert committed_offsets(cluster, "g", "t") == {0: 60}


def test_a_cancelled_close_leaves_no_task_behind(cluster):
    fill(cluster, "t", 1)

    async def scenario():
        consumer = klamm.AsyncConsumer(cluster.bootstrap_servers, group_id="g", **QUICK)
        consumer.subscribe(["t"])
        await consumer.poll(timeout=None)
        cluster.delay("OffsetCommit", seconds=FOR_EVER)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(consumer.close(FOR_EVER), 0.1)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        cluster.clear_faults()

    asyncio.run(scenario())


def test_async_iteration_lets_other_tasks_run_though_records_are_buffered(cluster):
    fill(cluster, "t", 2000)

    async def scenario():
        async with klamm.AsyncConsumer(cluster.bootstrap_servers, **QUICK) as consumer:
            consumer.assign([T0])
            ran, longest, since = [], 0, 0
            async for record in consumer:
                since = 0 if ran else since + 1
                longest = max(longest, since)
                ran.clear()
                asyncio.get_running_loop().call_soon(ran.append, True)
                if record.offset == 1999:
                    break
        return longest

    assert asyncio.run(scenario()) <= 512
