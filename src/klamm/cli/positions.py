"""A POSITION, as `consume --from` and `group reset --to` take it, and the offsets that it stands for."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import TYPE_CHECKING, Final, Literal, NamedTuple, TypeAlias

from klamm.errors import ConfigError

if TYPE_CHECKING:
    from klamm import Admin, TopicPartition

POSITION_HELP: Final = "earliest, latest, an offset, an ISO 8601 time, or an age such as 2h or 1d12h."

_UNIT_MS: Final = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_AGE_PART: Final = r"([0-9]{1,18}(?:\.[0-9]{1,18})?)(ms|[smhdw])"
_MAX_OFFSET: Final = 2**63 - 1


class AtOffset(NamedTuple):
    offset: int


class AtTime(NamedTuple):
    timestamp_ms: int


Position: TypeAlias = Literal["earliest", "latest"] | AtOffset | AtTime


def parse_position(text: str, now_ms: int) -> Position:
    """A time without a zone is local. Raises ConfigError."""
    word = text.strip()
    if word.lower() == "earliest":
        return "earliest"
    if word.lower() == "latest":
        return "latest"
    if re.fullmatch("[0-9]{1,19}", word) and int(word) <= _MAX_OFFSET:
        return AtOffset(int(word))
    if re.fullmatch(f"(?:{_AGE_PART})+", word):
        age_ms = sum(float(number) * _UNIT_MS[unit] for number, unit in re.findall(_AGE_PART, word))
        return AtTime(max(now_ms - round(age_ms), 0))
    try:
        # To a broker, a time before 1970 would mean one of its special positions.
        return AtTime(max(round(datetime.fromisoformat(word).timestamp() * 1000), 0))
    except (ValueError, OverflowError):
        raise ConfigError(f"{text!r} is not a position. Give {POSITION_HELP}") from None


def resolve_position(
    admin: "Admin",
    partitions: "Collection[TopicPartition]",
    position: Position,
    isolation_level: Literal["read_uncommitted", "read_committed"] = "read_uncommitted",
) -> "dict[TopicPartition, int]":
    """The offset to read next in each partition. One that lies outside a log moves to its nearer end."""
    if isinstance(position, str):
        return admin.list_offsets(partitions, position, isolation_level=isolation_level)
    # The ends come first, so that a record which arrives between two questions is not passed over.
    ends = admin.list_offsets(partitions, "latest", isolation_level=isolation_level)
    if isinstance(position, AtOffset):
        starts = admin.list_offsets(partitions, "earliest")
        return {each: max(min(position.offset, ends[each]), starts[each]) for each in partitions}
    times = dict.fromkeys(partitions, position.timestamp_ms)
    found = admin.offsets_for_times(times, isolation_level=isolation_level)
    return {each: ends[each] if first is None else first.offset for each, first in found.items()}
