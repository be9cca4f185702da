"""Record batches in every codec and framing, as a broker takes them and as a consumer does."""

from functools import cache, partial

from klamm import TopicPartition
from klamm.client.consumer.feed import Feed, cut_piece
from klamm.client.consumer.reader import Reader
from klamm.errors import KafkaError, KlammError
from klamm.records.allowance import Allowance
from klamm.records.build import build_batch
from klamm.records.compact import KeyMap, Sieve
from klamm.records.compression import CODEC_NAMES, GZIP, LZ4, ZSTD, compress
from klamm.records.control import build_marker
from klamm.records.header import HEADER_BYTES, checksum_matches, read_header
from klamm.records.read import Record, open_records, read_records
from klamm.records.validate import BatchRules, read_sole_header, validate_batch
from tests.fuzz.mutation import integer, mutate
from tests.support.batches import FRAMINGS, altered

NOW = 1_700_000_000_000
MIB = 1 << 20
WRITERS = [*((codec, partial(compress, codec)) for codec in range(len(CODEC_NAMES))), *FRAMINGS.values()]
HEADER_BITS = {
    "base_offset": 64,
    "leader_epoch": 32,
    "attributes": 16,
    "last_offset_delta": 32,
    "base_timestamp": 64,
    "max_timestamp": 64,
    "producer_id": 64,
    "producer_epoch": 16,
    "base_sequence": 32,
    "record_count": 32,
}


def sound_batch(random):
    def field():
        return random.choice([None, b"", b"key", random.randbytes(9), b"value " * 30])

    def record():
        timestamp = NOW + random.choice([0, 0, 1, -NOW - 1, 2**40, 2**63 - 1 - NOW])
        return Record(field(), field(), timestamp, [("h", field())] * random.choice([0, 0, 2]))

    return build_batch([Record(b"k", field(), NOW), *(record() for _ in range(random.choice([0, 1, 4])))])


def resealed(random, batch):
    """Damage under a checksum that matches, or no case would get past that."""
    fields = {name: integer(random, bits) for name, bits in HEADER_BITS.items() if random.random() < 0.1}
    records = batch[HEADER_BYTES:]
    return altered(batch, records if fields else mutate(random, records), **fields)


@cache
def _bomb(codec):
    """Two gigabytes, as frames that follow each other."""
    return compress(codec, bytes(8 * MIB)) * 256


def _damaged(random, batch, bombs):
    codec, write = random.choice(WRITERS)
    records, attributes = batch[HEADER_BYTES:], read_header(batch).attributes
    if random.random() < bombs:
        codec = random.choice([GZIP, LZ4, ZSTD])
        return altered(batch, _bomb(codec), attributes=codec)
    if random.random() < 0.4:
        return altered(batch, write(mutate(random, records)), attributes=attributes | codec)
    batch = altered(batch, write(records), attributes=attributes | codec)
    return resealed(random, batch) if random.random() < 0.8 else mutate(random, batch)


def produced(random):
    data = _damaged(random, sound_batch(random), bombs=0.003)
    rules = BatchRules(
        max_decompressed_bytes=random.choice([MIB, 2 * MIB]),
        needs_keys=random.random() < 0.2,
        log_append_time=random.random() < 0.2,
        after_max_ms=random.choice([3_600_000, 2**63 - 1]),
        codec=random.choice([None, None, random.randrange(len(CODEC_NAMES))]),
    )
    try:
        header = read_sole_header(data, 0, len(data))
        batch = validate_batch(header, data, 0, rules, NOW, random.choice([None, Allowance(MIB)]))
    except KafkaError:
        return False

    # From here on nobody expects an error: not a consumer, and not the cleaner.
    stored = b"".join(batch.buffers(7, 0))
    header = read_header(stored)
    assert checksum_matches(stored, 0, len(stored))
    expected = [(each.offset, each.timestamp, each.key, each.value) for each in read_records(stored)]
    assert [offset for offset, *_ in expected] == list(range(7, header.last_offset + 1))
    assert [
        (each.offset, each.timestamp, each.key, each.value) for each in _consume(stored, True)
    ] == expected
    keys = KeyMap(MIB)
    keys.add(open_records(header, stored, 0), header.record_count, 7, 0)
    Sieve(open_records(header, stored, 0), 7, keys, True).sift(header.record_count)
    return True


def fetched(random):
    marker = build_marker(1, 0, 0, commit=False, timestamp=NOW)
    batches = [
        altered(random.choice([sound_batch(random), marker]), base_offset=10 * number, producer_id=1)
        for number in range(random.randint(1, 3))
    ]
    victim = random.randrange(len(batches))
    # A consumer lets a batch expand to a hundred megabytes, which takes long.
    batches[victim] = _damaged(random, batches[victim], bombs=0.0003)
    try:
        _consume(b"".join(batches), random.random() < 0.5, aborts=random.choice([[], [(0, 1)]]))
    except KlammError:
        return False
    return True


def _consume(data, check_crcs, aborts=()):
    reader, feed = Reader(None, None, check_crcs, MIB, lambda: None), Feed(TopicPartition("t", 0), 0)
    feed.begin(0, -1)
    if piece := cut_piece(feed, data, 0, len(data), list(aborts)):
        reader.receive(piece)
    records = []
    while taken := reader.take(500):
        records += taken
    return records
