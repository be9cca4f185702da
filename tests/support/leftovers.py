"""Checks that a block leaves this process as it found it."""

import gc
import logging
import os
import resource
import signal
import tempfile
import threading
from contextlib import contextmanager
from unittest.mock import patch

import psutil


@contextmanager
def nothing_left_behind(directory):
    """Temporary files go to `directory`. The collector is off, so it cannot tidy up for anybody."""

    def state():
        return {
            "threads": set(threading.enumerate()),
            "descriptors": set(os.listdir("/dev/fd")),
            "children": psutil.Process().children(),
            "files": os.listdir(directory),
            "signals": [signal.getsignal(number) for number in signal.valid_signals()],
            "logging": (logging.root.level, list(logging.root.handlers), logging.getLogger("klamm").level),
            "gc": (gc.get_freeze_count(), gc.get_threshold()),
            "limits": resource.getrlimit(resource.RLIMIT_NOFILE),
        }

    directory.mkdir()
    gc.collect()
    gc.disable()
    try:
        with patch.object(tempfile, "tempdir", str(directory)), patch.dict(os.environ, TMPDIR=str(directory)):
            before = state()
            yield
            after = state()
            # What an earlier test left may end meanwhile, as a thread of its lets go.
            for name in ("threads", "descriptors"):
                after[name] |= before[name]
            changed = {name: (before[name], now) for name, now in after.items() if now != before[name]}
            assert not changed, changed
    finally:
        gc.enable()
