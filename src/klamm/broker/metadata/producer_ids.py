"""Hands out producer ids, from blocks claimed in the metadata log, so that none is ever given twice."""

import asyncio
from typing import Final

from klamm.broker.metadata.changes import Change, ProducerIdsClaimed
from klamm.broker.metadata.image import Image
from klamm.broker.metadata.log import MetadataLog

BLOCK_SIZE: Final = 1000
CLAIM_TIMEOUT_SECONDS: Final = 5.0


class ProducerIds:
    def __init__(self, metadata: MetadataLog) -> None:
        self._metadata = metadata
        self._next = self._end = 0
        self._claiming = asyncio.Lock()

    async def take(self) -> int:
        """Raises TimeoutError if a new block is needed and the store does not answer."""
        async with asyncio.timeout(CLAIM_TIMEOUT_SECONDS), self._claiming:
            if self._next == self._end:
                self._next = await self._claim()
                self._end = self._next + BLOCK_SIZE
            self._next += 1
            return self._next - 1

    async def _claim(self) -> int:
        first = 0

        def decide(image: Image) -> list[Change]:
            nonlocal first
            first = image.next_producer_id
            return [ProducerIdsClaimed(first + BLOCK_SIZE)]

        await self._metadata.change(decide, timeout=None)
        return first
