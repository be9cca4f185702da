"""The embedded store: the log in SQLite, and sessions in the memory of the one process that has it open."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Final, TypeVar

from klamm.broker.disk import Disk
from klamm.broker.metadata.stores.contract import Entry, SessionTaken, Snapshot
from klamm.broker.metadata.stores.sqlite import SqliteLog

# Brokers that share a store call it several times a second, so a longer silence is the store's own.
STALL_SECONDS: Final = 1.0

T = TypeVar("T")


class _Session:
    def __init__(self, node_id: int, directory_id: str, timeout: float, now: float) -> None:
        self.node_id = node_id
        self.directory_id = directory_id
        self.timeout = timeout
        self.expires_at = now + timeout


class Database:
    """What all the handles on one embedded store share."""

    def __init__(self, log: SqliteLog, disk: Disk) -> None:
        self.log = log
        self.head = log.head()
        self.sessions: dict[int, _Session] = {}
        self.appended = asyncio.Event()
        self._disk = disk
        self._turn = asyncio.Lock()
        self._last_called_at: float | None = None

    def excuse_stall(self) -> None:
        """Call before each request from another process: sessions do not age while this one stands still."""
        now = asyncio.get_running_loop().time()
        if self._last_called_at is not None and now - self._last_called_at > STALL_SECONDS:
            for session in self.sessions.values():
                session.expires_at += now - self._last_called_at
        self._last_called_at = now

    async def pass_position(self, position: int) -> None:
        while self.head <= position:
            await self.appended.wait()

    async def read(self, after: int) -> list[Entry | Snapshot]:
        return await self.call(partial(self.log.read, after))

    async def call(self, work: Callable[[], T]) -> T:
        """Run a call to SQLite on a thread. It runs to its end, and alone, even if the caller gives up."""
        await self._turn.acquire()
        running = self._disk.run(work)
        running.add_done_callback(self._finished)
        return await asyncio.shield(running)

    def append(self, entry: bytes, at: int) -> bool:
        is_added = self.log.append(entry, at)
        if is_added:
            self.head = at + 1
        return is_added

    def _finished(self, _: object) -> None:
        self._turn.release()
        self.appended.set()
        self.appended.clear()

    async def close(self) -> None:
        async with self._turn:
            self.log.close()


class EmbeddedStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._session: _Session | None = None
        self._now = asyncio.get_running_loop().time

    async def head(self) -> int:
        return self._database.head

    async def append(self, entry: bytes, *, at: int) -> bool:
        return await self._database.call(lambda: self._database.append(entry, at))

    async def follow(self, after: int) -> AsyncGenerator[Entry | Snapshot, None]:
        while True:
            await self._database.pass_position(after)
            for item in await self._database.read(after):
                after = item.position
                yield item

    async def snapshot(self, position: int, image: bytes) -> None:
        await self._database.call(lambda: self._database.log.snapshot(position, image))

    async def open_session(self, node_id: int, directory_id: str, timeout: float) -> float:
        if (await self.sessions()).get(node_id, directory_id) != directory_id:
            raise SessionTaken(f"Node {node_id} is alive with another data directory.")
        self._session = self._database.sessions[node_id] = _Session(
            node_id, directory_id, timeout, self._now()
        )
        return timeout

    async def renew_session(self) -> bool:
        session = self._own_session()
        if session is None or session.expires_at < self._now():
            return False
        session.expires_at = self._now() + session.timeout
        return True

    async def end_session(self) -> None:
        session = self._own_session()
        if session is not None:
            del self._database.sessions[session.node_id]

    async def sessions(self) -> dict[int, str]:
        now = self._now()
        return {s.node_id: s.directory_id for s in self._database.sessions.values() if s.expires_at >= now}

    async def close(self) -> None:
        """The database belongs to whoever opened it."""

    def _own_session(self) -> _Session | None:
        session = self._session
        return session if session and self._database.sessions.get(session.node_id) is session else None
