"""Reads the batch headers in a broker's segment files: what a client really sent, whatever it was told to."""

import struct
from typing import NamedTuple

CODECS = ["gzip", "snappy", "lz4", "zstd"]

# After the base offset: the length of the rest, the attributes and the producer id.
HEADER = struct.Struct(">8xi9xh20xq")


class StoredBatch(NamedTuple):
    codec: str
    has_producer_id: bool


def stored_batches(broker, topic):
    """The kinds of batch in the topic's first partition, as a set."""
    kinds = set()
    for segment in (broker.data_dir / f"{topic}-0").glob("*.log"):
        data, position = segment.read_bytes(), 0
        while position < len(data):
            length, attributes, producer_id = HEADER.unpack_from(data, position)
            kinds.add(StoredBatch(["none", *CODECS][attributes & 7], producer_id >= 0))
            position += 12 + length
    return kinds
