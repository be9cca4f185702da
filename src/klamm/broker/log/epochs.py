"""Where each leader's records begin. Replicas compare these to find where their logs part (KIP-101).

Every batch carries its leader's epoch, so the history is rebuilt from the records after a crash. Only an
epoch without records is forgotten then, and such an epoch says nothing about what a log holds.
"""

from bisect import bisect_right
from typing import Final

UNDEFINED: Final = -1


class Epochs:
    def __init__(self) -> None:
        # Epoch and start offset, both rising.
        self.entries: list[tuple[int, int]] = []
        self.latest = UNDEFINED

    def restore(self, entries: list[tuple[int, int]]) -> None:
        self.entries = entries
        self.latest = entries[-1][0] if entries else UNDEFINED

    def begin(self, epoch: int, offset: int) -> None:
        if epoch != self.latest and epoch >= 0:
            entries = self.entries
            while entries and (entries[-1][0] >= epoch or entries[-1][1] >= offset):
                entries.pop()
            entries.append((epoch, offset))
            self.latest = epoch

    def below(self, offset: int) -> list[tuple[int, int]]:
        return [entry for entry in self.entries if entry[1] < offset]

    def since(self, offset: int) -> list[tuple[int, int]]:
        """The history of a log that starts at `offset`."""
        first = max(self._count_up_to(offset) - 1, 0)
        return [(epoch, max(start, offset)) for epoch, start in self.entries[first:]]

    def forget_before(self, offset: int) -> None:
        del self.entries[: max(self._count_up_to(offset) - 1, 0)]

    def at(self, offset: int) -> int:
        count = self._count_up_to(offset)
        return self.entries[count - 1][0] if count else UNDEFINED

    def end_of(self, epoch: int, start_offset: int, end_offset: int) -> tuple[int, int]:
        """The largest epoch here that is no larger than `epoch`, and the offset after its last record."""
        if epoch < 0 or epoch > self.latest:
            return UNDEFINED, UNDEFINED
        if epoch == self.latest:
            return epoch, end_offset
        entries = self.since(start_offset)
        count = bisect_right(entries, epoch, key=lambda entry: entry[0])
        return entries[count - 1][0] if count else epoch, entries[count][1]

    def _count_up_to(self, offset: int) -> int:
        return bisect_right(self.entries, offset, key=lambda entry: entry[1])
