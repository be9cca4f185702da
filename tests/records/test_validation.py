from random import Random

import pytest

from klamm.errors import CorruptMessage, InvalidRecord, InvalidTimestamp, KafkaError, MessageTooLarge
from klamm.records.build import build_batch
from klamm.records.compression import CODEC_NAMES, GZIP, LZ4, NONE, ZSTD, java_can_read
from klamm.records.header import CONTROL, HEADER_BYTES, checksum_matches, read_header
from klamm.records.read import Record, read_records
from klamm.records.validate import BatchRules, read_sole_header, validate_batch
from tests.support.batches import FRAMINGS, altered, flipped, framed, misnumbered
from tests.support.wire import batch_of

NOW = 1_700_000_000_000
every_codec = pytest.mark.parametrize("codec", range(5), ids=CODEC_NAMES)


def stored(batch, **rules):
    """The bytes that a log would get, at offset 40 and epoch 3."""
    data = b"before" + batch + b"after"
    header = read_sole_header(data, 6, 6 + len(batch))
    result = b"".join(validate_batch(header, data, 6, BatchRules(**rules), NOW).buffers(40, 3))
    assert checksum_matches(result, 0, len(result))
    assert read_header(result).size == len(result)
    return result


def values(batch):
    return [record.value for record in read_records(batch)]


@every_codec
def test_a_sound_batch_is_stored_as_it_came_but_for_its_offset_and_epoch(codec):
    batch = batch_of(b"a", b"b", codec=codec)
    assert stored(batch) == altered(batch, base_offset=40, leader_epoch=3)


def test_a_producers_own_leader_epoch_is_overwritten():
    assert read_header(stored(altered(batch_of(b"a"), leader_epoch=0))).leader_epoch == 3


@every_codec
@pytest.mark.parametrize("declared", [-1, 0, NOW + 999])
def test_the_maximum_timestamp_is_derived_from_the_records(codec, declared):
    batch = build_batch([Record(None, b"", NOW + delta) for delta in (0, 9, -5, 9)], codec=codec)
    assert read_header(stored(altered(batch, max_timestamp=declared))).max_timestamp == NOW + 9


def test_log_append_time_replaces_every_timestamp():
    batch = stored(batch_of(b"a", b"b", timestamp=5), log_append_time=True, before_max_ms=0)
    assert [record.timestamp for record in read_records(batch)] == [NOW, NOW]


@pytest.mark.parametrize("framing", FRAMINGS)
def test_every_framing_of_a_codec_is_accepted(framing):
    wanted = [Random(number).randbytes(100) * 300 for number in range(10)]
    assert values(stored(framed(batch_of(*wanted), framing))) == wanted


def test_snappy_in_javas_framing_may_have_many_blocks():
    wanted = [Random(1).randbytes(200_000)]
    assert values(stored(batch_of(*wanted, codec=2))) == wanted


def test_linked_lz4_blocks_are_never_stored():
    batch = framed(batch_of(bytes(500_000)), "lz4 with linked blocks")
    assert not java_can_read(LZ4, batch, HEADER_BYTES)
    assert java_can_read(LZ4, stored(batch), HEADER_BYTES)


@every_codec
@pytest.mark.parametrize("sent", [NONE, GZIP])
def test_a_topics_own_codec_replaces_the_producers(sent, codec):
    batch = stored(
        batch_of(b"a" * 100, codec=sent, producer_id=7, producer_epoch=1, base_sequence=5), codec=codec
    )
    header = read_header(batch)
    assert (header.codec, header.producer_id, header.base_sequence) == (codec, 7, 5)
    assert values(batch) == [b"a" * 100]
    assert java_can_read(codec, batch, HEADER_BYTES)


@pytest.mark.parametrize("codec", [NONE, GZIP])
def test_misnumbered_records_are_renumbered(codec):
    records = read_records(stored(misnumbered(NOW, codec)))
    assert [(record.offset, record.value) for record in records] == [(40, b"a"), (41, b"b"), (42, b"c")]


@pytest.mark.parametrize("codec", range(1, 5), ids=CODEC_NAMES[1:])
def test_what_a_batch_expands_to_is_bounded(codec):
    with pytest.raises(MessageTooLarge, match="expands to over"):
        stored(batch_of(bytes(1_000_000), codec=codec), max_decompressed_bytes=100_000)


def test_a_batch_that_recompression_makes_too_large_is_refused():
    with pytest.raises(MessageTooLarge, match=r"max\.message\.bytes"):
        stored(batch_of(bytes(10_000), codec=ZSTD), codec=NONE, max_bytes=1000)


SOUND = batch_of(b"a", b"b", timestamp=NOW)


@pytest.mark.parametrize(
    ("batch", "error"),
    [
        (flipped(SOUND), CorruptMessage),
        (altered(SOUND, attributes=7), CorruptMessage),
        (altered(SOUND, attributes=GZIP), CorruptMessage),
        (b"", InvalidRecord),
        (SOUND[:-1], InvalidRecord),
        (SOUND + SOUND, InvalidRecord),
        (altered(SOUND, magic=1), InvalidRecord),
        (altered(SOUND, attributes=CONTROL), InvalidRecord),
        (altered(SOUND, last_offset_delta=5), InvalidRecord),
        (altered(SOUND, record_count=1, last_offset_delta=0), InvalidRecord),
        (altered(SOUND, record_count=2**31 - 1, last_offset_delta=2**31 - 2), InvalidRecord),
        (altered(SOUND, producer_id=1), InvalidRecord),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_bad_batch_is_refused_with_the_code_for_its_fault(batch, error):
    with pytest.raises(error):
        stored(batch)


def test_a_timestamp_that_overflows_is_refused():
    batch = build_batch([Record(None, None, 0), Record(None, None, 2**62)])
    with pytest.raises(InvalidTimestamp):
        stored(altered(batch, base_timestamp=2**62))


def test_refusals_name_the_records_to_blame():
    batch = build_batch([Record(b"k", b"", NOW), Record(None, b"", NOW + 11), Record(None, b"", -1)])
    with pytest.raises(InvalidRecord) as keyless:
        stored(batch, needs_keys=True)
    with pytest.raises(InvalidTimestamp) as untimely:
        stored(batch, before_max_ms=10, after_max_ms=10)
    assert (keyless.value.indexes, untimely.value.indexes) == ([1, 2], [1])


@every_codec
def test_whatever_passes_validation_can_be_read(codec):
    random = Random(codec)
    sound = build_batch(
        [Record(b"key", b"value", NOW + n, [("h", b"v"), ("", None)]) for n in range(3)], codec=codec
    )
    outcomes = set()
    for _ in range(3000):
        records = bytearray(sound[HEADER_BYTES:])
        for _ in range(random.randint(0, 3)):
            at = random.randrange(len(records))
            records[at : at + random.randint(0, 1)] = random.choice(
                [b"\x01", b"\x7f", b"\xff" * 9, random.randbytes(1)]
            )
        try:
            batch = stored(altered(sound, bytes(records)), max_decompressed_bytes=10_000)
        except KafkaError:
            outcomes.add("refused")
        else:
            assert [record.offset for record in read_records(batch)] == [40, 41, 42]
            outcomes.add("stored")
    assert outcomes == {"refused", "stored"}
