"""`AsyncProducer`: the core on the caller's event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from types import TracebackType
from typing import Self

from klamm.client import arguments
from klamm.client.brokers import Surroundings
from klamm.client.interruption import flush_timeout_after, timeout_after
from klamm.client.producer.batch import Delivery
from klamm.client.producer.core import Core
from klamm.client.producer.face import Face, Headers, K, OnDelivery, Source, V, rewound_late
from klamm.client.producer.outcome import RecordMetadata
from klamm.client.producer.transactions import Transactions
from klamm.client.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from klamm.errors import IllegalState, KlammError


class AsyncProducer(Face[K, V]):
    """`Producer` for asyncio. It belongs to the loop that first uses it, and callbacks run on that loop.

    async with klamm.AsyncProducer("127.0.0.1:9092") as producer:
        metadata = await producer.send_and_wait("orders", b"paid", key="ann")
    """

    # A simulator's subclass has its own.
    _surroundings: Surroundings | None = None
    _is_crowded = False

    async def send(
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
        """Buffer a record, waiting only for room. Await the delivery for the broker's answer.

        Cancelled here, the record was not sent. Cancelling the wait for a delivery does not withdraw it.
        """
        record = self._core.accumulator.offer(
            topic, value, key, headers, partition, timestamp_ms, on_delivery
        )
        if isinstance(record, Delivery):
            return record
        core = self._current()
        # A caller that never has to wait would keep the loop, and so the sender, from running. Yielding
        # comes before the record is taken, so that a cancelled call has sent nothing.
        if self._is_crowded:
            self._is_crowded = False
            return await core.admit_when_there_is_room(record, after_a_turn=True)
        delivery = core.admit(record)
        self._is_crowded = record.was_crowded
        if delivery is None:
            return await core.admit_when_there_is_room(record)
        if record.opened_batch or record.was_crowded:
            core.sender.wake()
        return delivery

    async def send_and_wait(
        self,
        topic: str,
        value: V | None,
        *,
        key: K | None = None,
        headers: Headers | None = None,
        partition: int | None = None,
        timestamp_ms: int | None = None,
    ) -> RecordMetadata:
        """Send a record and wait for the broker. Raises DeliveryFailed."""
        delivery = await self.send(
            topic, value, key=key, headers=headers, partition=partition, timestamp_ms=timestamp_ms
        )
        return await delivery

    async def flush(self, timeout: float | None = None) -> None:
        """Wait for every record sent so far. Raises DeliveryFailed for failures that nobody was told of."""
        await self._current().flush(timeout)

    async def close(self, timeout: float | None = None) -> None:
        """Flush, abort an open transaction, and stop. Records left after `timeout` fail, as in `flush`."""
        await self._close(arguments.seconds_or_none(timeout), can_raise=True)

    async def __aenter__(self) -> Self:
        self._current()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # Failed records are logged rather than raised over an exception that is on its way.
        await self._close(flush_timeout_after(error), can_raise=error is None)

    @contextlib.asynccontextmanager
    async def transaction(self, consumer: Source | None = None) -> AsyncIterator[None]:
        """Commit what the block sends, or abort it if the block raises. See `Producer.transaction`."""
        with self._only_block(consumer):
            if self._source is not None:
                await self.abort_transaction()
                raise rewound_late()
            self._source = consumer
            try:
                await self._current().transact(Transactions.open, None)
                yield
                if consumer is not None:
                    await self.send_offsets_to_transaction(
                        consumer._transaction_offsets(), consumer.group_metadata()
                    )
                await self.commit_transaction()
            except BaseException as error:
                # If this fails too, the state is kept for the next call about a transaction.
                with contextlib.suppress(KlammError):
                    await self.abort_transaction(timeout_after(error))
                raise

    async def init_transactions(self, timeout: float | None = None) -> None:
        """Fence earlier producers with this transactional id, and settle what they left open."""
        await self._current().transact(Transactions.init, timeout)

    def begin_transaction(self) -> None:
        """Records can be sent from now until the commit or abort."""
        self._current().transactions.begin()

    async def send_offsets_to_transaction(
        self,
        offsets: Mapping[TopicPartition, int | OffsetAndMetadata],
        group: GroupMetadata | str,
        *,
        timeout: float | None = None,
    ) -> None:
        """Commit these next offsets to read with the transaction. `group` is `consumer.group_metadata()`."""
        await self._current().send_offsets(offsets, group, timeout)

    async def commit_transaction(self, timeout: float | None = None) -> None:
        """Flush and commit. If a record failed, abort instead, and raise TransactionAborted."""
        with self._committing():
            await self._current().transact(Transactions.commit, timeout)

    async def abort_transaction(self, timeout: float | None = None) -> None:
        """Abort the transaction, if one is open. Its unsent records fail."""
        await self._current().transact(Transactions.abort, timeout)
        self._rewind()

    def _new_core(self) -> Core:
        return Core(self._settings, None, self._surroundings)

    def _current(self) -> Core:
        core = super()._current()
        loop = asyncio.get_running_loop()
        if core.loop is None:
            core.loop = loop
        elif core.loop is not loop:
            raise IllegalState("This AsyncProducer belongs to another event loop. Create one for each loop.")
        return core

    async def _close(self, timeout: float | None, *, can_raise: bool) -> None:
        core = self._retire()
        if core is not None:
            await core.close(timeout, can_raise=can_raise)
