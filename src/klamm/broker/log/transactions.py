"""Which transactions are open in a partition, and so how far a read_committed consumer may read.

A transaction opens with its producer's first transactional batch, and closes with a marker. Nothing in its
batches tells how it will end, so readers stop at the first batch of the oldest open one.
"""

from bisect import bisect_left
from typing import NamedTuple

from klamm.records.control import read_marker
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
        if header.producer_id in self.first_offsets:
            self.unconfirmed.append((header.base_offset, self._oldest(header.base_offset)))
        return self._end(header)

    def replay(self, header: BatchHeader, data: bytes, at: int) -> Ended | None:
        """Take in a transactional batch only to index it. Returns what it has aborted."""
        if not header.is_control:
            self.note_batch(header)
            return None
        marker = read_marker(data, at)
        if marker is None:
            return None
        ended = self._end(header)
        return None if marker.commit else ended

    def stable_offset(self, high_watermark: int) -> int:
        """A transaction counts as open until its marker is committed: a new leader may not have it."""
        unconfirmed = self.unconfirmed
        if unconfirmed:
            del unconfirmed[: bisect_left(unconfirmed, (high_watermark, -1))]
            if unconfirmed:
                return min(high_watermark, unconfirmed[0][1])
        return min(high_watermark, self._oldest(high_watermark)) if self.first_offsets else high_watermark

    def _end(self, marker: BatchHeader) -> Ended | None:
        first_offset = self.first_offsets.pop(marker.producer_id, None)
        if first_offset is None:
            return None
        return Ended(
            marker.producer_id, first_offset, marker.base_offset, self._oldest(marker.base_offset + 1)
        )

    def _oldest(self, default: int) -> int:
        for first_offset in self.first_offsets.values():
            return first_offset
        return default
