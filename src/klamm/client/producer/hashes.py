"""The hashes by which Kafka's clients place keys. Compiled.

Each step is masked to 32 bits, so that nothing overflows and the uncompiled result is the same.
"""

from typing import Final

from librt.strings import read_u32_le
from mypy_extensions import i64

_MASK: Final = 0xFFFFFFFF
_MURMUR_SEED: Final = 0x9747B28C
_MURMUR_FACTOR: Final = 0x5BD1E995


def murmur2(key: bytes) -> i64:
    """MurmurHash2 with Kafka's seed, and without the sign bit: Java masks it off, and does not negate."""
    size: i64 = len(key)
    state: i64 = (size ^ _MURMUR_SEED) & _MASK
    at: i64 = 0
    while at + 4 <= size:
        word: i64 = i64(read_u32_le(key, at)) * _MURMUR_FACTOR & _MASK
        word = (word ^ word >> 24) * _MURMUR_FACTOR & _MASK
        state = (state * _MURMUR_FACTOR & _MASK) ^ word
        at += 4
    if at < size:
        shift: i64 = 0
        while at < size:
            byte: i64 = key[at]
            state ^= byte << shift
            shift += 8
            at += 1
        state = state * _MURMUR_FACTOR & _MASK
    state = (state ^ state >> 13) * _MURMUR_FACTOR & _MASK
    return (state ^ state >> 15) & 0x7FFFFFFF


def fnv1a(key: bytes) -> i64:
    """32-bit FNV-1a, read as signed and made positive, as sarama and librdkafka do."""
    state: i64 = 0x811C9DC5
    at: i64 = 0
    while at < len(key):
        byte: i64 = key[at]
        state = (state ^ byte) * 0x01000193 & _MASK
        at += 1
    return _MASK + 1 - state if state >> 31 else state
