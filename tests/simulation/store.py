"""A metadata store that keeps its contract, and is as unhelpful as the contract allows.

A call takes effect at the store, at a moment of its own. So it can outlive the process that made it, and it
can succeed while its caller is told that the store is unavailable.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass

from klamm.broker.metadata.stores.contract import Entry, SessionTaken, Snapshot, StoreUnavailable

# How long a call waits for a store that does not answer.
TIMEOUT_SECONDS = 1.0
EVERYONE = "everyone"


@dataclass
class _Session:
    node_id: int
    directory_id: str
    timeout: float
    expires_at: float


class Store:
    def __init__(self, scheduler, random, count, *, latency=0.002):
        self.scheduler = scheduler
        self.random = random
        self.count = count
        self.latency = latency
        self.on_append = []
        self.entries = []
        self.snapshot = Snapshot(0, b"")
        self.sessions = {}
        # Each counts the reasons why it holds for a machine, or for EVERYONE.
        self.unreachable = Counter()
        self.losing_replies = Counter()
        self.landing_late = Counter()
        self.watch_stalled = Counter()
        # For each call under `losing_replies` or `landing_late`.
        self.mishap_chance = 0.5
        self.watchers = []

    @property
    def head(self):
        return self.snapshot.position + len(self.entries)

    def append(self, data, at):
        if at != self.head:
            return False
        self.entries.append(Entry(at + 1, data))
        for listener in self.on_append:
            listener(self.entries[-1])
        watchers, self.watchers = self.watchers, []
        for watcher in watchers:
            _settle(watcher, None)
        return True

    def read(self, after):
        if after < self.snapshot.position:
            self.count("catch-up by snapshot")
            return [self.snapshot]
        return self.entries[after - self.snapshot.position :]

    def trim(self, position, image):
        if position > self.snapshot.position:
            del self.entries[: position - self.snapshot.position]
            self.snapshot = Snapshot(position, image)

    def live_sessions(self):
        return {node: s for node, s in self.sessions.items() if s.expires_at >= self.scheduler.now}

    def delay(self):
        # Now and then a store takes much longer.
        return self.latency * self.random.uniform(0.5, 1.5) * (20 if self.random.random() < 0.01 else 1)


def _holds(condition, machine):
    return condition.get(machine) or condition.get(EVERYONE)


def _settle(future, outcome):
    if not future.done():
        future.set_result(outcome)


class Handle:
    """One run of a broker's use of the store."""

    def __init__(self, store, process):
        self._store = store
        self._process = process
        self._session = None

    async def head(self):
        return await self._call(lambda: self._store.head)

    async def append(self, entry, *, at):
        store = self._store
        if _holds(store.landing_late, self._process.name) and store.random.random() < store.mishap_chance:
            store.scheduler.after(store.random.uniform(0, 3 * TIMEOUT_SECONDS), self._land_late, entry, at)
            await asyncio.sleep(store.random.uniform(0, TIMEOUT_SECONDS))
            raise StoreUnavailable("The append timed out.")
        return await self._call(lambda: store.append(entry, at))

    async def follow(self, after):
        store = self._store
        while True:
            while store.head <= after:
                store.watchers.append(self._process.create_future())
                await store.watchers[-1]
            while _holds(store.watch_stalled, self._process.name):
                await asyncio.sleep(0.1)
            for item in await self._call(lambda after=after: store.read(after)):
                after = item.position
                yield item

    async def snapshot(self, position, image):
        await self._call(lambda: self._store.trim(position, image))

    async def open_session(self, node_id, directory_id, timeout):
        def open_it():
            other = self._store.live_sessions().get(node_id)
            if other is not None and other.directory_id != directory_id:
                return SessionTaken(f"Node {node_id} is alive with another data directory.")
            expires_at = self._process.time() + timeout
            self._store.sessions[node_id] = _Session(node_id, directory_id, timeout, expires_at)
            return self._store.sessions[node_id]

        self._session = await self._call(open_it)
        return timeout

    async def renew_session(self):
        def renew(session=self._session):
            if not self._is_live(session):
                return False
            session.expires_at = self._process.time() + session.timeout
            return True

        return await self._call(renew)

    async def end_session(self):
        def end(session=self._session):
            if self._is_live(session):
                del self._store.sessions[session.node_id]

        await self._call(end)

    async def sessions(self):
        return await self._call(lambda: {n: s.directory_id for n, s in self._store.live_sessions().items()})

    async def close(self):
        pass

    def _is_live(self, session):
        return session is not None and self._store.live_sessions().get(session.node_id) is session

    def _land_late(self, entry, at):
        if self._store.append(entry, at):
            self._store.count("append that landed late")

    async def _call(self, work):
        reply = self._process.create_future()
        if self._process.is_alive:
            self._store.scheduler.after(self._store.delay(), self._serve, work, reply)
        outcome = await reply
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _serve(self, work, reply):
        store, machine = self._store, self._process.name
        if not _holds(store.unreachable, machine):
            outcome = work()
            if not (_holds(store.losing_replies, machine) and store.random.random() < store.mishap_chance):
                store.scheduler.after(store.delay(), _settle, reply, outcome)
                return
            store.count("store reply lost")
        delay = store.random.choice([store.latency, TIMEOUT_SECONDS])
        store.scheduler.after(delay, _settle, reply, StoreUnavailable("The store did not answer."))
