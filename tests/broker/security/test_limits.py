"""Each limit on connections and memory refuses at once, and leaves good clients served."""

import resource
import socket
import struct
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest
from msgspec.structs import replace

from klamm.broker.api.throttling import SlowLane
from klamm.broker.config.loading import Flags, load
from klamm.broker.security.admission import Admission
from klamm.errors import MessageTooLarge
from klamm.protocol.messages import describe_configs, fetch, produce
from klamm.records.compression import ZSTD
from tests.broker.security.wires import brokers
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, fetch_request, produce_request

MIB = 1 << 20
TWO_LISTENERS = [
    "listeners=IN://localhost:1,OUT://localhost:2",
    "listener.security.protocol.map=IN:PLAINTEXT,OUT:PLAINTEXT",
]


def admitted(admission, listener, host, count=1000):
    return sum(admission.admit(listener, host) is None for _ in range(count))


def test_connections_are_counted_by_address_by_listener_and_in_all():
    limits = ["max.connections=9", "max.connections.per.ip=2", "max.connections.per.ip.overrides=[::1]:50"]
    config = load(Flags(), [*TWO_LISTENERS, *limits, "listener.name.in.max.connections=4"], {}, None)
    admission, (inside, outside) = Admission(config, 1024), config.listeners
    assert admitted(admission, outside, "10.0.0.1") == 2
    assert admitted(admission, outside, "::1") == 7
    assert "max.connections" in admission.admit(outside, "10.0.0.2")
    admission.release(outside, "10.0.0.1")
    assert admitted(admission, outside, "10.0.0.2") == 1
    # Brokers still get in when clients have taken all the room.
    assert admitted(admission, inside, "::1") == 4


def test_connections_leave_the_logs_their_share_of_open_files():
    config = load(Flags(), TWO_LISTENERS, {}, None)
    admission, (inside, outside) = Admission(config, 1024), config.listeners
    assert admitted(admission, outside, "::1") == 512
    assert admitted(admission, inside, "::1") == 64
    assert admitted(Admission(replace(config, listeners=(inside,)), 1024), inside, "::1") == 512


@pytest.mark.parametrize("unlimited", [-1, 2**63 - 1], ids=["linux", "macos"])
def test_no_limit_on_open_files_is_no_limit_on_connections(unlimited):
    config = load(Flags(), TWO_LISTENERS, {}, None)
    assert admitted(Admission(config, unlimited), config.listeners[1], "::1") == 1000


def test_one_connection_too_many_is_closed_at_once_and_the_log_is_not_flooded(new_broker):
    broker = new_broker(config={"max.connections.per.ip": 2})
    with Wire(broker.address) as first:
        with Wire(broker.address) as second:
            assert brokers(first) == brokers(second)
            for _ in range(300):
                with Wire(broker.address) as refused:
                    assert refused.is_closed_by_broker()

        def has_room():
            with Wire(broker.address) as wire, suppress(ConnectionError):
                return brokers(wire)

        wait_until(has_room)
    assert 0 < broker.log.count("(max.connections.per.ip)") < 300


def test_costly_connections_take_turns_and_leave_half_of_the_time_if_others_want_it():
    lane = SlowLane()
    assert [lane.next_turn(0.25, 10) for _ in range(2)] == [10.25, 10.5]
    lane.has_company = True
    assert [lane.next_turn(0.25, 10.5) for _ in range(2)] == [11, 11.25]
    assert lane.next_turn(3600, 20) == 20.5


def test_when_memory_runs_out_the_connection_that_is_stuck_longest_goes(new_broker):
    broker = new_broker(config={"socket.request.max.bytes": MIB, "queued.max.request.bytes": 2 * MIB})
    with ExitStack() as stack:
        good, *stuck = (stack.enter_context(Wire(broker.address)) for _ in range(3))
        good.create_topic("t")
        request = produce_request("t", batch_of(bytes(900_000)))
        frames = [wire.frame(produce.API, 12, request) for wire in stuck]
        for wire, frame in zip(stuck, frames, strict=True):
            wire.socket.sendall(frame[:-1])
            for _ in range(20):
                brokers(good)
        with Wire(broker.address) as third:
            third.socket.sendall(frames[0][:-1])
            assert stuck[0].is_closed_by_broker()
        stuck[1].socket.sendall(frames[1][-1:])
        assert stuck[1].receive().responses[0].partition_responses[0].error_code == 0
    wait_until(lambda: "queued.max.request.bytes" in broker.log)


IDLE_CONNECTIONS = 5000
# Of the heap and all other private memory. Without the limits, the half-sent requests alone would take more.
MEMORY_CAP = 400 * MIB


def test_under_a_memory_cap_a_good_client_is_served_beside_idle_slow_stuck_and_hostile_ones(new_broker):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 3 * IDLE_CONNECTIONS:
        pytest.skip(f"the limit on open files is {hard}")
    capped = (
        f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP}, {MEMORY_CAP}));"
        "from klamm.cli import main; main()"
    )
    limits = {"socket.request.max.bytes": 16 * MIB, "queued.max.request.bytes": 64 * MIB}
    broker = new_broker(config=limits, program=(sys.executable, "-c", capped))
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        good, sent = stack.enter_context(Wire(broker.address)), []
        good.create_topic("good")
        good.create_topic("bulk")
        for _ in range(16):
            good.produce("bulk", batch_of(bytes(1_000_000)))

        def serve_the_good_client():
            sent.append(b"%d" % len(sent) * 50_000)
            assert good.produce("good", batch_of(sent[-1])).error_code == 0

        def connect():
            return stack.enter_context(Wire(broker.address))

        for number in range(IDLE_CONNECTIONS):
            stack.enter_context(socket.create_connection(broker.address))
            if number % 500 == 0:
                serve_the_good_client()
        everything = fetch_request("bulk", 0, partition_max_bytes=16 * MIB)
        settings = describe_configs.DescribeConfigsRequest(
            [describe_configs.DescribeConfigsResource(4, "1", None)]
        )
        for _ in range(50):
            slow = connect()
            slow.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            slow.send(describe_configs.API, 4, settings)
            for _ in range(20):
                slow.send(fetch.API, 12, everything)
        serve_the_good_client()
        half_sent = struct.pack(">i", 16 * MIB) + bytes(8 * MIB)
        for _ in range(60):
            with suppress(ConnectionError):
                connect().socket.sendall(half_sent)
            serve_the_good_client()
        bomb = produce_request("bulk", batch_of(bytes(256 * MIB), codec=ZSTD))
        bombers = [connect() for _ in range(5)]
        for wire in bombers * 10:
            wire.send(produce.API, 12, bomb)
        for wire in bombers * 10:
            serve_the_good_client()
            assert wire.receive().responses[0].partition_responses[0].error_code == MessageTooLarge.code

        assert good.values("good") == sent
        assert psutil.Process(broker.pid).num_fds() > IDLE_CONNECTIONS
