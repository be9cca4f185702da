"""Batches that no well-behaved producer would send, and markers."""

import cramjam

from klamm.records.build import build_batch
from klamm.records.compression import LZ4, NONE, SNAPPY, ZSTD, compress
from klamm.records.control import read_marker
from klamm.records.header import HEADER_BYTES, read_header, seal
from klamm.records.read import Record


def altered(batch, records=None, **fields):
    """The batch with other header fields or record bytes, under a checksum that matches."""
    header = read_header(batch)
    for name, value in fields.items():
        setattr(header, name, value)
    return seal(header, batch[HEADER_BYTES:] if records is None else records)


def flipped(batch, at=-1):
    damaged = bytearray(batch)
    damaged[at] ^= 0x01
    return bytes(damaged)


def misnumbered(timestamp, codec=NONE):
    """Three records that all claim offset delta 0."""
    singles = [build_batch([Record(None, value, timestamp)]) for value in (b"a", b"b", b"c")]
    records = compress(codec, b"".join(single[HEADER_BYTES:] for single in singles))
    return altered(singles[0], records, attributes=codec, record_count=3, last_offset_delta=2)


def _streamed(compressor, data):
    compressor.compress(data)
    return bytes(compressor.finish())


# Ways of compressing that clients use, besides the ones that Klamm writes.
FRAMINGS = {
    "raw snappy": (SNAPPY, lambda data: bytes(cramjam.snappy.compress_raw(data))),
    "zstd without a content size": (ZSTD, lambda data: _streamed(cramjam.zstd.Compressor(), data)),
    "lz4 with linked blocks": (LZ4, lambda data: _streamed(cramjam.lz4.Compressor(block_linked=True), data)),
}


def framed(batch, framing):
    codec, write = FRAMINGS[framing]
    return altered(batch, write(batch[HEADER_BYTES:]), attributes=codec)


def is_commit(data, at):
    """Whether the control batch at `data[at]` commits. One that compaction has emptied does not."""
    marker = read_marker(data, at)
    return marker is not None and marker.commit
