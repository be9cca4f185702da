"""All of a producer that does not depend on whether its caller blocks or awaits."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from klamm.client import arguments
from klamm.client.brokers import Brokers, Surroundings
from klamm.client.io_thread import IoThread
from klamm.client.options import Servers, parse_servers
from klamm.client.producer.accumulator import Accumulator
from klamm.client.producer.batch import Delivery, Unsent
from klamm.client.producer.options import ProducerOptions, resolve_options
from klamm.client.producer.outcome import RecordMetadata
from klamm.client.producer.partitioners import partitioner_for
from klamm.client.producer.sender import Sender
from klamm.client.producer.serializers import Serializer, serializer_for
from klamm.client.producer.session import IdempotentSession
from klamm.client.producer.transactions import State, Transactions
from klamm.client.retry import deadline_in
from klamm.client.security import security_for
from klamm.client.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from klamm.errors import BufferFull, ClientClosed, IllegalState, KlammError, TimedOut
from klamm.net.address import Address
from klamm.net.dial import Security

logger = logging.getLogger("klamm.producer")


class Settings(NamedTuple):
    """A producer's arguments, checked."""

    bootstrap: list[Address]
    key_serializer: Callable[[Any], object] | None
    value_serializer: Callable[[Any], object] | None
    options: ProducerOptions
    security: Security

    @classmethod
    def check(
        cls, servers: Servers, keys: Serializer[Any], values: Serializer[Any], options: Mapping[str, Any]
    ) -> "Settings":
        resolved = resolve_options(options)
        return cls(
            parse_servers(servers),
            serializer_for("key_serializer", keys),
            serializer_for("value_serializer", values),
            resolved,
            security_for(resolved),
        )


class Core:
    """Its coroutines run on one loop: that of `io` for a blocking producer, else the caller's."""

    def __init__(
        self, settings: Settings, io: IoThread | None, surroundings: Surroundings | None = None
    ) -> None:
        options = self.options = settings.options
        self.io = io
        self.loop = None if io is None else io.loop
        self.is_closed = False
        self._brokers = Brokers(settings.bootstrap, options, surroundings, settings.security)
        self.accumulator = Accumulator(
            self,
            settings.key_serializer,
            settings.value_serializer,
            partitioner_for(options["partitioner"]),
            None if surroundings is None else surroundings.wall_ns,
            options["batch_size"],
            options["max_request_size"],
            options["buffer_memory"],
        )
        self.sender = Sender(self._brokers, self.accumulator, options)
        self._transactions: Transactions | None = None
        if options["transactional_id"] is not None:
            self._transactions = Transactions(self._brokers, self.sender, self.accumulator, options)
            self.sender.session = self._transactions
        elif options["enable_idempotence"]:
            self.sender.session = IdempotentSession(self._brokers, self.sender)
        # Sends that wait for room get it in the order in which they came.
        self._queue_for_room = asyncio.Lock()

    @property
    def transactions(self) -> Transactions:
        if self._transactions is None:
            raise IllegalState("Transactions need a producer with a transactional_id.")
        if self.is_closed:
            raise ClientClosed("The producer is closed.")
        return self._transactions

    @property
    def has_failed(self) -> bool:
        return self._transactions is not None and self._transactions.state is State.FAILED

    async def transact(
        self, step: Callable[[Transactions, float | None], Awaitable[None]], timeout: float | None
    ) -> None:
        await step(self.transactions, self._deadline(timeout))

    def _deadline(self, timeout: float | None) -> float | None:
        return deadline_in(
            self.options["max_block_ms"] / 1000 if timeout is None else arguments.seconds(timeout)
        )

    def admit(self, record: Unsent) -> Delivery | None:
        """From any thread. None if the record must wait for room. If it opened a batch, wake the sender."""
        if record.topic not in self.accumulator.routes:
            arguments.topic(record.topic)
        return None if self.accumulator.blocked_sends else self.accumulator.admit(record)

    async def admit_when_there_is_room(self, record: Unsent, *, after_a_turn: bool = False) -> Delivery:
        arguments.topic(record.topic)
        self.accumulator.blocked_sends += 1
        limit = asyncio.timeout(None)
        deadline = deadline_in(self.options["max_block_ms"] / 1000)
        try:
            # Whoever is ahead in the queue has an earlier deadline.
            async with self._queue_for_room, limit:
                if after_a_turn:
                    await asyncio.sleep(0)
                while (delivery := self.accumulator.admit(record)) is None:
                    if limit.when() is None:
                        limit.reschedule(deadline)
                    await self.sender.hurry()
        except TimeoutError:
            raise self.buffer_full(f"within max_block_ms ({self.options['max_block_ms']:,})") from None
        finally:
            self.accumulator.blocked_sends -= 1
        self.sender.wake()
        return delivery

    async def ask_for_topic(self, name: str, timeout: float) -> None:
        """Ask as for a first record, so that a broker which creates topics for producers creates it."""
        ask = partial(self._brokers.refresh, [name], create=self.options["allow_auto_create_topics"])
        await self._brokers.retry(ask, what=f"describing {name!r}", deadline=deadline_in(timeout))

    def buffer_full(self, when: str) -> BufferFull:
        return BufferFull(
            f"buffer_memory ({self.options['buffer_memory']:,} bytes) had no room for the record {when}."
            + (self._trouble() or " Records are sent faster than the brokers take them.")
        )

    def wait_blocking(self, delivery: Delivery, timeout: float | None) -> None:
        if self.io is None:
            raise IllegalState("The record is not yet acknowledged. Await an AsyncProducer's delivery.")
        if self.io.is_forked:
            self.io.check()
        if self.io.is_current:
            raise IllegalState("A callback cannot wait for a delivery: its thread is the one that delivers.")
        deadline = None if timeout is None else time.monotonic() + arguments.seconds(timeout)
        while not delivery.done():
            done = threading.Lock()
            done.acquire()
            try:
                if self.accumulator.watch(delivery, done.release):
                    left = -1 if deadline is None else max(deadline - time.monotonic(), 0)
                    if not done.acquire(timeout=left):
                        raise TimedOut(
                            f"The record was not acknowledged in {timeout:g} s, and is still being sent."
                            + self._trouble()
                        )
            except BaseException:
                self.accumulator.unwatch(delivery, done.release)
                raise

    async def wait(self, delivery: Delivery) -> RecordMetadata:
        loop = asyncio.get_running_loop()
        while not delivery.done():
            done = asyncio.Event()
            wake = done.set if loop is self.loop else partial(_set_from_another_thread, loop, done)
            try:
                if self.accumulator.watch(delivery, wake):
                    await done.wait()
            except asyncio.CancelledError:
                self.accumulator.unwatch(delivery, wake)
                raise
        return delivery.result()

    async def flush(self, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(arguments.seconds_or_none(timeout)):
                await self.sender.drain()
        except TimeoutError:
            raise TimedOut(
                f"Not every record was acknowledged in {timeout:g} s. They are still being sent."
                + self._trouble()
            ) from None
        self._raise_unheard_failures()
        # `close` may have given up on the records, and taken the failures to report.
        if self.sender.stopped is not None:
            raise type(self.sender.stopped)(*self.sender.stopped.args)

    async def send_offsets(
        self,
        offsets: Mapping[TopicPartition, int | OffsetAndMetadata],
        group: GroupMetadata | str,
        timeout: float | None,
    ) -> None:
        positions = arguments.offsets(offsets)
        member = GroupMetadata(group) if isinstance(group, str) else group
        if not isinstance(member, GroupMetadata):
            raise TypeError(f"group must be consumer.group_metadata() or a group's id, not {group!r}.")
        await self.transactions.send_offsets(positions, member, self._deadline(timeout))

    async def close(self, timeout: float | None, *, can_raise: bool = True) -> None:
        """Finish what can be finished in time, and fail the rest. If nobody is there to catch, log that."""
        if self.is_closed:
            return
        self.is_closed = True
        is_heard = False
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._finish_work()
            is_heard = can_raise
        finally:
            self.sender.stop(ClientClosed("The producer is closed." + self._trouble()))
            unheard = self.sender.reports.take_unheard() if self._transactions is None else None
            if unheard is not None and not is_heard:
                logger.error("A producer closed with records undelivered. %s", unheard)
            await self._brokers.close()
            await self.sender.wait_stopped()
        if unheard is not None and is_heard:
            raise unheard

    async def _finish_work(self) -> None:
        if self._transactions is None:
            self.accumulator.refuse(partial(ClientClosed, "The producer is closed."))
            # Wakes the sends that wait for room.
            self.sender.progress.set()
            await self.sender.drain()
        elif self._transactions.state in (State.OPEN, State.FLUSHING, State.ABORTING):
            if self._transactions.state is State.OPEN:
                logger.warning("A producer is closing with a transaction open, which it aborts.")
            # Failing that, the coordinator aborts it after transaction_timeout_ms.
            with contextlib.suppress(KlammError):
                await self._transactions.abort(deadline_in(self.options["request_timeout_ms"] / 1000))

    def _raise_unheard_failures(self) -> None:
        unheard = self.sender.reports.take_unheard()
        # A transaction fails as a whole, and says so by itself.
        if self._transactions is not None:
            self._transactions.raise_if_doomed()
        elif unheard is not None:
            raise unheard

    def _trouble(self) -> str:
        return f" {self.sender.trouble}" if self.sender.trouble else ""


def _set_from_another_thread(loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
    # The waiter's loop may have closed.
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(event.set)
