"""Keeps a producer's batch from overtaking one that this broker has just told it to send again.

A log takes any sequence from a producer that it does not know, since its state may have expired. If the
first batch in flight is refused and the second is taken, the first can never be written in its place.
"""

import asyncio
from typing import Final

from klamm.errors import OutOfOrderSequenceNumber
from klamm.records.header import BatchHeader

MAX_BATCHES: Final = 10_000
# Long enough for what was in flight behind it. Later, the batch may have been written by another leader.
REMEMBER_SECONDS: Final = 60.0

# A hash of the topic's name or id (a client's name can be long), the partition, and producer id and epoch.
_Key = tuple[int, int, int, int]


class TurnedAway:
    def __init__(self) -> None:
        self._now = asyncio.get_running_loop().time
        # The lowest sequence that is to come again, and until when that counts. Oldest first.
        self._batches: dict[_Key, tuple[int, float]] = {}

    def note(self, topic: str | bytes, index: int, header: BatchHeader) -> None:
        key = _key(topic, index, header)
        sequence = self._first(key, header)
        self._batches.pop(key, None)
        self._batches[key] = (sequence, self._now() + REMEMBER_SECONDS)
        if len(self._batches) > MAX_BATCHES:
            del self._batches[next(iter(self._batches))]

    def check(self, topic: str | bytes, index: int, header: BatchHeader) -> None:
        """For a batch of a producer that the log does not know."""
        key = _key(topic, index, header)
        first = self._first(key, header)
        if first < header.base_sequence:
            raise OutOfOrderSequenceNumber(
                f"Producer {header.producer_id} sent sequence {header.base_sequence} before {first}."
            )
        self._batches.pop(key, None)

    def _first(self, key: _Key, header: BatchHeader) -> int:
        sequence, until = self._batches.get(key, (header.base_sequence, 0.0))
        return min(sequence, header.base_sequence) if self._now() < until else header.base_sequence


def _key(topic: str | bytes, index: int, header: BatchHeader) -> _Key:
    return hash(topic), index, header.producer_id, header.producer_epoch
