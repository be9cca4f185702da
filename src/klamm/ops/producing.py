"""Sends lines to a topic, each as one record."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from klamm.errors import MessageTooLarge
from klamm.ops.json_records import decode_record, from_field, member_as_key
from klamm.ops.lines import BadLine

if TYPE_CHECKING:
    from klamm import Producer


@dataclass(frozen=True, kw_only=True)
class LineFormat:
    """How a line becomes a record. Of the first four, at most one is set."""

    is_json: bool = False
    key_separator: bytes | None = None
    key_field: str | None = None
    key: bytes | None = None
    headers: tuple[tuple[str, bytes], ...] = ()
    partition: int | None = None
    keeps_partitions: bool = True
    keeps_empty_lines: bool = False
    empty_is_tombstone: bool = False


class LineSender:
    def __init__(self, producer: "Producer[Any, Any]", topic: str, partitions: int, form: LineFormat) -> None:
        # How many lines have been sent or passed over. After an error, the next is to blame.
        self.lines_done = 0
        self._producer = producer
        self._topic = topic
        self._partitions = partitions
        self._form = form
        self._headers = form.headers or None

    def send_all(self, chunks: Iterable[list[bytes]]) -> None:
        """Raises BadLine, also once a record has failed: the input may have no end."""
        send = self._choose_sender()
        for lines in chunks:
            if self._producer._totals.failed:
                raise BadLine("An earlier record has failed.")
            try:
                send(lines)
            except MessageTooLarge as error:
                raise BadLine(f"{error} The producer's settings go in --command-config.") from None

    def _choose_sender(self) -> Callable[[list[bytes]], None]:
        form = self._form
        if form.is_json:
            return partial(self._send_each, self._send_json)
        if form.key_separator is not None:
            return partial(self._send_each, self._send_separated)
        if form.key_field is not None:
            return partial(self._send_each, self._send_object)
        if form.key is not None or form.headers or form.empty_is_tombstone:
            return partial(self._send_each, partial(self._send, form.key))
        return self._send_bare

    def _send_each(self, send: Callable[[bytes], None], lines: list[bytes]) -> None:
        for line in lines:
            if line or self._form.keeps_empty_lines:
                send(line)
            self.lines_done += 1

    def _send_bare(self, lines: list[bytes]) -> None:
        """Values alone go into their batch many at a time."""
        if not self._form.keeps_empty_lines and not all(lines):
            self._send_each(partial(self._send, None), lines)
            return
        before, at = self.lines_done, 0
        while (at := self._producer._extend(self._topic, lines, at, self._form.partition)) < len(lines):
            self.lines_done = before + at
            self._send(None, lines[at])
            at += 1
        self.lines_done = before + at

    def _send(self, key: bytes | str | None, value: bytes) -> None:
        self._producer.send(
            self._topic,
            None if not value and self._form.empty_is_tombstone else value,
            key=key,
            headers=self._headers,
            partition=self._form.partition,
        )

    def _send_separated(self, line: bytes) -> None:
        assert self._form.key_separator is not None
        key, separator, value = line.partition(self._form.key_separator)
        if separator:
            self._send(key or None, value)
        elif line.strip():
            shown = self._form.key_separator.decode(errors="backslashreplace")
            raise BadLine(f"It has no {shown!r} after its key. For a record without a key, begin with one.")

    def _send_object(self, line: bytes) -> None:
        assert self._form.key_field is not None
        if line.strip():
            self._send(member_as_key(line, self._form.key_field), line)

    def _send_json(self, line: bytes) -> None:
        if not line.strip():
            return
        record = decode_record(line)
        partition = self._form.partition
        if partition is None and self._form.keeps_partitions:
            partition = record.partition
        if partition is not None and partition >= self._partitions:
            raise BadLine(
                f"It is for partition {partition}, and the last of {self._topic!r} is "
                f"{self._partitions - 1}. Add partitions, or pass --repartition."
            )
        headers = [(name, from_field(value)) for name, value in record.headers]
        self._producer.send(
            self._topic,
            from_field(record.value),
            key=from_field(record.key),
            headers=[*headers, *self._form.headers] or None,
            partition=partition,
            timestamp_ms=None if record.timestamp == -1 else record.timestamp,
        )
