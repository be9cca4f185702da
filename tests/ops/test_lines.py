"""Bytes into lines, and records into JSON and back."""

import json
from itertools import chain, pairwise, repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from klamm import Record, TopicPartition
from klamm.cli.streams import printable_json, unescape
from klamm.ops.json_records import decode_record, encode_records, from_field, member_as_key
from klamm.ops.lines import BadLine, split_exactly, split_text

CUTS = st.lists(st.integers(0, 60))
FIELDS = st.none() | st.binary() | st.text().map(str.encode)


def in_chunks(data, cuts):
    return [data[start:end] for start, end in pairwise(sorted({0, *cuts, len(data)}))]


@given(st.text("ab;", max_size=60).map(str.encode), st.sampled_from([b";", b";;", b"a;a"]), CUTS)
def test_where_the_chunks_end_makes_no_difference(data, delimiter, cuts):
    *ended, last = data.split(delimiter)

    pieces = chain.from_iterable(split_exactly(in_chunks(data, cuts), delimiter))

    assert list(pieces) == ended + ([last] if last else [])


@given(
    st.lists(st.sampled_from([b"a", b"b\rc", b" \xff "]), max_size=8),
    st.sampled_from([b"", b"\xef\xbb\xbf"]),
    st.sampled_from([b"\n", b"\r\n", b"\r\n\r\n"]),
    st.booleans(),
    CUTS,
)
def test_text_gives_the_same_lines_however_it_was_saved(lines, mark, ending, is_ended, cuts):
    data = mark + ending.join(lines) + (ending if is_ended else b"")

    assert list(filter(None, chain.from_iterable(split_text(in_chunks(data, cuts))))) == lines


@pytest.mark.parametrize("delimiter", [b"\n", None])
def test_a_line_without_end_is_refused_before_it_fills_the_memory(delimiter):
    with pytest.raises(BadLine, match="over 1,000 bytes"):
        list(split_exactly(repeat(b"x" * 100), delimiter, max_bytes=1000))


@given(FIELDS, FIELDS, st.lists(st.tuples(st.text(), FIELDS), max_size=3))
def test_json_keeps_every_byte_of_a_record_on_one_line(key, value, headers):
    def as_bytes(field):
        data = from_field(field)
        return data.encode() if isinstance(data, str) else data

    line = encode_records([Record(TopicPartition("orders", 2), 7, 1000, key, value, headers)])
    read = decode_record(line)

    assert line.index(b"\n") == len(line) - 1
    assert (as_bytes(read.key), as_bytes(read.value), read.partition, read.timestamp) == (key, value, 2, 1000)
    assert [(name, as_bytes(field)) for name, field in read.headers] == headers
    assert json.loads(printable_json(line)) == json.loads(line)
    assert printable_json(line).decode().rstrip("\n").isprintable()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"key": "ann"}', "missing required field `value`"),
        (b'{"value": "a", "kye": "b"}', "unknown field `kye`"),
        (b'{"value": 5}', r"\$.value"),
        (b'{"value": {"base64": "?"}}', "base64"),
        (b'{"value": "a", "partition": -1}', r"\$.partition"),
        (b'{"value": "a", "timestamp": 9223372036854775807}', r"\$.timestamp"),
        (b'{"value": "\xff"}', "(?i)utf-8"),
        (b'{"value": "\\ud800"}', "With --json"),
        (b"paid", "malformed"),
    ],
)
def test_a_line_that_is_no_record_is_refused_with_its_cause(line, cause):
    with pytest.raises(BadLine, match=cause):
        decode_record(line)


@pytest.mark.parametrize(("member", "key"), [(b'"a\\u00e9"', "aé"), (b"1.50", b"1.50"), (b"null", None)])
def test_a_key_field_is_a_strings_text_or_else_as_it_is_written(member, key):
    assert member_as_key(b'{"other": [1], "id": %b }' % member, "id") == key


@pytest.mark.parametrize("line", [b"{}", b"[1]", b'{"id": 1', b'{"id": ' + b"[" * 100_000], ids=range(4))
def test_a_line_without_the_key_field_is_refused(line):
    with pytest.raises(BadLine):
        member_as_key(line, "id")


def test_a_delimiter_can_be_spelt_with_escapes():
    assert unescape(r"\t\0\x1f\\n\qé") == b"\t\0\x1f\\n\\q" + "é".encode()
