"""`Producer`: the core on a background thread."""

import contextlib
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from functools import partial
from types import TracebackType
from typing import Any, Final, Self

from klamm.client import arguments
from klamm.client.interruption import flush_timeout_after, timeout_after
from klamm.client.io_thread import IoThread
from klamm.client.producer.batch import NO_PARTITION, Delivery, Unsent
from klamm.client.producer.core import Core
from klamm.client.producer.face import Face, Headers, K, OnDelivery, Source, V, rewound_late
from klamm.client.producer.transactions import Transactions
from klamm.client.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from klamm.errors import KlammError

# A thread that wants the GIL waits 5 ms for it after each system call, so beside a busy caller the I/O thread
# would manage some 60 requests a second. So a caller that fills batches stands aside for it: at most this
# often, for as many rounds of the loop as it takes from an answer to the next request, and at most this long.
SECONDS_BETWEEN_TURNS: Final = 0.001
ROUNDS_PER_TURN: Final = 5
LONGEST_TURN_SECONDS: Final = 0.005


class Producer(Face[K, V]):
    """Sends records in the background, in batches. Safe to share between threads.

    with klamm.Producer("127.0.0.1:9092") as producer:
        producer.send("orders", b"paid", key="ann")
    """

    def send(
        self,
        topic: str,
        value: V | None,
        *,
        key: K | None = None,
        headers: Headers | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
        on_delivery: OnDelivery | None = None,
    ) -> Delivery:
        """Buffer a record. Blocks only while the buffer is full, and then raises BufferFull in the end.

        A value of None is a tombstone. `on_delivery(error, metadata)` is called once, on the I/O thread, with
        one of the two None. A failure that neither it nor `Delivery.result` reports is raised by the next
        `flush` or `close`.
        """
        offered = self._core.accumulator.offer(
            topic, value, key, headers, partition, timestamp_ms, on_delivery
        )
        return offered if isinstance(offered, Delivery) else self._admit(offered)

    def flush(self, timeout: float | None = None) -> None:
        """Wait for every record sent so far. Raises DeliveryFailed for failures that nobody was told of."""
        core = self._current()
        _io(core).run(core.flush(timeout))

    def close(self, timeout: float | None = None) -> None:
        """Flush, abort an open transaction, and stop. Records left after `timeout` fail, as in `flush`."""
        self._close(arguments.seconds_or_none(timeout), can_raise=True)

    def __enter__(self) -> Self:
        self._current()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # Failed records are logged rather than raised over an exception that is on its way.
        self._close(flush_timeout_after(error), can_raise=error is None)

    @contextlib.contextmanager
    def transaction(self, consumer: Source | None = None) -> Iterator[None]:
        """Commit what the block sends, or abort it if the block raises.

        The positions of `consumer` are committed with it, and after an abort the consumer is rewound.
        TransactionAborted means try again; CommitUnknown, call `commit_transaction`; ProducerFenced, close.
        """
        with self._only_block(consumer):
            if self._source is not None:
                self.abort_transaction()
                raise rewound_late()
            self._source = consumer
            try:
                self._transact(Transactions.open, None)
                yield
                if consumer is not None:
                    self.send_offsets_to_transaction(
                        consumer._transaction_offsets(), consumer.group_metadata()
                    )
                self.commit_transaction()
            except BaseException as error:
                # If this fails too, the state is kept for the next call about a transaction.
                with contextlib.suppress(KlammError):
                    self.abort_transaction(timeout_after(error))
                raise

    def init_transactions(self, timeout: float | None = None) -> None:
        """Fence earlier producers with this transactional id, and settle what they left open.

        Here and below, the default timeout is `max_block_ms`, and a call that timed out can be repeated.
        """
        self._transact(Transactions.init, timeout)

    def begin_transaction(self) -> None:
        """Records can be sent from now until the commit or abort."""
        core = self._current()
        _io(core).call(core.transactions.begin)

    def send_offsets_to_transaction(
        self,
        offsets: Mapping[TopicPartition, int | OffsetAndMetadata],
        group: GroupMetadata | str,
        *,
        timeout: float | None = None,
    ) -> None:
        """Commit these next offsets to read with the transaction. `group` is `consumer.group_metadata()`."""
        core = self._current()
        _io(core).run(core.send_offsets(offsets, group, timeout))

    def commit_transaction(self, timeout: float | None = None) -> None:
        """Flush and commit. If a record failed, abort instead, and raise TransactionAborted."""
        with self._committing():
            self._transact(Transactions.commit, timeout)

    def abort_transaction(self, timeout: float | None = None) -> None:
        """Abort the transaction, if one is open. Its unsent records fail."""
        self._transact(Transactions.abort, timeout)
        self._rewind()

    def _extend(self, topic: str, values: list[bytes], start: int, partition: int | None) -> int:
        """Send values from `start` on, as far as they fit an open batch. The next must go through `send`."""
        number = NO_PARTITION if partition is None else partition
        return self._core.accumulator.extend(topic, values, start, number)

    def _ask_for_topic(self, name: str, timeout: float) -> None:
        core = self._current()
        _io(core).run(core.ask_for_topic(name, timeout))

    def _transact(
        self, step: Callable[[Transactions, float | None], Coroutine[Any, Any, None]], timeout: float | None
    ) -> None:
        core = self._current()
        _io(core).run(core.transact(step, timeout))

    def _new_core(self) -> Core:
        core = Core(self._settings, IoThread("Producer"))
        core.accumulator.overflow = self._admit
        self._next_turn = 0.0
        return core

    def _start(self) -> Core:
        core = super()._start()
        # The method above is the same call through a Python frame, which would double its cost. It stays in
        # use if a subclass or a test has replaced it.
        if type(self).send is _SEND:
            vars(self)["send"] = core.accumulator.send
        return core

    def _admit(self, record: Unsent) -> Delivery:
        """The way of a record that does not fit an open batch."""
        core = self._current()
        io = _io(core)
        try:
            delivery = core.admit(record)
            if record.was_crowded and time.monotonic() >= self._next_turn and not io.is_current:
                self._stand_aside(core, io)
            elif record.opened_batch or record.was_crowded:
                io.call_soon(core.sender.wake)
        except KeyboardInterrupt:
            # The record may be in a batch that the sender has not heard of.
            io.call_soon(core.sender.wake)
            raise
        if delivery is not None:
            return delivery
        if io.is_current:
            raise core.buffer_full("at once, and a callback cannot wait")
        return io.run(core.admit_when_there_is_room(record))

    def _stand_aside(self, core: Core, io: IoThread) -> None:
        over = threading.Lock()
        over.acquire()

        def go_round(rounds: int) -> None:
            if rounds == ROUNDS_PER_TURN:
                core.sender.wake()
            io.loop.call_soon(partial(go_round, rounds - 1) if rounds else over.release)

        io.call_soon(partial(go_round, ROUNDS_PER_TURN))
        over.acquire(timeout=LONGEST_TURN_SECONDS)
        self._next_turn = time.monotonic() + SECONDS_BETWEEN_TURNS

    def _close(self, timeout: float | None, *, can_raise: bool) -> None:
        core = self._retire()
        if core is not None:
            io = _io(core)
            io.close(partial(core.close, timeout, can_raise=can_raise and not io.is_current), timeout)


_SEND: Final = Producer.send


def _io(core: Core) -> IoThread:
    assert core.io is not None
    return core.io
