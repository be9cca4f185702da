"""The load generator. While the clock runs it only moves prepared bytes; the checks come before or after."""

import itertools
import select
import time
from collections import defaultdict
from struct import iter_unpack

from kio.schema.fetch.v12.response import FetchResponse
from kio.schema.produce.v12.response import ProduceResponse

from benchmarks import wire
from benchmarks.wire import WrongAnswer

# Of a stored batch, a broker rewrites only what lies before the magic byte.
UNCHANGED_FROM = 16
FETCH_BYTES = 1024 * 1024  # What stock consumers ask of one partition.


def acknowledgement(frame):
    return wire.decode(ProduceResponse, frame).responses[0].partition_responses[0]


class Producer:
    """Writes one batch again and again. Each request has a write of its own, as in stock clients."""

    def __init__(self, connection, topic, batch, partition=0):
        self.connection = connection
        self.topic = topic
        self.partition = partition
        self.batch = batch
        request = wire.produce_request(topic, batch, partition)
        self.request = wire.encode(request)
        # Every answer should be this one with another offset.
        self.first_answer = connection.call(request)
        wire.check(acknowledgement(self.first_answer))
        self.answers = bytearray(self.first_answer)

    def run(self, *, in_flight, seconds, most_requests):
        """Return the number of requests answered."""
        send, receive = self.connection.socket.sendall, self.connection.socket.recv
        request, answers, size = self.request, self.answers, len(self.first_answer)
        start = sent = answered = len(answers) // size
        last = start + most_requests
        deadline = time.monotonic() + seconds
        while answered < last:
            while sent < last and sent - answered < in_flight:
                send(request)
                sent += 1
            if not (received := receive(4096)):
                raise WrongAnswer("The broker closed the connection")
            answers += received
            answered = len(answers) // size
            if time.monotonic() > deadline:
                last = sent
        return answered - start

    def offsets(self):
        """Where each of its batches was written. All must have been, and in order."""
        size = len(self.first_answer)
        at = self.first_answer.index(self.topic.encode()) + len(self.topic) + 1 + 4 + 2
        expected = self.first_answer[:at], self.first_answer[at + 8 :]
        offsets = []
        for number, (before, offset, after) in enumerate(
            iter_unpack(f">{at}sq{size - at - 8}s", self.answers)
        ):
            if (before, after) != expected or (offsets and offset <= offsets[-1]):
                answer = acknowledgement(bytes(self.answers[number * size :]))
                raise WrongAnswer(f"Batch {number} was answered with {answer}")
            offsets.append(offset)
        return offsets


def run_together(producers, *, in_flight, seconds, most_requests, shares_writes=False):
    """As `Producer.run`, for many connections from one thread."""
    if len(producers) == 1:
        return producers[0].run(in_flight=in_flight, seconds=seconds, most_requests=most_requests)
    size, deadline = len(producers[0].first_answer), time.monotonic() + seconds
    by_descriptor, sent, answered = {}, 0, 0
    with select.epoll() as poller:
        for producer in producers:
            socket = producer.connection.socket
            by_descriptor[socket.fileno()] = socket.sendall, socket.recv, producer.request, producer.answers
            poller.register(socket, select.EPOLLIN)
            for _ in range(in_flight):
                socket.sendall(producer.request)
                sent += 1
        while answered < sent:
            if not (events := poller.poll(wire.TIMEOUT.total_seconds())):
                raise WrongAnswer("The broker stopped answering")
            goes_on = sent < most_requests and time.monotonic() < deadline
            for descriptor, _ in events:
                send, receive, request, answers = by_descriptor[descriptor]
                if not (received := receive(4096)):
                    raise WrongAnswer("The broker closed a connection")
                count = (len(answers) % size + len(received)) // size
                answers += received
                answered += count
                if goes_on:
                    sent += count
                    for data in [request * count] if shares_writes else [request] * count:
                        send(data)
    return answered


def check_written(*producers):
    """Check that each partition gave out each offset once, and holds what was acknowledged and no more.

    Return what `read_back` does for the last partition.
    """
    offsets = defaultdict(list)
    for producer in producers:
        offsets[producer.partition] += producer.offsets()
    connection, topic, batch = producer.connection, producer.topic, producer.batch
    for partition, found in offsets.items():
        if sorted(found) != [number * wire.record_count(batch) for number in range(len(found))]:
            raise WrongAnswer(f"The offsets acknowledged in partition {partition} have gaps or repeats")
        exchanges = read_back(connection, topic, batch, len(found), partition)
    return exchanges


def read_back(connection, topic, batch, batches, partition=0):
    """Check that the partition holds the batch this many times, and nothing else.

    Return what a Fetcher needs: each request that it took, with the start and the size of its answer.
    """
    records, content = wire.record_count(batch), batch[UNCHANGED_FROM:]
    exchanges, offset = [], 0
    while offset < batches * records:
        # Whole batches, since Kafka would fill the rest with a partial one that counts for nothing.
        request = wire.fetch_request(topic, offset, max(1, FETCH_BYTES // len(batch)) * len(batch), partition)
        frame = connection.call(request)
        answer = wire.check(wire.check(wire.decode(FetchResponse, frame)).responses[0].partitions[0])
        if answer.high_watermark != batches * records or not answer.records:
            raise WrongAnswer(
                f"Wrote {batches * records} records, but the log ends at {answer.high_watermark}"
            )
        for position in range(0, len(answer.records), len(batch)):
            in_place = answer.records.startswith(offset.to_bytes(8), position)
            if not (in_place and answer.records.startswith(content, position + UNCHANGED_FROM)):
                raise WrongAnswer(f"The batch at offset {offset} is not the one that was written")
            offset += records
        start = frame[: frame.index(content)]
        exchanges.append((wire.encode(request), start, len(frame), len(answer.records)))
    return exchanges


class Fetcher:
    """Reads a partition from start to end, over and over, one request at a time as stock consumers do."""

    def __init__(self, connection, exchanges):
        self.connection = connection
        self.exchanges = exchanges
        self.buffer = memoryview(bytearray(max(size for _, _, size, _ in exchanges)))

    def run(self, seconds):
        """Return the bytes of batches received."""
        total, deadline = 0, time.monotonic() + seconds
        for request, start, size, batch_bytes in itertools.cycle(self.exchanges):
            self.connection.socket.sendall(request)
            if self.connection.receive_into(self.buffer[:size])[: len(start)] != start:
                raise WrongAnswer("A fetch was not answered as it was the first time")
            total += batch_bytes
            if time.monotonic() > deadline:
                break
        return total
