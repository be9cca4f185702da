"""A connection to one ZooKeeper server, on the broker's loop, with kazoo's encoding of the messages.

kazoo's own client runs on threads, and leaves a silent server only after two thirds of a ZooKeeper session,
which is most of a broker's.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Final

from kazoo.exceptions import BadVersionError, NoAuthError, NodeExistsError, NoNodeError, ZookeeperError
from kazoo.protocol.serialization import Connect, Create, Exists, ReplyHeader, Transaction
from kazoo.security import OPEN_ACL_UNSAFE

from klamm.errors import KlammError
from klamm.net.address import Address

# Nothing hangs on ZooKeeper's own session. This is how long it keeps an idle or abandoned one.
IDLE_MS: Final = 10_000
# The longest answer is the list of a log that has long gone untrimmed, at 24 bytes an entry.
MAX_ANSWER_BYTES: Final = 64 << 20

_WATCH_XID: Final = -1
_UNMET: Final = (NoNodeError, NodeExistsError, BadVersionError)
_INT: Final = struct.Struct(">i")


class Progress:
    """The last transaction that a handle has seen. A server that is behind it refuses the connection."""

    def __init__(self) -> None:
        self.zxid = 0


class ZooKeeperConnection:
    def __init__(
        self, address: Address, directories: Sequence[str], progress: Progress, on_watch: Callable[[], None]
    ) -> None:
        self.address = address
        self.is_open = False
        self._directories = directories
        self._progress = progress
        self._on_watch = on_watch
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        # Answers come in the order of the requests. A second without one ends the connection, and this queue.
        self._waiting: deque[asyncio.Future[bytes]] = deque()

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_connection(*self.address)
        # A new session is a write, so only a server with a quorum grants one.
        self._send(Connect(0, self._progress.zxid, IDLE_MS, 0, bytes(16), False).serialize())
        await _read_frame(reader)
        self._reading = asyncio.create_task(self._read(reader))
        found = await self.ask(*(Exists(path, None) for path in self._directories))
        missing = [path for path, stat in zip(self._directories, found, strict=True) if stat is None]
        await self.ask(*(create(path, b"") for path in missing))
        self.is_open = True

    async def close(self) -> None:
        if self._reading is not None:
            self._reading.cancel()
        self._end()

    async def ask(self, *requests: Any) -> list[Any]:
        """Send requests together. An answer is None if a node was not as its request required."""
        if self._writer is None:
            raise ConnectionError("the connection was closed")
        answers = [asyncio.get_running_loop().create_future() for _ in requests]
        self._waiting.extend(answers)
        self._send(*(_INT.pack(1) + _INT.pack(request.type) + request.serialize() for request in requests))
        return [
            self._decode(request, await answer) for request, answer in zip(requests, answers, strict=True)
        ]

    async def commit(self, *operations: Any) -> bool:
        """Do all of the operations, or none if a node is not as one requires."""
        (results,) = await self.ask(Transaction(operations))
        if results is None or any(isinstance(result, _UNMET) for result in results):
            return False
        # Those before the one that failed report 0, and those after it -2.
        codes = [result.code for result in results if isinstance(result, ZookeeperError)]
        if codes:
            raise self._failure(min(codes))
        return True

    def _decode(self, request: Any, frame: bytes) -> Any:
        header, offset = ReplyHeader.deserialize(frame, 0)
        if header.err == 0:
            return request.deserialize(frame, offset)
        if header.err in (unmet.code for unmet in _UNMET):
            return None
        raise self._failure(header.err)

    def _failure(self, code: int) -> Exception:
        if code == NoAuthError.code:
            return KlammError(
                f"ZooKeeper at {self.address} denies access under the store's path. Klamm does not log in: "
                "give world:anyone all rights there, or choose another path."
            )
        return ConnectionError(f"ZooKeeper error {code}")

    def _send(self, *frames: bytes) -> None:
        assert self._writer is not None
        if self._writer.is_closing():
            raise ConnectionError("the connection was closed")
        self._writer.write(b"".join(_INT.pack(len(frame)) + frame for frame in frames))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                frame = await _read_frame(reader)
                header, _ = ReplyHeader.deserialize(frame, 0)
                if header.xid == _WATCH_XID:
                    self._on_watch()
                    continue
                self._progress.zxid = max(self._progress.zxid, header.zxid)
                answer = self._waiting.popleft()
                if not answer.cancelled():
                    answer.set_result(frame)
        except OSError:
            self._end()

    def _end(self) -> None:
        was_open, self.is_open = self.is_open, False
        if self._writer is not None:
            self._writer.transport.abort()
            self._writer = None
        while self._waiting:
            self._waiting.popleft().cancel()
        if was_open:
            self._on_watch()


def create(path: str, data: bytes) -> Any:
    return Create(path, data, OPEN_ACL_UNSAFE, 0)


async def _read_frame(reader: asyncio.StreamReader) -> bytes:
    try:
        (size,) = _INT.unpack(await reader.readexactly(_INT.size))
        if not 16 <= size <= MAX_ANSWER_BYTES:
            raise ConnectionError("the answer is not ZooKeeper's")
        return await reader.readexactly(size)
    except asyncio.IncompleteReadError:
        raise ConnectionError("the server closed the connection") from None
