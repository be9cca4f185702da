"""`klamm log`, on the files that each broker really writes."""

import json
import shutil
from contextlib import suppress

import pytest

import klamm
from tests.support.batches import flipped
from tests.support.cli import klamm_json, run_klamm
from tests.support.topics import create_topic, offset_ranges
from tests.support.waiting import wait_until

ROUNDS = 12


@pytest.fixture(scope="module", params=["broker", "kafka"])
def partition(request, tmp_path_factory):
    """A copy of two segments, the first with all three indexes, taken while the broker runs."""
    server = request.getfixturevalue(request.param)
    topic = create_topic(server, f"dumped-{request.param}", config={"segment.bytes": 1024 * 1024})
    with klamm.Producer(server.bootstrap_servers, transactional_id=topic) as producer:
        for number in range(ROUNDS):
            with suppress(InterruptedError), producer.transaction():
                producer.send(topic, b"\x1b\xff", key="\u202e", headers={"n": str(number)})
                producer.send(topic, bytes(100_000)).result()
                if number % 2:
                    raise InterruptedError
    wait_until(lambda: offset_ranges(server, topic) == [(0, 3 * ROUNDS)], "the last marker")
    copy = tmp_path_factory.mktemp("data") / f"{topic}-0"
    source = next(server.data_dir.rglob(copy.name))
    wait_until(lambda: [path for path in source.glob(f"{0:020}.txnindex") if path.stat().st_size])
    return shutil.copytree(source, copy, ignore=shutil.ignore_patterns("*.tmp", "*.recovery", "*.snapshot"))


def dumped(*args, **options):
    return [
        json.loads(line) for line in run_klamm("log", "dump", *args, "--json", **options).stdout.splitlines()
    ]


def test_a_brokers_own_files_are_sound_and_stay_as_they_are(partition):
    def state():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in partition.iterdir()}

    before = state()

    result = klamm_json("log", "verify", partition.parent)

    assert (result["segments"], result["records"], result["findings"]) == (2, 2 * ROUNDS, [])
    assert state() == before


def test_dump_shows_records_markers_and_what_an_index_holds(partition):
    items = dumped(partition, "--records")
    aborts = [item for item in dumped(partition / f"{0:020}.txnindex") if item["type"] == "abort_entry"]

    first = next(item for item in items if item["type"] == "record")
    assert (first["key"], first["value"], first["headers"]) == ("\u202e", {"base64": "G/8="}, [["n", "0"]])
    outcomes = [(item["offset"], item["outcome"]) for item in items if item["type"] == "marker"]
    assert outcomes[:3] == [(2, "commit"), (5, "abort"), (8, "commit")]
    assert (aborts[0]["first_offset"], aborts[0]["offset"]) == (3, 5)


@pytest.mark.parametrize("partition", ["broker"], indirect=True)
def test_damage_is_named_and_what_follows_it_is_still_shown(partition, tmp_path):
    segment = shutil.copytree(partition, tmp_path / "orders-0") / f"{0:020}.log"
    segment.write_bytes(flipped(segment.read_bytes(), 70))

    verified = run_klamm("log", "verify", segment, status=1)
    shown = run_klamm("log", "dump", segment, "--records", "--from", 3, status=1).stdout.decode()

    assert verified.stdout.startswith(f"damage: {segment}, byte 0: A batch's checksum does not".encode())
    assert "\ndamage position=0 " in shown
    assert "record offset=3 " in shown
    assert "offset=2 " not in shown
    assert r'key="\u202e"' in shown


def test_a_directory_without_segments_is_not_called_sound(tmp_path):
    assert b"no segments" in run_klamm("log", "verify", tmp_path, status=2).stderr
