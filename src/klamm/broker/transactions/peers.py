"""Requests from this broker to another, for the transactions that span both.

A broker works on one request of a connection at a time, and these wait for replicas and for each other. So
each call borrows a connection of its own.
"""

import asyncio
from typing import Final

from klamm.broker.metadata.image import Registration
from klamm.broker.security.dialer import Dialer
from klamm.errors import NetworkError
from klamm.net.channel import Channel
from klamm.protocol.schema import Api, RequestT, ResponseT

# For each broker and API. Further calls wait their turn, until their timeout.
MAX_CONNECTIONS: Final = 32
# Longer than the other broker waits for its replicas, so that it is rarely given up on while it works.
CALL_SECONDS: Final = 3.0


class Unanswered(NetworkError):
    """The request was sent, and may take effect at any time to come."""


class _Pool:
    def __init__(self, broker_epoch: int) -> None:
        self.broker_epoch = broker_epoch
        self.turns = asyncio.Semaphore(MAX_CONNECTIONS)
        self.idle: list[Channel] = []
        self.is_closed = False

    def close(self) -> None:
        self.is_closed = True
        while self.idle:
            self.idle.pop().close()


class Peers:
    def __init__(self, dialer: Dialer, node_id: int) -> None:
        self._dialer = dialer
        self._client_id = f"klamm-transactions-{node_id}"
        self._pools: dict[tuple[int, int], _Pool] = {}

    async def call(self, peer: Registration, api: Api[RequestT, ResponseT], request: RequestT) -> ResponseT:
        """Raises NetworkError, which is Unanswered if the request may have got there."""
        pool = self._pool(peer, api.key)
        channel = None
        try:
            async with asyncio.timeout(CALL_SECONDS), pool.turns:
                channel = await self._borrow(pool, peer)
                response = await channel.send(api, api.versions[-1], request)
                if not pool.is_closed:
                    pool.idle.append(channel)
                    channel = None
                return response
        except (OSError, NetworkError) as error:
            kind = NetworkError if channel is None else Unanswered
            raise kind(f"Broker {peer.node_id} did not answer: {str(error) or 'timed out'}") from None
        finally:
            if channel is not None:
                channel.close()

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _pool(self, peer: Registration, api_key: int) -> _Pool:
        pool = self._pools.get((peer.node_id, api_key))
        if pool is None or pool.broker_epoch != peer.epoch:
            if pool is not None:
                pool.close()
            pool = self._pools[peer.node_id, api_key] = _Pool(peer.epoch)
        return pool

    async def _borrow(self, pool: _Pool, peer: Registration) -> Channel:
        while pool.idle:
            if not (channel := pool.idle.pop()).is_closed:
                return channel
        return await self._dialer.dial(peer, self._client_id)
