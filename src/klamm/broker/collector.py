"""Decides when Python's garbage collector looks at everything, which stops the loop for as long as it takes.

Left to itself it does so whenever enough objects have grown old, even if they were freed soon after. With
10,000 partitions that is a third of a second, every few seconds. Requests and connections leave no cycles
behind, so it is enough to look when the heap has doubled.
"""

import gc
import sys
from typing import Final

# Collecting this many takes a few milliseconds.
MIN_GROWTH_BLOCKS: Final = 20_000
_NEVER: Final = 2**31 - 1


class Collector:
    """Takes over the whole process's collector, but for young objects."""

    def __init__(self) -> None:
        gc.set_threshold(*gc.get_threshold()[:2], _NEVER)
        self.freeze()

    def freeze(self) -> None:
        """Never look at what exists now: what start-up has made lives for ever."""
        gc.freeze()
        self._frozen = self._survivors = sys.getallocatedblocks()

    def collect_if_grown(self) -> bool:
        growth = sys.getallocatedblocks() - self._survivors
        if growth < max(self._survivors - self._frozen, MIN_GROWTH_BLOCKS):
            return False
        gc.collect()
        self._survivors = sys.getallocatedblocks()
        return True
