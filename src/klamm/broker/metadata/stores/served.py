"""The embedded store of `--brokers N`: the parent has SQLite open, and its children call it over sockets.

The parent sends nothing but answers, and a child has only so many calls unanswered. That bounds what either
buffers while the other is stopped.
"""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any, Final
from weakref import WeakSet

from msgspec import msgpack

from klamm.broker.metadata.stores.contract import (
    Entry,
    MetadataStore,
    SessionTaken,
    Snapshot,
    StoreUnavailable,
)
from klamm.broker.metadata.stores.embedded import Database, EmbeddedStore
from klamm.errors import KlammError

MAX_UNANSWERED: Final = 64
ANSWER_SECONDS: Final = 5.0
# A read at the head is answered after this long even so, because its caller may have gone.
READ_WAIT_SECONDS: Final = 1.0

_ERRORS: Final = {kind.__name__: kind for kind in (StoreUnavailable, SessionTaken, KlammError)}


async def serve_store(database: Database, sock: socket.socket) -> None:
    """Answer one child until its end of the socket closes. Its session is then left to expire."""
    store = EmbeddedStore(database)
    reader, writer = await asyncio.open_connection(sock=sock)

    async def read(after: int) -> list[tuple[bool, int, bytes]]:
        with suppress(TimeoutError):
            async with asyncio.timeout(READ_WAIT_SECONDS):
                await database.pass_position(after)
        items = await database.read(after) if database.head > after else []
        return [(isinstance(item, Snapshot), item.position, item.data) for item in items]

    methods: dict[str, Any] = {
        "head": store.head,
        "append": lambda entry, at: store.append(entry, at=at),
        "read": read,
        "snapshot": store.snapshot,
        "open_session": store.open_session,
        "renew_session": store.renew_session,
        "end_session": store.end_session,
        "sessions": store.sessions,
    }

    async def answer(number: int, method: str, arguments: list[object]) -> None:
        try:
            database.excuse_stall()
            _send(writer, number, None, await methods[method](*arguments))
        except KlammError as error:
            _send(writer, number, type(error).__name__, str(error))

    running: WeakSet[asyncio.Task[None]] = WeakSet()
    try:
        async with asyncio.TaskGroup() as calls:
            while request := await _receive(reader):
                running.add(calls.create_task(answer(*request)))
            for call in running:
                call.cancel()
    finally:
        writer.transport.abort()


@asynccontextmanager
async def open_served_store(sock: socket.socket) -> AsyncIterator[MetadataStore]:
    store = _ServedStore(*await asyncio.open_connection(sock=sock))
    try:
        yield store
    finally:
        await store.close()


class _ServedStore:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._numbers = count()
        self._unanswered: dict[int, asyncio.Future[list[Any]]] = {}
        self._reading = asyncio.create_task(self._read_answers(reader))

    async def head(self) -> int:
        return int(await self._call("head"))

    async def append(self, entry: bytes, *, at: int) -> bool:
        return bool(await self._call("append", entry, at))

    async def follow(self, after: int) -> AsyncGenerator[Entry | Snapshot, None]:
        while True:
            for is_snapshot, position, data in await self._call("read", after):
                after = position
                yield Snapshot(position, data) if is_snapshot else Entry(position, data)

    async def snapshot(self, position: int, image: bytes) -> None:
        await self._call("snapshot", position, image)

    async def open_session(self, node_id: int, directory_id: str, timeout: float) -> float:
        return float(await self._call("open_session", node_id, directory_id, timeout))

    async def renew_session(self) -> bool:
        return bool(await self._call("renew_session"))

    async def end_session(self) -> None:
        await self._call("end_session")

    async def sessions(self) -> dict[int, str]:
        return dict(await self._call("sessions"))

    async def close(self) -> None:
        self._writer.transport.abort()
        await self._reading

    async def _call(self, method: str, *arguments: object) -> Any:
        answer: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()
        if len(self._unanswered) < MAX_UNANSWERED:
            number = next(self._numbers)
            self._unanswered[number] = answer
            _send(self._writer, number, method, arguments)
            outcomes: list[asyncio.Future[Any]] = [answer, self._reading]
            await asyncio.wait(outcomes, timeout=ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if answer.done():
            error, result = answer.result()
            if error is not None:
                raise _ERRORS.get(error, KlammError)(result)
            return result
        if self._reading.done():
            raise KlammError("The process that holds the metadata store has gone, so this broker stops too.")
        raise StoreUnavailable("The process that holds the metadata store does not answer.")

    async def _read_answers(self, reader: asyncio.StreamReader) -> None:
        while answer := await _receive(reader):
            self._unanswered.pop(answer[0]).set_result(answer[1:])


def _send(writer: asyncio.StreamWriter, *message: object) -> None:
    if not writer.is_closing():
        data = msgpack.encode(message)
        writer.write(len(data).to_bytes(4) + data)


async def _receive(reader: asyncio.StreamReader) -> list[Any]:
    """The next message, or nothing once the other end has gone."""
    try:
        size = int.from_bytes(await reader.readexactly(4))
        return msgpack.decode(await reader.readexactly(size), type=list)
    except (asyncio.IncompleteReadError, ConnectionError):
        return []
