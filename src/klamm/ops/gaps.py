"""A sick cluster answers only some questions. A report uses those answers, and says what it lacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, TypeVar

from klamm.errors import (
    GroupIdNotFound,
    KafkaError,
    PartialFailure,
    TimedOut,
    TransactionalIdNotFound,
    UnknownTopicOrPartition,
)

K = TypeVar("K")
V = TypeVar("V")

# For each question that a report can do without.
PATIENCE_SECONDS: Final = 8.0
# What was deleted between two questions is not missing from the report.
_GONE: Final = (UnknownTopicOrPartition, GroupIdNotFound, TransactionalIdNotFound)


class Gaps:
    def __init__(self) -> None:
        self.reasons: list[str] = []

    def add(self, what: str, why: object) -> None:
        if (reason := f"{what}: {why}") not in self.reasons:
            self.reasons.append(reason)

    @contextmanager
    def allowed(self, what: str) -> Iterator[None]:
        """A refusal or a timeout ends the block, and is noted."""
        try:
            yield
        except _GONE:
            pass
        except PartialFailure as failure:
            if errors := {item: e for item, e in failure.errors.items() if not isinstance(e, _GONE)}:
                self.add(what, PartialFailure({}, errors))
        except (KafkaError, TimedOut) as error:
            self.add(what, error)

    def answers(self, what: str, ask: Callable[[], dict[K, V]]) -> dict[K, V]:
        """Those that came."""
        answers: dict[K, V] = {}
        with self.allowed(what):
            try:
                answers = ask()
            except PartialFailure as failure:
                answers = failure.results
                raise
        return answers
