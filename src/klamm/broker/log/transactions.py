"""Which transactions are open in a partition, and so how far a read_committed consumer may read.

A transaction opens with its producer's first transactional batch, and closes with a marker. Nothing in its
batches tells how it will end, so readers stop at the first batch of the oldest open one.
"""

from bisect import bisect_left
from typing import NamedTuple

from klamm.records.header import BatchHeader


class Ended(NamedTuple):
    producer_id: int
    first_offset: int
    marker_offset: int
    # Every transaction that began below this had ended once the marker was written.
    stable_offset: int


class Transactions:
    def __init__(self, first_offsets: dict[int, int], unconfirmed: list[tuple[int, int]]) -> None:
        # Of each open transaction, by its producer; oldest first.
        self.first_offsets = first_offsets
        # For each marker that may not be replicated yet: its offset, and the stable offset without it.
        # Every checkpoint of the high watermark shortens this.
        self.unconfirmed = unconfirmed

    def note_batch(self, header: BatchHeader) -> None:
        self.first_offsets.setdefault(header.producer_id, header.base_offset)

    def note_marker(self, header: BatchHeader) -> Ended | None:
        """None if the producer had written nothing here, as when a marker is repeated."""
        producer_id, offset = header.producer_id, header.base_offset
        if producer_id not in self.first_offsets:
            return None
        self.unconfirmed.append((offset, self._oldest(offset)))
        first_offset = self.first_offsets.pop(producer_id)
        return Ended(producer_id, first_offset, offset, self._oldest(offset + 1))

    def stable_offset(self, high_watermark: int) -> int:
        """A transaction counts as open until its marker is committed: a new leader may not have it."""
        unconfirmed = self.unconfirmed
        if unconfirmed:
            del unconfirmed[: bisect_left(unconfirmed, (high_watermark, -1))]
            if unconfirmed:
                return min(high_watermark, unconfirmed[0][1])
        return min(high_watermark, self._oldest(high_watermark)) if self.first_offsets else high_watermark

    def _oldest(self, default: int) -> int:
        for first_offset in self.first_offsets.values():
            return first_offset
        return default
