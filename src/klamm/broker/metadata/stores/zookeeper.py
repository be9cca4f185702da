"""The ZooKeeper store. A session is a node that its broker keeps rewriting, and that the others time.

An ephemeral node will not do: with ZooKeeper's usual tick of 2 s it outlasts its broker by 4 to 6 s, and any
request renews it. Here whoever sees a node's version stand still for its timeout deletes that version. The
count begins after the write and runs on the observer's own clock, so it cannot end early.
"""

import asyncio
import secrets
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from kazoo.protocol.serialization import Delete, GetChildren2, GetData, SetData, Sync

from klamm.broker.config.store_access import StoreAccess
from klamm.broker.config.store_url import StoreUrl
from klamm.broker.metadata.stores.contract import SessionTaken
from klamm.broker.metadata.stores.keyed_log import SESSIONS, KeyedLog
from klamm.broker.metadata.stores.zookeeper_acls import ANY_VERSION
from klamm.broker.metadata.stores.zookeeper_connection import ZooKeeperConnection, create
from klamm.broker.metadata.stores.zookeeper_keys import ZooKeeperKeys, as_value


class _Session(msgspec.Struct, frozen=True):
    node_id: int
    directory_id: str
    timeout: float


class _Roll(NamedTuple):
    """The live sessions by path, and the version of their parent, which rises whenever one is opened."""

    sessions: dict[str, _Session]
    version: int


class ZooKeeperStore(KeyedLog):
    def __init__(self, url: StoreUrl, access: StoreAccess) -> None:
        keys = ZooKeeperKeys(url, access)
        super().__init__(keys)
        self._members = keys.members
        self._access = access
        self._parent = keys.path(SESSIONS)
        self._now = asyncio.get_running_loop().time
        self._path = ""
        self._data = b""
        # When each version of a session's node was first seen, through this connection.
        self._first_seen: dict[tuple[str, int], float] = {}
        self._seen_through: ZooKeeperConnection | None = None

    async def open_session(self, node_id: int, directory_id: str, timeout: float) -> float:
        # A name is never used again: versions start anew with each node, and would be mistaken for old ones.
        path = f"{self._parent}/{node_id}-{secrets.token_hex(8)}"
        data = msgspec.json.encode(_Session(node_id, directory_id, timeout))
        while True:
            roll = await self._members.call(self._call_roll)
            holders = {path: s for path, s in roll.sessions.items() if s.node_id == node_id}
            if any(holder.directory_id != directory_id for holder in holders.values()):
                raise SessionTaken(f"Node {node_id} is alive with another data directory.")
            self._path, self._data = path, data
            takeovers = [Delete(held, ANY_VERSION) for held in holders]
            own = create(path, data, self._access)
            if await self._commit([SetData(self._parent, b"", roll.version), *takeovers, own]):
                return timeout

    async def renew_session(self) -> bool:
        return await self._change_own(SetData(self._path, self._data, ANY_VERSION))

    async def end_session(self) -> None:
        await self._change_own(Delete(self._path, ANY_VERSION))

    async def sessions(self) -> dict[int, str]:
        roll = await self._members.call(self._call_roll)
        return {session.node_id: session.directory_id for session in roll.sessions.values()}

    async def close(self) -> None:
        await self._members.close()

    async def _commit(self, operations: Sequence[object]) -> bool:
        return await self._members.call(lambda zookeeper: zookeeper.commit(*operations), repeat=False)

    async def _change_own(self, operation: object) -> bool:
        return bool(self._path) and await self._members.call(lambda zookeeper: zookeeper.commit(operation))

    async def _call_roll(self, zookeeper: ZooKeeperConnection) -> _Roll:
        """Read the sessions, and end those that have run out."""
        _, listing = await zookeeper.ask(Sync(self._parent), GetChildren2(self._parent, None))
        if listing is None:
            raise self._damaged(f"{SESSIONS} is missing")
        names, parent = listing
        paths = [f"{self._parent}/{name}" for name in sorted(names)]
        answers = await zookeeper.ask(*(GetData(path, None) for path in paths))
        now = self._now()
        # After an outage or an election the count starts again, since nobody could renew meanwhile.
        earlier = self._first_seen if zookeeper is self._seen_through else {}
        values = {path: value for path, a in zip(paths, answers, strict=True) if (value := as_value(a))}
        first_seen = {(path, v.version): earlier.get((path, v.version), now) for path, v in values.items()}
        self._first_seen, self._seen_through = first_seen, zookeeper

        sessions = {}
        for path, value in values.items():
            session = self._decode(path, value, _Session)
            is_overdue = now - first_seen[path, value.version] >= session.timeout
            if not (is_overdue and await zookeeper.commit(Delete(path, value.version))):
                sessions[path] = session
        if len(values) < len(paths):
            # One that went between the two reads may have been taken over, by a node that is not on the list.
            return await self._call_roll(zookeeper)
        return _Roll(sessions, parent.version)
