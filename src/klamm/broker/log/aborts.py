"""The aborted transactions whose markers lie in one segment: Kafka's `.txnindex`.

Aborted records stay in the log and are sent like any others. A read_committed consumer drops them itself,
going by the list that comes with each fetch. A segment without aborts has no such file.
"""

from struct import Struct
from typing import Final

from klamm.broker.disk.open_files import Handle
from klamm.broker.log.index import Index
from klamm.broker.log.transactions import Ended

# A version, which is 0, and the fields of `Ended`.
ABORT_ENTRY: Final = Struct(">2xqqqq")
# The same bytes as an index searches them: from the marker's offset to the stable offset.
_SEARCHED: Final = Struct(">18xqq")
_ENTRIES_PER_READ: Final = 128


class Aborts:
    def __init__(self, handle: Handle) -> None:
        self.index = Index(handle, _SEARCHED)

    def add(self, aborted: Ended) -> None:
        self.index.add_packed(aborted.marker_offset, ABORT_ENTRY.pack(*aborted))

    def keep_below(self, offset: int) -> None:
        count = self.index.count_keys_below(offset, True)
        if count < self.index.count:
            self.index.keep(count)

    def collect(self, start: int, end: int, found: list[Ended], wait: bool) -> bool:
        """Add those that overlap the offsets from `start` up to `end`. True if no later one can."""
        index = self.index
        for first in range(index.count_keys_below(start, wait), index.count, _ENTRIES_PER_READ):
            entries = index.read(first, min(first + _ENTRIES_PER_READ, index.count), wait)
            for producer_id, first_offset, marker_offset, stable_offset in ABORT_ENTRY.iter_unpack(entries):
                if first_offset < end:
                    found.append(Ended(producer_id, first_offset, marker_offset, stable_offset))
                if stable_offset >= end:
                    return True
        return False
