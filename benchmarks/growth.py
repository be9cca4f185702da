"""What the workloads of growth share: Klamm at two sizes and Kafka at the larger, and costs to measure."""

import itertools
import time
from contextlib import contextmanager

from benchmarks.contenders import Kafka, Klamm
from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.usage import Stopwatch, resident_bytes
from benchmarks.wire import WrongAnswer
from klamm.protocol.messages import produce
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, produce_request

IN_FLIGHT = 5
BATCH = batch_of(bytes(100))
PATIENCE = 600
# Long enough for a checkpoint to fall into it.
IDLE_ROUNDS = 5


def at_both_sizes(field):
    return field(Klamm, 10), field(Kafka, 10), field(Klamm, 1)


def cost(title, unit="µs of CPU"):
    return Figure(title, unit, less_is_better=True)


def idling(set_up):
    """The workload of leaving alone the server that comes first in what `set_up` yields."""

    @contextmanager
    def session(contender, seconds):
        def measure():
            with Stopwatch(server) as watch:
                time.sleep(max(IDLE_ROUNDS * seconds, 0.5))
            return [Sample(watch.cpu / watch.seconds * 1e3), Sample(resident_bytes(server) / 1e6)]

        server, _ = contender.once(set_up)
        yield measure

    figures = [cost("Idling", "ms of CPU a second"), cost("Memory", "MB")]
    method = f"No request comes for the time of {IDLE_ROUNDS:g} rounds."
    return Workload(
        figures, method, session, at_both_sizes, warms_up=False, most_rounds=3, skips_first_round=False
    )


class Call:
    """A request, and how to find the error code in its answer."""

    def __init__(self, api, version, request, error_of):
        self.request = api, version, request
        self.error_of = error_of


def writing(topic, partition=0):
    request = produce_request(topic, BATCH, partition)
    return Call(
        produce.API, 12, request, lambda answer: answer.responses[0].partition_responses[0].error_code
    )


def cpu_per_request(server, work, seconds):
    """`work` is pairs of a connection and a call, which are gone through at least once."""
    count, deadline = 0, time.monotonic() + seconds
    pairs = itertools.cycle(work)
    with Stopwatch(server) as watch:
        while time.monotonic() < deadline or count < len(work):
            burst = list(itertools.islice(pairs, IN_FLIGHT))
            for connection, call in burst:
                connection.send(*call.request)
            for connection, call in burst:
                if call.error_of(answer := connection.receive()):
                    raise WrongAnswer(f"The broker answered {answer}")
            count += IN_FLIGHT
    return Sample(watch.cpu / count * 1e6)


def wait_until_written(server, topic, partition=0):
    """Returns the record's offset."""

    def write():
        try:
            with Wire(server.address, timeout=PATIENCE) as connection:
                answer = connection.produce(topic, BATCH, partition)
        except ConnectionError:
            return None
        return None if answer.error_code else answer

    return wait_until(write, "an acknowledgement", timeout=PATIENCE, interval=0.01).base_offset


def restart(server, end, topic, partition=0):
    """From the launch after `end()` until the partition takes its next record."""
    offset = wait_until_written(server, topic, partition)
    end()
    start = time.perf_counter()
    server.launch()
    if wait_until_written(server, topic, partition) != offset + 1:
        raise WrongAnswer(f"After the restart, the log no longer ended with offset {offset}")
    return Sample(time.perf_counter() - start)
