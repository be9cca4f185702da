"""The consumer for asyncio. Fetches and heartbeats are tasks on the caller's loop."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack, cast, overload

from klamm.client.consumer.base import BaseConsumer, K, V
from klamm.client.consumer.deserializers import Deserializer
from klamm.client.consumer.faces import AsyncFace
from klamm.client.consumer.feed import EARLIEST, LATEST
from klamm.client.consumer.iterators import AsyncRecords
from klamm.client.consumer.options import ConsumerOptions
from klamm.client.consumer.record import Record
from klamm.client.consumer.session import Face
from klamm.client.options import Servers
from klamm.client.types import OffsetAndMetadata, OffsetAndTimestamp, TopicPartition


class AsyncConsumer(BaseConsumer[K, V]):
    """`Consumer` for asyncio. Its rebalance callbacks may be coroutine functions.

    Cancelling a call loses no record, and leaves the consumer usable.
    """

    if TYPE_CHECKING:
        # A deserializer's name says nothing to a type checker, so the default of bytes must not apply.
        @overload
        def __init__(
            self,
            bootstrap_servers: Servers,
            *,
            key_deserializer: Callable[[bytes], K] | None = None,
            value_deserializer: Callable[[bytes], V] | None = None,
            **options: Unpack[ConsumerOptions],
        ) -> None: ...
        @overload
        def __init__(
            self: "AsyncConsumer[Any, Any]",
            bootstrap_servers: Servers,
            *,
            key_deserializer: Deserializer[Any] = None,
            value_deserializer: Deserializer[Any] = None,
            **options: Unpack[ConsumerOptions],
        ) -> None: ...
        def __init__(self, bootstrap_servers: Servers, **options: Any) -> None: ...

    def _open_face(self) -> Face:
        return AsyncFace()

    async def __aenter__(self) -> Self:
        self._usable()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self.close(self._end_block(error))

    def __aiter__(self) -> AsyncIterator[Record[K, V]]:
        """Each record as it comes, until `stop` or `close`. Asking for one finishes the one before."""
        return cast(AsyncIterator[Any], AsyncRecords(self._usable().reader, self._session.next))

    async def poll(
        self, *, timeout: float | None = 1.0, max_records: int | None = None
    ) -> list[Record[K, V]]:
        """What is ready, waiting up to `timeout` seconds for the first record. Finishes earlier ones."""
        return await self._session.poll(timeout, max_records)

    async def commit(
        self,
        offsets: Mapping[TopicPartition, int | OffsetAndMetadata] | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        """Store the next offset to read of each partition: by default, that after the records handed out."""
        await self._session.commit(offsets, timeout)

    async def committed(
        self, partitions: Iterable[TopicPartition] | None = None, *, timeout: float | None = None
    ) -> dict[TopicPartition, OffsetAndMetadata | None]:
        """The group's offsets for these partitions, or for those assigned. None where it has none."""
        return await self._session.committed(partitions, timeout)

    async def position(self, topic_partition: TopicPartition, *, timeout: float | None = None) -> int:
        """The next offset that will be read from an assigned partition."""
        return await self._session.position(topic_partition, timeout)

    async def beginning_offsets(
        self, partitions: Iterable[TopicPartition] | None = None, *, timeout: float | None = None
    ) -> dict[TopicPartition, int]:
        """The first offset of these partitions, or of those assigned."""
        return await self._session.log_offsets(partitions, EARLIEST, timeout)

    async def end_offsets(
        self, partitions: Iterable[TopicPartition] | None = None, *, timeout: float | None = None
    ) -> dict[TopicPartition, int]:
        """The offset after the last that this consumer could read now, by its `isolation_level`."""
        return await self._session.log_offsets(partitions, LATEST, timeout)

    async def offsets_for_times(
        self, timestamps: Mapping[TopicPartition, int], *, timeout: float | None = None
    ) -> dict[TopicPartition, OffsetAndTimestamp | None]:
        """The first record at or after a time, in epoch ms, of each partition. None where there is none."""
        return await self._session.offsets_for_times(timestamps, timeout)

    async def partitions_for(self, topic: str, *, timeout: float | None = None) -> list[TopicPartition]:
        """A topic's partitions, or none if it does not exist."""
        return await self._session.partitions_for(topic, timeout)

    async def unsubscribe(self, timeout: float | None = None) -> None:
        """Give up all partitions and leave the group. The consumer stays open."""
        await self._session.unsubscribe(timeout)

    async def close(self, timeout: float | None = None) -> None:
        """Run `on_revoke`, auto-commit what is finished, and leave the group, within `timeout` seconds."""
        await self._session.close(timeout)
