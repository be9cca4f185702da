"""What happened in a run, in order: faults, metadata changes and the brokers' own logs."""

import hashlib
import logging
from collections import Counter

from tests.simulation.scheduler import Violation

# Events that only a broker's log tells of, by a part of their message.
_LOGGED_EVENTS = {
    "Truncating": "truncation",
    "starts over": "follower starting over",
    "Compacted": "cleaning",
    "is rebuilt": "rebuild",
}


class Trace(logging.Handler):
    def __init__(self, scheduler):
        super().__init__()
        self.lines = []
        self.counts = Counter()
        self._scheduler = scheduler

    def note(self, who, what):
        self.lines.append(f"{self._scheduler.now:10.4f} {who:9} {what}")

    def count(self, event):
        self.counts[event] += 1

    def mentions(self, text):
        return any(text in line for line in self.lines)

    def digest(self, *more):
        return hashlib.sha256(repr((self.lines, more)).encode()).hexdigest()[:16]

    def emit(self, record):
        process = self._scheduler.running
        if process is None or not process.is_alive:
            return
        self.note(process.name, f"{record.levelname} {record.getMessage()}")
        for text, event in _LOGGED_EVENTS.items():
            if text in record.msg:
                self.count(event)
        if record.exc_info:
            violation = Violation("traceback", f"{process.name} logged {record.exc_info[1]!r}")
            violation.__cause__ = record.exc_info[1]
            self._scheduler.fail(violation)
