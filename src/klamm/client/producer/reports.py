"""Tells callers what became of their records, and remembers the failures that none of them heard of."""

import logging
from collections import deque
from typing import Final

from klamm.client.producer.accumulator import Accumulator
from klamm.client.producer.batch import Batch, run_callbacks
from klamm.client.producer.outcome import Outcome
from klamm.errors import DeliveryFailed

logger = logging.getLogger("klamm.producer")

# Older ones are only counted, so asking for one's result no longer keeps `flush` from raising.
MAX_REMEMBERED_FAILURES: Final = 1024


class Totals:
    """Of a producer's whole life, for a caller that would count its records without a callback for each."""

    def __init__(self) -> None:
        self.written = 0
        self.failed = 0
        # Of those that failed.
        self.maybe_written = 0
        self.first_error: DeliveryFailed | None = None

    def add(self, outcome: Outcome) -> None:
        count = outcome.end - outcome.first
        if outcome.error is None:
            self.written += count
        else:
            self.failed += count
            self.maybe_written += count if outcome.error.maybe_written else 0
            self.first_error = self.first_error or outcome.error


class Reports:
    def __init__(self, accumulator: Accumulator) -> None:
        self._accumulator = accumulator
        self._failures: deque[tuple[Batch, Outcome]] = deque()
        self._unheard: DeliveryFailed | None = None
        self.totals = Totals()

    def report(self, batch: Batch, outcome: Outcome) -> None:
        """Outcomes come in the order of the batch's records."""
        batch.outcomes.append(outcome)
        self.totals.add(outcome)
        if outcome.error is not None:
            self._failures.append((batch, outcome))
            if len(self._failures) > MAX_REMEMBERED_FAILURES:
                self._count(*self._failures.popleft())
        if outcome.end == batch.count:
            self.finish(batch)

    def finish(self, batch: Batch) -> None:
        self._accumulator.finish(batch)
        run_callbacks(batch, _log_callback_error)
        waiters, batch.waiters = batch.waiters, []
        for wake in waiters:
            wake()

    def take_unheard(self) -> DeliveryFailed | None:
        """One error for the records that failed with no callback, and whose result nobody asked for."""
        while self._failures:
            self._count(*self._failures.popleft())
        unheard, self._unheard = self._unheard, None
        if unheard is None or unheard.count == 1:
            return unheard
        message = f"{unheard.count:,} records failed. The first: {unheard}"
        return DeliveryFailed(message, unheard.cause, unheard.maybe_written, unheard.count)

    def _count(self, batch: Batch, outcome: Outcome) -> None:
        error = outcome.error
        assert error is not None
        heard = sum(outcome.first <= index < outcome.end for index in list(batch.watched))
        if count := outcome.end - outcome.first - heard:
            self._unheard = self._unheard or DeliveryFailed(str(error), error.cause, False, 0)
            self._unheard.count += count
            self._unheard.maybe_written |= error.maybe_written


def _log_callback_error(error: BaseException) -> None:
    logger.error("An on_delivery callback raised an exception.", exc_info=error)
