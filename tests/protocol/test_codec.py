from random import Random

import pytest

from klamm.broker.api.routes import ROUTES
from klamm.errors import ProtocolError
from klamm.protocol.codec import MAX_ELEMENTS, Writer, decode, encode, plan_for
from klamm.protocol.layout import fields_of
from klamm.protocol.messages.delete_groups import DeleteGroupsRequest
from klamm.protocol.messages.fetch import FetchableTopicResponse, FetchRequest, FetchResponse, PartitionData
from klamm.protocol.messages.heartbeat import HeartbeatRequest
from klamm.protocol.messages.metadata import MetadataRequest
from klamm.protocol.payload import Span

REQUESTS = [(route.api.request, version) for route in ROUTES.values() for version in route.api.versions]


def filled(struct):
    """An instance with an element in every array, so that damage reaches nested fields too."""
    samples = {
        "string": "text",
        "bytes": b"data",
        "records": Span(b"data"),
        "uuid": bytes(range(16)),
        "bool": True,
    }
    values = {}
    for field in fields_of(struct):
        value = filled(field.struct) if field.struct else samples.get(field.type_name, 1)
        values[field.name] = [value, value] if field.is_array else value
    return struct(**values)


@pytest.mark.parametrize(
    "message", sorted({message for message, _ in REQUESTS}, key=str), ids=lambda m: m.__name__
)
def test_damaged_bytes_are_read_or_refused_and_nothing_else(message):
    random = Random(message.__name__)
    refused = 0
    for version in message.versions:
        sound = encode(filled(message), version)
        for _ in range(200):
            data = bytearray(sound + bytes(4))
            for _ in range(random.randint(1, 4)):
                data[random.randrange(len(data))] = random.choice(
                    [0, 0x7F, 0x80, 0xFF, random.randrange(256)]
                )
            try:
                decode(
                    message, version, bytes(data[: random.choice([len(data), random.randrange(len(data))])])
                )
            except ProtocolError:
                refused += 1
    assert refused


def test_every_request_that_is_cut_short_is_refused():
    for message, version in REQUESTS:
        data = encode(filled(message), version)
        for size in range(len(data)):
            with pytest.raises(ProtocolError):
                decode(message, version, data[:size])


def test_a_declared_count_is_checked_before_memory_is_taken():
    with pytest.raises(ProtocolError, match="2,147,483,647 elements cannot fit"):
        decode(MetadataRequest, 1, b"\x7f\xff\xff\xff")


def test_tiny_elements_cannot_make_a_request_a_hundred_times_its_size():
    data = encode(DeleteGroupsRequest([""] * (MAX_ELEMENTS + 1)), 2)
    with pytest.raises(ProtocolError, match="Split the request"):
        decode(DeleteGroupsRequest, 2, data)


def test_null_is_refused_in_versions_that_do_not_allow_it():
    assert decode(MetadataRequest, 1, b"\xff" * 4).topics is None
    with pytest.raises(ProtocolError, match="topics cannot be null"):
        decode(MetadataRequest, 0, b"\xff" * 4)
    with pytest.raises(ProtocolError, match="topics cannot be null"):
        encode(MetadataRequest(None), 0)


def test_unknown_tagged_fields_are_stepped_over():
    request = HeartbeatRequest("group", 3, "member")
    data = encode(request, 4)[:-1] + b"\x02" + b"\x63\x03abc" + b"\x64\x00"
    assert decode(HeartbeatRequest, 4, data) == request


def test_a_tagged_field_cannot_read_beyond_its_own_length():
    data = encode(FetchRequest(), 15)[:-1] + b"\x01" + b"\x01\x02" + bytes(13)
    with pytest.raises(ProtocolError):
        decode(FetchRequest, 15, data)


def test_messages_do_not_share_the_lists_that_their_version_lacks():
    data = encode(FetchRequest(), 4)
    decode(FetchRequest, 4, data).forgotten_topics_data.append("mine")
    assert decode(FetchRequest, 4, data).forgotten_topics_data == []


def test_a_string_too_long_for_the_wire_is_refused():
    with pytest.raises(ProtocolError, match="group_id has 32,768 bytes"):
        encode(HeartbeatRequest("x" * 32768), 4)


def test_large_records_are_passed_on_without_a_copy():
    records = bytes(100_000)
    writer = Writer()
    response = FetchResponse(
        responses=[FetchableTopicResponse("t", partitions=[PartitionData(records=Span(records))])]
    )
    writer.struct(plan_for(FetchResponse, 12), response)
    assert [chunk.obj is records for chunk in writer.chunks() if isinstance(chunk, memoryview)] == [True]


def test_a_string_that_is_read_can_be_written_again_even_if_it_is_not_utf_8():
    def heartbeat(size):
        return encode(HeartbeatRequest("x" * size), 0).replace(b"x" * size, b"\xff" * size)

    assert encode(decode(HeartbeatRequest, 0, heartbeat(10_922)), 0)
    with pytest.raises(ProtocolError, match="not UTF-8"):
        decode(HeartbeatRequest, 0, heartbeat(10_923))
