"""A broker's end of the metadata log: it follows the store into an image, and appends decisions to it.

There is no forwarding to a controller. Whoever wants a change runs a pure function on its image and appends
the result at that image's position. If another broker got there first, it catches up and decides again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from random import Random
from typing import Final, TypeVar

from msgspec import DecodeError, msgpack

from klamm.broker.metadata.census import Census
from klamm.broker.metadata.changes import Change, apply
from klamm.broker.metadata.delta import Delta, delta_between
from klamm.broker.metadata.image import Image, Stored
from klamm.broker.metadata.stores.contract import (
    MAX_ENTRY_BYTES,
    Entry,
    MetadataStore,
    Snapshot,
    StoreUnavailable,
)
from klamm.errors import KafkaError, KlammError, PolicyViolation, RequestTimedOut

logger = logging.getLogger(__name__)

SNAPSHOT_EVERY: Final = 1000
RETRY_SECONDS: Final = 0.2
DEFAULT_TIMEOUT_SECONDS: Final = 15.0

Decision = Callable[[Image], Sequence[Change]]
T = TypeVar("T")


class Proposal(Stored, frozen=True):
    # By this its author knows it again, when the store's answer was lost.
    id: int
    changes: Sequence[Change]


class MetadataLog:
    def __init__(self, store: MetadataStore, random: Random, *, snapshot_every: int = SNAPSHOT_EVERY) -> None:
        self.image = Image()
        self.census = Census(self.image)
        self._store = store
        self._random = random
        self._snapshot_every = snapshot_every
        self._listeners: list[Callable[[Delta], None]] = [self.census.follow]
        self._advanced = asyncio.Event()
        # Two proposals from one broker could only race each other.
        self._proposing = asyncio.Lock()
        self._unseen_proposal: int | None = None
        self._is_reachable = True

    def subscribe(self, listener: Callable[[Delta], None]) -> None:
        """Tell `listener` of each new image, before any request can see it."""
        self._listeners.append(listener)

    async def run(self) -> None:
        """Follow the store until cancelled."""
        await self._persist(self._follow)

    async def reach(self, position: int) -> None:
        while self.image.position < position:
            await self._advanced.wait()

    async def catch_up(self) -> Image:
        """Wait until the image holds every change that was made, anywhere, before this call."""
        await self.reach(await self._persist(self._store.head))
        return self.image

    async def change(self, decide: Decision, *, timeout: float | None = DEFAULT_TIMEOUT_SECONDS) -> Image:
        """Append what `decide` makes of the latest image, and return an image that has it.

        `decide` may run several times. A KafkaError from it is raised once the image that it judged is known
        to have been the latest. After RequestTimedOut the change may still take effect.
        """
        try:
            async with asyncio.timeout(timeout), self._proposing:
                while not await self._try(decide):
                    pass
        except TimeoutError:
            raise RequestTimedOut("The metadata store did not answer in time. Try again.") from None
        return self.image

    async def complete(self, decide: Decision) -> None:
        """Append what `decide` decides until that is nothing: for work too large for one entry."""
        is_done = False

        def step(image: Image) -> Sequence[Change]:
            nonlocal is_done
            changes = decide(image)
            is_done = not changes
            return changes

        while not is_done:
            await self.change(step, timeout=None)

    async def _try(self, decide: Decision) -> bool:
        image = self.image
        try:
            changes = decide(image)
        except KafkaError:
            if await self.catch_up() is image:
                raise
            return False
        if not changes:
            return await self.catch_up() is image

        proposal = Proposal(self._random.getrandbits(63), changes)
        self._unseen_proposal, entry = proposal.id, msgpack.encode(proposal)
        if len(entry) > MAX_ENTRY_BYTES:
            raise PolicyViolation("This is too much to change at once. Do it in smaller steps.")
        # An append that went unanswered may yet land, so only this position's fate can settle it.
        if await self._persist(lambda: self._store.append(entry, at=image.position)):
            self._take(Entry(image.position + 1, entry))
        await self.reach(image.position + 1)
        if self._unseen_proposal == proposal.id:
            return False
        if (image.position + 1) % self._snapshot_every == 0:
            await self._save_snapshot()
        return True

    async def _save_snapshot(self) -> None:
        try:
            await self._store.snapshot(self.image.position, msgpack.encode(self.image))
        except StoreUnavailable as error:
            logger.warning("Could not save a metadata snapshot; the next one will do: %s", error)

    async def _follow(self) -> None:
        async with aclosing(self._store.follow(self.image.position)) as items:
            async for item in items:
                self._take(item)

    def _take(self, item: Entry | Snapshot) -> None:
        before = self.image
        if item.position <= before.position:
            return
        changes = None
        try:
            if isinstance(item, Snapshot):
                self.image = msgpack.decode(item.data, type=Image)
            else:
                assert item.position == before.position + 1, "a store leaves no gaps"
                proposal = msgpack.decode(item.data, type=Proposal)
                changes = proposal.changes
                self.image = apply(before, changes)
                if proposal.id == self._unseen_proposal:
                    self._unseen_proposal = None
        except DecodeError as error:
            raise KlammError(
                f"Cannot read position {item.position} of the metadata log ({error}). "
                "If a newer Klamm wrote it, upgrade this broker."
            ) from None
        delta = delta_between(before, self.image, changes)
        for listener in self._listeners:
            listener(delta)
        self._advanced.set()
        self._advanced.clear()

    async def _persist(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeat a call to the store until it is answered."""
        while True:
            try:
                result = await call()
            except StoreUnavailable as error:
                if self._is_reachable:
                    logger.warning("The metadata store is unavailable, and is being retried: %s", error)
                self._is_reachable = False
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._is_reachable = True
                return result
