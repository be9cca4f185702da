"""TCP between simulated machines: delays, fragments, bounded buffers, cut links and resets.

A cut link loses nothing. As with TCP's retransmissions, what was sent arrives once the link is mended.
"""

import asyncio
import errno
import os
import zlib
from collections import Counter, deque

_END = "end"
_RESET = "reset"
CONNECT_RETRY_SECONDS = 0.25


def _error(code):
    return OSError(code, os.strerror(code))


class Network:
    def __init__(self, scheduler, random, *, latency=0.0005, buffer_bytes=1 << 16, fragmentation=0.0):
        self.scheduler = scheduler
        self.random = random
        self.latency = latency
        self.buffer_bytes = buffer_bytes
        self.fragmentation = fragmentation
        self.listeners = {}
        self.streams = {}
        # Keyed by the sending and the receiving machine.
        self.extra_delay = {}
        self.bytes_sent = Counter()
        self.checksum = 0
        self._cuts = Counter()
        self._unpowered = set()
        self._stalled = {}

    def cut(self, source, target):
        """Stop traffic in one direction."""
        self._cuts[source, target] += 1

    def mend(self, source, target):
        self._cuts[source, target] -= 1
        self._retransmit()

    def reset(self, one, other):
        """Break the connections between two machines, as a firewall that forgets them does."""
        for stream in list(self.streams):
            if {stream.host, stream.peer_host} == {one, other}:
                stream.arrive(_RESET)

    def drop(self, host, *, silently):
        """Its process is dead. The kernel tells the peers, unless the power went too."""
        self.listeners.pop(host, None)
        for stream in list(self.streams):
            if stream.host == host:
                stream.abandon(None if silently else _END)
        if silently:
            self._unpowered.add(host)

    def power_on(self, host):
        self._unpowered.discard(host)
        self._retransmit()

    def is_open(self, source, target):
        return not self._cuts.get((source, target)) and target not in self._unpowered

    def delay(self, source, target):
        return self.latency * (0.5 + self.random.random()) + self.extra_delay.get((source, target), 0)

    def stall(self, stream):
        self._stalled[stream] = None

    def _retransmit(self):
        stalled, self._stalled = self._stalled, {}
        for stream in stalled:
            self.scheduler.after(self.random.uniform(0, 0.2), stream.transmit)


class Interface:
    """The network as one process sees it."""

    def __init__(self, network, process):
        self._network = network
        self._process = process

    def listen(self, address):
        return Listener(self._network, self._process, address)

    async def connect(self, address):
        network, here, there = self._network, self._process.name, address.host
        await asyncio.sleep(network.delay(here, there) + network.delay(there, here))
        while not (network.is_open(here, there) and network.is_open(there, here)):
            await asyncio.sleep(CONNECT_RETRY_SECONDS)
        listener = network.listeners.get(there)
        if listener is None:
            raise _error(errno.ECONNREFUSED)
        near, far = Stream(network, self._process, there), Stream(network, listener.process, here)
        near.peer, far.peer = far, near
        listener.offer(far)
        return near


class Listener:
    def __init__(self, network, process, address):
        self.address = address
        self.process = process
        self._network = network
        self._backlog = []
        self._on_stream = None
        network.listeners[process.name] = self

    def accept(self, on_stream):
        self._on_stream = on_stream
        self.process.call_soon(self._hand_over)

    def offer(self, stream):
        self._backlog.append(stream)
        self.process.call_soon(self._hand_over)

    def close(self):
        if self._network.listeners.get(self.process.name) is self:
            del self._network.listeners[self.process.name]
        while self._backlog:
            self._backlog.pop().abandon(_RESET)

    def _hand_over(self):
        while self._backlog and self._on_stream is not None:
            self._on_stream(self._backlog.pop(0))


class Stream:
    def __init__(self, network, process, peer_host):
        self.host = process.name
        self.peer_host = peer_host
        self.peer = None
        self._network = network
        self._process = process
        # What is on its way to the peer, each with the time when it is due.
        self._in_flight = deque()
        # Sent, but not yet read by the peer.
        self._unread_bytes = 0
        self._received = b""
        self._ending = None
        self._is_closed = False
        self._on_readable = self._on_writable = None
        self._poll_is_due = False
        network.streams[self] = None

    def receive(self, limit):
        if self._ending is _RESET:
            raise _error(errno.ECONNRESET)
        if not self._received and self._ending is None:
            raise BlockingIOError
        data, self._received = self._received[:limit], self._received[limit:]
        self.peer._unread_bytes -= len(data)
        self.peer._wake()
        return data

    def receive_into(self, buffer):
        data = self.receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def send(self, buffers, more):
        room = self._room()
        return self._send(b"".join(buffers)[:room])

    def send_region(self, region, skip):
        return self._send(region.read(skip, self._room()))

    def watch_readable(self, callback):
        self._on_readable = callback
        self._wake()

    def watch_writable(self, callback):
        self._on_writable = callback
        self._wake()

    def close(self):
        self.abandon(_RESET if self._received else _END)

    def abandon(self, last_word):
        if self._is_closed:
            return
        self._is_closed = True
        self._on_readable = self._on_writable = None
        del self._network.streams[self]
        if last_word is not None:
            self._queue(last_word)

    def transmit(self):
        network = self._network
        if not network.is_open(self.host, self.peer_host):
            network.stall(self)
            return
        _, segment = self._in_flight.popleft()
        if self._in_flight:
            network.scheduler.at(self._in_flight[0][0], self.transmit)
        self.peer.arrive(segment)

    def arrive(self, segment):
        if not isinstance(segment, bytes):
            self._ending = _RESET if self._ending is _RESET else segment
        elif self._is_closed:
            self._queue(_RESET)
        else:
            self._received += segment
        self._wake()

    def _room(self):
        if self._ending is _RESET or self._is_closed:
            raise _error(errno.EPIPE)
        if self._unread_bytes >= self._network.buffer_bytes:
            raise BlockingIOError
        return self._network.buffer_bytes - self._unread_bytes

    def _send(self, data):
        network, size = self._network, len(data)
        self._unread_bytes += size
        network.bytes_sent[self.host, self.peer_host] += size
        network.checksum = zlib.crc32(data, network.checksum)
        while len(data) > 1 and network.random.random() < network.fragmentation:
            cut = network.random.randrange(1, len(data))
            self._queue(data[:cut])
            data = data[cut:]
        self._queue(data)
        return size

    def _queue(self, segment):
        scheduler = self._network.scheduler
        due = scheduler.now + self._network.delay(self.host, self.peer_host)
        self._in_flight.append((due, segment))
        if len(self._in_flight) == 1:
            scheduler.at(due, self.transmit)

    def _is_readable(self):
        return self._on_readable is not None and (self._received or self._ending is not None)

    def _is_writable(self):
        has_room = self._unread_bytes < self._network.buffer_bytes
        return self._on_writable is not None and (has_room or self._ending is _RESET)

    def _wake(self):
        if not self._poll_is_due and (self._is_readable() or self._is_writable()):
            self._poll_is_due = True
            self._process.call_soon(self._poll)

    def _poll(self):
        if self._is_readable():
            self._on_readable()
        if self._is_writable():
            self._on_writable()
        self._poll_is_due = False
        self._wake()
