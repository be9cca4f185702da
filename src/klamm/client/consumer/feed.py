"""The records of one partition on their way from a broker to the application. Compiled."""

from typing import Final, final

from librt.strings import read_i32_be, read_i64_be
from mypy_extensions import i64

from klamm.client.types import OffsetAndMetadata, TopicPartition
from klamm.errors import CorruptMessage, KlammError, UnsupportedForMessageFormat
from klamm.records.header import HEADER_BYTES, LOG_OVERHEAD, MAGIC, MAGIC_AT, MAX_OFFSET

UNKNOWN: Final = -1
# Where a feed without an offset starts. The first two are ListOffsets' own numbers.
LATEST: Final = -1
EARLIEST: Final = -2
COMMITTED: Final = -3
NEVER: Final = 2**63 - 1


@final
class Feed:
    """One unbroken run through a partition. A jump replaces it, which disowns all that was fetched for it.

    Three offsets move through the log, each the next one to be dealt with: `finished`, which the application
    is done with, `position`, which it has been handed, and `fetched`. Each has the leader epoch of the record
    before it. An epoch is written before its offset and read after it, since an offset paired with too old an
    epoch would look like a truncated log.
    """

    def __init__(self, partition: TopicPartition, tenure: int) -> None:
        self.partition = partition
        # The same for all the feeds of one spell of ownership.
        self.tenure = tenure
        self.is_live = True
        self.is_held = False
        # Where the first feed of this tenure began.
        self.origin: i64 = UNKNOWN
        # The lowest offset that the application has sought since its last commit. EARLIEST until looked up.
        self.sought: i64 = NEVER
        self.finished: i64 = UNKNOWN
        self.finished_epoch: i64 = UNKNOWN
        self.position: i64 = UNKNOWN
        self.position_epoch: i64 = UNKNOWN
        self.is_unfinished = False

        # The loop's side writes these, and the above only in `begin`.
        self.start = COMMITTED
        self.topic_id = b""
        self.fetched: i64 = UNKNOWN
        self.fetched_epoch: i64 = UNKNOWN
        # The latest leader epoch whose log is known to hold all that was fetched.
        self.checked_epoch: i64 = UNKNOWN
        # From here on, what was fetched is not in the leader's log.
        self.diverges_at: i64 = NEVER
        self.failure: KlammError | None = None
        self.failures_in_a_row = 0
        self.retry_at = 0.0
        self.served_at = 0.0

    def begin(self, offset: i64, epoch: i64) -> None:
        if self.origin == UNKNOWN:
            self.origin = offset
        self.checked_epoch = self.fetched_epoch = self.position_epoch = self.finished_epoch = epoch
        self.fetched = offset
        self.finished = offset
        self.position = offset

    def note_seek(self, offset: i64) -> None:
        # An earlier seek from which nothing was read leaves nothing to go back to.
        if offset < self.sought or self.sought in (self.position, EARLIEST):
            self.sought = offset

    def finished_offset(self) -> OffsetAndMetadata:
        offset = self.finished
        return OffsetAndMetadata(offset, "", self.finished_epoch)

    def position_offset(self) -> OffsetAndMetadata:
        offset = self.position
        return OffsetAndMetadata(offset, "", self.position_epoch)


@final
class Piece:
    """The whole batches that one response had for a feed. An empty piece marks the feed's failure."""

    def __init__(self, feed: Feed, data: bytes, start: int, end: int, aborts: list[tuple[int, int]]) -> None:
        self.feed = feed
        self.data = data
        # Of the first batch that has not been read to its end.
        self.at: i64 = start
        self.end: i64 = end
        self.size: i64 = end - start
        # The first offset and the producer id of each aborted transaction, latest first.
        self.aborts = aborts
        # The producers that are inside one of them at `at`.
        self.aborting: set[int] = set()


def cut_piece(feed: Feed, data: bytes, start: i64, end: i64, aborts: list[tuple[int, int]]) -> Piece | None:
    """Step over the batches in `data[start:end]`, and move the feed's `fetched` past them."""
    at = start
    fetched, epoch = feed.fetched, feed.fetched_epoch
    while end - at > MAGIC_AT:
        size = i64(read_i32_be(data, at + 8)) + LOG_OVERHEAD
        base_offset = read_i64_be(data, at)
        if data[at + MAGIC_AT] != MAGIC or size < HEADER_BYTES or not 0 <= base_offset < MAX_OFFSET:
            if at > start:
                break
            raise _unreadable(feed, data[at + MAGIC_AT])
        # A broker cuts its answer at a number of bytes, wherever that falls.
        if size > end - at:
            break
        # Not from the last record, which compaction may have removed.
        following = base_offset + i64(read_i32_be(data, at + 23)) + 1
        if following > fetched:
            fetched, epoch = following, i64(read_i32_be(data, at + 12))
        at += size
    if at == start:
        return None
    feed.fetched, feed.fetched_epoch = fetched, epoch
    return Piece(feed, data, start, at, sorted(aborts, reverse=True))


def _unreadable(feed: Feed, magic: int) -> KlammError:
    where = f"The batch at offset {feed.fetched} of {feed.partition}"
    if magic < MAGIC:
        return UnsupportedForMessageFormat(
            f"{where} is in format {magic}, from before Kafka 0.11, which Klamm does not read. Seek past it."
        )
    return CorruptMessage(f"{where} has a damaged header. Seek past it.")
