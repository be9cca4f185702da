"""An admin request holds many items, and each succeeds or is refused without regard to the others."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from klamm.broker.metadata.changes import Change
from klamm.errors import KafkaError

Outcome: TypeAlias = Sequence[Change] | KafkaError
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def decide_each(items: Iterable[T], decide: Callable[[T], Sequence[Change]]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for item in items:
        try:
            outcomes.append(decide(item))
        except KafkaError as error:
            outcomes.append(error)
    return outcomes


def repeated(keys: Iterable[K]) -> frozenset[K]:
    return frozenset(key for key, count in Counter(keys).items() if count > 1)
