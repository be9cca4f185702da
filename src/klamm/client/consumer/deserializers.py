"""The deserializers that have a name. Any function of bytes is one too."""

import json
from collections.abc import Callable
from typing import Any, Final, Literal, TypeAlias, TypeVar

from klamm.errors import ConfigError

T = TypeVar("T")
Deserializer: TypeAlias = Literal["bytes", "text", "json"] | Callable[[bytes], T] | None

_BY_NAME: Final[dict[str, Callable[[bytes], Any] | None]] = {
    "bytes": None,
    "text": bytes.decode,
    "json": json.loads,
}


def deserializer_for(option: str, choice: Deserializer[Any]) -> Callable[[bytes], Any] | None:
    if choice is None or callable(choice):
        return choice
    if not isinstance(choice, str) or choice not in _BY_NAME:
        raise ConfigError(f"{option} must be 'bytes', 'text', 'json' or a function, not {choice!r}.")
    return _BY_NAME[choice]
