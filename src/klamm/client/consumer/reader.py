"""Turns fetched batches into records, one at a time and on the application's thread. Compiled."""

from collections import deque
from collections.abc import Callable
from typing import Any, Final, final

from mypy_extensions import i64

from klamm.client.consumer.feed import Feed, Piece
from klamm.client.consumer.record import Record
from klamm.errors import CorruptMessage, DeserializationError, InvalidRecord, KlammError, MessageTooLarge
from klamm.records.control import read_marker
from klamm.records.header import BatchHeader, checksum_matches, read_header
from klamm.records.read import Cursor, open_records


@final
class OpenBatch:
    def __init__(self, piece: Piece, header: BatchHeader, cursor: Cursor) -> None:
        self.piece = piece
        self.feed: Final = piece.feed
        self.header = header
        self.cursor: Final = cursor
        # Where the next record starts. It moves only once a record is handed out or passed over.
        self.at: i64 = cursor.at
        self.base_offset: i64 = header.base_offset
        self.epoch: i64 = header.leader_epoch
        self.has_one_timestamp = header.has_log_append_time
        self.timestamp: i64 = header.max_timestamp if self.has_one_timestamp else header.base_timestamp


@final
class Reader:
    def __init__(
        self,
        key_deserializer: Callable[[bytes], Any] | None,
        value_deserializer: Callable[[bytes], Any] | None,
        check_crcs: bool,
        prefetch_bytes: int,
        on_room: Callable[[], None],
    ) -> None:
        # The loop's side appends. The first stays until it has been read to its end.
        self.pieces: deque[Piece] = deque()
        # Something needs seeing to before any more records are handed out.
        self.is_interrupted = True
        # How often the application has asked for more, which shows that it is alive.
        self.asks: i64 = 0
        self._key_deserializer = key_deserializer
        self._value_deserializer = value_deserializer
        self._check_crcs = check_crcs
        self._prefetch_bytes: i64 = prefetch_bytes
        self._on_room = on_room
        # Two totals in place of one level, so that each has a single writer.
        self._received: i64 = 0
        self._released: i64 = 0
        self._batch: OpenBatch | None = None
        self._unfinished: list[Feed] = []

    def has_room(self) -> bool:
        return self._received - self._released < self._prefetch_bytes

    def receive(self, piece: Piece) -> None:
        self._received += piece.size
        self.pieces.append(piece)

    def release_first(self) -> None:
        self._batch = None
        size = self.pieces.popleft().size
        self._released += size
        if self._received - self._released + size >= self._prefetch_bytes:
            self._on_room()

    def put_back(self, pieces: list[Piece]) -> None:
        """Return released pieces to the front."""
        self._batch = None
        for piece in reversed(pieces):
            self._released -= piece.size
            self.pieces.appendleft(piece)

    def finish(self) -> None:
        """The application is done with all that it has been handed."""
        self.asks += 1
        for feed in self._unfinished:
            feed.finished_epoch = feed.position_epoch
            feed.finished = feed.position
        # The feed that is being read stays listed, which saves listing it again for each record.
        batch = self._batch
        if batch is None or len(self._unfinished) != 1 or self._unfinished[0] is not batch.feed:
            for feed in self._unfinished:
                feed.is_unfinished = False
            self._unfinished.clear()

    def move(self, feed: Feed, offset: i64, epoch: i64) -> None:
        if not feed.is_unfinished:
            self._unfinished.append(feed)
            feed.is_unfinished = True
        feed.position_epoch = epoch
        feed.position = offset

    def next(self) -> Record | None:
        """None if nothing is buffered, the first piece cannot be read, or the reader is interrupted."""
        self.finish()
        return None if self.is_interrupted else self._read()

    def take(self, limit: i64) -> list[Record]:
        self.finish()
        records: list[Record] = []
        try:
            while len(records) < limit:
                record = self._read()
                if record is None:
                    break
                records.append(record)
        except KlammError:
            # The next call meets the same fault, with nothing in hand to lose.
            if not records:
                raise
        return records

    def _read(self) -> Record | None:
        try:
            while True:
                batch = self._batch
                if batch is None or batch.feed.is_held or not batch.feed.is_live:
                    batch = self._batch = self._open_batch()
                    if batch is None:
                        return None
                while batch.at < batch.cursor.end:
                    record = self._read_record(batch)
                    if record is not None:
                        return record
                self._batch = None
                self._pass(batch.piece, batch.header)
        except (CorruptMessage, InvalidRecord, MessageTooLarge) as error:
            piece = self.pieces[0]
            following = read_header(piece.data, piece.at).last_offset + 1
            raise CorruptMessage(
                f"The batch at offset {piece.feed.position} of {piece.feed.partition} cannot be read. "
                f"{error} To go on without it, seek to offset {following}."
            ) from None

    def _open_batch(self) -> OpenBatch | None:
        while self.pieces:
            piece = self.pieces[0]
            feed = piece.feed
            if feed.is_live and (feed.is_held or not piece.size):
                return None
            if not feed.is_live or piece.at == piece.end:
                self.release_first()
                continue
            header = read_header(piece.data, piece.at)
            if header.base_offset >= feed.diverges_at:
                self.release_first()
                continue
            is_ahead = header.last_offset >= feed.position
            if is_ahead and self._check_crcs and not checksum_matches(piece.data, piece.at, header.size):
                raise CorruptMessage("Its checksum does not match.")
            if _is_for_application(piece, header) and is_ahead:
                return OpenBatch(piece, header, open_records(header, piece.data, piece.at))
            self._pass(piece, header)
        return None

    def _pass(self, piece: Piece, header: BatchHeader) -> None:
        """The batch may end in offsets that compaction removed, or have none to hand out at all."""
        if header.last_offset >= piece.feed.position:
            self.move(piece.feed, header.last_offset + 1, header.leader_epoch)
        piece.at += header.size

    def _read_record(self, batch: OpenBatch) -> Record | None:
        """None for a record before the position: a broker sends whole batches."""
        cursor, feed = batch.cursor, batch.feed
        data = cursor.data
        size, start = _varint(cursor, data, batch.at)
        timestamp_delta, at = _varint(cursor, data, start + 1)
        offset_delta, at = _varint(cursor, data, at)
        if size <= at - start or size > cursor.end - start:
            raise InvalidRecord(f"A record declares {size:,} bytes, which it cannot have.")
        offset, end = batch.base_offset + offset_delta, start + size
        if offset < feed.position:
            batch.at = end
            return None
        key: bytes | None = None
        value: bytes | None = None
        length, at = _varint(cursor, data, at)
        if 0 <= length <= end - at:
            key = data[at : at + length]
            at += length
        elif length >= 0:
            raise InvalidRecord("A key is longer than its record.")
        length, at = _varint(cursor, data, at)
        if 0 <= length <= end - at:
            value = data[at : at + length]
            at += length
        elif length >= 0:
            raise InvalidRecord("A value is longer than its record.")
        count, at = _varint(cursor, data, at)
        headers = None
        if count:
            cursor.at = at
            headers = _read_headers(cursor, count)
            at = cursor.at
        if at != end:
            raise InvalidRecord(f"A record declares {size:,} bytes, but has {at - start:,}.")
        timestamp = batch.timestamp if batch.has_one_timestamp else batch.timestamp + timestamp_delta
        record: Record = Record(feed.partition, offset, timestamp, key, value, headers)
        if self._key_deserializer is not None or self._value_deserializer is not None:
            self._deserialize(record, key, value)
        self.move(feed, offset + 1, batch.epoch)
        batch.at = end
        return record

    def _deserialize(self, record: Record, key: bytes | None, value: bytes | None) -> None:
        part = "key"
        try:
            if key is not None and self._key_deserializer is not None:
                record.key = self._key_deserializer(key)
            part = "value"
            if value is not None and self._value_deserializer is not None:
                record.value = self._value_deserializer(value)
        except Exception as error:
            raise DeserializationError(
                f"The {part} at offset {record.offset} of {record.topic_partition} cannot be deserialized "
                f"({type(error).__name__}: {error}). To step over it, seek to offset {record.offset + 1}.",
                record.topic_partition,
                record.offset,
                key,
                value,
                record.headers,
            ) from error


def _varint(cursor: Cursor, data: bytes, at: i64) -> tuple[i64, i64]:
    """The number at `data[at]`, and where it ends. Nearly all have one or two bytes, and skip the cursor."""
    if at + 1 < cursor.end:
        zigzag = i64(data[at])
        if zigzag < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1), at + 1
        high = i64(data[at + 1])
        if high < 0x80:
            return ((zigzag & 0x7F | high << 7) >> 1) ^ -(zigzag & 1), at + 2
    cursor.at = at
    number = cursor.varint()
    return number, cursor.at


def _read_headers(cursor: Cursor, count: i64) -> list[tuple[str, bytes | None]]:
    headers: list[tuple[str, bytes | None]] = []
    while len(headers) != count:
        name = cursor.field()
        if name is None or count < 0:
            raise InvalidRecord("A record's headers are malformed.")
        headers.append((name.decode("utf-8", "replace"), cursor.field()))
    return headers


def _is_for_application(piece: Piece, header: BatchHeader) -> bool:
    """False for markers, and for the batches of aborted transactions. Call it for every batch, in order."""
    while piece.aborts and piece.aborts[-1][0] <= header.last_offset:
        piece.aborting.add(piece.aborts.pop()[1])
    if not header.is_control:
        return not (header.is_transactional and header.producer_id in piece.aborting)
    if header.producer_id in piece.aborting:
        marker = read_marker(piece.data, piece.at)
        if marker is not None and not marker.commit:
            piece.aborting.remove(header.producer_id)
    return False
