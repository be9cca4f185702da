"""What every disk does alike, so that what is shown on the one in memory holds for the real one."""

import socket

import pytest

from klamm.broker.disk import LocalDisk
from klamm.broker.disk.whole_files import read_file, replace_durably, write_file
from tests.broker.log.rig import scenario
from tests.support.memory_disk import MemoryDisk


@pytest.fixture(params=["local", "memory"])
def disk(request):
    disk = LocalDisk() if request.param == "local" else MemoryDisk()
    yield disk
    disk.close()


@pytest.fixture
def root(disk, tmp_path):
    if isinstance(disk, LocalDisk):
        return str(tmp_path)
    disk.make_directory("/root")
    return "/root"


def test_a_file_reads_back_what_was_written_at_each_position(disk, root):
    file = disk.create(f"{root}/a")
    file.write([b"abc", memoryview(b"xdef")[1:]], 0, 6)
    file.write([b"Z"], 2, 1)
    file.sync()

    assert (file.size(), file.read(1, 3), file.read(4, 99), file.read(6, 1)) == (6, b"bZd", b"ef", b"")
    assert (file.read_cached(1, 3), file.read_cached(4, 99)) == (b"bZd", b"ef")
    file.truncate(2)
    assert read_file(disk, f"{root}/a") == b"ab"


def test_creating_empties_a_file_and_opening_needs_one(disk, root):
    write_file(disk, f"{root}/a", b"abc")
    assert disk.create(f"{root}/a").size() == 0
    with pytest.raises(FileNotFoundError):
        disk.open(f"{root}/b")


def test_an_open_file_outlives_its_name(disk, root):
    file = write_file(disk, f"{root}/a", b"old")
    replace_durably(disk, f"{root}/a", b"new")
    assert (file.read(0, 3), read_file(disk, f"{root}/a")) == (b"old", b"new")
    disk.remove(f"{root}/a")
    assert (file.read(0, 3), disk.list_directory(root)) == (b"old", [])


def test_a_directory_is_listed_in_order_and_renamed_and_removed_whole(disk, root):
    disk.make_directory(f"{root}/d")
    with pytest.raises(FileExistsError):
        disk.make_directory(f"{root}/d")
    for name in "bca":
        disk.create(f"{root}/d/{name}")
    disk.rename(f"{root}/d", f"{root}/e")
    assert disk.list_directory(f"{root}/e") == ["a", "b", "c"]
    disk.remove(f"{root}/e")
    assert not disk.exists(f"{root}/e")


def test_a_name_has_at_most_255_bytes(disk, root):
    disk.create(f"{root}/{'n' * 255}")
    with pytest.raises(OSError, match="too long"):
        disk.create(f"{root}/{'n' * 256}")


def test_a_lock_has_one_holder(disk, root):
    assert disk.lock(f"{root}/.lock")
    assert not disk.lock(f"{root}/.lock")
    disk.unlock(f"{root}/.lock")
    assert disk.lock(f"{root}/.lock")


def test_sending_gives_a_socket_what_it_takes_and_then_would_block(disk, root):
    data = bytes(range(256)) * 16_384
    file = write_file(disk, f"{root}/a", data)
    sender, receiver = socket.socketpair()
    with sender, receiver:
        sender.setblocking(False)
        sent = file.send_to(sender.fileno(), 5, len(data) - 5)
        with pytest.raises(BlockingIOError):
            file.send_to(sender.fileno(), 5 + sent, len(data) - 5 - sent)
        assert receiver.recv(sent, socket.MSG_WAITALL) == data[5 : 5 + sent]


@scenario
async def test_work_returns_its_result_or_its_error(disk, root):
    assert await disk.run(lambda: disk.exists(root))
    with pytest.raises(FileNotFoundError):
        await disk.run(lambda: disk.open(f"{root}/missing"))


def test_usable_space_is_part_of_the_total(disk, root):
    total, usable = disk.space(root)
    assert 0 < usable <= total
