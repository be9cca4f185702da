"""The types that a setting can have, and how each is read from text and written back as Kafka does it."""

import re
from collections.abc import Callable
from enum import IntEnum
from typing import Final, NamedTuple, TypeAlias

Value: TypeAlias = bool | int | float | str | tuple[str, ...] | None

INT16_MAX: Final = 2**15 - 1
INT32_MAX: Final = 2**31 - 1
INT64_MAX: Final = 2**63 - 1


class ConfigType(IntEnum):
    """As DescribeConfigs numbers them."""

    BOOLEAN = 1
    STRING = 2
    INT = 3
    SHORT = 4
    LONG = 5
    DOUBLE = 6
    LIST = 7
    PASSWORD = 9


class Kind(NamedTuple):
    """The values that a setting accepts."""

    type: ConfigType
    # Completes the sentence "It must be ...".
    expected: str
    # Returns None for text that is not one of them.
    read: Callable[[str], Value]


def int16(low: int) -> Kind:
    return _integer(ConfigType.SHORT, low, INT16_MAX)


def int32(low: int = -INT32_MAX - 1, high: int = INT32_MAX, *, but: int | None = None) -> Kind:
    return _integer(ConfigType.INT, low, high, but)


def int64(low: int = -INT64_MAX - 1, *, but: int | None = None) -> Kind:
    return _integer(ConfigType.LONG, low, INT64_MAX, but)


def one_of(*choices: str, any_case: bool = False) -> Kind:
    def read(text: str) -> str | None:
        text = text.lower() if any_case else text
        return text if text in choices else None

    return Kind(ConfigType.STRING, f"one of {', '.join(choices)}", read)


def matching(expected: str, pattern: str) -> Kind:
    return Kind(ConfigType.STRING, expected, lambda t: t if re.fullmatch(pattern, t) else None)


def list_of(expected: str, pattern: str) -> Kind:
    """A comma-separated list. The pattern is for the whole of it, without blanks and repetitions."""

    def read(text: str) -> tuple[str, ...] | None:
        items = tuple(dict.fromkeys(split(text)))
        return items if not text or re.fullmatch(pattern, ",".join(items)) else None

    return Kind(ConfigType.LIST, expected, read)


def split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")] if text.strip() else []


def to_text(value: Value) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return ",".join(value)
    if isinstance(value, float) and 0 < value < 0.001:
        digits, _, exponent = f"{value:.14E}".partition("E")
        return f"{float(digits)}E{int(exponent)}"
    return None if value is None else str(value)


def _integer(config_type: ConfigType, low: int, high: int, but: int | None = None) -> Kind:
    def read(text: str) -> int | None:
        # int() alone would also take 1_000, which Kafka refuses.
        if not re.fullmatch(r"[+-]?[0-9]{1,30}", text):
            return None
        number = int(text)
        return number if low <= number <= high and number != but else None

    exception = "" if but is None else f", but not {but}"
    return Kind(config_type, f"a whole number from {low} to {high}{exception}", read)


def _read_ratio(text: str) -> float | None:
    # Java's way to write a double, which may end in a letter for its type.
    match = re.fullmatch(r"(\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)[dDfF]?", text)
    return float(match[1]) if match and float(match[1]) <= 1 else None


def _read_rate(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if number > 0 else None


BOOLEAN: Final = Kind(
    ConfigType.BOOLEAN, "true or false", lambda t: {"true": True, "false": False}.get(t.lower())
)
RATIO: Final = Kind(ConfigType.DOUBLE, "a number from 0 to 1", _read_ratio)
RATE: Final = Kind(ConfigType.DOUBLE, "a number above 0", _read_rate)
# It takes any text, so that no refusal ever quotes it.
SECRET: Final = Kind(ConfigType.PASSWORD, "text", lambda t: t)
TEXT: Final = Kind(ConfigType.STRING, "printable text", lambda t: t if t.isprintable() else None)
