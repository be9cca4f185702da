"""Where `send` puts records: an open batch for each partition, within `buffer_memory`. Compiled.

Callers' threads and the sender meet here under one lock, and no user's code runs while it is held. Most
records only extend an open batch, which nobody needs to hear of. The rest come back from `offer` as `Unsent`,
and the producer `admit`s them, wakes the sender and waits for room if it must.

What counts against the buffer is what is allocated: a batch's capacity and not only its length, and the
objects that go with a batch, a callback or a held record.
"""

from collections.abc import Callable
from typing import Any, Final, final

from librt.strings import BytesWriter
from librt.threading import Lock
from librt.time import time
from mypy_extensions import i64

from klamm.client.producer.batch import (
    NO_HEADERS,
    NO_PARTITION,
    RECORD_OVERHEAD,
    Batch,
    Delivery,
    Slot,
    Unsent,
)
from klamm.client.producer.encoding import (
    MAX_PARTITION,
    MAX_TIMESTAMP,
    encode_headers,
    serialize,
    whole_number,
)
from klamm.client.producer.hashes import murmur2
from klamm.errors import MessageTooLarge
from klamm.records.build import field_size
from klamm.records.header import HEADER_BYTES

BATCH_BYTES: Final = 1536
# A Delivery, its list entry and a small closure. What the closure holds on to is the user's.
CALLBACK_BYTES: Final = 576
HELD_RECORD_BYTES: Final = 448
# A BytesWriter starts with this capacity, and doubles it when it is reached.
FIRST_CAPACITY: Final = 256
_UNLIMITED: Final = 2**62


@final
class Route:
    """A topic's partitions."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        # Zero until the topic's metadata has come, and the records that waited for it are in their batches.
        self.count: i64 = 0
        self.slots: list[Slot] = []
        # Partitions that were asked for by number but are not known to exist. They may be new.
        self.beyond: dict[int, Slot] = {}
        self.holding = Slot(topic, NO_PARTITION)
        # Where keyless records go for as long as its batch is open.
        self.sticky = self.holding

    def slot(self, partition: i64) -> Slot:
        if partition < len(self.slots):
            return self.slots[partition]
        return self.beyond.setdefault(partition, Slot(self.topic, partition))

    def move_on(self, count: i64) -> Slot:
        """Stick to the next partition, passing over those that are down or slow (KIP-794)."""
        best = self.slots[(self.sticky.partition + 1) % count]
        step: i64 = 2
        while step <= count and not (best.has_leader and best.backlog == 0):
            slot = self.slots[(self.sticky.partition + step) % count]
            if slot.has_leader and (slot.backlog < best.backlog or not best.has_leader):
                best = slot
            step += 1
        self.sticky = best
        return best


@final
class Accumulator:
    def __init__(
        self,
        owner: Any,
        key_serializer: Any,
        value_serializer: Any,
        partitioner: Any,
        wall_ns: Any,
        batch_size: i64,
        max_request_size: i64,
        buffer_memory: i64,
    ) -> None:
        """A partitioner of None is murmur2, and a clock of None the system's. Neither costs a call."""
        self.used: i64 = 0
        self.routes: dict[str, Route] = {}
        # While some sends wait for room, later ones must queue behind them.
        self.blocked_sends: i64 = 0
        # What `send` does with a record that does not fit an open batch.
        self.overflow: Any = None
        self._owner = owner
        self._key_serializer = key_serializer
        self._value_serializer = value_serializer
        self._partitioner = partitioner
        self._wall_ns = wall_ns
        self._max_request_size = max_request_size
        self._batch_limit: i64 = (
            batch_size if batch_size < max_request_size else max_request_size
        ) - HEADER_BYTES
        self._buffer_memory = buffer_memory
        self._lock = Lock()
        self._new_batches: list[Batch] = []
        self._refusal: Callable[[], Exception] | None = None

    def send(
        self,
        topic: object,
        value: object,
        *,
        key: object = None,
        headers: object = None,
        partition: object = None,
        timestamp_ms: object = None,
        on_delivery: object = None,
    ) -> object:
        """The blocking producer's `send`, with no Python frame in between."""
        offered = self.offer(topic, value, key, headers, partition, timestamp_ms, on_delivery)
        return offered if isinstance(offered, Delivery) else self.overflow(offered)

    def offer(
        self,
        topic: object,
        value: object,
        key: object,
        headers: object,
        partition: object,
        timestamp_ms: object,
        on_delivery: object,
    ) -> Delivery | Unsent:
        if not isinstance(topic, str):
            raise TypeError(f"topic must be a str, not {type(topic).__name__}.")
        if on_delivery is not None and not callable(on_delivery):
            raise TypeError(f"on_delivery must be a function, not {type(on_delivery).__name__}.")
        record = Unsent(
            topic,
            NO_PARTITION if partition is None else whole_number(partition, "partition", MAX_PARTITION),
            serialize(key, self._key_serializer, "key"),
            serialize(value, self._value_serializer, "value"),
            NO_HEADERS if headers is None else encode_headers(headers),
            self._now_ms()
            if timestamp_ms is None
            else whole_number(timestamp_ms, "timestamp_ms", MAX_TIMESTAMP),
            on_delivery,
        )
        route = self.routes.get(topic)
        if route is None or route.count == 0:
            return record
        self._partition(record, route.count)
        if self.blocked_sends or record.partition >= len(route.slots):
            return record
        with self._lock:
            batch = (route.sticky if record.partition == NO_PARTITION else route.slots[record.partition]).open
            if batch is not None and self._make_room(batch, record, self._buffer_memory):
                return self._append(batch, record, Delivery(batch, batch.count, record.timestamp))
        return record

    def extend(self, topic: str, values: list[bytes], start: i64, partition: i64) -> i64:
        """Add bare values to the open batch, with no delivery for any. Returns the first that did not fit."""
        route = self.routes.get(topic)
        if route is None or route.count == 0 or self.blocked_sends or partition >= len(route.slots):
            return start
        if partition == NO_PARTITION and self._partitioner is not None:
            return start
        record = Unsent(topic, partition, None, None, NO_HEADERS, self._now_ms(), None)
        beside_value = record.size - field_size(None)
        with self._lock:
            batch = (route.sticky if partition == NO_PARTITION else route.slots[partition]).open
            while batch is not None and start < len(values):
                record.value = values[start]
                record.size = beside_value + field_size(record.value)
                if not self._make_room(batch, record, self._buffer_memory):
                    break
                batch.append(record)
                start += 1
        return start

    def admit(self, record: Unsent) -> Delivery | None:
        """Put the record in a batch, new if need be. None if the buffer has no room for it."""
        self._check_size(record)
        while True:
            route = self.routes.get(record.topic)
            count = 0 if route is None else route.count
            if count:
                self._partition(record, count)
            with self._lock:
                if self._refusal is not None:
                    raise self._refusal()
                route = self.routes.get(record.topic)
                if route is None:
                    route = self.routes[record.topic] = Route(record.topic)
                if route.count == 0:
                    return self._hold(route.holding, record)
                # Otherwise the metadata has only just come, and the partitioner must run outside the lock.
                if count:
                    batch = self._batch_for(route, record, self._buffer_memory, count)
                    if batch is None:
                        return None
                    return self._append(batch, record, Delivery(batch, batch.count, record.timestamp))

    def set_partitions(self, topic: str, has_leader: list[bool], start: i64) -> None:
        """Take in a topic's metadata. Keyless records begin after partition `start`."""
        route = self.routes[topic]
        count: i64 = len(has_leader)
        with self._lock:
            while len(route.slots) < count:
                number = len(route.slots)
                route.slots.append(route.beyond.pop(number, Slot(topic, number)))
            for number, slot in enumerate(route.slots):
                slot.has_leader = number < count and has_leader[number]
            if route.sticky is route.holding or route.sticky.partition >= count:
                route.sticky = route.slots[start % count]
            if not route.sticky.has_leader:
                route.move_on(count)
            if route.count:
                route.count = count

    def release_held(self, holder: Batch, count: i64) -> list[tuple[Batch, Exception]]:
        """Move held records into their partitions' batches. Each that has no place gets one of its own."""
        route = self.routes[holder.slot.topic]
        self.close(holder)
        failures: list[tuple[Batch, Exception]] = []
        successors: dict[Batch, None] = {}
        holder.callbacks = []
        # Each record is let go of as it is copied, so that they are not all in memory twice.
        holder.held.reverse()
        while holder.held:
            delivery, record = holder.held.pop()
            failure: Exception | None = None
            try:
                self._partition(record, count)
            except Exception as error:  # noqa: BLE001 - the user's partitioner, whose `send` has returned
                failure = error
            with self._lock:
                # The records are in the buffer already, and free more than they take when the holder is done.
                batch = None if failure is not None else self._batch_for(route, record, _UNLIMITED, count)
                if batch is None:
                    batch = Batch(holder.slot, record.timestamp, self._owner)
                    holder.slot.backlog += 1
                if delivery._index in holder.watched:
                    batch.watched.add(batch.count)
                delivery._batch = batch
                delivery._index = batch.count
                self._append(batch, record, delivery)
            if failure is None:
                successors[batch] = None
            else:
                failures.append((batch, failure))
        holder.successors = list(successors)
        return failures

    def publish(self, topic: str, count: i64) -> bool:
        """Let `send` partition this topic's records itself, unless some are still held: they go first."""
        route = self.routes[topic]
        with self._lock:
            if route.holding.backlog == 0:
                route.count = count
        return route.count > 0

    def take_new_batches(self) -> list[Batch]:
        with self._lock:
            batches = self._new_batches
            self._new_batches = []
        return batches

    def close(self, batch: Batch) -> None:
        with self._lock:
            self._close(batch)

    def finish(self, batch: Batch) -> None:
        """Free the memory of a closed batch. From now on nobody is added to its waiters."""
        batch.records = b""
        batch.held = []
        with self._lock:
            self.used -= batch.charged
            batch.charged = 0
            batch.slot.backlog -= 1
            batch.is_done = True

    def watch(self, delivery: Delivery, wake: Callable[[], object]) -> bool:
        """Have `wake` called when the record's present batch is done. False if it is done already."""
        with self._lock:
            batch = delivery._batch
            batch.watched.add(delivery._index)
            if batch.is_done:
                return False
            batch.waiters.append(wake)
        return True

    def unwatch(self, delivery: Delivery, wake: Callable[[], object]) -> None:
        with self._lock:
            batch = delivery._batch
            batch.watched.discard(delivery._index)
            if not batch.is_done and wake in batch.waiters:
                batch.waiters.remove(wake)

    def refuse(self, refusal: Callable[[], Exception] | None) -> None:
        """From now on raise this for every record, or with None accept records again."""
        with self._lock:
            self._refusal = refusal
            if refusal is None:
                return
            # With no batch open every record comes to `admit`, so `offer` has nothing to check.
            for route in self.routes.values():
                for slot in [route.holding, *route.slots, *route.beyond.values()]:
                    if slot.open is not None:
                        self._close(slot.open)

    def _now_ms(self) -> i64:
        if self._wall_ns is None:
            return i64(time() * 1000)
        milliseconds: int = self._wall_ns() // 1_000_000
        return milliseconds

    def _partition(self, record: Unsent, count: i64) -> None:
        if record.is_routed:
            return
        if self._partitioner is not None:
            chosen = self._partitioner(record.topic, record.key, count)
            if chosen is not None:
                record.partition = whole_number(chosen, "The partitioner's result", count - 1)
        elif record.key is not None:
            record.partition = murmur2(record.key) % count
        record.is_routed = True

    def _check_size(self, record: Unsent) -> None:
        size = HEADER_BYTES + RECORD_OVERHEAD + record.size
        if size > self._max_request_size:
            raise MessageTooLarge(
                f"A record for {record.topic!r} needs {size:,} bytes, and max_request_size is "
                f"{self._max_request_size:,}. Raise that, and the topic's max.message.bytes."
            )
        if size + BATCH_BYTES + CALLBACK_BYTES + HELD_RECORD_BYTES > self._buffer_memory:
            raise MessageTooLarge(
                f"A record of {size:,} bytes for {record.topic!r} can never fit a buffer_memory of "
                f"{self._buffer_memory:,}. Raise that."
            )

    def _make_room(self, batch: Batch, record: Unsent, limit: i64) -> bool:
        size = batch.size + RECORD_OVERHEAD + record.size
        if size > self._batch_limit:
            return False
        if size < batch.capacity and record.on_delivery is None:
            return True
        capacity = _capacity_for(size, batch.capacity)
        if not self._charge(batch, capacity - batch.capacity + _callback_bytes(record), limit):
            return False
        batch.capacity = capacity
        return True

    def _charge(self, batch: Batch, size: i64, limit: i64) -> bool:
        if self.used + size > limit:
            return False
        self.used += size
        batch.charged += size
        return True

    def _batch_for(self, route: Route, record: Unsent, limit: i64, count: i64) -> Batch | None:
        """A batch that has been charged for the record."""
        is_keyless = record.partition == NO_PARTITION
        slot = route.sticky if is_keyless else route.slot(record.partition)
        if self._extend_or_close(slot, record, limit):
            return slot.open
        if is_keyless:
            slot = route.move_on(count)
            if self._extend_or_close(slot, record, limit):
                return slot.open

        batch = Batch(slot, record.timestamp, self._owner)
        size = RECORD_OVERHEAD + record.size
        fixed = BATCH_BYTES + _callback_bytes(record)
        if size < self._batch_limit and self._charge(
            batch, fixed + _capacity_for(size, FIRST_CAPACITY), limit
        ):
            batch.capacity = _capacity_for(size, FIRST_CAPACITY)
        elif not self._charge(batch, fixed + size, limit):
            return None
        self._open(batch, record)
        return batch

    def _extend_or_close(self, slot: Slot, record: Unsent, limit: i64) -> bool:
        batch = slot.open
        if batch is None:
            return False
        if self._make_room(batch, record, limit):
            return True
        self._close(batch)
        record.was_crowded = True
        return False

    def _open(self, batch: Batch, record: Unsent) -> None:
        self._new_batches.append(batch)
        batch.slot.backlog += 1
        batch.slot.open = batch
        record.opened_batch = True

    def _append(self, batch: Batch, record: Unsent, delivery: Delivery) -> Delivery:
        batch.append(record)
        if record.on_delivery is not None:
            batch.callbacks.append((delivery, record.on_delivery))
        # It was charged for this record alone.
        if batch.capacity == 0:
            record.was_crowded = True
            self._close(batch)
        return delivery

    def _hold(self, slot: Slot, record: Unsent) -> Delivery | None:
        batch = slot.open
        size = HELD_RECORD_BYTES + record.size + _callback_bytes(record)
        if batch is None:
            batch = Batch(slot, record.timestamp, self._owner)
            size += BATCH_BYTES
        if not self._charge(batch, size, self._buffer_memory):
            return None
        if slot.open is None:
            self._open(batch, record)
        record.was_crowded = batch.charged > self._batch_limit
        delivery = Delivery(batch, len(batch.held), record.timestamp)
        batch.held.append((delivery, record))
        if record.on_delivery is not None:
            batch.callbacks.append((delivery, record.on_delivery))
        return delivery

    def _close(self, batch: Batch) -> None:
        if batch.slot.open is not batch:
            return
        if batch.held:
            batch.count = len(batch.held)
        batch.out.truncate(batch.size)
        records, empty = batch.out.getvalue(), BytesWriter()
        # No call from here on, so that even uncompiled, Ctrl-C cannot leave the batch half closed.
        batch.records = records
        batch.out = empty
        batch.slot.open = None
        if batch.capacity:
            batch.charged -= batch.capacity - batch.size
            self.used -= batch.capacity - batch.size


def _capacity_for(size: i64, capacity: i64) -> i64:
    while capacity <= size:
        capacity = capacity * 2 if capacity else FIRST_CAPACITY
    return capacity


def _callback_bytes(record: Unsent) -> i64:
    return 0 if record.on_delivery is None else CALLBACK_BYTES
