"""Reads a topic: from given offsets or with a group, and up to given offsets or for ever."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final

from klamm.errors import KlammError, PartialFailure, TimedOut

if TYPE_CHECKING:
    from klamm import Admin, Consumer, Record, TopicPartition
    from klamm.client.admin.records import IsolationLevel

# Also bounds what a compressed batch of small records becomes at a time.
POLL_RECORDS: Final = 2000
# Reaching the end over markers or aborted records does not end a poll, so it must be short.
POLL_TO_END_SECONDS: Final = 0.05
# How often to ask whether the topic has changed under the reader.
LOOK_SECONDS: Final = 5.0


class Reading:
    """A group's position moves past a list of records only when the next is asked for, or reading ends."""

    def __init__(
        self,
        admin: "Admin",
        consumer: "Consumer[Any, Any]",
        topic: str,
        starts: "Mapping[TopicPartition, int]",
    ) -> None:
        self._admin = admin
        self._consumer = consumer
        self._topic = topic
        self._starts = starts
        self._takes_new_partitions = False

    def alone(self, *, takes_new_partitions: bool) -> None:
        self._takes_new_partitions = takes_new_partitions
        self._consumer.assign(self._starts)
        for partition, offset in self._starts.items():
            self._consumer.seek(partition, offset)

    def with_group(self) -> None:
        """The starts count only where the group has no offset."""
        self._consumer.subscribe([self._topic], on_assign=self._start_new)

    def _start_new(self, partitions: "list[TopicPartition]") -> None:
        for partition, committed in self._consumer.committed(partitions).items():
            if committed is None and partition in self._starts:
                self._consumer.seek(partition, self._starts[partition])

    def follow(self, count: int | None) -> "Iterator[list[Record[Any, Any]]]":
        next_look = time.monotonic() + LOOK_SECONDS
        while count != 0:
            if records := self._poll(count, LOOK_SECONDS):
                yield records
                count = count and count - len(records)
            if self._takes_new_partitions and time.monotonic() >= next_look:
                # The consumer rides out an outage, and says so itself.
                with suppress(TimedOut):
                    described = self._admin.describe_topic(self._topic, timeout=1)
                    self._consumer.assign(each.topic_partition for each in described.partitions)
                next_look = time.monotonic() + LOOK_SECONDS

    def until_end(
        self, count: int | None, isolation_level: "IsolationLevel"
    ) -> "Iterator[list[Record[Any, Any]]]":
        """Up to where the partitions end now.

        Positions decide, and not records: the last offsets may be markers, aborted or compacted away.
        """
        ends = self._admin.list_offsets(self._starts, isolation_level=isolation_level)
        next_look = time.monotonic() + LOOK_SECONDS
        self._pause_finished(ends)
        while count != 0 and not self._is_all_paused():
            records = self._poll(count, POLL_TO_END_SECONDS)
            if self._pause_finished(ends):
                records = self._keep_below(ends, records)
            if records:
                yield records
                count = count and count - len(records)
                next_look = time.monotonic() + LOOK_SECONDS
            elif time.monotonic() >= next_look:
                ends = self._look_again(ends, isolation_level)
                if not self._consumer.assignment() and self._others_have_reached(ends):
                    return
                next_look = time.monotonic() + LOOK_SECONDS

    def _look_again(
        self, ends: "Mapping[TopicPartition, int]", isolation_level: "IsolationLevel"
    ) -> "dict[TopicPartition, int]":
        """Raises if the topic or the cluster is gone, and notices a log that has become shorter."""
        try:
            present = self._admin.list_offsets(ends, isolation_level=isolation_level)
        except PartialFailure as failure:
            cause = next(iter(failure.errors.values()))
            raise KlammError(f"Reading stopped before the end of {self._topic!r}. {cause}") from None
        return {partition: min(end, present[partition]) for partition, end in ends.items()}

    def _poll(self, count: int | None, seconds: float) -> "list[Record[Any, Any]]":
        return self._consumer.poll(timeout=seconds, max_records=min(count or POLL_RECORDS, POLL_RECORDS))

    def _pause_finished(self, ends: "Mapping[TopicPartition, int]") -> bool:
        """Returns whether any partition has newly reached its end."""
        consumer = self._consumer
        unpaused = set(consumer.assignment()).difference(consumer.paused())
        finished = [each for each in unpaused if consumer.position(each) >= ends.get(each, 0)]
        if finished:
            consumer.pause(finished)
        return bool(finished)

    def _is_all_paused(self) -> bool:
        """Not so for a member without partitions: it may be about to get some."""
        return 0 < len(self._consumer.assignment()) == len(self._consumer.paused())

    def _others_have_reached(self, ends: "Mapping[TopicPartition, int]") -> bool:
        return all(
            (self._starts[partition] if committed is None else committed.offset) >= ends[partition]
            for partition, committed in self._consumer.committed(ends).items()
        )

    def _keep_below(
        self, ends: "Mapping[TopicPartition, int]", records: "list[Record[Any, Any]]"
    ) -> "list[Record[Any, Any]]":
        """Give back the records that were written since the start, so that they are not committed."""
        kept = []
        first_beyond: dict[TopicPartition, int] = {}
        for record in records:
            if record.offset < ends.get(record.topic_partition, 0):
                kept.append(record)
            else:
                first_beyond.setdefault(record.topic_partition, record.offset)
        for partition, offset in first_beyond.items():
            self._consumer.seek(partition, offset)
        return kept
