"""The real disk. Calls that differ between Linux and macOS are all here."""

import asyncio
import errno
import fcntl
import os
import resource
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Final, TypeVar

from klamm.broker.disk.interface import File

T = TypeVar("T")

# The threads only wait, so their number is the disk's queue depth, not the machine's cores.
THREADS: Final = 8
MAX_OPEN_FILES: Final = 32_768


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
        self._can_probe = True

    def __del__(self) -> None:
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
        self._threads: Executor | None = None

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

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        if self._threads is None:
            from concurrent.futures import ThreadPoolExecutor

            self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="klamm-disk")
        return asyncio.get_running_loop().run_in_executor(self._threads, work)

    def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(cancel_futures=True)
            self._threads = None
