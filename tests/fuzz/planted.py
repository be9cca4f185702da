"""Real targets, with a fault put into the product. They show that the harness can fail."""

import ctypes
from unittest.mock import patch

import cramjam

from klamm.broker.log import reading, scan
from klamm.records import compression
from tests.fuzz.targets import batches, logs


def _with_snappy_fault(fault):
    """The fault strikes only where sound code finds a block that is longer than its batch."""
    sound = compression._decompress_snappy

    def faulty(data, max_bytes):
        try:
            return sound(data, max_bytes)
        except compression.CorruptMessage:
            return fault()

    def target(random):
        with patch.object(compression, "_decompress_snappy", faulty):
            return batches.produced(random)

    return target


def _spin():
    while True:
        pass


stray_exception = _with_snappy_fault(lambda: b""[1])
endless_loop = _with_snappy_fault(_spin)
wild_pointer = _with_snappy_fault(lambda: ctypes.string_at(0))


def unbounded_expansion(random):
    sound = cramjam.zstd.decompress
    with patch.object(cramjam.zstd, "decompress", lambda data, max_output_size: sound(data)):
        return batches.produced(random)


def unchecked_recovery(random):
    with (
        patch.object(scan, "checksum_matches", lambda *_: True),
        patch.object(reading, "checksum_matches", lambda *_: True),
    ):
        return logs.recovery(random)
