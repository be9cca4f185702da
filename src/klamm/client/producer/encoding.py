"""Checks the arguments of `send`, and turns them into bytes. Compiled.

Arguments are typed `object`, so that a wrong one gets the same message compiled and uncompiled.
"""

from collections.abc import Mapping
from typing import Any, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from klamm.errors import SerializationError
from klamm.records.build import write_field, write_varint

MAX_PARTITION: Final = 2**31 - 1
# Leaves room to subtract one timestamp from another.
MAX_TIMESTAMP: Final = 2**62 - 1


def serialize(data: object, serializer: Any, what: str) -> bytes | None:
    if data is None:
        return None
    if serializer is not None:
        try:
            data = serializer(data)
        except Exception as error:
            raise SerializationError(f"The {what} serializer failed: {error!r}") from error
    if isinstance(data, bytes):
        return data
    if isinstance(data, str):
        try:
            return data.encode()
        except UnicodeEncodeError as bad_text:
            raise SerializationError(f"The {what} cannot be written as UTF-8: {bad_text}") from bad_text
    if isinstance(data, bytearray | memoryview):
        return bytes(data)
    if data is None:
        return None
    kind = type(data).__name__
    if serializer is not None:
        raise SerializationError(f"The {what} serializer must return bytes, str or None, not {kind}.")
    remedy = "" if what.startswith("header") else f" Convert it, or pass a {what}_serializer such as 'json'."
    raise SerializationError(f"A {what} must be bytes, str or None, not {kind}.{remedy}")


def encode_headers(headers: Any) -> bytes:
    pairs: list[Any] = list(headers.items() if isinstance(headers, Mapping) else headers)
    out = BytesWriter()
    write_varint(out, len(pairs))
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise SerializationError(f"A header must be a pair of a str and a value, not {pair!r}.")
        write_field(out, serialize(pair[0], None, "header name"))
        write_field(out, serialize(pair[1], None, "header value"))
    return out.getvalue()


def whole_number(number: object, name: str, maximum: int) -> i64:
    if not isinstance(number, int):
        raise TypeError(f"{name} must be an int, not {type(number).__name__}.")
    if not 0 <= number <= maximum:
        raise ValueError(f"{name} must be from 0 to {maximum:,}, not {number}.")
    return number
