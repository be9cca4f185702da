"""A disk in memory that can crash, lose power, fill up and fail, the same way for the same seed.

A `MemoryDisk` is one process's view. `crash()` and `power_cut()` end that process and return the view of the
next, so that whatever is left of the old one can no longer touch the files.

A power cut keeps what was synced. Of a file's other changes it keeps those up to some moment, and even of
these writes any sector may be missing. Of a directory's other changes it keeps any.
"""

import asyncio
import errno
import os
import posixpath
from collections import Counter
from random import Random

from klamm.errors import KlammError

SECTOR = 512


class Crashed(asyncio.CancelledError):
    """The process is dead. As a cancellation, this ends its tasks without a word."""


def _error(code, path=None):
    return OSError(code, os.strerror(code), path)


def _overwrite(content, position, data):
    content.extend(bytes(max(position - len(content), 0)))
    content[position : position + len(data)] = data


def _resize(content, size):
    del content[size:]
    content.extend(bytes(size - len(content)))


class _Inode:
    def __init__(self):
        self.content = bytearray()
        self.durable = bytearray()
        # (position, bytes) for a write, (size, None) for a truncation.
        self.unsynced = []
        self.is_cached = True

    def sync(self):
        for position, data in self.unsynced:
            if data is None:
                _resize(self.durable, position)
            else:
                _overwrite(self.durable, position, data)
        self.unsynced = []

    def lose_power(self, random):
        total = len(self.unsynced)
        kept = self.unsynced[: random.choice([0, total, random.randint(0, total)])]
        loss = random.choice([0, 0, 0.1, 0.5])
        synced_size = len(self.durable)
        for position, data in kept:
            if data is None:
                _resize(self.durable, position)
                synced_size = min(synced_size, position)
                continue
            end = position + len(data)
            _resize(self.durable, max(len(self.durable), end))
            for sector in range(position - position % SECTOR, end, SECTOR):
                if random.random() >= loss:
                    start = max(sector, position)
                    _overwrite(self.durable, start, data[start - position : sector + SECTOR - position])
        if kept and random.random() < 0.3:
            _resize(self.durable, random.randint(synced_size, len(self.durable)))
        self.content, self.unsynced = bytearray(self.durable), []


class _Directory:
    def __init__(self):
        self.entries = {}
        self.durable = {}
        # Each maps names to their new node, or to None, and happens whole or not at all.
        self.unsynced = []

    def change(self, change):
        self.unsynced.append(change)
        self._apply(self.entries, change)

    def sync(self):
        self.durable, self.unsynced = dict(self.entries), []

    def lose_power(self, random):
        loss = random.choice([0, 0.5, 1])
        for change in self.unsynced:
            if random.random() >= loss:
                # A node has one name, even if the change that took its last one is lost.
                moved = list(change.values())
                self.durable = {name: node for name, node in self.durable.items() if node not in moved}
                self._apply(self.durable, change)
        self.entries, self.unsynced = dict(self.durable), []
        for node in self.entries.values():
            node.lose_power(random)

    def inodes(self):
        for node in self.entries.values():
            yield from node.inodes() if isinstance(node, _Directory) else [node]

    @staticmethod
    def _apply(entries, change):
        for name, node in change.items():
            if node is None:
                entries.pop(name, None)
            else:
                entries[name] = node


class MemoryFile:
    def __init__(self, disk, path, inode):
        self._disk = disk
        self._path = path
        self._inode = inode

    def size(self):
        self._disk.require_alive()
        return len(self._inode.content)

    def read(self, position, count):
        self._disk.begin("read", self._path)
        self._inode.is_cached = True
        data = bytes(self._inode.content[position : position + count])
        self._disk.bytes_read += len(data)
        return data

    def read_cached(self, position, count):
        return self.read(position, count) if self._inode.is_cached else None

    def is_cached(self, position, count):
        self._disk.require_alive()
        return self._inode.is_cached

    def load(self, position, count):
        self._disk.begin("read", self._path)
        self._inode.is_cached = True

    def write(self, buffers, position, size):
        data = b"".join(buffers)
        assert len(data) == size
        if self._disk.dies_next() and position >= len(self._inode.content) and size != SECTOR:
            self._store(position, data[: self._disk.random.randint(0, size)])
        self._disk.begin("write", self._path)
        self._store(position, data)

    def _store(self, position, data):
        fitting = data[: max(len(self._inode.content) + self._disk.room() - position, 0)]
        if fitting:
            _overwrite(self._inode.content, position, fitting)
            self._inode.unsynced.append((position, fitting))
        if len(fitting) < len(data):
            raise _error(errno.ENOSPC)

    def truncate(self, size):
        self._disk.begin("truncate", self._path)
        _resize(self._inode.content, size)
        self._inode.unsynced.append((size, None))

    def sync(self):
        self._disk.begin("sync", self._path)
        self._inode.sync()

    def send_to(self, descriptor, position, count):
        return os.write(descriptor, self.read(position, count))


class MemoryDisk:
    def __init__(self, seed=0, *, capacity=None, delay=None, max_open_files=64):
        """`delay()` gives the seconds until `run` does its work, and again until the result arrives."""
        self.random = Random(seed)
        self.capacity = capacity
        self.delay = delay
        self.max_open_files = max_open_files
        # How often each kind of call was made, and how many of them on the event loop rather than by `run`.
        self.calls = Counter()
        self.calls_on_loop = Counter()
        self.bytes_read = 0
        self.is_alive = True
        self._root = _Directory()
        self._boots = 0
        self._locks = set()
        self._faults = []
        self._changes_left = None
        self._is_in_run = False
        self._is_closed = False

    # Faults

    def crash(self):
        """Kill the process: its locks and queued work vanish, and the page cache stays."""
        self.is_alive = False
        successor = MemoryDisk(capacity=self.capacity, delay=self.delay, max_open_files=self.max_open_files)
        successor.random, successor._root, successor._boots = self.random, self._root, self._boots
        return successor

    def power_cut(self):
        self._root.lose_power(self.random)
        self._boots += 1
        return self.crash()

    def crash_after(self, changes):
        """Allow so many more changes and syncs, and die at the next. Then call `crash` or `power_cut`."""
        self._changes_left = changes

    def fail(self, call, path_suffix="", *, code=errno.EIO, times=1):
        """Make calls of one kind (open, create, read, write, sync, rename...) fail for paths that end so."""
        self._faults += [(call, path_suffix, code)] * times

    def drop_cache(self):
        """Make each file's next `read_cached` miss, until it has been read."""
        for inode in self._root.inodes():
            inode.is_cached = False

    def used(self):
        return sum(len(inode.content) for inode in self._root.inodes())

    def room(self):
        return 2**40 if self.capacity is None else max(self.capacity - self.used(), 0)

    def require_alive(self):
        if not self.is_alive:
            raise Crashed

    def dies_next(self):
        return self.is_alive and self._changes_left == 0

    def begin(self, call, path):
        if self._changes_left is not None and call not in ("open", "read"):
            self.is_alive = self.is_alive and self._changes_left > 0
            self._changes_left -= 1
        self.require_alive()
        self.calls[call] += 1
        if not self._is_in_run:
            self.calls_on_loop[call] += 1
        for fault in self._faults:
            if fault[0] == call and path.endswith(fault[1]):
                self._faults.remove(fault)
                raise _error(fault[2], path)

    # The Disk protocol

    def open(self, path):
        self.begin("open", path)
        node = self._find(path)
        if isinstance(node, _Directory):
            raise _error(errno.EISDIR, path)
        return MemoryFile(self, path, node)

    def create(self, path):
        self.begin("create", path)
        parent, name = self._split(path)
        if name in parent.entries:
            self.open(path).truncate(0)
        else:
            parent.change({name: _Inode()})
        return MemoryFile(self, path, parent.entries[name])

    def exists(self, path):
        try:
            self._find(path)
        except OSError:
            return False
        return True

    def list_directory(self, path):
        return sorted(self._directory(path).entries)

    def make_directory(self, path):
        self.begin("make_directory", path)
        parent, name = self._split(path)
        if name in parent.entries:
            raise _error(errno.EEXIST, path)
        parent.change({name: _Directory()})

    def sync_directory(self, path):
        self.begin("sync_directory", path)
        self._directory(path).sync()

    def rename(self, path, new_path):
        self.begin("rename", path)
        node = self._find(path)
        (parent, name), (new_parent, new_name) = self._split(path), self._split(new_path)
        assert parent is new_parent, "only renames within a directory are atomic here"
        parent.change({name: None, new_name: node})

    def remove(self, path):
        node = self._find(path)
        if isinstance(node, _Directory):
            for name in list(node.entries):
                self.remove(f"{path}/{name}")
        self.begin("remove", path)
        parent, name = self._split(path)
        parent.change({name: None})

    def lock(self, path):
        if not self.exists(path):
            self.create(path)
        if path in self._locks:
            return False
        self._locks.add(path)
        return True

    def unlock(self, path):
        self._locks.discard(path)

    def boot_id(self):
        return f"boot-{self._boots}"

    def space(self, path):
        self._find(path)
        return self.capacity or 2**40, self.room()

    def run(self, work, *, is_bulk=False):
        self.require_alive()
        self._is_closed = False
        loop = asyncio.get_running_loop()
        future = loop.create_future()

        def later(step, *args):
            if self.delay is None:
                loop.call_soon(step, *args)
            else:
                loop.call_later(self.delay(), step, *args)

        def deliver(settle, outcome):
            if not self.is_alive:
                future.cancel()
            elif not future.done():
                settle(outcome)

        def perform():
            if self._is_closed or not self.is_alive:
                future.cancel()
                return
            self._is_in_run = True
            try:
                later(deliver, future.set_result, work())
            except (OSError, KlammError) as error:
                later(deliver, future.set_exception, error)
            except Crashed:
                future.cancel()
            finally:
                self._is_in_run = False

        later(perform)
        return future

    def close(self):
        self._is_closed = True

    def _find(self, path):
        self.require_alive()
        node = self._root
        for name in filter(None, path.split("/")):
            if not isinstance(node, _Directory):
                raise _error(errno.ENOTDIR, path)
            if name not in node.entries:
                raise _error(errno.ENOENT, path)
            node = node.entries[name]
        return node

    def _directory(self, path):
        node = self._find(path)
        if not isinstance(node, _Directory):
            raise _error(errno.ENOTDIR, path)
        return node

    def _split(self, path):
        parent, name = posixpath.split(path)
        if len(name.encode()) > 255:
            raise _error(errno.ENAMETOOLONG, path)
        return self._directory(parent), name
