"""Checks what the application passes to a client's methods, before a background task can trip over it.

A bad argument raises TypeError or ValueError, as anywhere in Python. ConfigError is for options.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Final

from klamm.client.types import OffsetAndMetadata, TopicPartition

_TOPIC_NAME: Final = re.compile(r"[a-zA-Z0-9._-]{1,249}")
# More than any caller waits, and less than a lock's timeout can hold.
_MAX_SECONDS: Final = 1e9


def topic(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A topic must be a str, not {type(name).__name__}.")
    if not _TOPIC_NAME.fullmatch(name):
        raise ValueError(
            f"{name[:300]!r} is not a topic's name: 1 to 249 ASCII letters, digits, '.', '_' and '-'."
        )
    return name


def partition(given: TopicPartition) -> TopicPartition:
    if not isinstance(given, tuple) or len(given) != 2:
        raise TypeError(f"Expected a TopicPartition, not {given!r}.")
    return TopicPartition(topic(given[0]), integer("A partition's number", given[1], maximum=2**31 - 1))


def partitions(given: Iterable[TopicPartition]) -> list[TopicPartition]:
    if isinstance(given, TopicPartition):
        raise TypeError(f"Expected a list of partitions. Write [{given!r}].")
    return list(dict.fromkeys(map(partition, given)))


def offset(given: int | OffsetAndMetadata) -> OffsetAndMetadata:
    entry = given if isinstance(given, OffsetAndMetadata) else OffsetAndMetadata(given)
    integer("An offset", entry.offset)
    integer("A leader epoch", entry.leader_epoch, minimum=-1, maximum=2**31 - 1)
    if not isinstance(entry.metadata, str):
        raise TypeError(f"An offset's metadata must be a str, not {entry.metadata!r}.")
    return entry


def offsets(
    given: Mapping[TopicPartition, int | OffsetAndMetadata],
) -> dict[TopicPartition, OffsetAndMetadata]:
    if not isinstance(given, Mapping):
        raise TypeError(f"Expected a mapping from TopicPartition to the next offset to read, not {given!r}.")
    return {partition(key): offset(entry) for key, entry in given.items()}


def timestamps(given: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
    if not isinstance(given, Mapping):
        raise TypeError(f"Expected a mapping from TopicPartition to epoch milliseconds, not {given!r}.")
    return {partition(key): integer("A timestamp", at) for key, at in given.items()}


def integer(what: str, number: int, *, minimum: int = 0, maximum: int = 2**63 - 1) -> int:
    if not isinstance(number, int):
        raise TypeError(f"{what} must be an int, not {type(number).__name__}.")
    if not minimum <= number <= maximum:
        raise ValueError(f"{what} must be from {minimum} to {maximum:,}, not {number}.")
    return number


def seconds(timeout: float) -> float:
    if not isinstance(timeout, int | float):
        raise TypeError(f"A timeout must be a number of seconds, not {timeout!r}.")
    if not timeout >= 0:
        raise ValueError(f"A timeout must be a number of seconds, 0 or more, not {timeout!r}.")
    return min(timeout, _MAX_SECONDS)


def seconds_or_none(timeout: float | None) -> float | None:
    return None if timeout is None else seconds(timeout)
