"""The serializers that have a name. Any function from a value to bytes is one too."""

import json
from collections.abc import Callable
from typing import Any, Final, Literal, TypeAlias, TypeVar

from klamm.errors import ConfigError

T = TypeVar("T")
Serializer: TypeAlias = Literal["bytes", "text", "json"] | Callable[[T], bytes | str | None] | None


def _bytes(value: object) -> object:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"expected bytes, not {type(value).__name__}")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected str, not {type(value).__name__}")
    return value


# NaN is not JSON, and other languages' parsers refuse it.
_json: Final = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_BY_NAME: Final[dict[str, Callable[[Any], object]]] = {"bytes": _bytes, "text": _text, "json": _json}


def serializer_for(option: str, choice: Serializer[Any]) -> Callable[[Any], object] | None:
    if choice is None or callable(choice):
        return choice
    if not isinstance(choice, str) or choice not in _BY_NAME:
        raise ConfigError(f"{option} must be 'bytes', 'text', 'json' or a function, not {choice!r}.")
    return _BY_NAME[choice]
