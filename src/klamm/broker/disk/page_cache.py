"""Asks Linux what it holds of a file, by `cachestat`. That came with 6.5, and Python does not wrap it."""

import mmap
import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from struct import Struct
from typing import Final

_CACHESTAT: Final = 451
# Elsewhere that number can be another call's.
_MACHINES: Final = ("x86_64", "aarch64")
_RANGE: Final = Struct("QQ")


def holds_all(descriptor: int, position: int, count: int) -> bool | None:
    """Of a range within the file, whose last page is known to be cached. None if the system cannot tell."""
    cached = _page_counter()(descriptor, position, count)
    # A file system that misses even that page keeps its cache elsewhere.
    if not cached:
        return None
    return cached > (position + count - 1) // mmap.PAGESIZE - position // mmap.PAGESIZE


@cache
def _page_counter() -> Callable[[int, int, int], int]:
    """The function gives 0 if Python or the kernel lacks what it takes, or a container forbids it."""
    if os.uname().machine not in _MACHINES or find_spec("_ctypes") is None:
        return lambda descriptor, position, count: 0
    import ctypes  # Start-up can do without it.

    # The call never waits, so it keeps the GIL.
    system_call = ctypes.PyDLL(None).syscall
    new_counts = ctypes.c_uint64 * 5

    def count_pages(descriptor: int, position: int, count: int) -> int:
        counts = new_counts()
        return (
            0 if system_call(_CACHESTAT, descriptor, _RANGE.pack(position, count), counts, 0) else counts[0]
        )

    return count_pages
