"""The codec against kio, an independent implementation, on random messages of every served version."""

import dataclasses
import datetime
import io
import typing
import uuid
from random import Random

import kio.index
import pytest
from kio.schema.errors import ErrorCode
from kio.serial import entity_writer

from klamm.broker.api.routes import ROUTES
from klamm.protocol.codec import Reader
from klamm.protocol.frames import RequestHeader, exchange_for
from klamm.protocol.layout import fields_of
from klamm.protocol.payload import Span
from klamm.protocol.schema import NO_UUID

MESSAGES_PER_VERSION = 25
# Newer than kio. The comparison tests check these against Kafka itself.
UNKNOWN_TO_KIO = {("ApiVersions", 5), ("DeleteGroups", 3), ("TxnOffsetCommit", 6)}
SERVED = [(route.api, version) for route in ROUTES.values() for version in route.api.versions]
KNOWN = [(api, version) for api, version in SERVED if (api.name, version) not in UNKNOWN_TO_KIO]
EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


def integer(random, bits):
    limit = 1 << (bits - 1)
    return random.choice([0, -1, 1, -113, -limit, limit - 1, random.randrange(-limit, limit)])


def scalar(random, kind):
    """The same value as kio holds it and as we do."""
    if kind.startswith("int"):
        value = integer(random, int(kind[3:]))
        return value, value
    if kind == "float64":
        value = random.choice([0.0, -1.5, 1e300, random.random()])
        return value, value
    if kind == "bool":
        value = random.random() < 0.5
        return value, value
    if kind == "string":
        text = "".join(random.choices("az.é√🦫\0", k=random.choice([0, 1, 5, 126, 127, 300])))
        return text, text
    if kind in ("bytes", "records"):
        data = random.randbytes(random.choice([0, 1, 127, 128, 5000, 17_000]))
        return data, data if kind == "bytes" else Span(data)
    if kind == "uuid":
        data = random.choice([NO_UUID, random.randbytes(16)])
        return None if data == NO_UUID else uuid.UUID(bytes=data), data
    if kind == "error_code":
        code = random.choice(list(ErrorCode))
        return code, code.value
    milliseconds = random.randrange(2**31)
    duration = datetime.timedelta(milliseconds=milliseconds)
    return {"timedelta_i32": duration, "timedelta_i64": duration, "datetime_i64": EPOCH + duration}[
        kind
    ], milliseconds


def leaves(hint):
    return [leaf for part in typing.get_args(hint) for leaf in leaves(part)] or [hint]


def random_field(random, their_field, our_field, version):
    kind = their_field.metadata.get("kafka_type")
    may_be_null = type(None) in typing.get_args(their_field.type) and kind not in ("uuid", "datetime_i64")
    if may_be_null and random.random() < 0.25:
        return None, None
    if "tag" in their_field.metadata and our_field.type_name == "struct" and random.random() < 0.5:
        return their_field.default if not our_field.is_array else (), our_field.default

    def element():
        if kind is not None:
            return scalar(random, kind)
        return random_pair(random, leaves(their_field.type)[0], our_field.struct, version)

    if not our_field.is_array:
        theirs, ours = element()
        # kio leaves out a tagged struct that has all its defaults. We say that with None.
        is_absent = kind is None and "tag" in their_field.metadata and theirs == their_field.default
        return theirs, None if is_absent else ours
    pairs = [element() for _ in range(random.randrange(3))]
    return tuple(theirs for theirs, _ in pairs), [ours for _, ours in pairs]


def random_pair(random, their_class, our_class, version):
    our_fields = [field for field in fields_of(our_class) if field.wire.since <= version <= field.wire.until]
    theirs, ours = {}, {}
    for their_field, our_field in zip(dataclasses.fields(their_class), our_fields, strict=True):
        # Kafka has lengthened some names since kio was generated.
        earlier = our_field.name.removesuffix("_ms").removesuffix("_or_member_epoch")
        assert their_field.name.rstrip("_") in (our_field.name, earlier)
        theirs[their_field.name], ours[our_field.name] = random_field(random, their_field, our_field, version)
    return their_class(**theirs), our_class(**ours)


def kio_frame(message, **header):
    buffer = io.BytesIO()
    entity_writer(message.__header_schema__)(buffer, message.__header_schema__(**header))
    entity_writer(type(message))(buffer, message)
    return len(buffer.getvalue()).to_bytes(4) + buffer.getvalue()


@pytest.mark.parametrize(("api", "version"), KNOWN, ids=str)
def test_requests_are_written_and_read_as_kio_does(api, version):
    random, exchange = Random(f"{api} {version}"), exchange_for(api, version)
    for _ in range(MESSAGES_PER_VERSION):
        theirs, ours = random_pair(
            random, kio.index.load_request_schema(api.key, version), api.request, version
        )
        frame = kio_frame(
            theirs, request_api_key=api.key, request_api_version=version, correlation_id=7, client_id="é"
        )

        assert b"".join(exchange.write_request(ours, 7, "é")) == frame
        reader = Reader(frame, 4, len(frame))
        header = RequestHeader(reader)
        assert (header.api_key, header.version, header.correlation_id, header.client_id) == (
            api.key,
            version,
            7,
            "é",
        )
        assert exchange.read_request(reader) == ours
        assert reader.at == len(frame)


@pytest.mark.parametrize(("api", "version"), KNOWN, ids=str)
def test_responses_are_written_and_read_as_kio_does(api, version):
    random, exchange = Random(f"{api} {version}"), exchange_for(api, version)
    for _ in range(MESSAGES_PER_VERSION):
        theirs, ours = random_pair(
            random, kio.index.load_response_schema(api.key, version), api.response, version
        )
        frame = kio_frame(theirs, correlation_id=7)

        assert b"".join(exchange.write_response(ours, 7)) == frame
        reader = Reader(frame, 8, len(frame))
        assert exchange.read_response(reader) == ours
        assert reader.at == len(frame)


@pytest.mark.parametrize(("name", "version"), sorted(UNKNOWN_TO_KIO))
def test_only_versions_that_kio_lacks_are_left_out(name, version):
    (api,) = [api for api, served in SERVED if (api.name, served) == (name, version)]
    with pytest.raises(kio.index.UnknownEntity):
        kio.index.load_request_schema(api.key, version)
