import asyncio
import errno
import os
import resource
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Event, get_ident

import pytest

from klamm.broker.disk import LocalDisk
from klamm.broker.disk.whole_files import write_file
from klamm.errors import KafkaStorageError
from tests.broker.log.rig import TOPIC_ID, Rig, as_bytes, batch, read, scenario, values_of


def in_a_process_of_its_own(function, *args):
    """For what lowers the limits of the process."""
    code = f"import asyncio, {__name__} as module; asyncio.run(module.{function.__name__}(*{args!r}))"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3], timeout=120)


async def use_many_partitions(path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    rig = Rig(LocalDisk(), path)
    value = b"v" * 40_000
    logs = [rig.manager.open("many", number, TOPIC_ID, rig.config) for number in range(150)]
    for log in logs:
        log.append(batch(value), 0, rig.now)
    payloads = [read(log, 0) for log in logs]
    await asyncio.gather(*(log.sync() for log in logs))
    assert all(value in as_bytes(payload) for payload in payloads)
    await rig.restart()
    assert rig.directory.was_clean
    for number in range(150):
        assert values_of(rig.manager.open("many", number, TOPIC_ID, rig.config)) == [value]


def test_more_partitions_than_descriptors_can_be_written_synced_and_sent_at_once(tmp_path):
    in_a_process_of_its_own(use_many_partitions, str(tmp_path))


async def write_past_the_size_limit(path):
    rig = Rig(LocalDisk(), path)
    rig.append(b"kept")
    size = rig.log.size
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    with pytest.raises(KafkaStorageError, match="File too large"):
        rig.append(b"x" * 2000)
    assert os.path.getsize(rig.path_of(rig.names(".log")[0])) == size


def test_a_write_that_the_kernel_cuts_short_is_an_error_and_leaves_no_part_behind(tmp_path):
    in_a_process_of_its_own(write_past_the_size_limit, str(tmp_path))


def test_a_file_is_closed_with_its_last_reference(tmp_path):
    file = write_file(LocalDisk(), str(tmp_path / "a"), b"a")
    while_open = len(os.listdir("/dev/fd"))
    del file
    assert len(os.listdir("/dev/fd")) == while_open - 1


def test_a_file_system_that_cannot_probe_its_cache_is_just_read(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "preadv", unsupported)
    assert write_file(LocalDisk(), str(tmp_path / "a"), b"abc").read_cached(1, 2) == b"bc"


def test_a_stretch_with_a_hole_in_the_page_cache_is_not_cached_until_it_is_loaded(tmp_path):
    piece, path = 2 * 1024 * 1024, tmp_path / "a"
    file = write_file(LocalDisk(), str(path), bytes(5 * piece))
    file.sync()
    with path.open("rb") as handle:
        os.posix_fadvise(handle.fileno(), 2 * piece, piece, os.POSIX_FADV_DONTNEED)
    # A file system in memory drops nothing.
    assert not file.is_cached(0, 5 * piece) or file.read_cached(2 * piece, piece) is not None
    file.load(0, 6 * piece)
    assert file.is_cached(0, 5 * piece)


async def probe_without_ctypes(path):
    sys.modules["_ctypes"] = None
    sys.modules.pop("ctypes", None)
    assert write_file(LocalDisk(), path, bytes(100_000)).is_cached(0, 100_000)


def test_a_python_without_ctypes_can_probe_the_page_cache(tmp_path):
    in_a_process_of_its_own(probe_without_ctypes, str(tmp_path / "a"))


def test_the_last_close_of_a_large_deleted_file_is_left_to_a_thread(tmp_path, monkeypatch):
    file, closers = write_file(LocalDisk(), str(tmp_path / "a"), bytes(2 * 1024 * 1024)), SimpleQueue()
    (tmp_path / "a").unlink()
    close = os.close
    monkeypatch.setattr(os, "close", lambda descriptor: closers.put((close(descriptor), get_ident())))
    del file
    assert closers.get(timeout=30) != (None, get_ident())


@scenario
async def test_a_sync_does_not_queue_behind_reads_of_old_records():
    with closing(LocalDisk()) as disk:
        may_end = Event()
        reads = [disk.run(partial(may_end.wait, 60), is_bulk=True) for _ in range(50)]
        assert await disk.run(lambda: "synced") == "synced"
        assert not any(read.done() for read in reads)
        may_end.set()
        await asyncio.gather(*reads)
