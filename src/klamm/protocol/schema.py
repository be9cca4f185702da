"""The vocabulary that messages are declared in.

A message is declared once for all its versions. Each field is annotated with its wire type and, unless
it is in every version, with the versions that carry it. In other versions it reads as its default.
"""

from typing import Annotated, ClassVar, Final, Generic, NamedTuple, TypeAlias, TypeVar

import msgspec

from klamm.protocol.payload import Region, Span

NEVER: Final = 32767

Int8: TypeAlias = Annotated[int, "int8"]
Int16: TypeAlias = Annotated[int, "int16"]
Int32: TypeAlias = Annotated[int, "int32"]
Int64: TypeAlias = Annotated[int, "int64"]
Uuid: TypeAlias = Annotated[bytes, "uuid"]
Records: TypeAlias = Annotated[Span | Region | None, "records"]

NO_UUID: Final = bytes(16)


class Wire(NamedTuple):
    """The versions that carry a field."""

    since: int = 0
    until: int = NEVER
    # Only for fields whose type allows None.
    null_since: int = 0
    # A tagged field follows the others, and is left out while it has its default.
    tag: int | None = None


class Struct(msgspec.Struct, gc=False):
    """A group of fields. Messages hold no cycles, so the garbage collector need not visit them."""


class Message(Struct):
    """A whole request, response or stored value."""

    versions: ClassVar[range]
    # From this version on, lengths are varints and every struct ends with tagged fields (KIP-482).
    flexible_since: ClassVar[int] = NEVER


RequestT = TypeVar("RequestT", bound=Message)
ResponseT = TypeVar("ResponseT", bound=Message)


class Api(Generic[RequestT, ResponseT]):
    def __init__(self, key: int, name: str, request: type[RequestT], response: type[ResponseT]) -> None:
        self.key = key
        self.name = name
        self.request = request
        self.response = response
        self.versions = request.versions

    def __repr__(self) -> str:
        return self.name
