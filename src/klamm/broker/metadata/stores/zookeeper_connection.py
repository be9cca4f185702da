"""A connection to one ZooKeeper server, on the broker's loop, with kazoo's encoding of the messages.

kazoo's own client runs on threads, and leaves a silent server only after two thirds of a ZooKeeper session,
which is most of a broker's.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Final

from kazoo.exceptions import (
    BadVersionError,
    InvalidACLError,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    ZookeeperError,
)
from kazoo.protocol.serialization import Auth, Connect, Create, Exists, ReplyHeader, Transaction
from kazoo.security import CREATOR_ALL_ACL, OPEN_ACL_UNSAFE

from klamm.broker.config.store_access import OPEN_ACCESS, StoreAccess
from klamm.broker.metadata.stores.tls_failures import explain
from klamm.broker.metadata.stores.zookeeper_acls import close_open_nodes
from klamm.errors import KlammError
from klamm.net.address import Address

# Nothing hangs on ZooKeeper's own session. This is how long it keeps an idle or abandoned one.
IDLE_MS: Final = 10_000
# The longest answer is the list of a log that has long gone untrimmed, at 24 bytes an entry.
MAX_ANSWER_BYTES: Final = 64 << 20

_WATCH_XID: Final = -1
_AUTH_XID: Final = -4
_UNMET: Final = (NoNodeError, NodeExistsError, BadVersionError)
_INT: Final = struct.Struct(">i")


class Progress:
    """What the connections of one handle share."""

    def __init__(self) -> None:
        # The last transaction that it has seen. A server that is behind it refuses the connection.
        self.zxid = 0
        self.has_closed_nodes = False


class ZooKeeperConnection:
    def __init__(
        self,
        address: Address,
        access: StoreAccess,
        directories: Sequence[str],
        progress: Progress,
        on_watch: Callable[[], None],
    ) -> None:
        self.address = address
        self.is_open = False
        self._access = access
        # The cluster's path, and those under it.
        self._directories = directories
        self._progress = progress
        self._on_watch = on_watch
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        # Answers come in the order of the requests. A second without one ends the connection, and this queue.
        self._waiting: deque[asyncio.Future[bytes]] = deque()

    async def open(self) -> None:
        reader = await self._connect()
        if login := self._access.login:
            # Any password is taken. A wrong one shows only when a node's ACL does not name it.
            auth = Auth(0, "digest", f"{login.username}:{login.password}")
            self._send(_INT.pack(_AUTH_XID) + _INT.pack(auth.type) + auth.serialize())
            if ReplyHeader.deserialize(await _read_frame(reader), 0)[0].err:
                raise KlammError(
                    f"ZooKeeper at {self.address} takes no digest login. Remove zookeeper.username."
                )
        self._reading = asyncio.create_task(self._read(reader))
        await self._make_directories()
        if self._access.sets_acl and not self._progress.has_closed_nodes:
            await close_open_nodes(self.ask, self._directories)
            self._progress.has_closed_nodes = True
        self.is_open = True

    async def _connect(self) -> asyncio.StreamReader:
        tls = self._access.tls
        try:
            context = None if tls is None else tls.context()
        except ValueError as error:
            raise ConnectionError(str(error)) from None
        try:
            reader, self._writer = await asyncio.open_connection(*self.address, ssl=context)
            # A new session is a write, so only a server with a quorum grants one.
            self._send(Connect(0, self._progress.zxid, IDLE_MS, 0, bytes(16), False).serialize())
            await _read_frame(reader)
        except ConnectionRefusedError:
            raise
        except OSError as error:
            # What asyncio raises for a handshake that was cut off has no text.
            raise ConnectionError(
                explain("zookeeper", str(error) or "the server closed the connection", tls)
            ) from None
        return reader

    async def _make_directories(self) -> None:
        # The paths above ours may be shared with others, so they stay open.
        above = accumulate(f"/{name}" for name in self._directories[0].split("/")[1:-1])
        wanted = dict.fromkeys(above, OPEN_ACCESS) | dict.fromkeys(self._directories, self._access)
        found = await self.ask(*(Exists(path, None) for path in wanted))
        missing = [path for path, stat in zip(wanted, found, strict=True) if stat is None]
        await self.ask(*(create(path, b"", wanted[path]) for path in missing))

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
            login = self._access.login
            whom = "a client without a login" if login is None else f"the user {login.username!r}"
            return KlammError(
                f"ZooKeeper at {self.address} denies access under the store's path to {whom}. Give "
                "zookeeper.username and zookeeper.password, or the certificate, that the path's ACL names."
            )
        if code == InvalidACLError.code:
            return KlammError(
                f"ZooKeeper at {self.address} does not know who we are, and zookeeper.set.acl needs that. "
                "Set zookeeper.username and zookeeper.password, or have it ask for certificates."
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


def create(path: str, data: bytes, access: StoreAccess) -> Any:
    # Kafka lets everyone read its nodes. Ours hold the users' SCRAM keys.
    return Create(path, data, CREATOR_ALL_ACL if access.sets_acl else OPEN_ACL_UNSAFE, 0)


async def _read_frame(reader: asyncio.StreamReader) -> bytes:
    try:
        (size,) = _INT.unpack(await reader.readexactly(_INT.size))
        if not 16 <= size <= MAX_ANSWER_BYTES:
            raise ConnectionError("the answer is not ZooKeeper's")
        return await reader.readexactly(size)
    except asyncio.IncompleteReadError:
        raise ConnectionError("the server closed the connection") from None
