"""Every version of every request, response and stored message."""

import pkgutil
from importlib import import_module

from klamm.errors import ProtocolError
from klamm.protocol import messages
from klamm.protocol.codec import Reader, decode, encode
from klamm.protocol.frames import RequestHeader, exchange_for
from klamm.protocol.layout import fields_of
from klamm.protocol.payload import Span
from klamm.protocol.schema import Message
from tests.fuzz.mutation import integer, mutate

_MODULES = [
    import_module(f"{messages.__name__}.{each.name}") for each in pkgutil.iter_modules(messages.__path__)
]
APIS = {module.API.key: module.API for module in _MODULES if hasattr(module, "API")}
STORED = [
    kind
    for module in _MODULES
    if not hasattr(module, "API")
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message) and kind is not Message
]
# What is in a connection's buffer after the frame. None of it may be read.
NEXT_FRAME = b"\x01" * 64


def invent(random, kind, version):
    def value(field):
        if field.struct is not None:
            return invent(random, field.struct, version)
        if field.type_name.startswith("int"):
            return integer(random, int(field.type_name.removeprefix("int")))
        return {
            "bool": lambda: random.random() < 0.5,
            "float64": random.random,
            "uuid": lambda: random.randbytes(16),
            "string": lambda: random.choice(["", "topic", "é\0", "x" * 130]),
            "bytes": lambda: random.randbytes(random.choice([0, 5])),
            "records": lambda: Span(random.randbytes(random.choice([0, 70]))),
        }[field.type_name]()

    def member(field):
        if field.allows_none and version >= field.wire.null_since and random.random() < 0.2:
            return None
        return [value(field) for _ in range(random.choice([0, 1, 1, 2]))] if field.is_array else value(field)

    return kind(*map(member, fields_of(kind)))


def request(random):
    api, version = _any_api(random)
    sound = exchange_for(api, version).write_request(invent(random, api.request, version), 1, "client")
    reader = _damaged(random, sound)
    try:
        header = RequestHeader(reader)
        if header.api_key not in APIS:
            return False
        message = exchange_for(APIS[header.api_key], header.version).read_request(reader)
    except ProtocolError:
        return False
    assert reader.at <= len(reader.data) - len(NEXT_FRAME)
    return _survives_a_round_trip(message, header.version)


def response(random):
    api, version = _any_api(random)
    exchange = exchange_for(api, version)
    reader = _damaged(random, exchange.write_response(invent(random, api.response, version), 1))
    try:
        reader.int32()
        message = exchange.read_response(reader)
    except ProtocolError:
        return False
    assert reader.at <= len(reader.data) - len(NEXT_FRAME)
    return _survives_a_round_trip(message, version)


def stored_message(random):
    kind = random.choice(STORED)
    version = random.choice(kind.versions)
    data = mutate(random, encode(invent(random, kind, version), version))
    try:
        message = decode(kind, version, data)
    except ProtocolError:
        return False
    return _survives_a_round_trip(message, version)


def _any_api(random):
    api = APIS[random.choice(sorted(APIS))]
    return api, random.choice(api.versions)


def _damaged(random, chunks):
    frame = mutate(random, b"".join(chunks)[4:])
    return Reader(frame + NEXT_FRAME, 0, len(frame))


def _survives_a_round_trip(message, version):
    """A broker stores and repeats what it has read, so that must be fit to be written."""
    written = encode(message, version)
    assert encode(decode(type(message), version, written), version) == written
    return True
