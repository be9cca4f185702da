"""Reads and writes every message, by walking a table of its fields. Compiled.

Nothing that a peer declares is believed: each length is checked against the bytes that are there before
memory is taken for it.
"""

from typing import Any, Final, TypeVar, final

from librt.strings import (
    BytesWriter,
    read_f64_be,
    read_i8,
    read_i16_be,
    read_i32_be,
    read_i64_be,
    write_f64_be,
    write_i8,
    write_i16_be,
    write_i32_be,
    write_i64_be,
)
from msgspec.structs import astuple
from mypy_extensions import i64

from klamm.errors import ProtocolError
from klamm.protocol.layout import Field, fields_of
from klamm.protocol.payload import Region, Span
from klamm.protocol.schema import Message, Struct

COMPILED: Final = not __file__.endswith(".py")

# One byte on the wire can stand for an object of a hundred in memory, so bytes alone are no bound.
MAX_ELEMENTS: Final = 500_000
MAX_STRING_BYTES: Final = 32767
# Below this, copying records into the message costs less than another buffer in the system call.
INLINE_RECORDS_BYTES: Final = 4096

INT8: Final = 0
INT16: Final = 1
INT32: Final = 2
INT64: Final = 3
BOOL: Final = 4
UUID: Final = 5
STRING: Final = 6
BYTES: Final = 7
RECORDS: Final = 8
STRUCT: Final = 9
FLOAT64: Final = 10
_KINDS: Final = (
    "int8",
    "int16",
    "int32",
    "int64",
    "bool",
    "uuid",
    "string",
    "bytes",
    "records",
    "struct",
    "float64",
)

MessageT = TypeVar("MessageT", bound=Message)
Chunk = bytes | memoryview | Region


@final
class Step:
    """One field, as one version carries it."""

    def __init__(self, index: int, field: Field, version: int, flexible: bool) -> None:
        self.index: i64 = index
        self.name = field.name
        self.kind: i64 = _KINDS.index(field.type_name)
        self.is_array = field.is_array
        self.default = field.default
        self.tag: i64 = -1 if field.wire.tag is None else field.wire.tag
        self.flexible = flexible
        self.nullable = field.allows_none and version >= field.wire.null_since
        self.plan = None if field.struct is None else Plan(field.struct, version, flexible)


@final
class Plan:
    """One struct, as one version carries it."""

    def __init__(self, struct: type[Struct], version: int, flexible: bool) -> None:
        self.struct: Any = struct
        self.flexible = flexible
        self.steps: list[Step] = []
        self.tagged: list[Step] = []
        self.defaults: list[object] = []
        # Lists that a message may not carry: each reader gets its own empty one.
        self.optional_lists: list[int] = []
        for index, field in enumerate(fields_of(struct)):
            self.defaults.append(field.default)
            present = field.wire.since <= version <= field.wire.until
            if present:
                steps = self.steps if field.wire.tag is None else self.tagged
                steps.append(Step(index, field, version, flexible))
            if isinstance(field.default, list) and not (present and field.wire.tag is None):
                self.optional_lists.append(index)
        self.tagged.sort(key=lambda step: step.tag)


_plans: Final[dict[tuple[type, int], Plan]] = {}


def plan_for(message: type[Message], version: int) -> Plan:
    plan = _plans.get((message, version))
    if plan is None:
        if version not in message.versions:
            raise ProtocolError(f"{message.__name__} has no version {version}.")
        plan = _plans[message, version] = Plan(message, version, version >= message.flexible_since)
    return plan


@final
class Reader:
    def __init__(self, data: bytes, start: int, end: int) -> None:
        self.data: Final = data
        self.at: i64 = start
        self.end: i64 = end
        self.elements: i64 = 0

    def skip(self, size: i64) -> i64:
        """Step over `size` bytes, and return where they start."""
        at = self.at
        if size > self.end - at:
            raise ProtocolError(f"A field needs {size:,} bytes, but the message has {self.end - at:,} left.")
        self.at = at + size
        return at

    def int16(self) -> i64:
        return i64(read_i16_be(self.data, self.skip(2)))

    def int32(self) -> i64:
        return i64(read_i32_be(self.data, self.skip(4)))

    def varint(self) -> i64:
        value: i64 = 0
        shift: i64 = 0
        while shift < 35:
            byte: i64 = self.data[self.skip(1)]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7
        raise ProtocolError("A varint is longer than five bytes.")

    def text(self, size: i64) -> str:
        if size > MAX_STRING_BYTES:
            raise ProtocolError(f"A string of {size:,} bytes is over the limit of {MAX_STRING_BYTES:,}.")
        at = self.skip(size)
        text = self.data[at : at + size].decode("utf-8", "replace")
        # A byte that is not UTF-8 becomes three. What is read must fit when it is stored or listed.
        if 3 * size > MAX_STRING_BYTES and len(text.encode()) > MAX_STRING_BYTES:
            raise ProtocolError(f"A string of {size:,} bytes is not UTF-8.")
        return text

    def struct(self, plan: Plan) -> Any:
        values = plan.defaults.copy()
        for index in plan.optional_lists:
            values[index] = []
        for step in plan.steps:
            values[step.index] = self._array(step) if step.is_array else self._value(step, step.nullable)
        if plan.flexible:
            self.tagged_fields(plan.tagged, values)
        return plan.struct(*values)

    def tagged_fields(self, steps: list[Step], values: list[object]) -> None:
        """Read the tags that `steps` name into `values`, and step over the others."""
        count = self.varint()
        self._count(count)
        for _ in range(count):
            tag = self.varint()
            at = self.skip(self.varint())
            after, end = self.at, self.end
            for step in steps:
                if step.tag == tag:
                    self.at, self.end = at, after
                    values[step.index] = (
                        self._array(step) if step.is_array else self._value(step, step.nullable)
                    )
                    self.at, self.end = after, end

    def _count(self, count: i64) -> None:
        if count > self.end - self.at:
            raise ProtocolError(f"{count:,} elements cannot fit in {self.end - self.at:,} bytes.")
        self.elements += count
        if self.elements > MAX_ELEMENTS:
            raise ProtocolError(f"A message may hold {MAX_ELEMENTS:,} elements. Split the request.")

    def _length(self, step: Step, short: bool) -> i64:
        if step.flexible:
            return self.varint() - 1
        return self.int16() if short else self.int32()

    def _array(self, step: Step) -> object:
        count = self._length(step, False)
        if count < 0:
            _check_nullable(step, step.nullable)
            return None
        self._count(count)
        return [self._value(step, False) for _ in range(count)]

    def _value(self, step: Step, nullable: bool) -> object:
        kind = step.kind
        if kind == INT32:
            return self.int32()
        if kind == INT64:
            return read_i64_be(self.data, self.skip(8))
        if kind == INT16:
            return self.int16()
        if kind == INT8:
            return read_i8(self.data, self.skip(1))
        if kind == BOOL:
            return self.data[self.skip(1)] != 0
        if kind == UUID:
            at = self.skip(16)
            return self.data[at : at + 16]
        if kind == FLOAT64:
            return read_f64_be(self.data, self.skip(8))
        if step.plan is not None:
            # A null struct is marked by -1, but by 0 in a tagged field.
            if nullable and read_i8(self.data, self.skip(1)) < (0 if step.tag < 0 else 1):
                return None
            return self.struct(step.plan)

        size = self._length(step, kind == STRING)
        if size < 0:
            _check_nullable(step, nullable)
            return None
        if kind == STRING:
            return self.text(size)
        at = self.skip(size)
        return self.data[at : at + size] if kind == BYTES else Span(self.data, at, at + size)


@final
class Writer:
    """Builds a message as runs of bytes with large record payloads between them."""

    def __init__(self) -> None:
        self.head = BytesWriter()
        self.out = self.head
        self._rest: list[Any] = []
        self._size_before_out: i64 = 0

    def size(self) -> i64:
        return self._size_before_out + len(self.out)

    def chunks(self) -> list[Chunk]:
        chunks: list[Chunk] = [self.head.getvalue()]
        for part in self._rest:
            if not isinstance(part, BytesWriter):
                chunks.append(part)
            elif len(part):
                chunks.append(part.getvalue())
        return chunks

    def getvalue(self) -> bytes:
        chunks = self.chunks()
        return b"".join([c if isinstance(c, bytes | memoryview) else c.read(0, c.size) for c in chunks])

    def varint(self, value: i64) -> None:
        while value >= 0x80:
            self.out.append(int(value & 0x7F | 0x80))
            value >>= 7
        self.out.append(int(value))

    def struct(self, plan: Plan, struct: Any) -> None:
        values: tuple[Any, ...] = astuple(struct)
        for step in plan.steps:
            self._field(step, values[step.index])
        if not plan.flexible:
            return
        count: i64 = 0
        for step in plan.tagged:
            if values[step.index] is not step.default and values[step.index] != step.default:
                count += 1
        self.varint(count)
        if count:
            for step in plan.tagged:
                if values[step.index] != step.default:
                    self._tagged_field(step, values[step.index])

    def _tagged_field(self, step: Step, value: Any) -> None:
        field = Writer()
        field._field(step, value)
        self.varint(step.tag)
        self.varint(field.size())
        self.out.write(field.getvalue())

    def _field(self, step: Step, value: Any) -> None:
        if value is None:
            _check_nullable(step, step.nullable)
            if step.kind == STRUCT and not step.is_array:
                self.out.append(0xFF)
            else:
                self._length(step, -1, step.kind == STRING and not step.is_array)
        elif step.is_array:
            elements: list[Any] = value
            self._length(step, len(elements), False)
            for element in elements:
                self._value(step, element)
        else:
            if step.kind == STRUCT and step.nullable:
                self.out.append(1)
            self._value(step, value)

    def _length(self, step: Step, size: i64, short: bool) -> None:
        if step.flexible:
            self.varint(size + 1)
        elif short:
            write_i16_be(self.out, int(size))
        else:
            write_i32_be(self.out, int(size))

    def _value(self, step: Step, value: Any) -> None:
        kind = step.kind
        if kind <= INT64:
            # Given Any, each of these would be looked up and called as from Python.
            number: int = value
            if kind == INT32:
                write_i32_be(self.out, number)
            elif kind == INT64:
                write_i64_be(self.out, number)
            elif kind == INT16:
                write_i16_be(self.out, number)
            else:
                write_i8(self.out, number)
        elif kind == BOOL:
            self.out.append(1 if value else 0)
        elif step.plan is not None:
            self.struct(step.plan, value)
        elif kind == RECORDS:
            self._records(step, value)
        elif kind == FLOAT64:
            write_f64_be(self.out, value)
        elif kind == STRING:
            text: str = value
            data = text.encode()
            if len(data) > MAX_STRING_BYTES:
                raise ProtocolError(
                    f"{step.name} has {len(data):,} bytes; the limit is {MAX_STRING_BYTES:,}."
                )
            self._length(step, len(data), True)
            self.out.write(data)
        else:
            data = value
            if kind == BYTES:
                self._length(step, len(data), False)
            self.out.write(data)

    def _records(self, step: Step, records: Any) -> None:
        size: i64 = records.size
        self._length(step, size, False)
        if not isinstance(records, Span):
            self._rest.append(records)
        elif size <= INLINE_RECORDS_BYTES:
            self.out.write(records.to_bytes())
            return
        else:
            self._rest.append(memoryview(records.data)[records.start : records.end])
        self._size_before_out += len(self.out) + size
        self.out = BytesWriter()
        self._rest.append(self.out)


def _check_nullable(step: Step, nullable: bool) -> None:
    if not nullable:
        raise ProtocolError(f"{step.name} cannot be null in this version.")


def encode(message: Message, version: int) -> bytes:
    writer = Writer()
    writer.struct(plan_for(type(message), version), message)
    return writer.getvalue()


def decode(message: type[MessageT], version: int, data: bytes, start: int = 0) -> MessageT:
    """Read a message from `data[start:]`. As in Kafka, bytes after its end are ignored."""
    decoded: MessageT = Reader(data, start, len(data)).struct(plan_for(message, version))
    return decoded
