"""The load generator. While the clock runs it only moves prepared bytes; the checks come before or after."""

import itertools
import time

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
    """Writes one batch again and again to an empty partition."""

    def __init__(self, connection, topic, batch):
        self.connection = connection
        self.batch = batch
        request = wire.produce_request(topic, batch)
        self.request = wire.encode(request)
        # Every answer should be this one with another offset.
        self.first_answer = connection.call(request)
        wire.check(acknowledgement(self.first_answer))
        self.offset_position = self.first_answer.index(topic.encode()) + len(topic) + 1 + 4 + 2
        self.answers = bytearray(self.first_answer)

    def run(self, *, in_flight, seconds, most_requests):
        """Return the number of requests answered. Each has a write of its own, as in stock clients."""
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

    def check_answers(self):
        """Return the number of batches written, all without error and at consecutive offsets."""
        size, records = len(self.first_answer), wire.record_count(self.batch)
        before, after = (
            self.first_answer[: self.offset_position],
            self.first_answer[self.offset_position + 8 :],
        )
        for number, position in enumerate(range(0, len(self.answers), size)):
            if not self.answers.startswith(before + (number * records).to_bytes(8) + after, position):
                answer = acknowledgement(bytes(self.answers[position:]))
                raise WrongAnswer(f"Batch {number} of {records} records was answered with {answer}")
        return len(self.answers) // size


def read_back(connection, topic, batch, batches):
    """Check that the partition holds the batch this many times, and nothing else.

    Return what a Fetcher needs: each request that it took, with the start and the size of its answer.
    """
    records, content = wire.record_count(batch), batch[UNCHANGED_FROM:]
    exchanges, offset = [], 0
    while offset < batches * records:
        # Whole batches, since Kafka would fill the rest with a partial one that counts for nothing.
        request = wire.fetch_request(topic, offset, max(1, FETCH_BYTES // len(batch)) * len(batch))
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
