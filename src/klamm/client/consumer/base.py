"""The methods that never wait, and so are the same in `Consumer` and `AsyncConsumer`."""

import os
import re
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Final, Generic, Self, TypeVar, Unpack

from klamm.client import arguments
from klamm.client.brokers import Brokers, Surroundings
from klamm.client.consumer.deserializers import Deserializer, deserializer_for
from klamm.client.consumer.feed import EARLIEST, LATEST
from klamm.client.consumer.options import ConsumerOptions, resolve_options, translate_config
from klamm.client.consumer.session import Face, Session
from klamm.client.consumer.state import RebalanceCallback, Step, Subscription
from klamm.client.interruption import timeout_after
from klamm.client.options import Dialect, Servers, parse_servers
from klamm.client.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from klamm.errors import IllegalState

if TYPE_CHECKING:
    import typing_extensions

    K = typing_extensions.TypeVar("K", default=bytes)
    V = typing_extensions.TypeVar("V", default=bytes)
else:
    K = TypeVar("K")
    V = TypeVar("V")

_sessions: Final[weakref.WeakSet[Session]] = weakref.WeakSet()


def _interrupt_all() -> None:
    """A child must not hand out the records that its parent had fetched."""
    for session in _sessions:
        session.reader.is_interrupted = True


os.register_at_fork(after_in_child=_interrupt_all)


class BaseConsumer(Generic[K, V]):
    # A simulator's subclass hands in its own network and randomness here.
    _surroundings: Surroundings | None = None

    def __init__(
        self,
        bootstrap_servers: Servers,
        *,
        key_deserializer: Deserializer[K] = None,
        value_deserializer: Deserializer[V] = None,
        **options: Unpack[ConsumerOptions],
    ) -> None:
        """Connects on first use. A deserializer is "text", "json", or any function of bytes."""
        keys = deserializer_for("key_deserializer", key_deserializer)
        values = deserializer_for("value_deserializer", value_deserializer)
        resolved = resolve_options(options)
        brokers = Brokers(parse_servers(bootstrap_servers), resolved, self._surroundings)
        self._session = Session(self._open_face(), brokers, resolved, keys, values)
        self._auto_commits: bool = self._session.state.auto_commits
        _sessions.add(self._session)
        self._on_created()

    def _open_face(self) -> Face:
        raise NotImplementedError

    def _on_created(self) -> None:
        pass

    @classmethod
    def from_config(cls, config: Mapping[str, object], dialect: Dialect = "java", **options: Any) -> Self:
        """A consumer from another client's dotted keys. Keyword options win over them."""
        servers, translated = translate_config(config, dialect)
        return cls(servers, **(translated | options))

    def subscribe(
        self,
        topics: Iterable[str] = (),
        *,
        pattern: str | re.Pattern[str] | None = None,
        on_assign: RebalanceCallback | None = None,
        on_revoke: RebalanceCallback | None = None,
        on_lost: RebalanceCallback | None = None,
    ) -> None:
        """Share these topics, or those whose whole name matches `pattern`, with the rest of the group.

        Replaces any earlier subscription. The callbacks run inside `poll`, with the partitions that changed.
        `on_revoke` is the last chance to commit; by `on_lost` it is too late.
        """
        session = self._usable()
        session.group_id("subscribe")
        if isinstance(topics, str):
            raise TypeError(f"Expected a list of topics. Write [{topics!r}].")
        names = frozenset(map(arguments.topic, topics))
        if bool(names) == (pattern is not None):
            raise ValueError("Subscribe either to some topics or to a pattern.")
        if session.state.subscription is None and session.assignment.feeds:
            raise IllegalState(
                "This consumer has partitions from assign. Call assign([]) before subscribing."
            )
        try:
            compiled = None if pattern is None else re.compile(pattern)
        except re.error as error:
            raise ValueError(f"The pattern {pattern!r} is not a regular expression: {error}.") from None
        if compiled is not None and not isinstance(compiled.pattern, str):
            raise TypeError(f"The pattern must be text, not {pattern!r}.")
        callbacks = {Step.ASSIGN: on_assign, Step.REVOKE: on_revoke, Step.LOSE: on_lost}
        if not all(callback is None or callable(callback) for callback in callbacks.values()):
            raise TypeError("on_assign, on_revoke and on_lost must be functions of a list of partitions.")
        session.state.subscription = Subscription(names, compiled, callbacks)
        self._hold()

    def assign(self, partitions: Iterable[TopicPartition]) -> None:
        """Read exactly these partitions, without joining a group. Those it had keep their positions."""
        session = self._usable()
        if session.state.subscription is not None:
            raise IllegalState("This consumer has a subscription. Call unsubscribe before assigning.")
        chosen = arguments.partitions(partitions)
        finished = session.assignment.remove(session.assignment.feeds.keys() - chosen)
        if finished and self._auto_commits:
            session.state.parting.append(finished)
        session.assignment.add(chosen)
        session.changed()

    def assignment(self) -> list[TopicPartition]:
        """The partitions that this consumer has now, in order."""
        return self._usable().or_assigned(None)

    def seek(self, topic_partition: TopicPartition, offset: int | OffsetAndMetadata) -> None:
        """Read this offset next. With a leader epoch, as `committed` gives, a truncated log is noticed."""
        session, entry = self._usable(), arguments.offset(offset)
        session.assignment.seek(arguments.partition(topic_partition), entry.offset, entry.leader_epoch)
        session.changed()

    def seek_to_beginning(self, partitions: Iterable[TopicPartition] | None = None) -> None:
        """Go to the first record of these partitions, or of all. `poll` or `position` looks it up."""
        self._reset(partitions, EARLIEST)

    def seek_to_end(self, partitions: Iterable[TopicPartition] | None = None) -> None:
        """Go past the last record of these partitions, or of all. `poll` or `position` looks it up."""
        self._reset(partitions, LATEST)

    def pause(self, partitions: Iterable[TopicPartition] | None = None) -> None:
        """Hand out nothing of these partitions, or of all, until `resume` or until they are revoked."""
        self._session.assignment.paused.update(self._assigned(partitions))
        self._hold()

    def resume(self, partitions: Iterable[TopicPartition] | None = None) -> None:
        """Undo `pause` for these partitions, or for all."""
        self._session.assignment.paused.difference_update(self._assigned(partitions))
        self._hold()

    def paused(self) -> list[TopicPartition]:
        """The partitions that are paused, in order."""
        return sorted(self._usable().assignment.paused)

    def stop(self) -> None:
        """End the iteration after the current record, or make the present or next `poll` return nothing.

        Safe from a signal handler or another thread. The consumer stays open, and can be read again.
        """
        self._session.stop()

    def group_metadata(self) -> GroupMetadata:
        """This consumer's place in its group, for a producer's `send_offsets_to_transaction`."""
        session = self._usable()
        member = session.background.membership
        return GroupMetadata(session.group_id("group_metadata")) if member is None else member.identity

    def _transaction_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return self._usable().assignment.positions()

    def _note_commit(self) -> None:
        self._session.assignment.note_commit(self._session.assignment.positions())

    def _rewind(self) -> None:
        self._session.rewind()

    def _end_block(self, error: BaseException | None) -> float | None:
        """A `with` block has ended, by this exception or by none. Returns the timeout for closing."""
        if error is None:
            self._session.reader.finish()
        return timeout_after(error)

    def _usable(self) -> Session:
        self._session.face.check()
        return self._session

    def _assigned(self, partitions: Iterable[TopicPartition] | None) -> list[TopicPartition]:
        session = self._usable()
        return [
            session.assignment.require(partition).partition for partition in session.or_assigned(partitions)
        ]

    def _reset(self, partitions: Iterable[TopicPartition] | None, start: int) -> None:
        for partition in self._assigned(partitions):
            self._session.assignment.seek_to_edge(partition, start)
        self._session.changed()

    def _hold(self) -> None:
        session = self._session
        subscription = session.state.subscription
        session.assignment.hold(lambda topic: subscription is None or subscription.covers(topic))
        session.changed()
        # Another task may be waiting in `poll` for the records that this has freed.
        session.face.ring()
