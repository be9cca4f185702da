"""Compaction's work on each record: find every key's latest offset, and sift out the others. Compiled.

Each loop takes a number of records at a time, so that a broker can serve requests within a large batch.
"""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from klamm.records.build import write_record
from klamm.records.read import Cursor

# One large dict would stop the broker for tens of milliseconds whenever it grew, and again when freed.
SHARDS: Final = 256
# What an entry takes beside its key's bytes: two objects and a slot.
ENTRY_BYTES: Final = 120
_INT64_MAX: Final = 2**63 - 1


@final
class KeyMap:
    """The latest offset of each key. It holds the keys themselves, so no two can be taken for one."""

    def __init__(self, max_bytes: int) -> None:
        self.shards: list[dict[bytes, int]] = [{} for _ in range(SHARDS)]
        self._room = max_bytes
        # The offset of the first record that did not fit, or -1.
        self.full_at: i64 = -1

    def add(self, cursor: Cursor, count: i64, base_offset: i64, from_offset: i64) -> None:
        while count > 0:
            count -= 1
            cursor.advance()
            offset = base_offset + cursor.offset_delta
            if cursor.key_size < 0 or offset < from_offset:
                continue
            key = cursor.key()
            shard = self.shards[hash(key) % SHARDS]
            # The last key may overshoot. Otherwise one that is larger than the map would stop all cleaning.
            if self._room <= 0 and key not in shard:
                self.full_at = offset
                return
            known = len(shard)
            shard[key] = offset
            if len(shard) > known:
                self._room -= ENTRY_BYTES + len(key)

    def latest(self, key: bytes) -> i64:
        return self.shards[hash(key) % SHARDS].get(key, -1)


@final
class Sieve:
    """Picks the records of one batch that stay."""

    def __init__(self, cursor: Cursor, base_offset: i64, keys: KeyMap, drops_tombstones: bool) -> None:
        self._cursor = cursor
        self._base_offset = base_offset
        self._keys = keys
        self._drops_tombstones = drops_tombstones
        self.kept: i64 = 0
        self.max_timestamp_delta: i64 = 0
        self.has_tombstones = False
        self.has_dropped_tombstones = False
        self._out = BytesWriter()
        # Records stay in runs, so a batch that loses none is never copied.
        self._run_start: i64 = cursor.at

    def sift(self, count: i64) -> None:
        cursor = self._cursor
        while count > 0:
            count -= 1
            start = cursor.at
            cursor.advance()
            if self._stays(cursor):
                if self.kept == 0 or cursor.timestamp_delta > self.max_timestamp_delta:
                    self.max_timestamp_delta = cursor.timestamp_delta
                self.kept += 1
            else:
                if start > self._run_start:
                    self._out.write(cursor.data[self._run_start : start])
                self._run_start = cursor.at

    def records(self) -> bytes:
        return self._out.getvalue() + self._cursor.data[self._run_start : self._cursor.at]

    def _stays(self, cursor: Cursor) -> bool:
        # A record without a key is from before the topic was compacted. Kafka drops those too.
        if cursor.key_size < 0 or self._keys.latest(cursor.key()) > self._base_offset + cursor.offset_delta:
            return False
        if cursor.value_size < 0:
            if self._drops_tombstones:
                self.has_dropped_tombstones = True
                return False
            self.has_tombstones = True
        return True


@final
class Rebaser:
    """Writes records anew for another base timestamp, so that each keeps its own."""

    def __init__(self, records: bytes, old_base: int, new_base: int) -> None:
        self._cursor = Cursor(records, 0, len(records))
        self._shift = old_base - new_base
        self._out = BytesWriter()

    def rebase(self, count: i64) -> None:
        cursor = self._cursor
        while count > 0:
            count -= 1
            cursor.advance()
            delta = min(max(int(cursor.timestamp_delta) + self._shift, -_INT64_MAX), _INT64_MAX)
            write_record(self._out, cursor, delta, cursor.offset_delta)

    def records(self) -> bytes:
        return self._out.getvalue()
