"""Framing over a stream that takes and gives bytes in pieces of any size."""

import asyncio
from random import Random
from types import SimpleNamespace

import pytest

from klamm.errors import ProtocolError
from klamm.net.channel import Channel
from klamm.net.connection import MAX_UNSENT_BYTES, Connection
from klamm.net.partial_frame import GROWTH, MAX_AHEAD_BYTES, PartialFrame
from klamm.protocol.messages import sasl_authenticate, sasl_handshake


class ChoppyStream:
    peer_host = "peer"

    def __init__(self, random, incoming):
        self.random, self.incoming, self.outgoing = random, incoming, bytearray()
        self.on_readable = self.on_writable = None
        self.is_full = False

    def receive(self, limit):
        size = min(limit, self.random.choice([1, 3, 50, 10**6]))
        piece, self.incoming = self.incoming[:size], self.incoming[size:]
        return piece

    def receive_into(self, buffer):
        data = self.receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def send(self, buffers, more):
        if self.is_full or self.random.random() < 0.3:
            raise BlockingIOError
        piece = b"".join(buffers)[: self.random.choice([1, 7, 10**6])]
        self.outgoing += piece
        return len(piece)

    def watch_readable(self, callback):
        self.on_readable = callback

    def watch_writable(self, callback):
        self.on_writable = callback

    def close(self):
        self.on_readable = self.on_writable = None

    def step(self):
        """Report one event. False if there is none."""
        events = [self.incoming and self.on_readable, not self.is_full and self.on_writable]
        if not any(events):
            return False
        self.random.choice([event for event in events if event])()
        return True


def framed(payload):
    return len(payload).to_bytes(4) + payload


class Echo:
    def __init__(self, stream, max_frame_bytes=10**6):
        self.frames, self.closes = 0, []
        self.connection = Connection(stream, max_frame_bytes, self.take, self.closes.append)

    def take(self, data, start, end):
        self.frames += 1
        self.connection.send([(end - start).to_bytes(4), memoryview(data)[start:end]])
        return True


def on_a_loop(test):
    async def run():
        test()

    asyncio.run(run())


@pytest.mark.parametrize("seed", range(20))
def test_frames_come_out_whole_and_in_order_however_the_bytes_are_cut(seed):
    random = Random(seed)
    sent = b"".join(framed(random.randbytes(random.choice([1, 5, 300, 200_000]))) for _ in range(20))
    stream = ChoppyStream(random, sent)

    def test():
        echo = Echo(stream)
        while stream.step():
            pass
        assert (echo.frames, stream.outgoing == sent, echo.closes) == (20, True, [])

    on_a_loop(test)


def test_a_peer_that_does_not_read_is_not_read_from_until_it_does():
    sent = framed(bytes(10_000)) * 200
    stream = ChoppyStream(Random(1), sent)

    def test():
        echo = Echo(stream)
        stream.is_full = True
        while stream.step():
            pass
        assert MAX_UNSENT_BYTES <= echo.frames * 10_004 < MAX_UNSENT_BYTES + 10_004
        assert stream.on_readable is None

        stream.is_full = False
        while stream.step():
            pass
        assert stream.outgoing == sent

    on_a_loop(test)


@pytest.mark.parametrize("length", [0, 101, 2**32 - 1])
def test_a_length_out_of_bounds_closes_the_connection_before_its_bytes_come(length):
    stream = ChoppyStream(Random(1), framed(b"fine") + length.to_bytes(4))

    def test():
        echo = Echo(stream, max_frame_bytes=100)
        while stream.step():
            pass
        assert (echo.frames, [type(error) for error in echo.closes]) == (1, [ProtocolError])

    on_a_loop(test)


def test_a_channel_takes_an_answer_while_its_further_requests_cannot_be_written():
    async def scenario():
        stream = ChoppyStream(Random(1), framed((1).to_bytes(4) + bytes(6)))
        stream.is_full = True
        channel = Channel(stream, "id")
        first = channel.send(sasl_handshake.API, 1, sasl_handshake.SaslHandshakeRequest("PLAIN"))
        channel.send(
            sasl_authenticate.API, 1, sasl_authenticate.SaslAuthenticateRequest(bytes(MAX_UNSENT_BYTES))
        )
        while stream.step():
            pass
        assert first.result().error_code == 0

    asyncio.run(scenario())


def test_a_length_alone_takes_little_memory_and_a_trickle_never_far_more_than_has_come():
    frame = framed(Random(0).randbytes(3 * MAX_AHEAD_BYTES))
    stream, partial = ChoppyStream(Random(0), frame[4:]), PartialFrame(frame[:4], len(frame))
    while partial.filled < partial.size:
        before = partial.filled
        partial.receive_from(stream)
        assert partial.capacity <= min(before * GROWTH, before + max(before, MAX_AHEAD_BYTES))
    assert partial.to_bytes() == frame


def test_a_huge_frame_is_copied_less_than_twice_over_as_it_grows():
    stream = SimpleNamespace(receive_into=len)
    partial, copied = PartialFrame(bytes(4), 50 << 20), 0
    while partial.filled < partial.size:
        copied += partial.filled
        partial.receive_from(stream)
    assert copied < 2 * partial.size
