"""The real network: non-blocking TCP sockets on the running event loop.

A stream owns its socket rather than use an asyncio transport, as uvloop's have no `sendfile`.
"""

import asyncio
import logging
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final

from klamm.net.address import Address
from klamm.net.network import Listener, Stream
from klamm.protocol.payload import Region

logger = logging.getLogger(__name__)

BACKLOG: Final = 4096
ACCEPTS_PER_TURN: Final = 64
ACCEPT_RETRY_SECONDS: Final = 1.0
# Lets a response's header share a packet with the file bytes that follow it. Only Linux has it.
_MSG_MORE: Final = int(getattr(socket, "MSG_MORE", 0))


class SocketStream:
    def __init__(self, connected: socket.socket, peer_host: str) -> None:
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if sys.platform == "linux" and (peer_host.startswith("127.") or peer_host == "::1"):
            # Loopback has no congestion, and pacing it, as BBR does, costs a tenth of a large fetch.
            with suppress(OSError):
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        self.peer_host = peer_host
        self._socket = connected
        self._descriptor = connected.fileno()
        self._loop = asyncio.get_running_loop()

    def receive(self, limit: int) -> bytes:
        return self._socket.recv(limit)

    def receive_into(self, buffer: memoryview) -> int:
        return self._socket.recv_into(buffer)

    def send(self, buffers: Sequence[bytes | memoryview], more: bool) -> int:
        if len(buffers) == 1:
            return self._socket.send(buffers[0], _MSG_MORE if more else 0)
        return self._socket.sendmsg(buffers, (), _MSG_MORE if more else 0)

    def send_region(self, region: Region, skip: int) -> int:
        return region.send_to(self._descriptor, skip)

    def watch_readable(self, callback: Callable[[], None] | None) -> None:
        if callback is None:
            self._loop.remove_reader(self._descriptor)
        else:
            self._loop.add_reader(self._descriptor, callback)

    def watch_writable(self, callback: Callable[[], None] | None) -> None:
        if callback is None:
            self._loop.remove_writer(self._descriptor)
        else:
            self._loop.add_writer(self._descriptor, callback)

    def close(self) -> None:
        # After the first time, the descriptor may be another socket's.
        if self._socket.fileno() >= 0:
            self.watch_readable(None)
            self.watch_writable(None)
            self._socket.close()


class _AcceptedStream(SocketStream):
    def close(self) -> None:
        _hang_up(self._socket)
        super().close()


def _hang_up(served: socket.socket) -> None:
    """Closing is not enough if the program around an embedded broker has forked: the child has a copy."""
    with suppress(OSError):
        served.shutdown(socket.SHUT_RDWR)


class SocketListener:
    def __init__(self, address: Address) -> None:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._socket = socket.create_server(address, family=family, backlog=BACKLOG)
        self._socket.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self._retry: asyncio.TimerHandle | None = None
        self.address = Address(address.host, self._socket.getsockname()[1])

    def accept(self, on_stream: Callable[[Stream], None]) -> None:
        self._loop.add_reader(self._socket.fileno(), self._accept_waiting, on_stream)

    def _accept_waiting(self, on_stream: Callable[[Stream], None]) -> None:
        for _ in range(ACCEPTS_PER_TURN):
            try:
                connected, peer = self._socket.accept()
                stream = _AcceptedStream(connected, peer[0])
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:
                # Out of descriptors or memory. The socket stays readable, so going on would spin.
                logger.warning(
                    "Cannot accept connections for now (%s). Raise the limit on open files.", error
                )
                self._loop.remove_reader(self._socket.fileno())
                self._retry = self._loop.call_later(ACCEPT_RETRY_SECONDS, self.accept, on_stream)
                return
            on_stream(stream)

    def close(self) -> None:
        if self._retry is not None:
            self._retry.cancel()
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            _hang_up(self._socket)
            self._socket.close()


class SocketNetwork:
    def listen(self, address: Address) -> Listener:
        return SocketListener(address)

    async def connect(self, address: Address) -> Stream:
        loop = asyncio.get_running_loop()
        failure = OSError(f"{address.host!r} has no address")
        for family, kind, _, _, target in await loop.getaddrinfo(*address, type=socket.SOCK_STREAM):
            candidate = socket.socket(family, kind)
            stream = None
            try:
                candidate.setblocking(False)
                await loop.sock_connect(candidate, target)
                stream = SocketStream(candidate, str(target[0]))
                return stream
            except OSError as error:
                failure = error
            finally:
                if stream is None:
                    candidate.close()
        raise failure
