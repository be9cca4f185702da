"""Long work on the event loop, cut into slices between which requests are served."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def in_slices(
    items: Iterable[T], size: int, pause: Callable[[], Awaitable[None]] | None = None
) -> AsyncIterator[T]:
    """The items as they are at the start. A `pause` that is given also comes before the first slice."""
    for count, item in enumerate(list(items)):
        if count % size == 0:
            if pause is not None:
                await pause()
            elif count:
                await asyncio.sleep(0)
        yield item


class Turns:
    """Shared by tasks that work in slices, so that a request waits for one slice and not for one of each."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        async with self._queue:
            await asyncio.sleep(0)
