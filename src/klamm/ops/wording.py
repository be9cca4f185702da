"""Numbers as a person would say them."""

from collections.abc import Iterable
from typing import Final

_UNITS: Final = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def duration(seconds: float) -> str:
    """In its two largest units, as in 2h5m. The command line takes the same form as an age."""
    left, parts = round(seconds), list[str]()
    for unit, length in _UNITS:
        count, left = divmod(left, length)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def size(byte_count: float) -> str:
    """One word, so that it fills one column."""
    from rich.filesize import decimal

    return decimal(round(byte_count), separator="") if byte_count >= 1000 else f"{byte_count:.0f}B"


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second:.2g}/s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def brokers(node_ids: Iterable[int]) -> str:
    ids = sorted(node_ids)
    return f"broker{'s' if ids[1:] else ''} {','.join(map(str, ids))}" if ids else "no broker"
