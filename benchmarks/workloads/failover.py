"""How long writes stop when a partition's leader dies without warning."""

import re
import time
from contextlib import contextmanager, suppress
from functools import partial
from random import Random

from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.usage import Stopwatch
from benchmarks.wire import WrongAnswer
from benchmarks.workloads.replicated import SAFE
from klamm.protocol.messages import metadata
from tests.support.kafka import KafkaServer, run_tool
from tests.support.topics import create_topic
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of

RETRY_SECONDS = 0.01
PATIENCE = 120
EQUAL_TIMEOUTS = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}


def controller_of(servers):
    """Kafka's Metadata answers name a random broker, so it takes its tool to find the real one."""
    if isinstance(servers[0], KafkaServer):
        tool = (
            "org.apache.kafka.tools.MetadataQuorumCommand",
            "--bootstrap-server",
            servers[0].bootstrap_servers,
        )
        return int(re.search(r"LeaderId:\s+(\d+)", run_tool(*tool, "describe", "--status").stdout)[1])
    with Wire(servers[0].address) as wire:
        return wire.call(metadata.API, 12, metadata.MetadataRequest([], False)).controller_id


def write(servers, informant, topic, value):
    """Try once, as a client would that asks where the leader is before each attempt."""
    leader = informant.describe(topic).partitions[0].leader_id
    with suppress(ConnectionError):
        if leader >= 0:
            with Wire(servers[leader - 1].address) as wire:
                return wire.produce(topic, batch_of(value)).error_code == 0
    return False


@contextmanager
def session(config, contender, seconds):
    def measure():
        controller = controller_of(servers)
        leader, other = (node for node in (1, 2, 3) if node != controller)
        topic = f"failover-{chance.getrandbits(32):x}"
        create_topic(servers[controller - 1], topic, config=SAFE, replicas=[leader, other, controller])
        with Wire(servers[controller - 1].address) as informant:
            wait_until(partial(write, servers, informant, topic, b"before"), "the first write")
            # So that the kill falls anywhere between two heartbeats.
            time.sleep(chance.uniform(0, min(2, seconds)))
            with Stopwatch(servers[other - 1], servers[controller - 1]) as watch:
                servers[leader - 1].kill()
                attempt = partial(write, servers, informant, topic, b"after")
                wait_until(attempt, "a write", timeout=PATIENCE, interval=RETRY_SECONDS)
            with Wire(servers[informant.describe(topic).partitions[0].leader_id - 1].address) as wire:
                if set(values := wire.values(topic)) != {b"before", b"after"}:
                    raise WrongAnswer(f"After the failover the partition holds {values}")
            servers[leader - 1].start()
            wait_until(lambda: len(informant.describe(topic).partitions[0].isr_nodes) == 3, timeout=PATIENCE)
        return Sample(watch.seconds, watch.cpu * 1e3)

    chance = Random(1)
    with contender.cluster(config) as servers:
        yield measure


AT_DEFAULTS = Workload(
    [Figure("Pause after `kill -9` of a leader", "s", "ms", less_is_better=True)],
    "From the kill until the next `acks=all` write is acknowledged, for a client that asks for the leader "
    "every 10 ms. The leader is not the controller. Sessions last 3 s in Klamm and 9 s in Kafka, their "
    "defaults.",
    partial(session, {}),
    warms_up=False,
    most_rounds=3,
    skips_first_round=False,
)

AT_EQUAL_TIMEOUTS = AT_DEFAULTS.like(
    "The same at equal session timeouts",
    "Both have sessions of 3 s, renewed every 500 ms.",
    partial(session, EQUAL_TIMEOUTS),
)
