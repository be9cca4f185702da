"""The real disk, for a directory that is deleted when its broker stops. Nothing there need outlive power."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from klamm.broker.disk.local import LocalDisk, LocalFile

T = TypeVar("T")


class _ScratchFile(LocalFile):
    def sync(self) -> None:
        pass


class ScratchDisk(LocalDisk):
    _file = _ScratchFile

    def sync_directory(self, path: str) -> None:
        pass

    def boot_id(self) -> str:
        return "scratch"

    def run(self, work: Callable[[], T], *, is_bulk: bool = False) -> asyncio.Future[T]:
        """Without syncs nothing waits for long, and a thread would only compete for the GIL."""
        return run_on_loop(work)


def run_on_loop(work: Callable[[], T]) -> asyncio.Future[T]:
    async def run() -> T:
        return work()

    # As with a thread, giving up the wait does not stop the work.
    return asyncio.shield(run())
