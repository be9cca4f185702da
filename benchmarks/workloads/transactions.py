"""Small transactions a second: one 100 B record each, committed."""

import selectors
import time
from contextlib import ExitStack, contextmanager

from confluent_kafka import Producer

from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import scratch_topic
from benchmarks.usage import Stopwatch
from benchmarks.wire import WrongAnswer
from klamm import errors
from klamm.protocol.messages import end_txn, produce
from tests.support.topics import TIMEOUT, client_config, offset_ranges, stream_topic
from tests.support.transactions import RawProducer
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, produce_request

PRODUCERS = 16
VALUE = bytes(100)
# Kafka takes its time to start the next transaction, and may say so with either.
NOT_YET = (errors.ConcurrentTransactions.code, errors.NotEnoughReplicas.code)


def check_committed(server, topic, count):
    """Each is a record and a marker, and a read_committed consumer gets every record."""
    wait_until(lambda: sum(end for _, end in offset_ranges(server, topic)) == 2 * count, "the last markers")
    if (found := sum(message.value() == VALUE for message in stream_topic(server, topic))) != count:
        raise WrongAnswer(f"{count} transactions were committed, but {found} records can be read")


def transact(producer, topic):
    """One producer's endless work. It yields False when it has sent a request, and True after a commit."""
    wire = producer.wire
    while True:
        identity = {"producer_id": producer.id, "producer_epoch": producer.epoch, "base_sequence": 0}
        request = produce_request(topic, batch_of(VALUE, transactional=True, **identity))
        request.transactional_id = producer.transactional_id
        code = NOT_YET[0]
        while code in NOT_YET:
            wire.send(produce.API, 12, request)
            yield False
            code = wire.receive().responses[0].partition_responses[0].error_code
        wire.send(
            end_txn.API,
            5,
            end_txn.EndTxnRequest(producer.transactional_id, producer.id, producer.epoch, True),
        )
        yield False
        answer = wire.receive()
        if code or answer.error_code:
            raise WrongAnswer(f"A transaction failed with the codes {code} and {answer.error_code}")
        producer.id, producer.epoch = answer.producer_id, answer.producer_epoch
        yield True


def run_together(producers, topic, seconds):
    """Serve whichever producer has its answer. Returns the number of commits."""
    deadline, total = time.monotonic() + seconds, 0
    with selectors.DefaultSelector() as selector:
        for producer in producers:
            work = transact(producer, topic)
            next(work)
            selector.register(producer.wire.socket, selectors.EVENT_READ, work)
        while selector.get_map():
            for key, _ in selector.select(TIMEOUT):
                if next(key.data):
                    total += 1
                    if time.monotonic() > deadline:
                        selector.unregister(key.fileobj)
                    else:
                        next(key.data)
    return total


@contextmanager
def raw_session(contender, seconds):
    def measure():
        with scratch_topic(server) as topic:
            with Stopwatch(server) as watch:
                count = run_together(producers, topic, seconds)
            check_committed(server, topic, count)
        return Sample(count / watch.seconds, watch.cpu / count * 1e6)

    server = contender.shared()
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(server.address)) for _ in range(PRODUCERS)]
        producers = [RawProducer(wire, f"bench-{number}").start() for number, wire in enumerate(wires)]
        yield measure


@contextmanager
def stock_session(contender, seconds):
    def measure():
        with scratch_topic(server) as topic:
            producer = Producer(client_config(server, {"transactional.id": "bench", "linger.ms": 0}))
            producer.init_transactions(TIMEOUT)
            producer.list_topics(topic, TIMEOUT)
            count, deadline = 0, time.monotonic() + seconds
            with Stopwatch(server) as watch:
                while not count or time.monotonic() < deadline:
                    producer.begin_transaction()
                    producer.produce(topic, VALUE, partition=0)
                    producer.commit_transaction(TIMEOUT)
                    count += 1
            check_committed(server, topic, count)
        return Sample(count / watch.seconds, watch.cpu / count * 1e6)

    server = contender.shared()
    yield measure


KIP_890 = Workload(
    [Figure(f"Small transactions, {PRODUCERS} producers", "commits/s", "µs/commit")],
    "Each writes one 100 B record and commits, over and over, with the two requests of KIP-890's protocol. "
    "There is one broker and one partition.",
    raw_session,
)

STOCK_CLIENT = KIP_890.like(
    "Small transactions, confluent-kafka",
    "The same from one stock producer, which speaks the older protocol and has pauses of its own.",
    stock_session,
)
