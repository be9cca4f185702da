"""Damage of each kind, planted in files whose layout is written out here."""

import random
import struct
import zlib

import pytest

from klamm.ops.dumping import dump_index, dump_segment
from klamm.ops.verifying import Counts, verify_partition
from klamm.records.build import build_batch
from klamm.records.control import build_marker
from klamm.records.read import Record
from tests.support.batches import altered, flipped

FIRST, SECOND = f"{0:020}", f"{7:020}"


def at(offset, batch):
    return offset.to_bytes(8) + batch[8:]


def pair(timestamp, **options):
    return build_batch([Record(b"k", b"one", timestamp), Record(b"k", b"two", timestamp)], **options)


BATCHES = [
    at(0, pair(1000)),
    at(2, pair(2000)),
    at(4, pair(1500, producer_id=9, producer_epoch=0, base_sequence=0, transactional=True)),
    at(6, build_marker(9, 0, 0, commit=False, timestamp=3000)),
]
SIZE = len(BATCHES[0])
SOUND = {
    f"{FIRST}.log": b"".join(BATCHES),
    f"{FIRST}.index": struct.pack(">4i", 3, SIZE, 5, 2 * SIZE),
    f"{FIRST}.timeindex": struct.pack(">qiqi", 2000, 3, 3000, 6),
    f"{FIRST}.txnindex": struct.pack(">hqqqq", 0, 9, 4, 6, 7),
    # As Kafka leaves an active segment, filled up with zeros.
    f"{SECOND}.log": at(7, pair(4000)) + bytes(100),
    f"{SECOND}.index": bytes(80),
    f"{SECOND}.timeindex": bytes(120),
}


def verify(directory, changes):
    for name, data in (SOUND | changes).items():
        if data is not None:
            (directory / name).write_bytes(data)
    counts = Counts()
    return list(verify_partition(directory, counts, lambda done: None)), counts


def with_second(batch):
    return {f"{FIRST}.log": b"".join([BATCHES[0], batch, *BATCHES[2:]])}


def test_a_sound_partition_has_no_findings(tmp_path):
    findings, counts = verify(tmp_path, {})

    assert (findings, counts.segments, counts.batches, counts.records) == ([], 2, 5, 8)


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (flipped(BATCHES[1]), "checksum does not match"),
        (bytes(SIZE), "No batch begins here"),
        (at(0, BATCHES[1]), "has offsets 0 to 1, where 2 comes next"),
        (at(50, BATCHES[1]), "has offsets 50 to 51"),
        (altered(BATCHES[1], record_count=3), "declares 3 records, and has 2"),
        (altered(BATCHES[1], last_offset_delta=0), "beyond its last offset"),
        (altered(BATCHES[1], attributes=1), "not valid gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_batch_is_found_and_those_after_it_are_still_read(tmp_path, batch, cause):
    (finding,), counts = verify(tmp_path, with_second(batch))

    assert (finding.kind, finding.file.name, finding.position) == ("damage", f"{FIRST}.log", SIZE)
    assert cause in finding.message
    assert counts.records == 6


@pytest.mark.parametrize(
    ("name", "data", "kind", "cause"),
    [
        (f"{FIRST}.log", SOUND[f"{FIRST}.log"][:-5], "damage", "from offset 6 on"),
        (f"{FIRST}.log", None, "damage", "segment is missing"),
        (f"{SECOND}.log", at(7, pair(4000))[:-5], "incomplete", "from offset 7 on"),
        (f"{SECOND}.log", at(7, pair(4000))[:20], "incomplete", "inside a batch's header"),
        (f"{FIRST}.index", struct.pack(">ii", 3, SIZE + 1), "index", "where no batch begins"),
        (f"{FIRST}.index", struct.pack(">ii", 1, SIZE), "index", "lies before it"),
        (f"{FIRST}.index", struct.pack(">ii", 9, SIZE), "index", "has offset 9"),
        (f"{FIRST}.index", struct.pack(">ii", 3, 9999), "index", "beyond the segment"),
        (f"{FIRST}.index", struct.pack(">ii", 3, SIZE) + b"\1", "index", "inside an entry"),
        (f"{FIRST}.timeindex", struct.pack(">qi", 1500, 5), "index", "largest up to offset 5 is 2000"),
        (f"{FIRST}.timeindex", struct.pack(">qiqi", 2000, 3, 1000, 1), "index", "out of order"),
        (f"{FIRST}.txnindex", struct.pack(">hqqqq", 0, 8, 4, 6, 7), "index", "no such marker"),
        (f"{FIRST}.txnindex", None, "index", "lacks the abort at offset 6"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_a_file_is_found(tmp_path, name, data, kind, cause):
    (finding,), _ = verify(tmp_path, {name: data})

    assert (finding.kind, finding.file.name) == (kind, name)
    assert cause in finding.message


def test_a_gap_between_segments_is_a_note_as_compaction_leaves_them(tmp_path):
    (finding,), _ = verify(
        tmp_path, {f"{20:020}.log": at(20, pair(5000)), f"{SECOND}.log": at(7, pair(4000))}
    )

    assert finding.kind == "note"
    assert "Offsets 9 to 19" in finding.message


def test_an_old_format_is_named_and_not_taken_for_a_crash(tmp_path):
    body = b"\1\0" + struct.pack(">qii", 1000, -1, 3) + b"old"
    message = struct.pack(">qiI", 7, 4 + len(body), zlib.crc32(body)) + body

    (finding,), _ = verify(tmp_path, {f"{SECOND}.log": message})

    assert (finding.kind, "before Kafka 0.11" in finding.message) == ("damage", True)


@pytest.mark.parametrize("name", [name for name in SOUND if name.startswith(FIRST)])
def test_no_bytes_make_it_crash_and_none_under_a_checksum_go_unnoticed(tmp_path, name):
    chance, path = random.Random(name), tmp_path / name
    for position in range(len(SOUND[name])):
        data = bytearray(SOUND[name])
        data[position] ^= chance.randrange(1, 256)

        findings, _ = verify(tmp_path, {name: data})

        if path.suffix == ".log":
            is_leader_epoch = 12 <= position % SIZE < 16
            assert findings or is_leader_epoch, position
            assert list(dump_segment(path, True, 0))
        else:
            assert list(dump_index(path, path.suffix, 0))
