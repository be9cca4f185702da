"""Partitioners: functions of the topic, the serialized key and the number of partitions.

One returns a partition, or None for "any", which fills one batch after another (KIP-480). A hash is taken
modulo all partitions, not the available ones: a key must not move because a broker is down.
"""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Final, TypeAlias

from klamm.client.producer.hashes import fnv1a, murmur2
from klamm.errors import ConfigError

Partitioner: TypeAlias = Callable[[str, bytes | None, int], int | None]


def _crc32(topic: str, key: bytes | None, partitions: int) -> int | None:
    # To librdkafka an empty key is no key.
    return zlib.crc32(key) % partitions if key else None


class _RoundRobin:
    def __init__(self) -> None:
        self._turns: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    def __call__(self, topic: str, key: bytes | None, partitions: int) -> int:
        return next(self._turns[topic]) % partitions


class SaltedPartitioner:
    """Spreads each hot key over `spread` partitions, and so gives up the order of that key's records.

    The key itself is not changed. Other keys go where the default partitioner puts them. Hot keys are given
    as they are after serialization; text is taken as UTF-8.
    """

    def __init__(self, hot_keys: Iterable[bytes | str], spread: int) -> None:
        if isinstance(hot_keys, bytes | str):
            raise ConfigError(f"hot_keys takes several keys. For one, pass [{hot_keys!r}].")
        if not isinstance(spread, int) or spread < 1:
            raise ConfigError(f"spread must be at least 1, not {spread!r}.")
        self._spread = spread
        self._hot_keys = {key.encode() if isinstance(key, str) else key for key in hot_keys}
        self._turns: defaultdict[tuple[str, bytes], Iterator[int]] = defaultdict(itertools.count)

    def __call__(self, topic: str, key: bytes | None, partitions: int) -> int | None:
        if key is None:
            return None
        salt = next(self._turns[topic, key]) % min(self._spread, partitions) if key in self._hot_keys else 0
        return (murmur2(key) + salt) % partitions


def partitioner_for(choice: str | Partitioner) -> Partitioner | None:
    """None stands for murmur2, which the accumulator applies without a call."""
    if not isinstance(choice, str):
        return choice
    return _RoundRobin() if choice == "roundrobin" else _crc32 if choice == "crc32" else None


LIBRDKAFKA_PARTITIONERS: Final[dict[str, str | Partitioner]] = {
    "random": lambda topic, key, partitions: None,
    "consistent": lambda topic, key, partitions: zlib.crc32(key or b"") % partitions,
    "consistent_random": "crc32",
    "murmur2": lambda topic, key, partitions: murmur2(key or b"") % partitions,
    "murmur2_random": "murmur2",
    "fnv1a": lambda topic, key, partitions: fnv1a(key or b"") % partitions,
    "fnv1a_random": lambda topic, key, partitions: None if key is None else fnv1a(key) % partitions,
}
