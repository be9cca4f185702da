"""A batch while it fills, and the handle that `send` returns for each of its records. Compiled."""

from collections.abc import Callable, Generator
from types import CoroutineType
from typing import Any, Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, mypyc_attr

from klamm.client.producer.outcome import Outcome, RecordMetadata
from klamm.errors import DeliveryFailed
from klamm.records.build import field_size, varint_size, write_field, write_varint

# In place of a partition: whichever batch is being filled, or not yet known.
NO_PARTITION: Final = -1
# The most that a record needs beside its fields: its length, its attributes and its two deltas.
RECORD_OVERHEAD: Final = 21
NO_HEADERS: Final = b"\x00"


@final
class Slot:
    """A partition as `send` sees it. A topic whose partitions are not yet known has one for NO_PARTITION."""

    def __init__(self, topic: str, partition: i64) -> None:
        self.topic = topic
        self.partition = partition
        self.open: Batch | None = None
        # Batches that are not yet done.
        self.backlog: i64 = 0
        self.has_leader = True


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Unsent:
    """A serialized record on its way into a batch."""

    def __init__(
        self,
        topic: str,
        partition: i64,
        key: bytes | None,
        value: bytes | None,
        headers: bytes,
        timestamp: i64,
        on_delivery: object,
    ) -> None:
        self.topic = topic
        self.partition = partition
        # Whether the partitioner has had its say. It must not be asked twice: it may count its calls.
        self.is_routed = partition != NO_PARTITION
        self.key = key
        self.value = value
        self.headers = headers
        self.timestamp = timestamp
        self.on_delivery = on_delivery
        self.size: i64 = field_size(key) + field_size(value) + len(headers)
        self.opened_batch = False
        # Whether it found the open batch full: records are coming faster than they linger.
        self.was_crowded = False


@final
class Batch:
    """While it is its slot's open batch, only the holder of the accumulator's lock may change it."""

    def __init__(self, slot: Slot, timestamp: i64, owner: Any) -> None:
        self.slot = slot
        # The producer's core, through which a delivery waits.
        self.owner = owner
        self.out = BytesWriter()
        # The encoded records, from when the batch closes until the sender takes them.
        self.records = b""
        self.size: i64 = 0
        self.count: i64 = 0
        self.base_timestamp = timestamp
        self.max_timestamp = timestamp
        # The bytes of `buffer_memory` that it holds: in all, and of those for `out`.
        self.charged: i64 = 0
        self.capacity: i64 = 0
        self.callbacks: list[tuple[Delivery, Any]] = []
        # A batch for NO_PARTITION holds records as they came, and then names the batches that they went to.
        self.held: list[tuple[Delivery, Unsent]] = []
        self.successors: list[Batch] = []
        # When the sender first saw it, in the loop's time.
        self.born = 0.0
        self.outcomes: list[Outcome] = []
        self.is_done = False
        self.waiters: list[Callable[[], object]] = []
        # The records whose outcome somebody has asked for.
        self.watched: set[int] = set()

    def append(self, record: Unsent) -> None:
        out = self.out
        # Uncompiled, Ctrl-C can land between any two calls below, and leave half a record.
        if len(out) != self.size:
            out.truncate(self.size)
        delta = record.timestamp - self.base_timestamp
        write_varint(out, 1 + varint_size(delta) + varint_size(self.count) + record.size)
        out.append(0)
        write_varint(out, delta)
        write_varint(out, self.count)
        write_field(out, record.key)
        write_field(out, record.value)
        if record.headers is NO_HEADERS:
            out.append(0)
        else:
            out.write(record.headers)
        self.size = len(out)
        self.count += 1
        if record.timestamp > self.max_timestamp:
            self.max_timestamp = record.timestamp

    def outcome_of(self, index: i64) -> Outcome:
        for outcome in self.outcomes:
            if outcome.first <= index < outcome.end:
                return outcome
        raise AssertionError("a batch that is done has an outcome for every record")


@final
@mypyc_attr(free_list_len=1)
class Delivery:
    """A sent record's future: call `result`, or await it."""

    def __init__(self, batch: Batch, index: i64, timestamp: i64) -> None:
        self._batch = batch
        self._index = index
        self._timestamp = timestamp

    def done(self) -> bool:
        """Whether the record has been written, or has failed."""
        batch = self._batch
        # The second look is for a record that another thread has just moved out of a holding batch.
        return batch.is_done and self._batch is batch

    def result(self, timeout: float | None = None) -> RecordMetadata:
        """Wait for the broker. Raises DeliveryFailed, or TimedOut, which does not withdraw the record."""
        if not self.done():
            self._batch.owner.wait_blocking(self, timeout)
        outcome = self._batch.outcome_of(self._index)
        error = outcome.error
        if error is None:
            return self._metadata(outcome)
        self._batch.watched.add(self._index)
        # A copy, as an exception collects a traceback each time that it is raised.
        raise DeliveryFailed(str(error), error.cause, error.maybe_written) from error.cause

    def __await__(self) -> Generator[Any, None, RecordMetadata]:
        waiting: Generator[Any, None, RecordMetadata] = self._batch.owner.wait(self).__await__()
        return waiting

    def _metadata(self, outcome: Outcome) -> RecordMetadata:
        slot = self._batch.slot
        offset = -1 if outcome.base_offset < 0 else outcome.base_offset + int(self._index) - outcome.first
        timestamp = int(self._timestamp) if outcome.append_time < 0 else outcome.append_time
        return RecordMetadata(slot.topic, slot.partition, offset, timestamp)


def run_callbacks(batch: Batch, on_error: Callable[[BaseException], None]) -> None:
    callbacks = batch.callbacks
    batch.callbacks = []
    for delivery, callback in callbacks:
        outcome = batch.outcome_of(delivery._index)
        try:
            result = callback(outcome.error, delivery._metadata(outcome) if outcome.error is None else None)
            if result is not None and isinstance(result, CoroutineType):
                result.close()
                raise TypeError("on_delivery is not awaited. Pass a plain function, or await the delivery.")
            # Only a callback that returns has dealt with a failure. Otherwise `flush` raises it.
            if outcome.error is not None:
                batch.watched.add(delivery._index)
        except BaseException as error:  # noqa: BLE001
            # The user's code. Whatever it raises, the other records must still be reported.
            on_error(error)
