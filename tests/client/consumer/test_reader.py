"""Fetched bytes become records: batches that brokers send only now and then, and damaged ones."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from klamm import TopicPartition, errors
from klamm.client.consumer.feed import Feed, cut_piece
from klamm.client.consumer.reader import Reader
from klamm.records.build import build_batch
from klamm.records.control import build_marker
from klamm.records.header import CONTROL, HEADER_BYTES, LOG_APPEND_TIME, TRANSACTIONAL
from klamm.records.read import Record
from tests.support.batches import altered, flipped


def batch(offset, *values, producer_id=-1, **fields):
    records = [Record(None, value, 1000) for value in values or [b""]]
    built = build_batch(records, producer_id=producer_id, transactional=producer_id >= 0)
    if not values:
        return altered(built, b"", base_offset=offset, record_count=0, **fields)
    return altered(built, base_offset=offset, **fields)


def marker(offset, producer_id, *, commit):
    return altered(build_marker(producer_id, 0, 0, commit=commit, timestamp=0), base_offset=offset)


def fetched(*batches, position=0, aborts=(), check_crcs=True, value_deserializer=None):
    reader = Reader(None, value_deserializer, check_crcs, 1 << 20, lambda: None)
    feed = Feed(TopicPartition("t", 0), 0)
    feed.begin(position, -1)
    data = b"".join([b"before", *batches])
    if piece := cut_piece(feed, data + b"\x02" * 99, 6, len(data), list(aborts)):
        reader.receive(piece)
    return reader, feed


def values(reader):
    return [record.value for record in reader.take(100)]


@pytest.mark.parametrize(
    ("batches", "aborts", "expected", "end"),
    [
        pytest.param(
            [batch(0, b"a", last_offset_delta=9)], [], [b"a"], 10, id="its last records compacted away"
        ),
        pytest.param([batch(0, last_offset_delta=4)], [], [], 5, id="empty"),
        pytest.param([batch(0, b"a", b"b", producer_id=7)], [(0, 7)], [], 2, id="aborted"),
        pytest.param([marker(3, 7, commit=True)], [], [], 4, id="only a marker"),
        pytest.param(
            [marker(0, 7, commit=False), batch(1, b"a", producer_id=7)], [], [b"a"], 2, id="an unlisted abort"
        ),
        pytest.param(
            [batch(0, producer_id=7, attributes=CONTROL | TRANSACTIONAL)],
            [(0, 7)],
            [],
            1,
            id="an emptied marker",
        ),
    ],
)
def test_the_position_passes_every_batch_whatever_it_holds(batches, aborts, expected, end):
    reader, feed = fetched(*batches, aborts=aborts)
    assert values(reader) == expected
    assert (feed.position, feed.fetched, len(reader.pieces)) == (end, end, 0)


def test_a_partial_batch_at_the_end_is_dropped_silently():
    second = batch(1, b"b")
    for size in range(len(second)):
        reader, feed = fetched(batch(0, b"a"), second[:size])
        assert (values(reader), feed.fetched) == ([b"a"], 1)


def test_only_the_batches_of_an_aborted_transaction_are_hidden():
    reader, _ = fetched(
        batch(0, b"before", producer_id=7),
        marker(1, 7, commit=True),
        batch(2, b"aborted", producer_id=7),
        batch(3, b"beside", producer_id=8),
        batch(4, b"plain"),
        marker(5, 7, commit=False),
        batch(6, b"after", producer_id=7),
        marker(7, 7, commit=True),
        batch(8, b"aborted", producer_id=7),
        aborts=[(8, 7), (2, 7)],
    )
    assert values(reader) == [b"before", b"beside", b"plain", b"after"]


def test_an_abort_marker_that_is_sought_past_still_ends_its_transaction():
    batches = (
        batch(0, b"aborted", producer_id=7),
        marker(1, 7, commit=False),
        batch(2, b"after", producer_id=7),
    )
    reader, feed = fetched(*batches, aborts=[(0, 7)])
    reader.move(feed, 2, -1)
    assert values(reader) == [b"after"]


def test_records_before_the_position_are_skipped_and_log_append_time_is_the_batchs():
    reader, _ = fetched(batch(4, b"a", b"b", attributes=LOG_APPEND_TIME, max_timestamp=77), position=5)
    assert [(record.offset, record.timestamp) for record in reader.take(9)] == [(5, 77)]


def test_a_bad_checksum_is_raised_after_the_records_before_it_and_can_be_sought_past():
    batches = batch(0, b"a"), flipped(batch(1, b"b", b"c"), -2), batch(3, b"d")
    reader, feed = fetched(*batches)
    assert values(reader) == [b"a"]
    with pytest.raises(errors.CorruptMessage, match=r"offset 1 of t-0 .* checksum .* seek to offset 3"):
        reader.take(9)
    reader.move(feed, 3, -1)
    assert values(reader) == [b"d"]
    assert values(fetched(*batches, check_crcs=False)[0]) == [b"a", b"b", b"b", b"d"]


def test_a_format_from_before_batches_is_refused_by_name():
    with pytest.raises(errors.UnsupportedForMessageFormat, match="format 1"):
        fetched(batch(0, b"a", magic=1))


def test_damaged_records_raise_corrupt_message_and_nothing_else():
    random, refused = Random(1), 0
    good = build_batch([Record(b"key", b"v" * 70, n * 9000, [("h", b"x")]) for n in range(3)])
    for _ in range(3000):
        records = bytearray(good[HEADER_BYTES:])
        at = random.randrange(len(records))
        records[at : at + random.randrange(3)] = random.choice(
            [b"\xff" * 9 + b"\x01", b"\xfe" + b"\xff" * 8 + b"\x01", random.randbytes(2)]
        )
        reader, _ = fetched(altered(good, bytes(records)))
        try:
            while reader.take(9):
                pass
        except errors.CorruptMessage:
            refused += 1
    assert refused > 1000


fields = st.none() | st.binary(max_size=200) | st.just(b"x" * 9000)
headers = st.lists(st.tuples(st.text(max_size=5), fields), max_size=3)


@given(st.lists(st.tuples(fields, fields, st.integers(0, 2**50), headers), min_size=1), st.integers(0, 4))
def test_any_records_read_back(written, codec):
    reader, _ = fetched(build_batch([Record(*record) for record in written], codec=codec))
    assert [(r.key, r.value, r.timestamp, r.headers) for r in reader.take(len(written))] == written


@pytest.mark.parametrize("offset", [-(2**63), 2**63 - 1])
def test_an_offset_that_no_log_can_have_is_a_damaged_header(offset):
    with pytest.raises(errors.CorruptMessage, match="damaged header"):
        fetched(batch(offset, b"a", b"b"))
