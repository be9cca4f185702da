"""A log's segments, and the state that is derived from their batches.

Appending, replicating and recovering all pass each batch through `note`, so they cannot disagree.
"""

from bisect import bisect_right

from msgspec.structs import replace

from klamm.broker.disk.whole_files import read_file
from klamm.broker.log import recovery_point
from klamm.broker.log.epochs import Epochs
from klamm.broker.log.files import RECOVERY_POINT, PartitionFiles
from klamm.broker.log.index import BadIndex, Cold
from klamm.broker.log.producers import Producers
from klamm.broker.log.reading import Truncations
from klamm.broker.log.recovery_point import Compaction, RecoveryPoint, Swap
from klamm.broker.log.segment import Segment
from klamm.broker.log.transactions import Ended
from klamm.records.header import BatchHeader


class AbortsUnread(Exception):
    """A segment's index of aborts has to be rebuilt, or else brought into the page cache."""

    def __init__(self, segment: Segment, *, is_bad: bool) -> None:
        super().__init__()
        self.segment = segment
        self.is_bad = is_bad


def _base_offset(segment: Segment) -> int:
    return segment.base_offset


class Contents:
    def __init__(self, files: PartitionFiles) -> None:
        self.files = files
        # Oldest first. The last is the active one, to which batches are appended.
        self.segments: list[Segment] = []
        # Segments that retention has taken out of the log, until their files are gone.
        self.expired: list[Segment] = []
        self.producers = Producers()
        # No abort marker lies above this, which spares most fetches a search.
        self.last_abort_offset = -1
        self.epochs = Epochs()
        # The offsets of the recovery points on disk, rising.
        self.recovery_points: list[int] = []
        self.truncations = Truncations()
        self.compaction = Compaction()
        # A swap that is decided, but whose files have yet to change places.
        self.swap: Swap | None = None
        # How many swaps of this run have removed tombstones or markers.
        self.purges = 0

    @property
    def recovery_point(self) -> int:
        return self.recovery_points[-1] if self.recovery_points else 0

    def note(self, header: BatchHeader, data: bytes, at: int, index_interval: int, now_ms: int) -> None:
        """Take in the batch at `data[at]`, which was written at the end of the active segment."""
        self.segments[-1].note(header, index_interval, now_ms)
        if header.producer_id >= 0:
            aborted = self.producers.note(header, data, at, now_ms)
            if aborted is not None:
                self.segments[-1].aborts.add(aborted)
                self.last_abort_offset = aborted.marker_offset
        if header.leader_epoch != self.epochs.latest:
            self.epochs.begin(header.leader_epoch, header.base_offset)

    def note_holes(self, header: BatchHeader) -> None:
        """Before `note`, for a batch that may have been cleaned: what is missing may have been purged."""
        compaction = self.compaction
        if header.record_count <= header.last_offset_delta:
            compaction.purged_offset = max(compaction.purged_offset, header.last_offset + 1)
        elif header.base_offset > self.segments[-1].end_offset:
            compaction.purged_offset = max(compaction.purged_offset, header.base_offset)

    def add_segment(self, segment: Segment) -> None:
        if self.segments:
            # Kafka takes a finished segment's largest timestamp from the end of its time index.
            self.segments[-1].index_max_timestamp()
        if len(self.segments) > 1:
            self.segments[-2].forget_recent()
        segment.open_before = dict(self.producers.transactions.first_offsets)
        self.segments.append(segment)

    def number_of(self, offset: int) -> int:
        """The place in `segments` of the last one that begins at or before `offset`, or else of the first."""
        return max(bisect_right(self.segments, offset, key=_base_offset) - 1, 0)

    def segment_from(self, offset: int) -> Segment | None:
        """The first segment that has anything at or after `offset`."""
        active = self.segments[-1]
        if active.base_offset <= offset < active.end_offset:
            return active
        for number in range(self.number_of(offset), len(self.segments)):
            segment = self.segments[number]
            if segment.size and segment.end_offset > offset:
                return segment
        return None

    def aborted_between(self, start: int, end: int, wait: bool) -> list[Ended]:
        """The aborted transactions that overlap the offsets from `start` up to `end`."""
        found: list[Ended] = []
        for number in range(self.number_of(start), len(self.segments)):
            segment = self.segments[number]
            # Their markers can lie any number of segments further on.
            if min(segment.open_before.values(), default=segment.base_offset) >= end:
                break
            try:
                if segment.aborts.collect(start, end, found, wait):
                    break
            except (BadIndex, Cold) as error:
                raise AbortsUnread(segment, is_bad=isinstance(error, BadIndex)) from None
        return found

    def capture(self) -> RecoveryPoint:
        segments = self.expired + self.segments
        for segment in segments:
            segment.write_indexes()
        # Not sooner: until their files are gone, a crash puts expired segments back in the log.
        self.epochs.forget_before(segments[0].base_offset)
        offset = segments[-1].end_offset
        summaries = [segment.summarize() for segment in segments]
        return RecoveryPoint(
            offset, summaries, self.producers.summarize(), self.epochs.below(offset), replace(self.compaction)
        )

    def load_recovery_point(self, offset: int) -> RecoveryPoint | None:
        try:
            point = recovery_point.decode(
                read_file(self.files.disk, self.files.path_of(offset, RECOVERY_POINT)), RecoveryPoint
            )
        except FileNotFoundError:
            return None
        return point if point is not None and point.offset == offset else None

    def drop_recovery_points(self, above: int) -> None:
        """Durably, since one that came back after a power cut would vouch for records that have changed."""
        if self.recovery_points and self.recovery_points[-1] > above:
            while self.recovery_points and self.recovery_points[-1] > above:
                self.files.disk.remove(self.files.path_of(self.recovery_points.pop(), RECOVERY_POINT))
            self.files.sync()
