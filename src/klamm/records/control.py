"""Markers: the control batches with which a coordinator ends a transaction in each of its partitions.

A marker has one record. Its key is a version and the outcome, its value a version and the epoch of the
coordinator that wrote it. The producer's id and epoch are in the header, as in the transaction's own batches.
"""

from struct import Struct
from typing import Final, NamedTuple

from klamm.errors import KafkaError
from klamm.records.build import build_batch
from klamm.records.header import read_header
from klamm.records.read import Record, open_records

_KEY: Final = Struct(">hh")
_VALUE: Final = Struct(">hi")
_ABORT_KEY: Final = _KEY.pack(0, 0)
_COMMIT_KEY: Final = _KEY.pack(0, 1)


class Marker(NamedTuple):
    commit: bool
    coordinator_epoch: int


def build_marker(
    producer_id: int, producer_epoch: int, coordinator_epoch: int, *, commit: bool, timestamp: int
) -> bytes:
    record = Record(_COMMIT_KEY if commit else _ABORT_KEY, _VALUE.pack(0, coordinator_epoch), timestamp)
    return build_batch(
        [record], producer_id=producer_id, producer_epoch=producer_epoch, transactional=True, control=True
    )


def read_marker(data: bytes, at: int) -> Marker | None:
    """The marker in the control batch at `data[at]`. None if it is empty, or of another kind."""
    header = read_header(data, at)
    if not header.record_count:
        return None
    cursor = open_records(header, data, at)
    cursor.advance()
    cursor.at = cursor.fields_at
    key, value = cursor.field(), cursor.field()
    if key not in (_ABORT_KEY, _COMMIT_KEY) or value is None or len(value) < _VALUE.size:
        return None
    return Marker(key == _COMMIT_KEY, _VALUE.unpack_from(value)[1])


def is_malformed(data: bytes, at: int) -> bool:
    """Whether `read_marker` would raise. A log must not take in a control batch that it cannot replay."""
    try:
        read_marker(data, at)
    except KafkaError:
        return True
    return False
