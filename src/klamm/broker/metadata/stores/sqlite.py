"""The metadata log in an SQLite file, one blocking call at a time."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from klamm.broker.metadata.stores.contract import Entry, Snapshot, StoreUnavailable
from klamm.errors import KlammError

FILE_NAME: Final = "metadata.db"
FORMAT_VERSION: Final = 1
PAGE_ENTRIES: Final = 64

_SCHEMA: Final = f"""
    BEGIN;
    CREATE TABLE entries (position INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE state (
        head INTEGER NOT NULL, snapshot_position INTEGER NOT NULL, snapshot BLOB, sealed TEXT
    );
    INSERT INTO state VALUES (0, 0, NULL, NULL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class SqliteLog:
    def __init__(self, path: str, *, even_if_sealed: bool = False) -> None:
        self._path = path
        try:
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=0)
            try:
                self._prepare(even_if_sealed)
            except (sqlite3.Error, KlammError):
                self._database.close()
                raise
        except sqlite3.Error as error:
            remedy = (
                "Stop the broker that uses it." if "locked" in str(error) else "Check the file and its disk."
            )
            raise KlammError(f"Cannot open the metadata store {path!r}: {error}. {remedy}") from None

    def _prepare(self, even_if_sealed: bool) -> None:
        # One process owns the file. A commit is then a single sync of the write-ahead log.
        self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA synchronous = FULL")
        self._database.execute("PRAGMA fullfsync = ON")
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version == 0:
            self._database.executescript(_SCHEMA)
        elif version > FORMAT_VERSION:
            raise KlammError(
                f"{self._path!r} has format {version}, and this Klamm reads only up to {FORMAT_VERSION}. "
                "Upgrade Klamm."
            )
        if not even_if_sealed and (url := self.sealed_for()) is not None:
            raise KlammError(
                f"The metadata in {self._path!r} has moved to another store. "
                f"Start each broker by itself, with --store {url}"
            )

    def sealed_for(self) -> str | None:
        """The URL of the store to which the log was copied."""
        with self._transaction() as database:
            (url,) = database.execute("SELECT sealed FROM state").fetchone()
            return None if url is None else str(url)

    def seal(self, url: str) -> None:
        with self._transaction() as database:
            database.execute("UPDATE state SET sealed = ?", (url,))

    def head(self) -> int:
        with self._transaction() as database:
            return int(database.execute("SELECT head FROM state").fetchone()[0])

    def append(self, entry: bytes, at: int) -> bool:
        with self._transaction() as database:
            if not database.execute("UPDATE state SET head = head + 1 WHERE head = ?", (at,)).rowcount:
                return False
            database.execute("INSERT INTO entries VALUES (?, ?)", (at + 1, entry))
            return True

    def read(self, after: int) -> list[Entry | Snapshot]:
        """A page of what comes after a position."""
        with self._transaction() as database:
            query = "SELECT snapshot_position, snapshot FROM state WHERE snapshot_position > ?"
            snapshot = database.execute(query, (after,)).fetchone()
            if snapshot is not None:
                return [Snapshot(*snapshot)]
            query = "SELECT position, data FROM entries WHERE position > ? ORDER BY position LIMIT ?"
            return [Entry(*row) for row in database.execute(query, (after, PAGE_ENTRIES))]

    def snapshot(self, position: int, image: bytes) -> None:
        with self._transaction() as database:
            query = "UPDATE state SET snapshot_position = ?1, snapshot = ?2 WHERE snapshot_position < ?1"
            database.execute(query, (position, image))
            database.execute("DELETE FROM entries WHERE position <= ?", (position,))

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                self._database.execute("BEGIN")
                yield self._database
        except sqlite3.OperationalError as error:
            # Such as a full disk, which may pass.
            raise StoreUnavailable(f"Cannot use {self._path!r}: {error}.") from None
        except sqlite3.DatabaseError as error:
            raise KlammError(
                f"The metadata store {self._path!r} is damaged: {error}. Restore a backup."
            ) from None
