"""Closing, forking, exiting and Ctrl-C."""

import asyncio
import math
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import klamm
from klamm import errors
from tests.support.waiting import wait_until

WAIT = 30


def command(servers, script):
    preamble = f"import klamm, multiprocessing, os, sys\nservers = {servers!r}\n"
    return [sys.executable, "-W", "error::ResourceWarning", "-c", preamble + textwrap.dedent(script)]


def run(servers, script):
    return subprocess.run(command(servers, script), capture_output=True, text=True, timeout=60, check=False)


def values(cluster):
    return [record.value.decode() for record in cluster.records("orders")]


def test_close_leaves_no_thread_or_socket_and_may_be_repeated(broker, topic_name):
    def held():
        return threading.active_count(), len(psutil.Process().net_connections())

    before = held()
    producer = klamm.Producer(broker.bootstrap_servers)
    delivery = producer.send(topic_name, b"x")
    producer.close()
    producer.close()
    assert delivery.done()
    assert all(now <= then for now, then in zip(held(), before, strict=True))
    for call in (lambda: producer.send(topic_name, b"late"), producer.flush, producer.__enter__):
        with pytest.raises(errors.ClientClosed):
            call()


@pytest.mark.parametrize("kind", [klamm.Producer, klamm.ProducerPool])
def test_a_bad_timeout_is_refused_and_an_endless_one_loses_nothing(cluster, kind):
    with kind(cluster.bootstrap_servers, linger_ms=10_000) as producer:
        delivery = producer.send("orders", "x")
        for call in (producer.close, producer.flush, delivery.result):
            # To confluent-kafka, -1 means for ever.
            for timeout in (-1, math.nan):
                with pytest.raises(ValueError, match="number of seconds"):
                    call(timeout)
        producer.send("orders", "y")
        producer.close(math.inf)
    assert sorted(values(cluster)) == ["x", "y"]


def test_close_keeps_its_deadline_with_the_broker_down_and_wakes_whoever_waits(dead_address):
    producer = klamm.Producer(
        dead_address, buffer_memory=10_000, delivery_timeout_ms=10**8, max_block_ms=10**8
    )
    awaited = producer.send("orders", bytes(6000))
    producer.send("orders", b"forgotten")
    with ThreadPoolExecutor() as threads:
        result = threads.submit(awaited.result)
        send = threads.submit(producer.send, "orders", bytes(6000))
        flush = threads.submit(producer.flush)
        wait_until(lambda: producer._core.accumulator.blocked_sends)
        with pytest.raises(errors.DeliveryFailed, match=f"was not written.*Cannot connect to {dead_address}"):
            producer.close(timeout=0.2)
        assert isinstance(result.exception(WAIT), errors.DeliveryFailed)
        assert isinstance(send.exception(WAIT), errors.ClientClosed)
        assert isinstance(flush.exception(WAIT), errors.ClientClosed)


def test_close_keeps_its_deadline_during_an_abort(cluster):
    producer = klamm.Producer(cluster.bootstrap_servers, transactional_id="t", request_timeout_ms=10**8)
    producer.init_transactions()
    producer.begin_transaction()
    producer.send("orders", b"x").result(WAIT)
    cluster.delay("EndTxn", seconds=10**5)
    producer.close(timeout=0.3)
    wait_until(lambda: not cluster.unfired_faults())
    cluster.clear_faults()


def test_closing_over_a_request_in_flight_fails_its_records_and_logs_nothing(cluster, caplog):
    async def main():
        producer = klamm.AsyncProducer(cluster.bootstrap_servers)
        await producer.send("orders", b"x")
        while cluster.unfired_faults():
            await asyncio.sleep(0.01)
        with pytest.raises(errors.DeliveryFailed, match="may or may not have been written"):
            await producer.close(0)
        await asyncio.sleep(0.05)

    cluster.delay("Produce", seconds=WAIT)
    asyncio.run(main())
    assert [record for record in caplog.records if record.name in ("klamm.producer", "asyncio")] == []


def test_a_callback_can_close_its_producer(cluster):
    producer = klamm.Producer(cluster.bootstrap_servers)
    producer.send("orders", b"x", on_delivery=lambda *_: producer.close()).result(WAIT)
    wait_until(lambda: "klamm-Producer" not in [thread.name for thread in threading.enumerate()])


def test_failed_records_do_not_hide_the_exception_that_leaves_the_block(cluster, caplog):
    cluster.fail_next("Produce", error="INVALID_RECORD")
    with pytest.raises(KeyError), klamm.Producer(cluster.bootstrap_servers) as producer:  # noqa: PT012
        producer.send("orders", b"x")
        raise KeyError
    assert "closed with records undelivered" in caplog.text


def test_a_cancelled_close_still_closes(dead_address, caplog):
    async def main():
        producer = klamm.AsyncProducer(dead_address)
        delivery = await producer.send("orders", b"x")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(producer.close(), 0.05)
        assert delivery.done()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
    assert "closed with records undelivered" in caplog.text


def test_an_async_producer_refuses_a_second_loop(cluster):
    producer = klamm.AsyncProducer(cluster.bootstrap_servers)
    with asyncio.Runner() as runner:
        runner.run(producer.send_and_wait("orders", b"x"))
        with pytest.raises(errors.IllegalState, match="another event loop"):
            asyncio.run(producer.send("orders", b"y"))
        runner.run(producer.close())


def test_after_a_fork_the_child_sends_only_its_own_records_and_the_parent_goes_on(cluster):
    script = """
        producer = klamm.Producer(servers, linger_ms=20_000)
        transactional = klamm.Producer(servers, transactional_id="t")
        send = producer.send
        send("orders", "first")
        producer.flush()
        buffered = send("orders", "buffered")
        if os.fork() == 0:
            calls = [buffered.result, transactional.init_transactions, lambda: transactional.send("t", "")]
            for call in calls:
                try:
                    call()
                except klamm.errors.UsedAfterFork:
                    print("refused")
            send("orders", "child 1")
            producer.send("orders", "child 2")
            send("orders", "child 3")
            sys.exit()
        os.wait()
        send("orders", "last")
        producer.flush(10)
    """
    outcome = run(cluster.bootstrap_servers, script)
    assert (outcome.stdout, outcome.returncode) == ("refused\n" * 3, 0), outcome.stderr
    assert "klamm" not in outcome.stderr
    assert values(cluster) == ["first", "child 1", "child 2", "child 3", "buffered", "last"]


def test_an_unclosed_producer_flushes_at_exit_even_in_a_child_of_multiprocessing(cluster):
    script = """
        producer = klamm.Producer(servers, linger_ms=20_000)
        child = multiprocessing.get_context("fork").Process(target=producer.send, args=["orders", "child"])
        child.start()
        child.join()
        klamm.Producer(servers, linger_ms=20_000).send("orders", "dropped producer")
    """
    assert run(cluster.bootstrap_servers, script).returncode == 0
    assert values(cluster) == ["child", "dropped producer"]


def test_what_cannot_be_flushed_at_exit_is_logged(dead_address):
    script = """
        import asyncio
        from klamm.client.producer import lifetime
        lifetime.EXIT_FLUSH_SECONDS = 0.2
        producer = klamm.Producer(servers, delivery_timeout_ms=10**8)
        for _ in range(3):
            producer.send("orders", "lost")
        asyncio.run(klamm.AsyncProducer(servers).send("orders", "lost"))
    """
    log = run(dead_address, script).stderr
    assert "A producer closed with records undelivered. 3 records failed" in log
    assert "An AsyncProducer was not closed" in log


def test_ctrl_c_ends_any_wait_and_leaves_the_producer_usable(cluster):
    script = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        forever = dict(max_block_ms=10**8, request_timeout_ms=10**8)
        with klamm.Producer(servers, buffer_memory=10_000, **forever) as producer:
            delivery = producer.send("orders", "first".ljust(6000))
            for call in (delivery.result, producer.flush, lambda: producer.send("orders", bytes(6000))):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.1)
                    call()
                except KeyboardInterrupt:
                    print("interrupted", flush=True)
            input()
            producer.send("orders", "second")
    """
    cluster.delay("Produce", seconds=10**5)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(cluster.bootstrap_servers, script), **pipes) as child:
        assert [child.stdout.readline() for _ in range(3)] == ["interrupted\n"] * 3
        wait_until(lambda: not cluster.unfired_faults())
        cluster.clear_faults()
        child.communicate("\n", WAIT)
    assert [value.strip() for value in values(cluster)] == ["first", "second"]


def test_ctrl_c_leaves_a_with_block_without_waiting_for_a_dead_broker(dead_address):
    script = """
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with klamm.Producer(servers, delivery_timeout_ms=10**8) as producer:
            producer.send("orders", "lost")
            print(flush=True)
            while True:
                time.sleep(0.05)
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(dead_address, script), **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        _, log = child.communicate(timeout=WAIT)
    assert "closed with records undelivered" in log
