"""The two JSON files of kafka-reassign-partitions.sh: the topics to move, and the reassignment."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Final, Literal, NoReturn, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from klamm.client.types import TopicPartition
from klamm.errors import ConfigError
from klamm.ops.moves.layout import Layout
from klamm.ops.moves.planning import Assignment, Replicas

T = TypeVar("T")

# Room for half a million partitions. It stops a wrong file, such as a log segment, from filling the memory.
MAX_FILE_BYTES: Final = 64 * 2**20
ANY_DIRECTORY: Final = "any"

_Id = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class _TopicsDocument(Struct):
    topics: list[Raw]
    version: Literal[1] = 1


class _TopicEntry(Struct):
    topic: str


class _PlanDocument(Struct):
    partitions: list[Raw]
    version: Literal[1] = 1


class _PlanEntry(Struct):
    topic: str
    partition: _Id
    replicas: list[_Id]
    log_dirs: list[str] | None = None


class _JsonFile:
    def __init__(self, file: str) -> None:
        self._file = file
        try:
            with Path(file).open("rb") as stream:
                data = stream.read(MAX_FILE_BYTES + 1)
            if len(data) > MAX_FILE_BYTES:
                raise ConfigError(f"{file} is larger than {MAX_FILE_BYTES:,} bytes. Split it.")
            self._text = data.decode(json.detect_encoding(data))
            # Of the two parsers, this is the one that says on which line the syntax is wrong.
            json.loads(self._text)
        except OSError as error:
            raise ConfigError(f"Cannot read {file!r}: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            self.refuse(error.object.count(b"\n", 0, error.start) + 1, "This is not UTF-8. Save it as that.")
        except json.JSONDecodeError as error:
            self.refuse(error.lineno, f"This is not JSON, at column {error.colno}: {error.msg}.")
        except (ValueError, RecursionError):
            self.refuse(1, "A number is too long, or the nesting too deep.")

    def refuse(self, line: int, reason: str) -> NoReturn:
        raise ConfigError(f"{self._file}, line {line}: {reason}") from None

    def _document(self, kind: type[T], example: str) -> T:
        return self._decode(self._text, kind, 1, example)

    def _entries(self, entries: list[Raw], kind: type[T], example: str) -> Iterator[tuple[int, T]]:
        """Each with the line on which it begins."""
        if not entries:
            self.refuse(1, f"The list is empty. Add entries like {example}.")
        line, counted, searched = 1, 0, self._text.index("[")
        for entry in entries:
            text = bytes(entry).decode()
            at = self._text.index(text, searched)
            line += self._text.count("\n", counted, at)
            counted, searched = at, at + len(text)
            yield line, self._decode(text, kind, line, example)

    def _decode(self, text: str, kind: type[T], line: int, example: str) -> T:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError as error:
            # The first parser lets NaN and half a surrogate pair through.
            if at := re.search(r"\(byte (\d+)\)$", str(error)):
                line += text.encode().count(b"\n", 0, int(at[1]))
            self.refuse(line, f"{error}. It should look like {example}.")


class TopicsFile(_JsonFile):
    def __init__(self, file: str) -> None:
        super().__init__(file)
        self._lines: dict[str, int] = {}
        document = self._document(_TopicsDocument, '{"version": 1, "topics": [...]}')
        for line, entry in self._entries(document.topics, _TopicEntry, '{"topic": "orders"}'):
            if entry.topic in self._lines:
                self.refuse(line, f"Topic {entry.topic!r} is on line {self._lines[entry.topic]} already.")
            self._lines[entry.topic] = line
        self.topics = list(self._lines)

    def check_topics(self, layout: Layout) -> None:
        existing = layout.topics
        for topic, line in self._lines.items():
            if topic not in existing:
                self.refuse(line, f"There is no topic {topic!r}.")


class PlanFile(_JsonFile):
    def __init__(self, file: str) -> None:
        super().__init__(file)
        self.assignment: dict[TopicPartition, Replicas] = {}
        self._lines: dict[TopicPartition, int] = {}
        document = self._document(_PlanDocument, '{"version": 1, "partitions": [...]}')
        example = '{"topic": "orders", "partition": 0, "replicas": [1, 2]}'
        for line, entry in self._entries(document.partitions, _PlanEntry, example):
            partition, replicas = TopicPartition(entry.topic, entry.partition), entry.replicas
            if partition in self._lines:
                self.refuse(line, f"{partition} is on line {self._lines[partition]} already.")
            if not replicas or len(set(replicas)) < len(replicas):
                self.refuse(line, f"The replicas {replicas} must be one or more different brokers.")
            if entry.log_dirs not in (None, [ANY_DIRECTORY] * len(replicas)):
                self.refuse(
                    line,
                    f'log_dirs must be left out, or say "{ANY_DIRECTORY}" once for each replica. '
                    "To choose among a Kafka broker's directories, use kafka-reassign-partitions.sh.",
                )
            self.assignment[partition], self._lines[partition] = tuple(replicas), line

    def check_partitions(self, layout: Layout) -> None:
        for partition, line in self._lines.items():
            if partition not in layout.partitions:
                if partition.topic not in layout.topics:
                    self.refuse(line, f"There is no topic {partition.topic!r}.")
                self.refuse(line, f"Topic {partition.topic!r} has no partition {partition.partition}.")

    def check_replicas(self, layout: Layout, usable: Collection[int], *, may_resize: bool) -> None:
        """A broker would take the good entries of a request and refuse the rest, so all are checked first."""
        known, up = layout.nodes, layout.up
        for partition, replicas in self.assignment.items():
            line, before = self._lines[partition], layout.target(partition)
            if len(replicas) != len(before) and not may_resize:
                self.refuse(
                    line, f"This changes the number of replicas from {len(before)} to {len(replicas)}."
                )
            for node in replicas if replicas != before else ():
                if node not in known:
                    self.refuse(line, f"There is no broker {node}. The cluster has {known}.")
                if node not in up and node not in layout.partitions[partition].replicas:
                    self.refuse(line, f"Broker {node} is down, so it cannot copy {partition}.")
                # Kafka refuses it even for a replica that it has already.
                if node in up and node not in usable:
                    self.refuse(line, f"Broker {node} is drained. Run `klamm cluster undrain {node}` first.")


def plan_document(assignment: Assignment) -> dict[str, Any]:
    entries = [
        {
            "topic": topic,
            "partition": index,
            "replicas": list(replicas),
            "log_dirs": [ANY_DIRECTORY] * len(replicas),
        }
        for (topic, index), replicas in sorted(assignment.items())
    ]
    return {"version": 1, "partitions": entries}


def plan_text(assignment: Assignment) -> str:
    """With a line for each partition, to be edited and compared."""
    lines = ",\n".join(f"  {json.dumps(entry)}" for entry in plan_document(assignment)["partitions"])
    return f'{{"version": 1, "partitions": [\n{lines}\n]}}'
