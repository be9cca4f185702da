"""What happens to open producers when the process forks or exits."""

import logging
import os
import sys
import time
from functools import partial
from typing import Final

from klamm import exiting
from klamm.client.producer.core import Core

logger = logging.getLogger("klamm.producer")

EXIT_FLUSH_SECONDS: Final = 10.0

# A producer that is dropped without being closed stays here, so its records are not dropped with it.
_open: Final[dict[Core, int]] = {}
# The parent's. Were they collected, their clean-up would unregister sockets that the parent still uses.
_inherited: Final[list[Core]] = []


def remember(core: Core) -> None:
    # A child of multiprocessing leaves without running exit handlers, but runs these.
    process = sys.modules.get("multiprocessing.process")
    if process is not None and process.parent_process() is not None and not _open:
        from multiprocessing.util import Finalize

        Finalize(None, _close_all, exitpriority=0)
    _open[core] = os.getpid()


def forget(core: Core) -> None:
    _open.pop(core, None)


def _after_fork() -> None:
    for core in _open:
        # With no routes, a record misses the parent's batches and reaches code that checks the process id.
        core.accumulator.routes = {}
        _inherited.append(core)
    _open.clear()


def _close_all() -> None:
    """All flush at once, under one deadline."""
    deadline = time.monotonic() + EXIT_FLUSH_SECONDS
    cores = [core for core, pid in list(_open.items()) if pid == os.getpid()]
    _open.clear()
    for core in cores:
        if core.io is not None:
            core.io.begin_close(partial(core.close, EXIT_FLUSH_SECONDS, can_raise=False))
        elif core.accumulator.used:
            logger.error(
                "An AsyncProducer was not closed, and its event loop has ended. It had %d bytes of records "
                "undelivered. Use `async with`, or await close().",
                core.accumulator.used,
            )
    for core in cores:
        if core.io is not None:
            core.io.close(partial(core.close, 0), max(deadline - time.monotonic(), 0))


os.register_at_fork(after_in_child=_after_fork)
exiting.clients.append(_close_all)
