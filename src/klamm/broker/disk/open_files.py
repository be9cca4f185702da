"""A bounded cache of open files, so that a broker can hold more partitions than it may hold descriptors."""

from collections import OrderedDict
from weakref import WeakSet

from klamm.broker.disk.interface import Disk, File


class OpenFiles:
    """Lets go of the file that was opened first. Tracking use would cost more than opening it again."""

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self._handles: OrderedDict[Handle, None] = OrderedDict()
        # Files that left the cache, but that a send or a sync still holds open.
        self._lingering: WeakSet[File] = WeakSet()

    @property
    def is_crowded(self) -> bool:
        """Whether callers should copy bytes rather than hold on to one more file."""
        return len(self._lingering) >= self.disk.max_open_files // 2

    def admit(self, handle: "Handle") -> None:
        if len(self._handles) >= self.disk.max_open_files:
            next(iter(self._handles)).release()
        self._handles[handle] = None

    def dismiss(self, handle: "Handle", file: File) -> None:
        del self._handles[handle]
        self._lingering.add(file)


class Handle:
    """A file that is open when it is needed."""

    __slots__ = ("_cache", "file", "path")

    def __init__(self, cache: OpenFiles, path: str) -> None:
        self._cache = cache
        self.path = path
        self.file: File | None = None

    def open(self) -> File:
        file = self.file
        if file is None:
            file = self.file = self._cache.disk.open(self.path)
            self._cache.admit(self)
        return file

    def open_or_create(self) -> File:
        if self.file is None and not self._cache.disk.exists(self.path):
            self._cache.disk.create(self.path)
        return self.open()

    def borrow(self) -> File:
        """As `open`, but leaves the cache alone, so that work away from the event loop may call it."""
        return self.file or self._cache.disk.open(self.path)

    def release(self) -> None:
        if self.file is not None:
            self._cache.dismiss(self, self.file)
            self.file = None
