"""Checks what the application passes to a consumer, before a background task can trip over it."""

import re
from collections.abc import Iterable, Mapping
from typing import Final

from klamm.client.types import OffsetAndMetadata, TopicPartition
from klamm.errors import ConfigError

_TOPIC_NAME: Final = re.compile(r"[a-zA-Z0-9._-]{1,249}")


def topic(name: str) -> str:
    if not isinstance(name, str) or not _TOPIC_NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} is not a topic's name: 1 to 249 ASCII letters, digits, '.', '_' and '-'."
        )
    return name


def partition(given: TopicPartition) -> TopicPartition:
    if not isinstance(given, tuple) or len(given) != 2:
        raise ConfigError(f"Expected a TopicPartition, not {given!r}.")
    return TopicPartition(topic(given[0]), check_count("A partition's number", given[1], maximum=2**31 - 1))


def partitions(given: Iterable[TopicPartition]) -> list[TopicPartition]:
    if isinstance(given, TopicPartition):
        raise ConfigError(f"Expected a list of partitions. Write [{given!r}].")
    return list(dict.fromkeys(map(partition, given)))


def offset(given: int | OffsetAndMetadata) -> OffsetAndMetadata:
    entry = given if isinstance(given, OffsetAndMetadata) else OffsetAndMetadata(given)
    check_count("An offset", entry.offset)
    check_count("A leader epoch", entry.leader_epoch, minimum=-1, maximum=2**31 - 1)
    if not isinstance(entry.metadata, str):
        raise ConfigError(f"An offset's metadata must be a string, not {entry.metadata!r}.")
    return entry


def offsets(
    given: Mapping[TopicPartition, int | OffsetAndMetadata],
) -> dict[TopicPartition, OffsetAndMetadata]:
    if not isinstance(given, Mapping):
        raise ConfigError(
            f"Expected a mapping from TopicPartition to the next offset to read, not {given!r}."
        )
    return {partition(key): offset(entry) for key, entry in given.items()}


def check_count(what: str, number: int, *, minimum: int = 0, maximum: int = 2**63 - 1) -> int:
    if not isinstance(number, int) or not minimum <= number <= maximum:
        raise ConfigError(f"{what} must be an integer from {minimum} to {maximum:,}, not {number!r}.")
    return number
