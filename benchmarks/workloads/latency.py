"""From when a record is due to be sent until a consumer has it, at a fixed rate."""

import os
import select
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import load, wire
from benchmarks.contenders import Kafka
from benchmarks.probe import percentile
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import scratch_topic
from benchmarks.usage import Stopwatch, pinned
from benchmarks.workloads.produce import SMALL

PEER = Kafka
PEAK_ROUNDS = 5
CONTENT = SMALL[load.UNCHANGED_FROM :]
_MARK = 0x1122334455667788


class Tail:
    """A consumer that always has a fetch waiting at the end of the log."""

    def __init__(self, connection, topic, offset):
        self.socket = connection.socket
        self.offset = offset
        self._around = wire.encode(wire.fetch_request(topic, _MARK, load.FETCH_BYTES)).split(
            _MARK.to_bytes(8)
        )
        self._frame = b""
        self._ask()

    def read(self):
        """Returns how many records have come."""
        if not (received := self.socket.recv(65536)):
            raise wire.WrongAnswer("The broker closed the connection")
        self._frame += received
        if len(self._frame) < 4 + int.from_bytes(self._frame[:4]):
            return 0
        count, self._frame = self._frame.count(CONTENT), b""
        self.offset += count
        self._ask()
        return count

    def _ask(self):
        self.socket.sendall(self.offset.to_bytes(8).join(self._around))


def run(producer, tail, seconds, rate):
    """Return each record's latency in µs. Without a rate, 5 requests are kept in flight."""
    writer, size = producer.connection.socket, len(producer.first_answer)
    start, sent, latencies = time.perf_counter(), 0, []
    while True:
        now, answered = time.perf_counter() - start, len(producer.answers) // size - 1
        goes_on = (sent / rate if rate else now) < seconds
        if not goes_on and len(latencies) == answered == sent:
            return latencies
        if now > seconds + wire.TIMEOUT.total_seconds():
            raise wire.WrongAnswer(f"Only {len(latencies)} of {sent} records came back")
        wait = 1
        if goes_on and (sent <= now * rate if rate else sent - answered < 5):
            writer.sendall(producer.request)
            sent, wait = sent + 1, 0
        elif goes_on and rate:
            wait = sent / rate - now
        for ready in select.select([tail.socket, writer], (), (), max(wait, 0))[0]:
            if ready is writer:
                producer.answers += writer.recv(65536)
                continue
            now = time.perf_counter() - start
            for _ in range(tail.read()):
                latencies.append((now - len(latencies) / rate) * 1e6 if rate else 0)


def measure(server, seconds, rate):
    with (
        scratch_topic(server) as topic,
        wire.Connection(server) as writing,
        wire.Connection(server) as reading,
    ):
        producer = load.Producer(writing, topic, SMALL)
        tail = Tail(reading, topic, 1)
        with Stopwatch(server) as watch:
            latencies = run(producer, tail, seconds, rate)
        load.check_written(producer)
    return latencies, watch


@contextmanager
def peaks(peer, seconds):
    """The peer's records a second, by whether it is pinned."""

    def peak(rounds):
        measured = [measure(server, seconds, None) for _ in range(rounds)]
        return median(len(found) / watch.seconds for found, watch in measured[-PEAK_ROUNDS:])

    server = peer.shared()
    unpinned = peak(3 * PEAK_ROUNDS)
    with pinned([server]):
        found = {False: unpinned, True: peak(PEAK_ROUNDS)}
    yield found


@contextmanager
def session(contender, seconds):
    def at_half_the_peak():
        server = contender.shared()
        rate = peak_rates[len(os.sched_getaffinity(server.pid)) == 1] / 2
        latencies, watch = measure(server, seconds, rate)
        return [Sample(percentile(latencies, n), watch.cpu / len(latencies) * 1e6, rate) for n in (50, 99)]

    # Or each wait for the next record's time would overshoot by 50 µs.
    Path("/proc/self/timerslack_ns").write_text("1")
    peak_rates = contender.field(PEER).once(peaks, seconds)
    yield at_half_the_peak


_P50 = Figure("Produce-to-consume latency, p50", "µs", "µs/record", 2, less_is_better=True, is_headline=True)

PRODUCE_TO_CONSUME = Workload(
    [_P50._replace(aside="Records offered a second"), _P50._replace(title="Produce-to-consume latency, p99")],
    "One connection sends single 100 B records on a fixed schedule, whatever is in flight, and another "
    "always has a fetch waiting. The rate is half of what Kafka reaches, pinned alike, with that consumer "
    "and 5 requests in flight. Latency counts from when a record was due.",
    session,
    pins=True,
)
