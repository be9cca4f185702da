"""The faults that other tests rely on do happen."""

import errno

import pytest

from klamm.broker.disk.whole_files import read_file, replace_durably, write_file
from tests.support.memory_disk import Crashed, MemoryDisk

SYNCED, UNSYNCED = b"s" * 100, b"u" * 3000


def after_power_cut(seed):
    disk = MemoryDisk(seed)
    replace_durably(disk, "/a", SYNCED)
    disk.open("/a").write([UNSYNCED], len(SYNCED), len(UNSYNCED))
    write_file(disk, "/b", b"synced, but not its name").sync()
    disk = disk.power_cut()
    return read_file(disk, "/a"), disk.exists("/b")


def test_a_power_cut_keeps_what_was_synced_and_keeps_drops_tears_or_holes_the_rest():
    outcomes = [after_power_cut(seed) for seed in range(100)]
    assert outcomes == [after_power_cut(seed) for seed in range(100)]
    assert all(data.startswith(SYNCED) for data, _ in outcomes)
    tails = {data.removeprefix(SYNCED) for data, _ in outcomes}
    assert {b"", UNSYNCED} < tails
    assert any(0 < len(tail) < len(UNSYNCED) for tail in tails)
    assert any(b"\0u" in tail for tail in tails)
    assert {exists for _, exists in outcomes} == {True, False}


def test_a_crash_keeps_the_page_cache_and_the_boot_id_but_not_locks():
    old = MemoryDisk()
    file = write_file(old, "/a", b"a")
    old.lock("/lock")
    new = old.crash()
    assert (read_file(new, "/a"), new.lock("/lock"), new.boot_id()) == (b"a", True, old.boot_id())
    assert new.power_cut().boot_id() != old.boot_id()
    with pytest.raises(Crashed):
        file.truncate(0)


def test_a_process_dies_after_the_given_number_of_changes():
    disk = MemoryDisk()
    disk.crash_after(1)
    disk.create("/a")
    with pytest.raises(Crashed):
        disk.create("/b")
    assert disk.crash().list_directory("/") == ["a"]


def test_a_full_disk_takes_part_of_a_write():
    disk = MemoryDisk(capacity=2)
    with pytest.raises(OSError, match="No space") as caught:
        write_file(disk, "/a", b"abc")
    assert (caught.value.errno, read_file(disk, "/a")) == (errno.ENOSPC, b"ab")
