"""Keys in ZooKeeper: each is a persistent node."""

from collections.abc import Sequence
from typing import Any, Final

from kazoo.protocol.serialization import CheckVersion, Delete, Exists, GetChildren, GetData, SetData, Sync

from klamm.broker.config.store_access import StoreAccess
from klamm.broker.config.store_url import StoreUrl
from klamm.broker.metadata.stores.keyed_log import HEAD, LOG, PARTS, SESSIONS, Put, Signal, Value
from klamm.broker.metadata.stores.members import BULK_SECONDS, Members
from klamm.broker.metadata.stores.zookeeper_acls import ANY_VERSION
from klamm.broker.metadata.stores.zookeeper_connection import Progress, ZooKeeperConnection, create

# More would keep a renewal waiting behind them.
DELETES_AT_ONCE: Final = 100


class ZooKeeperKeys:
    def __init__(self, url: StoreUrl, access: StoreAccess) -> None:
        self.url = url
        self.head_moved = Signal()
        self._access = access
        directories = [url.prefix, *map(self.path, (LOG, PARTS, SESSIONS))]
        progress = Progress()
        self.members = Members(
            url,
            lambda address: ZooKeeperConnection(address, access, directories, progress, self.head_moved.fire),
        )

    def path(self, key: str) -> str:
        return f"{self.url.prefix}/{key}"

    async def get(self, key: str, *, by_quorum: bool = False) -> Value | None:
        async def work(zookeeper: ZooKeeperConnection) -> Value | None:
            if by_quorum:
                # A leader answers `sync` alone, even if it was deposed. Any transaction takes a quorum.
                await zookeeper.commit(CheckVersion(self.url.prefix, ANY_VERSION))
            # A watch fires once, so each read sets it again. Only `exists` can watch a node yet to be made.
            watch = [Exists(self.path(key), True)] if key == HEAD else []
            answers = await zookeeper.ask(Sync(self.url.prefix), *watch, GetData(self.path(key), None))
            return as_value(answers[-1])

        return await self.members.call(work)

    async def get_many(self, keys: Sequence[str]) -> list[Value | None]:
        return [as_value(a) for a in await self._ask(*(GetData(self.path(key), None) for key in keys))]

    async def commit(self, *puts: Put) -> bool:
        operations = [
            SetData(self.path(key), data, replacing.version)
            if replacing
            else create(self.path(key), data, self._access)
            for key, data, replacing in puts
        ]
        return await self.members.call(
            lambda zookeeper: zookeeper.commit(*operations), seconds=BULK_SECONDS, repeat=False
        )

    async def list_keys(self, directory: str) -> list[str]:
        (names,) = await self._ask(GetChildren(self.path(directory), None))
        return [f"{directory}/{name}" for name in sorted(names or ())]

    async def delete(self, keys: Sequence[str]) -> None:
        deletes = [Delete(self.path(key), ANY_VERSION) for key in keys]
        for start in range(0, len(deletes), DELETES_AT_ONCE):
            await self._ask(*deletes[start : start + DELETES_AT_ONCE])

    async def _ask(self, *requests: Any) -> list[Any]:
        return await self.members.call(lambda zookeeper: zookeeper.ask(*requests), seconds=BULK_SECONDS)


def as_value(answer: Any) -> Value | None:
    """What the answer to `getData` holds."""
    return None if answer is None else Value(answer[0] or b"", answer[1].version)
