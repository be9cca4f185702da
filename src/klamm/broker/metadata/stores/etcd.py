"""The etcd store. A session is a key on a lease, which etcd deletes when the lease runs out."""

import math

from klamm.broker.config.store_access import StoreAccess
from klamm.broker.config.store_url import StoreUrl
from klamm.broker.metadata.stores.contract import SessionTaken
from klamm.broker.metadata.stores.etcd_keys import EtcdConnection, EtcdKeys
from klamm.broker.metadata.stores.keyed_log import SESSIONS, KeyedLog, Put


class EtcdStore(KeyedLog):
    def __init__(self, url: StoreUrl, access: StoreAccess) -> None:
        self._etcd = EtcdKeys(url, access)
        super().__init__(self._etcd)
        self._key = ""
        self._lease = 0

    async def open_session(self, node_id: int, directory_id: str, timeout: float) -> float:
        key = f"{SESSIONS}/{node_id}"
        holder = await self._etcd.get(key)
        if holder is not None and holder.data != directory_id.encode():
            raise SessionTaken(f"Node {node_id} is alive with another data directory.")
        lease = await self._etcd.members.call(lambda etcd: etcd.grant(math.ceil(timeout)))
        self._key, self._lease = key, lease.ID
        if await self._etcd.commit(Put(key, directory_id.encode(), holder), lease=lease.ID):
            return float(lease.TTL)
        return await self.open_session(node_id, directory_id, timeout)

    async def renew_session(self) -> bool:
        return bool(self._lease) and await self._etcd.members.call(self._renew)

    async def end_session(self) -> None:
        # A key that was taken over is on another lease, and stays.
        if self._lease:
            await self._etcd.members.call(lambda etcd: etcd.revoke(self._lease))

    async def sessions(self) -> dict[int, str]:
        found = await self._etcd.scan(SESSIONS)
        try:
            return {int(key.rpartition("/")[2]): data.decode() for key, data in found.items()}
        except ValueError:
            raise self._damaged(f"a key under {SESSIONS} is not a session") from None

    async def close(self) -> None:
        await self._etcd.members.close()

    async def _renew(self, etcd: EtcdConnection) -> bool:
        if not await etcd.keep_alive(self._lease):
            return False
        # A leader renews leases without a quorum. This read needs one, and shows a takeover too.
        answer = await etcd.range(key=self._etcd.path(self._key))
        return any(kv.lease == self._lease for kv in answer.kvs)
