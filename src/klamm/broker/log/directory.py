"""The data directory as a whole: whose it is, who has it now, and how its last run ended.

`klamm.json` says whose it is, and hardly ever changes. `klamm.state` is one sector that is overwritten in
place: that takes a single sync, needs no free space, and is atomic on any disk.
"""

import codecs
import posixpath
import re
from contextlib import suppress
from random import Random
from typing import Final

import msgspec

from klamm.broker.disk import Disk, File
from klamm.broker.disk.whole_files import read_file, replace_durably
from klamm.broker.log.failures import storage_error
from klamm.broker.log.files import LOG, format_id, offsets_named
from klamm.errors import KlammError

FORMAT_VERSION: Final = 1
IDENTITY: Final = "klamm.json"
STATE: Final = "klamm.state"
LOCK: Final = ".lock"
# `--brokers` gives each of its brokers a directory named by this and the node id.
NODE_PREFIX: Final = "node-"
SECTOR_BYTES: Final = 512


class _Format(msgspec.Struct):
    format_version: int


class _Identity(_Format):
    node_id: int
    directory_id: str
    cluster_id: str | None = None


class _State(msgspec.Struct):
    """The defaults are the worst case, which a missing or damaged file must mean."""

    boot_id: str | None = None
    is_clean: bool = False
    may_have_lost_data: bool = True
    may_have_holes: bool = True
    metadata_position: int = 0


def parse_partition(name: str) -> tuple[str, int] | None:
    """The topic and partition whose directory has this name."""
    match = re.fullmatch(r"([A-Za-z0-9._-]+)-(0|[1-9][0-9]*)", name)
    return (match[1], int(match[2])) if match else None


class DataDirectory:
    def __init__(self, disk: Disk, path: str, identity: _Identity, state_file: File) -> None:
        self.path = path
        self.directory_id = identity.directory_id
        self.cluster_id = identity.cluster_id
        self._disk = disk
        self._identity = identity
        self._state_file = state_file
        try:
            last = msgspec.json.decode(state_file.read(0, SECTOR_BYTES), type=_State)
        except (msgspec.DecodeError, UnicodeDecodeError):
            last = _State()
        self._boot_id = disk.boot_id()
        lost_cache = not last.is_clean and (self._boot_id is None or self._boot_id != last.boot_id)
        self.was_clean = last.is_clean
        # Whether records that were acknowledged, but not synced, may be gone.
        self.may_have_lost_data = last.may_have_lost_data or lost_cache
        # Whether some log may still be as a power cut left it.
        self.may_have_holes = last.may_have_holes or lost_cache
        self.metadata_position = last.metadata_position
        self._has_failed = False
        self._is_clean = False

    @classmethod
    def open(cls, disk: Disk, path: str, *, node_id: int, random: Random) -> "DataDirectory":
        path = posixpath.abspath(path)
        try:
            _create(disk, path)
            if not disk.exists(f"{path}/{IDENTITY}"):
                _refuse_foreign(disk, path)
            if not disk.lock(f"{path}/{LOCK}"):
                raise KlammError(f"Another broker is using {path!r}. Stop it, or choose another --data-dir.")
            try:
                return cls._open_locked(disk, path, node_id, random)
            except (OSError, KlammError):
                disk.unlock(f"{path}/{LOCK}")
                raise
        except OSError as error:
            raise _unusable(path, error) from error

    @classmethod
    def _open_locked(cls, disk: Disk, path: str, node_id: int, random: Random) -> "DataDirectory":
        is_new = not disk.exists(f"{path}/{IDENTITY}")
        if is_new:
            identity = _Identity(FORMAT_VERSION, node_id, format_id(random.randbytes(16)))
        else:
            identity = _read_identity(disk, path, node_id)
        has_state = not is_new and disk.exists(f"{path}/{STATE}")
        state_file = disk.open(f"{path}/{STATE}") if has_state else disk.create(f"{path}/{STATE}")
        directory = cls(disk, path, identity, state_file)
        directory._write_state()
        if is_new:
            directory._write_identity()
            return directory
        # Even if we saw no clean marker: a start that crashed may have cleared it only in the page cache,
        # and a power cut would bring it back over logs that have changed. The same goes for renames.
        state_file.sync()
        if not directory.was_clean:
            disk.sync_directory(path)
        return directory

    def bind(self, cluster_id: str) -> None:
        if self.cluster_id is None:
            self._identity.cluster_id = cluster_id
            try:
                self._write_identity()
            except OSError as error:
                raise _unusable(self.path, error) from error
            self.cluster_id = cluster_id
        elif self.cluster_id != cluster_id:
            raise KlammError(
                f"{self.path!r} belongs to cluster {self.cluster_id!r}, but the metadata store holds cluster "
                f"{cluster_id!r}. Check --store, or choose another --data-dir."
            )

    def acknowledge_loss(self) -> None:
        """The cluster knows. If this write is lost, it is only told again."""
        self.may_have_lost_data = False
        with suppress(OSError):
            self._write_state()

    def note_all_recovered(self) -> None:
        self.may_have_holes = False
        with suppress(OSError):
            self._write_state()

    def note_failure(self) -> None:
        """After an I/O error the kernel may have dropped writes, so the next start must assume it has."""
        self._has_failed = True
        with suppress(OSError):
            self._write_state()

    async def save_metadata_position(self, position: int) -> None:
        self.metadata_position = position
        try:
            self._write_state()
            await self._disk.run(self._state_file.sync)
        except OSError as error:
            raise storage_error(self.path, error) from error

    def mark_clean(self) -> None:
        self._is_clean = True
        self._write_state()
        self._state_file.sync()

    def close(self) -> None:
        # A process that goes on should not have to wait for the garbage collector to close the file.
        del self._state_file
        self._disk.unlock(f"{self.path}/{LOCK}")

    def _write_state(self) -> None:
        state = _State(
            self._boot_id,
            self._is_clean and not self._has_failed,
            self.may_have_lost_data or self._has_failed,
            self.may_have_holes or self._has_failed,
            self.metadata_position,
        )
        self._state_file.write([msgspec.json.encode(state).ljust(SECTOR_BYTES - 1) + b"\n"], 0, SECTOR_BYTES)

    def _write_identity(self) -> None:
        replace_durably(self._disk, f"{self.path}/{IDENTITY}", msgspec.json.encode(self._identity) + b"\n")


def _unusable(path: str, error: OSError) -> KlammError:
    return KlammError(
        f"Cannot use {path!r} as the data directory: {error.strerror}. "
        "Mend that, or choose another --data-dir."
    )


def _create(disk: Disk, path: str) -> None:
    if not disk.exists(path):
        parent = posixpath.dirname(path)
        _create(disk, parent)
        # Several brokers may be creating their directories under one new parent.
        with suppress(FileExistsError):
            disk.make_directory(path)
        disk.sync_directory(parent)


def _refuse_foreign(disk: Disk, path: str) -> None:
    names = disk.list_directory(path)
    if "meta.properties" in names:
        raise KlammError(
            f"{path!r} was written by Apache Kafka, whose metadata Klamm cannot read. "
            "Choose another --data-dir, and copy the topics with a client."
        )
    for name in names:
        if name.startswith(NODE_PREFIX) and disk.exists(f"{path}/{name}/{IDENTITY}"):
            raise KlammError(
                f"{path!r} holds the data of several brokers. Pass --brokers, or choose another --data-dir."
            )
        if parse_partition(name) and _holds_segments(disk, f"{path}/{name}"):
            raise KlammError(
                f"{path!r} holds the partition {name!r} but no {IDENTITY}, so its owner is unknown. "
                "Restore that file, or choose another --data-dir."
            )


def _holds_segments(disk: Disk, path: str) -> bool:
    try:
        return bool(offsets_named(disk.list_directory(path), LOG))
    except NotADirectoryError:
        return False


def _read_identity(disk: Disk, path: str, node_id: int) -> _Identity:
    data = read_file(disk, f"{path}/{IDENTITY}").removeprefix(codecs.BOM_UTF8)
    try:
        version = msgspec.json.decode(data, type=_Format).format_version
        if version > FORMAT_VERSION:
            raise KlammError(
                f"{path!r} has format {version}, newer than the {FORMAT_VERSION} known here. Upgrade Klamm."
            )
        identity = msgspec.json.decode(data, type=_Identity)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise KlammError(f"{IDENTITY} in {path!r} is damaged ({error}). Restore it from a backup.") from error
    if identity.node_id != node_id:
        raise KlammError(
            f"{path!r} belongs to node {identity.node_id}, not {node_id}. "
            f"Pass --node-id {identity.node_id}, or choose another --data-dir."
        )
    return identity
