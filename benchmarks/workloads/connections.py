"""A broker with 500 connections, and with 5,000."""

from contextlib import ExitStack, contextmanager

from benchmarks import growth
from benchmarks.growth import cost, cpu_per_request, writing
from benchmarks.rounds import Workload
from benchmarks.scratch import scratch_topic
from tests.support.wire import Wire

CONNECTIONS = 500


@contextmanager
def connected(contender):
    server = contender.shared()
    with scratch_topic(server) as topic, ExitStack() as stack:
        everyone, call = [], writing(topic)
        for _ in range(CONNECTIONS * contender.scale):
            everyone.append((connection := stack.enter_context(Wire(server.address)), call))
            connection.call(*call.request)
        yield server, everyone


@contextmanager
def session(contender, seconds):
    server, everyone = contender.once(connected)
    yield lambda: [cpu_per_request(server, work, seconds / 2) for work in (everyone[:1], everyone)]


IDLING = growth.idling(connected)
COSTS = Workload(
    [cost("Produce on one connection"), cost("Produce on each in turn")],
    f"{CONNECTIONS} connections are open, or ten times that. A request has one 100 B record.",
    session,
    growth.at_both_sizes,
)
