"""The admin client's own error."""

from itertools import islice
from typing import Any

from klamm.errors._base import KlammError

_ERRORS_SHOWN = 3


class PartialFailure(KlammError):
    """A call about several items failed for some, or all. `errors` has those, and `results` the others."""

    def __init__(self, results: dict[Any, Any], errors: dict[Any, KlammError]) -> None:
        super().__init__(results, errors)
        self.results = results
        self.errors = errors

    def __str__(self) -> str:
        items_by_reason: dict[str, list[str]] = {}
        for item, error in self.errors.items():
            items_by_reason.setdefault(str(error).removeprefix(f"{item}: "), []).append(str(item))
        lines = [
            f"{items[0]}{f' and {len(items) - 1} more' if items[1:] else ''}: {reason}"
            for reason, items in islice(items_by_reason.items(), _ERRORS_SHOWN)
        ]
        return " ".join([f"{len(self.errors)} failed.", *lines])
