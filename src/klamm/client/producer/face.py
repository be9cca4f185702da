"""What the blocking and the async producer have in common."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeAlias, TypeVar, Unpack

from klamm.client.options import Dialect, Servers
from klamm.client.producer import lifetime
from klamm.client.producer.core import Core, Settings
from klamm.client.producer.options import ProducerOptions, translate_config
from klamm.client.producer.outcome import RecordMetadata
from klamm.client.producer.reports import Totals
from klamm.client.producer.serializers import Serializer
from klamm.client.producer.transactions import State
from klamm.client.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from klamm.errors import (
    ClientClosed,
    ConfigError,
    DeliveryFailed,
    IllegalState,
    TransactionAborted,
    UsedAfterFork,
)

if TYPE_CHECKING:
    import typing_extensions

    # With a default, `Producer(servers)` needs no annotation. Python has that from 3.13.
    K = typing_extensions.TypeVar("K", default=Any)
    V = typing_extensions.TypeVar("V", default=Any)
else:
    K = TypeVar("K")
    V = TypeVar("V")

Headers: TypeAlias = Iterable[tuple[str, bytes | str | None]] | Mapping[str, bytes | str | None]
OnDelivery: TypeAlias = Callable[[DeliveryFailed | None, RecordMetadata | None], object]


class Source(Protocol):
    """A consumer, as a transaction sees it."""

    @property
    def _auto_commits(self) -> bool: ...
    def group_metadata(self) -> GroupMetadata: ...
    def _transaction_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]: ...
    def _note_commit(self) -> None: ...
    def _rewind(self) -> None: ...


class Face(Generic[K, V]):
    def __init__(
        self,
        bootstrap_servers: Servers,
        *,
        key_serializer: Serializer[K] = None,
        value_serializer: Serializer[V] = None,
        **options: Unpack[ProducerOptions],
    ) -> None:
        """Options are Kafka's, with underscores. A wrong one raises ConfigError. Nothing connects yet."""
        self._settings = Settings.check(bootstrap_servers, key_serializer, value_serializer, options)
        # The consumer whose records the present transaction took, until it has committed or been rewound.
        self._source: Source | None = None
        self._in_block = threading.Lock()
        self._is_closed = False
        # By process id. Threads that race to make a child's core agree through `setdefault`.
        self._cores: dict[int, Core] = {}
        self._start()

    @classmethod
    def from_config(cls, config: Mapping[str, object], dialect: Dialect = "java", **options: Any) -> Self:
        """Build from another client's dotted keys, keeping that client's partitioner. `options` win."""
        servers, translated = translate_config(config, dialect)
        return cls(servers, **(translated | options))

    @property
    def buffered_bytes(self) -> int:
        """How much of `buffer_memory` is in use."""
        core = self._cores.get(os.getpid())
        return 0 if core is None else core.accumulator.used

    @property
    def _totals(self) -> Totals:
        return self._core.sender.reports.totals

    def _new_core(self) -> Core:
        raise NotImplementedError

    def _start(self) -> Core:
        candidate = self._new_core()
        core = self._core = self._cores.setdefault(os.getpid(), candidate)
        if core is candidate:
            lifetime.remember(core)
        elif candidate.io is not None:
            candidate.io.close(lambda: candidate.close(0), 0)
        return core

    def _current(self) -> Core:
        """This process's core. A forked child gets a new one, with nothing of the parent's."""
        if self._is_closed:
            raise ClientClosed("The producer is closed.")
        core = self._cores.get(os.getpid())
        if core is not None:
            return core
        if self._settings.options["transactional_id"] is not None:
            raise UsedAfterFork(
                "This transactional producer was created before a fork, and two processes cannot share a "
                "transactional id. Create one in the child, with an id of its own."
            )
        return self._start()

    def _retire(self) -> Core | None:
        """Mark the producer closed, and return the core that is this process's to close."""
        self._is_closed = True
        # There will be no next transaction to do it. A block that is under way does it as it ends.
        if not self._in_block.locked():
            self._rewind()
        core = self._cores.get(os.getpid())
        if core is not None:
            lifetime.forget(core)
        return core

    @contextlib.contextmanager
    def _only_block(self, consumer: Source | None) -> Iterator[None]:
        """Around a `transaction` block. A second must not get so far that its failure aborts the first."""
        if consumer is not None:
            if consumer._auto_commits:
                raise ConfigError(
                    "This consumer commits its offsets by itself, even if the transaction aborts. Create it "
                    "with enable_auto_commit=False."
                )
            # Raises if it has no group.
            consumer.group_metadata()
        with self._rewinding_for_a_successor(consumer):
            self._current().transactions.check_can_open()
            if not self._in_block.acquire(blocking=False):
                raise IllegalState(State.OPEN.value)
            try:
                yield
            except TransactionAborted:
                # The abort may have found the producer fenced, and then it is no use trying again.
                self._core.transactions.raise_if_failed()
                raise
            finally:
                self._in_block.release()

    @contextlib.contextmanager
    def _rewinding_for_a_successor(self, consumer: Source | None) -> Iterator[None]:
        """A producer that has ended cannot abort, but its consumer may go on with another."""
        try:
            yield
        except BaseException:
            if consumer is not None and (self._is_closed or self._core.has_failed):
                consumer._rewind()
                self._source = None
            raise

    @contextlib.contextmanager
    def _committing(self) -> Iterator[None]:
        try:
            with self._rewinding_for_a_successor(self._source):
                yield
        except TransactionAborted:
            self._rewind()
            raise
        if self._source is not None:
            self._source._note_commit()
            self._source = None

    def _rewind(self) -> None:
        if self._source is not None:
            self._source._rewind()
            self._source = None


def rewound_late() -> TransactionAborted:
    return TransactionAborted(
        "The previous transaction has only now been aborted, and its consumer rewound. Drop the records that "
        "were polled meanwhile, and poll again."
    )
