"""The partitions that a consumer has, and where it is in each. Only the application's side changes them."""

import itertools
import logging
from collections.abc import Callable, Iterable

from klamm.client.consumer.feed import COMMITTED, EARLIEST, NEVER, UNKNOWN, Feed, Piece
from klamm.client.consumer.reader import Reader
from klamm.client.types import OffsetAndMetadata, TopicPartition
from klamm.errors import IllegalState, LogTruncated, OffsetOutOfRange

logger = logging.getLogger("klamm.consumer")


class Assignment:
    """`reset_to` is EARLIEST, LATEST, or None where a position that does not exist is an error."""

    def __init__(self, reader: Reader, reset_to: int | None, max_parked_bytes: int) -> None:
        # The loop's side reads this meanwhile, so a change of keys makes a new dict.
        self.feeds: dict[TopicPartition, Feed] = {}
        self.paused: set[TopicPartition] = set()
        self._reader = reader
        self._reset_to = reset_to
        self._max_parked_bytes = max_parked_bytes
        # What was fetched for partitions that are held, out of the way of the others.
        self._parked: list[Piece] = []
        self._tenures = itertools.count()

    def require(self, partition: TopicPartition) -> Feed:
        feed = self.feeds.get(partition)
        if feed is None:
            raise IllegalState(
                f"{partition!r} is not assigned to this consumer. Assign it first, or, with a subscription, "
                "wait for on_assign."
            )
        return feed

    def add(self, partitions: Iterable[TopicPartition]) -> None:
        added = {new: Feed(new, next(self._tenures)) for new in partitions if new not in self.feeds}
        self.feeds = self.feeds | added

    def remove(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, OffsetAndMetadata]:
        """Forget all about them, and return how far the application had finished."""
        gone = {partition: self.feeds[partition] for partition in partitions if partition in self.feeds}
        self.feeds = {partition: feed for partition, feed in self.feeds.items() if partition not in gone}
        self.paused -= gone.keys()
        for feed in gone.values():
            feed.is_live = False
        self._parked = [piece for piece in self._parked if piece.feed.is_live]
        return _known({partition: feed.finished_offset() for partition, feed in gone.items()})

    def finished(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return _known({partition: feed.finished_offset() for partition, feed in self.feeds.items()})

    def positions(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return _known({partition: feed.position_offset() for partition, feed in self.feeds.items()})

    def hold(self, is_wanted: Callable[[str], bool]) -> None:
        """Hand out nothing of paused partitions, nor of topics that are no longer wanted."""
        for partition, feed in self.feeds.items():
            feed.is_held = partition in self.paused or not is_wanted(partition.topic)
        freed = [piece for piece in self._parked if not piece.feed.is_held]
        if freed:
            self._reader.put_back(freed)
            self._parked = [piece for piece in self._parked if piece.feed.is_held]

    def seek(self, partition: TopicPartition, offset: int, epoch: int = UNKNOWN) -> None:
        feed = self.require(partition)
        feed.note_seek(offset)
        if epoch == UNKNOWN and feed.failure is None and UNKNOWN != feed.position <= offset <= feed.fetched:
            # Stepping over a bad record should not cost all that was fetched behind it.
            self._reader.move(feed, offset, epoch)
        else:
            self._restart(feed, offset, epoch)

    def seek_to_edge(self, partition: TopicPartition, edge: int) -> None:
        self.require(partition).note_seek(EARLIEST if edge == EARLIEST else NEVER)
        self.reset(partition, edge)

    def note_commit(self, partitions: Iterable[TopicPartition]) -> None:
        for partition in partitions:
            if feed := self.feeds.get(partition):
                feed.sought = NEVER

    def reset(self, partition: TopicPartition, start: int) -> None:
        self._replace(self.require(partition), self._successor(self.require(partition), start))

    def take_back(self) -> None:
        """The records that were last read, and are not finished, count as never handed out."""
        for feed in list(self.feeds.values()):
            if UNKNOWN != feed.finished < feed.position:
                self._restart(feed, feed.finished, feed.finished_epoch)

    def rewind(self) -> None:
        """Back to the committed offsets, or else to where each partition began. A seek behind them stands."""
        for partition in self.feeds:
            self.reset(partition, COMMITTED)

    def clear_way(self) -> None:
        """Deal with the piece that the reader stopped at. Raises what the application must decide."""
        piece = self._reader.pieces[0]
        if piece.feed.is_live and piece.feed.is_held:
            self._park(piece)
        elif piece.feed.is_live and not piece.size:
            self._recover(piece.feed)

    def _park(self, piece: Piece) -> None:
        self._parked = [*(parked for parked in self._parked if parked.feed.is_live), piece]
        self._reader.release_first()
        # A piece keeps its whole response in memory.
        responses = {id(parked.data): len(parked.data) for parked in self._parked}
        if sum(responses.values()) > self._max_parked_bytes:
            self.fetch_again(piece.feed)
            self._parked = [parked for parked in self._parked if parked.feed.is_live]

    def _recover(self, feed: Feed) -> None:
        failure = feed.failure
        assert failure is not None, "an empty piece follows a failure"
        if isinstance(failure, LogTruncated) and feed.position <= failure.divergent_offset:
            # Only records that nobody had seen are gone.
            self.fetch_again(feed)
        elif isinstance(failure, LogTruncated) and self._reset_to is not None:
            logger.warning("%s Reading on from there.", failure)
            self._restart(feed, failure.divergent_offset, UNKNOWN)
        elif isinstance(failure, OffsetOutOfRange) and self._reset_to is not None:
            logger.warning("%s Following auto_offset_reset.", failure)
            feed.sought = NEVER
            self.reset(feed.partition, self._reset_to)
        else:
            self.fetch_again(feed)
            raise failure

    def fetch_again(self, feed: Feed) -> None:
        if feed.position == UNKNOWN:
            self.reset(feed.partition, feed.start)
        else:
            self._restart(feed, feed.position, feed.position_epoch, feed.topic_id)

    def _restart(self, old: Feed, offset: int, epoch: int, topic_id: bytes = b"") -> None:
        feed = self._successor(old, COMMITTED)
        feed.topic_id = topic_id
        feed.begin(offset, epoch)
        # A jump ahead finishes no record: that takes asking for the next.
        if UNKNOWN != old.finished < offset:
            feed.finished, feed.finished_epoch = old.finished, old.finished_epoch
            self._reader.move(feed, offset, epoch)
        self._replace(old, feed)

    def _successor(self, old: Feed, start: int) -> Feed:
        feed = Feed(old.partition, old.tenure)
        feed.start, feed.origin, feed.sought, feed.is_held = start, old.origin, old.sought, old.is_held
        return feed

    def _replace(self, old: Feed, new: Feed) -> None:
        old.is_live = False
        self.feeds[new.partition] = new


def _known(offsets: dict[TopicPartition, OffsetAndMetadata]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {partition: entry for partition, entry in offsets.items() if entry.offset != UNKNOWN}
