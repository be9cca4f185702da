"""A log's background work, one step at a time: new recovery points, and the removal of old segments.

Names change only on the event loop. A thread does nothing but sync, and remove files that are already out
of use, so whatever happens to the log meanwhile, a slow thread cannot put a stale file in its place.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Final

from klamm.broker.disk.whole_files import DRAFT_SUFFIX, write_file
from klamm.broker.log import recovery_point
from klamm.broker.log.contents import Contents
from klamm.broker.log.failures import lacks_descriptors
from klamm.broker.log.files import RECOVERY_POINT, remove_for_good
from klamm.broker.log.index import Index
from klamm.broker.log.syncer import Syncer
from klamm.errors import KafkaStorageError

# The older ones serve a truncation below the newest, and stand in if it is damaged.
KEPT_RECOVERY_POINTS: Final = 3


class Housekeeper:
    def __init__(self, contents: Contents, syncer: Syncer, on_error: Callable[[OSError], object]) -> None:
        self._contents = contents
        self._files = contents.files
        self._syncer = syncer
        self._on_error = on_error
        # Stays set when a full disk defeats an attempt, so that the next `wake` tries again.
        self.needs_recovery_point = False
        self._is_woken = False
        self._is_stopped = False
        self._retired: list[str] = []
        self._task: asyncio.Task[None] | None = None
        self._next_round: asyncio.Event | None = None

    @property
    def is_idle(self) -> bool:
        return self._task is None

    def wake(self) -> None:
        self._is_woken = True
        if self._task is None:
            self._task = asyncio.create_task(self._work())

    def request_recovery_point(self) -> None:
        self.needs_recovery_point = True
        self.wake()

    def remove_later(self, retired: list[str]) -> None:
        self._retired += retired
        self.wake()

    async def idle(self) -> None:
        while self._task is not None:
            await asyncio.shield(self._task)

    async def do_round(self) -> None:
        """Attempt all that is due now. A busy log may never be `idle`."""
        done = self._next_round = self._next_round or asyncio.Event()
        self.wake()
        await done.wait()

    def stop(self) -> None:
        self._is_stopped = True

    async def _work(self) -> None:
        while self._is_woken:
            self._is_woken = False
            done, self._next_round = self._next_round, None
            # In this order, so that producers are remembered before their batches go. But removal must not
            # depend on the first step, for it is what cures a full disk.
            for step in (self._write_recovery_point, self._remove_expired):
                try:
                    await step()
                except KafkaStorageError:
                    pass  # A sync failed, and has reported why.
                except OSError as error:
                    self._on_error(error)
            if done is not None:
                done.set()
        self._task = None

    async def _write_recovery_point(self) -> None:
        while self.needs_recovery_point and not self._is_stopped:
            self.needs_recovery_point = False
            is_written = False
            try:
                is_written = await self._try_recovery_point()
            finally:
                self.needs_recovery_point |= not is_written
            if is_written:
                return

    async def _try_recovery_point(self) -> bool:
        """False if a truncation came between."""
        contents, disk = self._contents, self._files.disk
        truncations = contents.truncations.count
        point = contents.capture()
        indexes = [index for segment in contents.segments for index in segment.indexes if not index.is_synced]
        for index in indexes:
            index.is_synced = True
        path = self._files.path_of(point.offset, RECOVERY_POINT)
        draft = self._files.unique(path, DRAFT_SUFFIX)
        try:
            write_file(disk, draft, recovery_point.encode(point))
            await self._syncer.sync()
            await disk.run(partial(self._sync_draft, draft, indexes))
            if self._is_stopped or contents.truncations.count != truncations:
                return False
            disk.rename(draft, path)
        finally:
            remove_for_good(disk, draft)

        points = contents.recovery_points
        if point.offset not in points:
            points.append(point.offset)
        while len(points) > KEPT_RECOVERY_POINTS:
            remove_for_good(disk, self._files.path_of(points.pop(0), RECOVERY_POINT))
        await disk.run(self._files.sync)
        return True

    def _sync_draft(self, draft: str, indexes: list[Index]) -> None:
        for index in indexes:
            try:
                index.handle.borrow().sync()
            except OSError as error:
                # A truncation has removed it. And an index that is not durable is only rebuilt.
                if not isinstance(error, FileNotFoundError) and not lacks_descriptors(error):
                    raise
        self._files.disk.open(draft).sync()

    async def _remove_expired(self) -> None:
        expired, disk = self._contents.expired, self._files.disk
        while (expired or self._retired) and not self._is_stopped:
            if expired:
                # Oldest first, and each durably, so that a power cut leaves no gap. The sync also covers
                # the name of the next segment, which may be all that tells the log's next offset.
                segment = expired[0]
                await self._syncer.sync()
                if expired and expired[0] is segment and not self._is_stopped:
                    segment.release()
                    self._retired += self._files.retire(segment.base_offset)
                    del expired[0]
                    self._syncer.directory_changed = True
                    await self._syncer.sync()
            retired, self._retired = self._retired, []
            await disk.run(partial(self._files.remove_all, retired), is_bulk=True)
