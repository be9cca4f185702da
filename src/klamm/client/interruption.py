"""How long a client may take to clean up when an exception leaves its `with` block. None is the default."""

import asyncio
from typing import Final

# Whoever presses Ctrl-C, or cancels a task, does not want to wait for a broker that is down.
_INTERRUPTED_SECONDS: Final = 1.0


def timeout_after(error: BaseException | None) -> float | None:
    """For leaving a group or aborting a transaction, which the broker would do by itself in the end."""
    return None if error is None or isinstance(error, Exception) else _INTERRUPTED_SECONDS


def flush_timeout_after(error: BaseException | None) -> float | None:
    """Records that are not flushed are lost, so even `sys.exit` waits for them."""
    return _INTERRUPTED_SECONDS if isinstance(error, KeyboardInterrupt | asyncio.CancelledError) else None
