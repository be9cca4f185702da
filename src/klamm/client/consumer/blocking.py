"""The consumer for code that blocks. Fetches and heartbeats run on a thread of its own."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Final, Self, Unpack, cast, overload

from klamm import exiting
from klamm.client.consumer.base import BaseConsumer, K, V
from klamm.client.consumer.deserializers import Deserializer
from klamm.client.consumer.faces import BlockingFace, complete
from klamm.client.consumer.feed import EARLIEST, LATEST
from klamm.client.consumer.iterators import Records
from klamm.client.consumer.options import ConsumerOptions
from klamm.client.consumer.record import Record
from klamm.client.consumer.session import Face, Session
from klamm.client.options import Servers
from klamm.client.types import OffsetAndMetadata, OffsetAndTimestamp, TopicPartition

_ABANDONED_SECONDS: Final = 5.0


def _close_abandoned(session: Session) -> None:
    complete(session.close(_ABANDONED_SECONDS, calls_back=False))


def _close_at_exit() -> None:
    for session in list(_sessions):
        _close_abandoned(session)


_sessions: Final[weakref.WeakSet[Session]] = weakref.WeakSet()
exiting.clients.append(_close_at_exit)


class Consumer(BaseConsumer[K, V]):
    """Reads records, by iteration or by `poll`, alone or as a member of a group.

    One thread uses it at a time. Only `stop` and `close` may be called from another.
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
            self: "Consumer[Any, Any]",
            bootstrap_servers: Servers,
            *,
            key_deserializer: Deserializer[Any] = None,
            value_deserializer: Deserializer[Any] = None,
            **options: Unpack[ConsumerOptions],
        ) -> None: ...
        def __init__(self, bootstrap_servers: Servers, **options: Any) -> None: ...

    def _open_face(self) -> Face:
        return BlockingFace()

    def _on_created(self) -> None:
        # Or a consumer that nobody closed would keep its partitions.
        weakref.finalize(self, _close_abandoned, self._session).atexit = False
        _sessions.add(self._session)

    def __enter__(self) -> Self:
        self._usable()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close(self._end_block(error))

    def __iter__(self) -> Iterator[Record[K, V]]:
        """Each record as it comes, until `stop` or `close`. Asking for one finishes the one before."""
        return cast(Iterator[Any], Records(self._usable().reader, self._next))

    def _next(self) -> Record[Any, Any] | None:
        return complete(self._session.next())

    def poll(self, *, timeout: float | None = 1.0, max_records: int | None = None) -> list[Record[K, V]]:
        """What is ready, waiting up to `timeout` seconds for the first record. Finishes earlier ones."""
        return complete(self._session.poll(timeout, max_records))

    def commit(
        self,
        offsets: Mapping[TopicPartition, int | OffsetAndMetadata] | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        """Store the next offset to read of each partition: by default, that after the records handed out."""
        complete(self._session.commit(offsets, timeout))

    def committed(
        self, partitions: Iterable[TopicPartition] | None = None, *, timeout: float | None = None
    ) -> dict[TopicPartition, OffsetAndMetadata | None]:
        """The group's offsets for these partitions, or for those assigned. None where it has none."""
        return complete(self._session.committed(partitions, timeout))

    def position(self, topic_partition: TopicPartition, *, timeout: float | None = None) -> int:
        """The next offset that will be read from an assigned partition."""
        return complete(self._session.position(topic_partition, timeout))

    def beginning_offsets(
        self, partitions: Iterable[TopicPartition] | None = None, *, timeout: float | None = None
    ) -> dict[TopicPartition, int]:
        """The first offset of these partitions, or of those assigned."""
        return complete(self._session.log_offsets(partitions, EARLIEST, timeout))

    def end_offsets(
        self, partitions: Iterable[TopicPartition] | None = None, *, timeout: float | None = None
    ) -> dict[TopicPartition, int]:
        """The offset after the last that this consumer could read now, by its `isolation_level`."""
        return complete(self._session.log_offsets(partitions, LATEST, timeout))

    def offsets_for_times(
        self, timestamps: Mapping[TopicPartition, int], *, timeout: float | None = None
    ) -> dict[TopicPartition, OffsetAndTimestamp | None]:
        """The first record at or after a time, in epoch ms, of each partition. None where there is none."""
        return complete(self._session.offsets_for_times(timestamps, timeout))

    def partitions_for(self, topic: str, *, timeout: float | None = None) -> list[TopicPartition]:
        """A topic's partitions, or none if it does not exist."""
        return complete(self._session.partitions_for(topic, timeout))

    def unsubscribe(self, timeout: float | None = None) -> None:
        """Give up all partitions and leave the group. The consumer stays open."""
        complete(self._session.unsubscribe(timeout))

    def close(self, timeout: float | None = None) -> None:
        """Run `on_revoke`, auto-commit what is finished, and leave the group, within `timeout` seconds."""
        complete(self._session.close(timeout))
