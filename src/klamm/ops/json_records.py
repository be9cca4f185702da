"""A record as a line of JSON, from which it can be written again exactly."""

from typing import TYPE_CHECKING, Annotated, Any, Final, TypeAlias

import msgspec

from klamm.ops.lines import BadLine

if TYPE_CHECKING:
    from klamm import Record


class Binary(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Bytes that are not UTF-8."""

    base64: bytes


Field: TypeAlias = str | Binary | None


class JsonRecord(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    topic: str | None = None
    partition: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None
    offset: int | None = None
    # -1 is Kafka's word for a record without one.
    timestamp: Annotated[int, msgspec.Meta(ge=-1, lt=2**62)] | None = None
    key: Field = None
    # It has no default, or a line that forgot it would delete its key.
    value: Field
    headers: list[tuple[str, Field]] = []


_ENCODER: Final = msgspec.json.Encoder()
_RECORD: Final = msgspec.json.Decoder(JsonRecord)
_MEMBERS: Final = msgspec.json.Decoder(dict[str, msgspec.Raw])
_UNREADABLE: Final = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def to_field(data: bytes | None) -> Field:
    if data is None:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return Binary(data)


def from_field(field: Field) -> bytes | str | None:
    return field.base64 if isinstance(field, Binary) else field


def encode_records(records: "list[Record[Any, Any]]") -> bytes:
    return _ENCODER.encode_lines(
        [
            JsonRecord(
                topic=record.topic,
                partition=record.partition,
                offset=record.offset,
                timestamp=record.timestamp,
                key=to_field(record.key),
                value=to_field(record.value),
                headers=[(name, to_field(value)) for name, value in record.headers],
            )
            for record in records
        ]
    )


def decode_record(line: bytes) -> JsonRecord:
    try:
        return _RECORD.decode(line)
    except _UNREADABLE as error:
        raise BadLine(
            f'{error}. With --json a line is a record, such as {{"key": "ann", "value": "paid"}}. '
            "To send lines as they are, leave --json out."
        ) from None


def member_as_key(line: bytes, name: str) -> bytes | str | None:
    """One member of the JSON object on a line. What is neither a string nor null stays as it is written."""
    try:
        raw = bytes(_MEMBERS.decode(line)[name])
        if raw.startswith(b'"'):
            return msgspec.json.decode(raw, type=str)
    except _UNREADABLE as error:
        raise BadLine(f"{error}. With --key-field, each line must be one JSON object.") from None
    except KeyError:
        raise BadLine(f"It has no field {name!r} to take the key from. For no key, make it null.") from None
    return None if raw == b"null" else raw
