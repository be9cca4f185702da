"""What a log's files hold, as one flat mapping for each batch, record and index entry."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, TypeAlias

from klamm.broker.log.files import OFFSET_INDEX, TIME_INDEX
from klamm.ops.json_records import to_field
from klamm.ops.segments import Batch, Unreadable, base_offset, read_index, read_segment
from klamm.ops.verifying import RECORD_ERRORS
from klamm.records.compression import CODEC_NAMES
from klamm.records.control import read_marker
from klamm.records.header import DELETE_HORIZON
from klamm.records.read import read_records

Item: TypeAlias = dict[str, Any]

_CODECS: Final = dict(enumerate(("none", *CODEC_NAMES[1:])))


def dump_segment(path: Path, with_records: bool, first_offset: int) -> Iterator[Item]:
    for piece in read_segment(path):
        if isinstance(piece, Unreadable):
            yield _damage(piece.position, piece.size, piece.reason)
        elif piece.header.last_offset >= first_offset:
            yield _batch(piece)
            try:
                yield from _contents(piece, with_records, first_offset)
            except RECORD_ERRORS as error:
                yield _damage(piece.position, piece.header.size, str(error))


def _damage(position: int, size: int, reason: str) -> Item:
    return {"type": "damage", "position": position, "size_bytes": size, "reason": reason}


def _batch(batch: Batch) -> Item:
    header = batch.header
    return {
        "type": "batch",
        "base_offset": header.base_offset,
        "last_offset": header.last_offset,
        "count": header.record_count,
        "position": batch.position,
        "size_bytes": header.size,
        "leader_epoch": header.leader_epoch,
        "max_timestamp": header.max_timestamp,
        "compression": _CODECS.get(header.codec, "unknown"),
        "producer_id": header.producer_id,
        "producer_epoch": header.producer_epoch,
        "base_sequence": header.base_sequence,
        "is_transactional": header.is_transactional,
        "is_control": header.is_control,
        "has_log_append_time": header.has_log_append_time,
        "delete_horizon": header.base_timestamp if header.attributes & DELETE_HORIZON else None,
    }


def _contents(batch: Batch, with_records: bool, first_offset: int) -> Iterator[Item]:
    marker = read_marker(batch.data, batch.at) if batch.header.is_control else None
    if marker is not None:
        yield {
            "type": "marker",
            "offset": batch.header.base_offset,
            "outcome": "commit" if marker.commit else "abort",
            "coordinator_epoch": marker.coordinator_epoch,
        }
    elif with_records:
        for record in read_records(batch.data, batch.at):
            if record.offset >= first_offset:
                yield {
                    "type": "record",
                    "offset": record.offset,
                    "timestamp": record.timestamp,
                    "key": to_field(record.key),
                    "value": to_field(record.value),
                    "headers": [(name, to_field(value)) for name, value in record.headers],
                }


def dump_index(path: Path, suffix: str, first_offset: int) -> Iterator[Item]:
    base = base_offset(path)
    entries, left_over = read_index(path, suffix)
    for entry in entries:
        item: Item
        if suffix == OFFSET_INDEX:
            item = {"type": "offset_entry", "offset": base + entry[0], "position": entry[1]}
        elif suffix == TIME_INDEX:
            item = {"type": "time_entry", "offset": base + entry[1], "timestamp": entry[0]}
        else:
            producer_id, begins_at, offset, stable_offset = entry
            item = {
                "type": "abort_entry",
                "offset": offset,
                "producer_id": producer_id,
                "first_offset": begins_at,
                "last_stable_offset": stable_offset,
            }
        if item["offset"] >= first_offset or not first_offset:
            yield item
    if left_over:
        yield _damage(path.stat().st_size - left_over, left_over, "It ends inside an entry.")
