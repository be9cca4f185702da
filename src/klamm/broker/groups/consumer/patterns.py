"""Subscriptions by pattern. RE2 matches in linear time, so no pattern can hang the broker."""

from collections.abc import Iterable

from klamm.errors import InvalidRegularExpression


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that match as a whole. Raises InvalidRegularExpression, even if there are none."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        # With bytes, the library need not translate positions.
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise InvalidRegularExpression(f"RE2 cannot read the pattern {pattern!r}: {reason}.") from None
    return [name for name in names if compiled.fullmatch(name.encode())]
