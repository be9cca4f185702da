"""The application's side of a consumer: every call that waits, written once for both faces.

Its coroutines suspend only inside a `Face`. The blocking face blocks there instead, so it can run them to
their end on the caller's thread, without a loop.
"""

import math
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar

from klamm.client import arguments
from klamm.client.brokers import Brokers
from klamm.client.consumer.background import Background
from klamm.client.consumer.feed import UNKNOWN
from klamm.client.consumer.options import ConsumerOptions
from klamm.client.consumer.reader import Reader
from klamm.client.consumer.record import Record
from klamm.client.consumer.state import Change, Offsets, RebalanceCallback, State, Step
from klamm.client.types import OffsetAndMetadata, OffsetAndTimestamp, TopicPartition
from klamm.errors import CommitFailed, CorruptMessage, IllegalState

T = TypeVar("T")


class Face(Protocol):
    """How the application's side waits, and reaches the loop."""

    @property
    def is_forked(self) -> bool: ...

    def check(self) -> None:
        """Raise if the consumer is closed, or belongs to another process."""

    def now(self) -> float: ...

    def soon(self, callback: Callable[[], None]) -> None:
        """Call back on the loop."""

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine on the loop."""

    async def call_back(self, callback: RebalanceCallback, partitions: list[TopicPartition]) -> None: ...

    async def give_way(self) -> None:
        """Let the loop run, if it shares the caller's thread."""

    def ring(self) -> None:
        """End the present or next `sleep`. Safe from any thread, and from a signal handler."""

    async def sleep(self, seconds: float | None) -> None: ...

    async def close(self, last_work: Callable[[], Coroutine[Any, Any, None]], timeout: float) -> None: ...


class Session:
    def __init__(
        self,
        face: Face,
        brokers: Brokers,
        options: ConsumerOptions,
        key_deserializer: Callable[[bytes], Any] | None,
        value_deserializer: Callable[[bytes], Any] | None,
    ) -> None:
        self.face = face
        self.reader = Reader(
            key_deserializer,
            value_deserializer,
            options["check_crcs"],
            options["prefetch_bytes"],
            self.changed,
        )
        self.state = State(options, self.reader, face.ring)
        self.assignment = self.state.assignment
        self.background = Background(self.state, brokers)
        self._options = options
        self._must_stop = False
        self._is_polling = False
        self._is_calling_back = False
        self._closes_at: float | None = None

    def changed(self) -> None:
        self.face.soon(self.background.look)

    def stop(self) -> None:
        self._must_stop = True
        self.state.interrupt()

    def group_id(self, call: str) -> str:
        if self._options["group_id"] is None:
            raise IllegalState(f"{call} needs a group. Create the consumer with a group_id.")
        return self._options["group_id"]

    async def poll(self, timeout: float | None, max_records: int | None) -> list[Record[Any, Any]]:
        self.face.check()
        limit = self._options["max_poll_records"] if max_records is None else max_records
        arguments.integer("max_records", limit, minimum=1)
        seconds = math.inf if timeout is None else arguments.seconds(timeout)
        return await self._wait_for(partial(self.reader.take, limit), seconds) or []

    async def next(self) -> Record[Any, Any] | None:
        """None once the consumer is stopped or closed."""
        if self._closes_at is not None and not self.face.is_forked:
            return None
        self.face.check()
        return await self._wait_for(self.reader.next, math.inf)

    async def _wait_for(self, read: Callable[[], T], seconds: float) -> T | None:
        state, reader = self.state, self.reader
        if self._is_polling or self._is_calling_back:
            raise IllegalState(
                "The consumer is being polled already. One thread or task may read it at a time."
            )
        if state.subscription is None and not self.assignment.feeds and not self._must_stop:
            raise IllegalState("The consumer has nothing to read. Call subscribe or assign first.")
        end = self.face.now() + seconds
        found = None
        reader.finish()
        try:
            self._is_polling = state.is_waiting = True
            if not state.has_polled:
                state.has_polled = True
                self.changed()
            await self.face.give_way()
            while True:
                # Cleared before looking, so that nothing that comes later is missed.
                reader.is_interrupted = False
                if self._must_stop or self._closes_at is not None:
                    self._must_stop = False
                    return None
                if state.changes:
                    await self._take_step(state.changes[0])
                elif state.problems:
                    raise state.problems.pop()
                elif found := self._read(read):
                    return found
                elif reader.is_interrupted or self._clear_way():
                    continue
                elif (left := end - self.face.now()) > 0:
                    # Markers that were passed over just now need not wait for a record to be committed.
                    reader.finish()
                    await self.face.sleep(None if left == math.inf else left)
                else:
                    return None
        finally:
            self._is_polling = state.is_waiting = False
            if not found:
                reader.is_interrupted = True

    def _read(self, read: Callable[[], T]) -> T:
        try:
            return read()
        except (KeyboardInterrupt, SystemExit):
            self.assignment.take_back()
            self.changed()
            raise
        except CorruptMessage:
            # The damage may have been done on the way here.
            self.assignment.fetch_again(self.reader.pieces[0].feed)
            self.changed()
            raise

    def _clear_way(self) -> bool:
        if not self.reader.pieces:
            return False
        try:
            self.assignment.clear_way()
        finally:
            self.changed()
        return True

    async def _take_step(self, change: Change) -> None:
        """If the callback raises, the step is left for the next poll: to skip it could lose records."""
        if change.is_withdrawn:
            self.state.changes.popleft()
            return
        if change.step is Step.ASSIGN:
            self.assignment.add(change.partitions)
            await self._call_back(Step.ASSIGN, change.partitions)
        else:
            partitions = sorted(self.assignment.feeds) if change.step is Step.LOSE else change.partitions
            await self._call_back(change.step, partitions)
            self.reader.finish()
            change.finished |= self.assignment.remove(partitions)
        change.is_done = True
        self.changed()
        self.state.changes.popleft()
        if change.error is not None:
            raise change.error.with_traceback(None)

    async def _call_back(self, step: Step, partitions: list[TopicPartition]) -> None:
        subscription = self.state.subscription
        callback = None if subscription is None else subscription.callbacks[step]
        if callback is None or not partitions or self._is_calling_back:
            return
        try:
            self._is_calling_back, self.state.is_waiting = True, False
            await self.face.call_back(callback, list(partitions))
        finally:
            self._is_calling_back, self.state.is_waiting = False, self._is_polling

    def _or_default(self, timeout: float | None) -> float:
        if timeout is None:
            return self._options["default_api_timeout_ms"] / 1000
        return arguments.seconds(timeout)

    def _timeout(self, timeout: float | None) -> float:
        """Checks the consumer too. A callback that `close` runs shares its deadline."""
        self.face.check()
        seconds = self._or_default(timeout)
        return seconds if self._closes_at is None else max(min(seconds, self._closes_at - self.face.now()), 0)

    async def commit(
        self, offsets: Mapping[TopicPartition, int | OffsetAndMetadata] | None, timeout: float | None
    ) -> None:
        seconds = self._timeout(timeout)
        self.group_id("commit")
        if offsets is None:
            # Or an automatic commit would go back behind this one.
            self.reader.finish()
        chosen = self.assignment.positions() if offsets is None else arguments.offsets(offsets)
        tenures = {}
        if self.state.subscription is not None:
            for partition in chosen:
                if partition not in self.assignment.feeds:
                    raise CommitFailed(f"{partition} is not assigned to this consumer, and may be another's.")
                tenures[partition] = self.assignment.feeds[partition].tenure
        await self.face.run(partial(self.background.commits.commit, chosen, tenures, seconds))
        self.assignment.note_commit(chosen)

    async def committed(
        self, partitions: Iterable[TopicPartition] | None, timeout: float | None
    ) -> dict[TopicPartition, OffsetAndMetadata | None]:
        seconds = self._timeout(timeout)
        chosen = self.or_assigned(partitions)
        return await self.face.run(
            partial(self.background.committed, self.group_id("committed"), chosen, seconds)
        )

    async def position(self, partition: TopicPartition, timeout: float | None) -> int:
        end = self._timeout(timeout) + self.face.now()
        partition = arguments.partition(partition)
        while (feed := self.assignment.require(partition)).position == UNKNOWN:
            if feed.failure is not None:
                self.assignment.fetch_again(feed)
                raise feed.failure
            await self.face.run(partial(self.background.position, feed, end - self.face.now()))
        return feed.position

    async def offsets_for_times(
        self, timestamps: Mapping[TopicPartition, int], timeout: float | None
    ) -> dict[TopicPartition, OffsetAndTimestamp | None]:
        seconds = self._timeout(timeout)
        asked = arguments.timestamps(timestamps)
        found = await self.face.run(partial(self.background.look_up, asked, seconds))
        return {partition: entry if entry.offset >= 0 else None for partition, entry in found.items()}

    async def log_offsets(
        self, partitions: Iterable[TopicPartition] | None, which: int, timeout: float | None
    ) -> dict[TopicPartition, int]:
        seconds = self._timeout(timeout)
        asked = dict.fromkeys(self.or_assigned(partitions), which)
        found = await self.face.run(partial(self.background.look_up, asked, seconds))
        return {partition: entry.offset for partition, entry in found.items()}

    async def partitions_for(self, topic: str, timeout: float | None) -> list[TopicPartition]:
        seconds = self._timeout(timeout)
        return await self.face.run(partial(self.background.partitions_for, arguments.topic(topic), seconds))

    def or_assigned(self, partitions: Iterable[TopicPartition] | None) -> list[TopicPartition]:
        return sorted(self.assignment.feeds) if partitions is None else arguments.partitions(partitions)

    def rewind(self) -> None:
        """Takes effect at once, and cannot fail: the committed offsets are read before the next record."""
        if self._closes_at is None and not self.face.is_forked:
            self.assignment.rewind()
            self.changed()

    async def unsubscribe(self, timeout: float | None) -> None:
        seconds = self._timeout(timeout)
        if self._is_calling_back:
            raise IllegalState(
                "A rebalance callback cannot unsubscribe. Call stop, and unsubscribe after the loop."
            )
        await self._warn_of_leaving()
        self.state.subscription, self.state.has_polled = None, False
        await self.face.run(partial(self.background.leave, self._let_go(), seconds))

    async def close(self, timeout: float | None, *, calls_back: bool = True) -> None:
        if self.face.is_forked:
            return
        seconds = self._or_default(timeout)
        if self._closes_at is not None:
            return
        self._closes_at = self.face.now() + seconds
        self.state.interrupt()
        try:
            if calls_back:
                await self._warn_of_leaving()
        finally:
            left = max(self._closes_at - self.face.now(), 0)
            await self.face.close(partial(self.background.close, self._let_go(), left), left)

    async def _warn_of_leaving(self) -> None:
        member = self.background.membership
        is_lost = member is not None and member.is_deposed
        # An exception may have brought us here, and a callback that commits must not skip its record.
        self.assignment.take_back()
        await self._call_back(Step.LOSE if is_lost else Step.REVOKE, sorted(self.assignment.feeds))

    def _let_go(self) -> Offsets:
        self.reader.is_interrupted = True
        return self.assignment.remove(self.assignment.feeds)
