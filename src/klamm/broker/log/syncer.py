"""Makes a log durable, away from the event loop. Writers that wait at the same time share one sync."""

import asyncio
from collections.abc import Callable

from klamm.broker.log.contents import Contents
from klamm.broker.log.failures import lacks_descriptors, storage_error
from klamm.broker.log.files import PARTITION_METADATA
from klamm.broker.log.segment import Segment
from klamm.errors import KafkaStorageError


def _answer(waiter: asyncio.Future[None], error: KafkaStorageError | None) -> None:
    if waiter.cancelled():
        return
    if error is None:
        waiter.set_result(None)
    else:
        waiter.set_exception(KafkaStorageError(str(error)))
        # The log has reported it, so a caller is free not to look.
        waiter.exception()


class Syncer:
    def __init__(
        self, contents: Contents, on_synced: Callable[[int], None], on_error: Callable[[OSError], object]
    ) -> None:
        self._contents = contents
        self._files = contents.files
        self._on_synced = on_synced
        self._on_error = on_error
        self._offset = contents.recovery_point
        # Whether segments have come or gone since the directory was synced.
        self.directory_changed = False
        # Until its first sync, a power cut could take the whole directory, or the topic id in it.
        self._is_new = not contents.recovery_points
        # Whether a power cut could bring back bytes that were truncated.
        self.has_loose_truncation = False
        self._failure: KafkaStorageError | None = None
        # Called after every round that succeeds.
        self.listener: Callable[[], None] | None = None
        # One for each waiting request, so the bounds on requests bound this too.
        self._waiters: list[asyncio.Future[None]] = []
        self._is_requested = False
        self._task: asyncio.Task[None] | None = None

    def request(self) -> None:
        """Make all that was appended so far durable, and then tell the `listener`."""
        self._is_requested = True
        if self._task is None:
            self._task = asyncio.create_task(self._serve())

    def sync(self) -> asyncio.Future[None]:
        # Each caller gets a future of its own, so that cancelling one does not disturb the others.
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self.request()
        return waiter

    def sync_now(self) -> None:
        """The same, but on the loop: for recovery, and for rare moments when nothing may come between."""
        offset = self._contents.segments[-1].end_offset
        self._sync_files(self._unsynced_segments(), True, self._is_new)
        self.directory_changed = False
        self._note_synced(offset)

    def note_truncation(self, end_offset: int) -> None:
        self._offset = min(self._offset, end_offset)
        self.has_loose_truncation = True

    def stop(self, failure: KafkaStorageError) -> None:
        self._failure = failure

    async def _serve(self) -> None:
        try:
            while self._is_requested:
                # Those who come during a sync may have written after it began, so they wait for the next.
                count, self._is_requested = len(self._waiters), False
                error = await self._sync_all()
                for waiter in self._waiters[:count]:
                    _answer(waiter, error)
                del self._waiters[:count]
                if error is None and self.listener is not None:
                    # Not at once: the disk can begin the next round while this one's answers are sent.
                    asyncio.get_running_loop().call_soon(self._tell_listener)
        finally:
            for waiter in self._waiters:
                waiter.cancel()
            self._task = None

    def _tell_listener(self) -> None:
        if self.listener is not None:
            self.listener()

    async def _sync_all(self) -> KafkaStorageError | None:
        contents = self._contents
        while self._failure is None:
            offset, truncations = contents.segments[-1].end_offset, contents.truncations.count
            if offset == self._offset and not (self.directory_changed or self.has_loose_truncation):
                return None
            try:
                await self._start_sync()
            except OSError as error:
                self.directory_changed = True
                if lacks_descriptors(error):
                    return storage_error(self._files.path, error)
                if isinstance(error, FileNotFoundError) and contents.truncations.count != truncations:
                    continue
                # The kernel may have dropped the pages and will report that only once: a retry would lie.
                self._on_error(error)
            # After a truncation the same offsets can name other records, which this sync may have missed.
            if self._failure is None and contents.truncations.count == truncations:
                self._note_synced(offset)
                return None
        return self._failure

    def _start_sync(self) -> asyncio.Future[None]:
        segments, directory, is_new = self._unsynced_segments(), self.directory_changed, self._is_new
        self.directory_changed = False
        return self._files.disk.run(lambda: self._sync_files(segments, directory, is_new))

    def _unsynced_segments(self) -> list[Segment]:
        contents = self._contents
        # Expired ones count while they exist: a hole in one would cost us all that follows it.
        expired = [segment for segment in contents.expired if segment.end_offset > self._offset]
        return expired + contents.segments[contents.number_of(self._offset) :]

    def _sync_files(self, segments: list[Segment], directory: bool, is_new: bool) -> None:
        for segment in segments:
            segment.handle.borrow().sync()
        if is_new:
            self._files.disk.open(f"{self._files.path}/{PARTITION_METADATA}").sync()
            self._files.disk.sync_directory(self._files.parent)
        if directory or is_new:
            self._files.sync()

    def _note_synced(self, offset: int) -> None:
        self._offset = max(self._offset, offset)
        self._is_new = self.has_loose_truncation = False
        self._on_synced(self._offset)
