"""Building and reading batches, against kafka-python's implementation of the format."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from klamm.records.build import build_batch
from klamm.records.compression import CODEC_NAMES
from klamm.records.read import Record, read_records

fields = st.none() | st.binary(max_size=200)
timestamps = st.integers(0, 2**62) | st.integers(1_700_000_000_000, 1_700_000_001_000)
records = st.lists(
    st.tuples(fields, fields, timestamps, st.lists(st.tuples(st.text(max_size=5), fields), max_size=3)),
    min_size=1,
    max_size=8,
)
every_codec = pytest.mark.parametrize("codec", range(5), ids=CODEC_NAMES)


def contents(read):
    return [(record.key, record.value, record.timestamp, record.headers) for record in read]


@every_codec
@settings(max_examples=40)
@given(records)
def test_another_client_reads_what_we_build(codec, wanted):
    batch = DefaultRecordBatch(build_batch([Record(*record) for record in wanted], codec=codec))
    assert batch.validate_crc()
    assert batch.max_timestamp == max(record[2] for record in wanted)
    assert contents(batch) == wanted


@every_codec
@settings(max_examples=40)
@given(records)
def test_we_read_what_another_client_builds(codec, wanted):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 20)
    for offset, (key, value, timestamp, headers) in enumerate(wanted):
        builder.append(offset, timestamp, key, value, headers)
    read = read_records(bytes(builder.build()))
    assert contents(read) == wanted
    assert [record.offset for record in read] == list(range(len(wanted)))


@pytest.mark.parametrize("delta", [-(2**63), -113, -1, 63, 64, 2**62, 2**63 - 1])
def test_a_timestamp_delta_may_take_all_64_bits(delta):
    batch = build_batch([Record(None, None, 0), Record(None, None, delta)])
    assert read_records(batch)[1].timestamp == delta
