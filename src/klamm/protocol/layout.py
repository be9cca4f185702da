"""Turns a message's annotations into the table of fields that the codec walks for one version."""

from collections.abc import Iterator
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec

from klamm.protocol.schema import Struct, Wire

_PLAIN_TYPES = {bool: "bool", float: "float64", str: "string", bytes: "bytes"}


class Field(NamedTuple):
    name: str
    default: object
    wire: Wire
    # The wire type of the field, or of its elements if it is an array.
    type_name: str
    struct: type[Struct] | None
    is_array: bool
    allows_none: bool


@cache
def fields_of(struct: type[Struct]) -> tuple[Field, ...]:
    hints = get_type_hints(struct, include_extras=True)
    defaults = msgspec.structs.asdict(struct())
    return tuple(_describe(name, hints[name], default) for name, default in defaults.items())


def _describe(name: str, hint: Any, default: object) -> Field:
    parts = list(_parts(hint))
    wire = next((part for part in parts if isinstance(part, Wire)), Wire())
    struct = next((part for part in parts if isinstance(part, type) and issubclass(part, Struct)), None)
    names = [part for part in parts if isinstance(part, str)]
    names += [_PLAIN_TYPES[part] for part in parts if part in _PLAIN_TYPES]
    return Field(
        name, default, wire, "struct" if struct else names[0], struct, list in parts, NoneType in parts
    )


def _parts(hint: Any) -> Iterator[Any]:
    """Flatten a hint: `list[Int32] | None` is list, int, "int32" and NoneType."""
    origin = get_origin(hint)
    if origin not in (Annotated, Union, UnionType):
        yield origin or hint
    for argument in get_args(hint):
        yield from _parts(argument)
