"""The real disk. Calls that differ between Linux and macOS are all here."""

import _thread
import asyncio
import errno
import fcntl
import os
import resource
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Final, TypeVar

from klamm.broker.disk.interface import File
from klamm.broker.disk.page_cache import holds_all

T = TypeVar("T")

# The threads only wait, so their number is the disk's queue depth, not the machine's cores.
THREADS: Final = 8
BULK_THREADS: Final = 4
MAX_OPEN_FILES: Final = 32_768
CHUNK_BYTES: Final = 1024 * 1024


def _sync(descriptor: int, *, is_directory: bool) -> None:
    if sys.platform == "darwin":
        # There, fsync stops at the drive's own cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    elif is_directory:
        os.fsync(descriptor)
    else:
        os.fdatasync(descriptor)


class LocalFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._can_probe = sys.platform == "linux"

    def __del__(self) -> None:
        with suppress(OSError, RuntimeError):
            status = os.fstat(self._descriptor)
            if not status.st_nlink and status.st_size > CHUNK_BYTES:
                # The last close of a deleted file frees its pages and blocks, which for a segment takes long.
                # An executor takes locks that the code which a finalizer interrupts may hold.
                _thread.start_new_thread(os.close, (self._descriptor,))
                return
        os.close(self._descriptor)

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, position: int, count: int) -> bytes:
        return os.pread(self._descriptor, count, position)

    def read_cached(self, position: int, count: int) -> bytes | None:
        if sys.platform == "linux" and self._can_probe:
            buffer = bytearray(count)
            try:
                got = os.preadv(self._descriptor, [buffer], position, os.RWF_NOWAIT)
            except BlockingIOError:
                return None
            except OSError as error:
                if error.errno != errno.EOPNOTSUPP:
                    raise
                self._can_probe = False
            else:
                if got == count:
                    return bytes(buffer)
                return bytes(buffer[:got]) if position + got >= self.size() else None
        return self.read(position, count)

    def is_cached(self, position: int, count: int) -> bool:
        # The kernel counts pages that it is still reading ahead. Of those, the last comes last.
        if self.read_cached(position + count - 1, 1) is None:
            return False
        if not self._can_probe:
            return True
        answer = holds_all(self._descriptor, position, count)
        if answer is None:
            return all(self.read_cached(at, 1) is not None for at in (position, position + count // 2))
        return answer

    def load(self, position: int, count: int) -> None:
        end = position + count
        while position < end and (data := self.read(position, min(end - position, CHUNK_BYTES))):
            position += len(data)

    def write(self, buffers: Sequence[bytes | memoryview], position: int, size: int) -> None:
        written = os.pwritev(self._descriptor, buffers, position)
        # A short write gives no reason. Writing the rest either succeeds or raises it.
        while written < size:
            written += os.pwrite(self._descriptor, b"".join(buffers)[written:], position + written)

    def truncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)

    def sync(self) -> None:
        _sync(self._descriptor, is_directory=False)

    def send_to(self, descriptor: int, position: int, count: int) -> int:
        return os.sendfile(descriptor, self._descriptor, position, count)


class LocalDisk:
    _file = LocalFile

    def __init__(self) -> None:
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # The rest is left to sockets, to files that are still being sent, and to the program around us.
        self.max_open_files = MAX_OPEN_FILES if limit < 0 else max(4, min(limit // 4, MAX_OPEN_FILES))
        self._locks: dict[str, LocalFile] = {}
        self._pools: dict[bool, Executor] = {}

    def open(self, path: str) -> File:
        return self._file(os.open(path, os.O_RDWR))

    def create(self, path: str) -> File:
        return self._file(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o666))

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def list_directory(self, path: str) -> list[str]:
        return sorted(os.listdir(path))

    def make_directory(self, path: str) -> None:
        os.mkdir(path)

    def sync_directory(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _sync(descriptor, is_directory=True)
        finally:
            os.close(descriptor)

    def rename(self, path: str, new_path: str) -> None:
        os.rename(path, new_path)

    def remove(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            import shutil  # It loads three compression libraries, which start-up can do without.

            shutil.rmtree(path)
        else:
            os.unlink(path)

    def lock(self, path: str) -> bool:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        file = LocalFile(descriptor)
        try:
            # Unlike a POSIX record lock, this one also keeps out a second broker in the same process.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self._locks[path] = file
        return True

    def unlock(self, path: str) -> None:
        if file := self._locks.pop(path, None):
            # Closing would leave the lock with any child that has been forked since.
            fcntl.flock(file._descriptor, fcntl.LOCK_UN)

    def boot_id(self) -> str | None:
        try:
            with open("/proc/sys/kernel/random/boot_id", "rb") as file:
                return file.read().decode().strip()
        except OSError:
            return None

    def space(self, path: str) -> tuple[int, int]:
        status = os.statvfs(path)
        return status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize

    def run(self, work: Callable[[], T], *, is_bulk: bool = False) -> asyncio.Future[T]:
        if is_bulk not in self._pools:
            from concurrent.futures import ThreadPoolExecutor

            self._pools[is_bulk] = ThreadPoolExecutor(BULK_THREADS if is_bulk else THREADS, "klamm-disk")
        return asyncio.get_running_loop().run_in_executor(self._pools[is_bulk], work)

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].shutdown(cancel_futures=True)
