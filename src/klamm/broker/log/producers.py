"""What a partition remembers of idempotent producers, to tell a retry from a new batch (KIP-98).

A producer numbers its records, and has at most five batches in flight. So the last five are all that it
can ever send again. A new epoch, which a transaction's marker can bring too (KIP-890), starts again at 0.
"""

from typing import Final

from klamm.broker.log.recovery_point import ProducersSummary, ProducerSummary
from klamm.broker.log.transactions import Ended, Transactions
from klamm.errors import (
    InvalidProducerEpoch,
    InvalidTxnState,
    OutOfOrderSequenceNumber,
    TransactionCoordinatorFenced,
)
from klamm.records.control import read_marker
from klamm.records.header import CONTROL, NO_TIMESTAMP, TRANSACTIONAL, BatchHeader

REMEMBERED_BATCHES: Final = 5
# Sequence numbers wrap around to 0 after this one.
MAX_SEQUENCE: Final = 2**31 - 1


class Producer:
    __slots__ = (
        "batches",
        "coordinator_epoch",
        "epoch",
        "marker_offset",
        "next_sequence",
        "seen_ms",
        "timestamp",
    )

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.next_sequence = 0
        # On the broker's clock: records may carry timestamps of any age.
        self.seen_ms = 0
        # Base sequence, last offset delta, base offset and maximum timestamp; oldest first.
        self.batches: list[tuple[int, int, int, int]] = []
        # Of its last batch or marker.
        self.timestamp = NO_TIMESTAMP
        # Of its last marker.
        self.coordinator_epoch = -1
        self.marker_offset = -1

    @property
    def last_sequence(self) -> int:
        return (self.next_sequence - 1) & MAX_SEQUENCE if self.batches else -1


class Producers:
    def __init__(self) -> None:
        self.by_id: dict[int, Producer] = {}
        self.transactions = Transactions({}, [])
        # Of the last batch that changed anything here.
        self.last_offset = -1

    def check(self, header: BatchHeader, log_is_new: bool) -> tuple[int, int] | None:
        """None if the batch is the producer's next. For a retry, the original's offset and timestamp."""
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            # Its state may have expired, unless there never were any records. Then this batch has overtaken
            # the first, which could not be written after it.
            if not log_is_new:
                return None
            expected = 0
        elif header.producer_epoch == producer.epoch:
            expected = producer.next_sequence
            if header.base_sequence != expected:
                for base_sequence, last_offset_delta, base_offset, timestamp in producer.batches:
                    if (
                        base_sequence == header.base_sequence
                        and last_offset_delta == header.last_offset_delta
                    ):
                        return base_offset, timestamp
        elif header.producer_epoch > producer.epoch:
            expected = 0
        else:
            raise _fenced(header, producer)
        # A coordinator's batches have no sequence.
        if header.base_sequence != expected and header.base_sequence >= 0:
            raise OutOfOrderSequenceNumber(
                f"Producer {header.producer_id} sent sequence {header.base_sequence} in epoch "
                f"{header.producer_epoch}, but {expected} comes next."
            )
        if header.producer_id in self.transactions.first_offsets and not header.is_transactional:
            raise InvalidTxnState(
                f"Producer {header.producer_id} has an open transaction, but sent a batch outside it."
            )
        return None

    def check_marker(self, header: BatchHeader, coordinator_epoch: int, *, bumps_epoch: bool) -> None:
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            return
        # A marker that bumps the epoch ends a transaction of the epoch before. If one is open in its own
        # epoch, that is the next transaction, and the marker is a late copy (KIP-1228).
        is_late = bumps_epoch and self.has_open_transaction(header.producer_id, header.producer_epoch)
        if is_late or header.producer_epoch < producer.epoch:
            raise _fenced(header, producer)
        if coordinator_epoch < producer.coordinator_epoch:
            raise TransactionCoordinatorFenced(
                f"A marker for producer {header.producer_id} comes from coordinator epoch "
                f"{coordinator_epoch}, but epoch {producer.coordinator_epoch} has already written one."
            )

    def has_open_transaction(self, producer_id: int, epoch: int) -> bool:
        return producer_id in self.transactions.first_offsets and self.by_id[producer_id].epoch == epoch

    def note(self, header: BatchHeader, data: bytes, at: int, now_ms: int) -> Ended | None:
        """Remember the producer's batch at `data[at]`, which is in the log. Returns what it has aborted."""
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            producer = self.by_id[header.producer_id] = Producer(header.producer_epoch)
        elif producer.epoch != header.producer_epoch:
            producer.epoch, producer.next_sequence, producer.batches = header.producer_epoch, 0, []
        producer.seen_ms = now_ms
        producer.timestamp = header.max_timestamp
        self.last_offset = header.base_offset
        if header.attributes & (TRANSACTIONAL | CONTROL):
            if header.is_control:
                return self._note_marker(producer, header, data, at)
            self.transactions.note_batch(header)
        if header.base_sequence >= 0:
            producer.next_sequence = (header.base_sequence + header.last_offset_delta + 1) & MAX_SEQUENCE
            batches = producer.batches
            if len(batches) == REMEMBERED_BATCHES:
                del batches[0]
            batches.append(
                (header.base_sequence, header.last_offset_delta, header.base_offset, header.max_timestamp)
            )
        return None

    def _note_marker(self, producer: Producer, header: BatchHeader, data: bytes, at: int) -> Ended | None:
        marker = read_marker(data, at)
        if marker is None:
            return None
        producer.coordinator_epoch, producer.marker_offset = marker.coordinator_epoch, header.base_offset
        ended = self.transactions.note_marker(header)
        return None if marker.commit else ended

    def expire(self, seen_by_ms: int) -> None:
        self.by_id = {
            key: producer
            for key, producer in self.by_id.items()
            if producer.seen_ms > seen_by_ms or key in self.transactions.first_offsets
        }

    def forget_from(self, offset: int) -> None:
        """Keep only the sequences of batches below `offset`, where the log now begins."""
        for producer in self.by_id.values():
            producer.batches = [batch for batch in producer.batches if batch[2] < offset]
            if producer.marker_offset >= offset:
                producer.coordinator_epoch = producer.marker_offset = -1
        remaining = [summary for summary in self.summarize().producers if summary.batches]
        self.restore(ProducersSummary(remaining, offset - 1))

    def summarize(self) -> ProducersSummary:
        producers = [
            ProducerSummary(
                producer_id,
                producer.epoch,
                producer.seen_ms,
                list(producer.batches),
                producer.timestamp,
                producer.coordinator_epoch,
                producer.marker_offset,
            )
            for producer_id, producer in self.by_id.items()
        ]
        transactions = self.transactions
        return ProducersSummary(
            producers, self.last_offset, dict(transactions.first_offsets), list(transactions.unconfirmed)
        )

    def restore(self, state: ProducersSummary) -> None:
        self.by_id = {}
        self.last_offset = state.last_offset
        self.transactions = Transactions(state.first_offsets, state.unconfirmed)
        for summary in state.producers:
            producer = self.by_id[summary.producer_id] = Producer(summary.epoch)
            if summary.batches:
                base_sequence, last_offset_delta, _, _ = summary.batches[-1]
                producer.next_sequence = (base_sequence + last_offset_delta + 1) & MAX_SEQUENCE
            producer.seen_ms = summary.seen_ms
            producer.batches = summary.batches
            producer.timestamp = summary.timestamp
            producer.coordinator_epoch = summary.coordinator_epoch
            producer.marker_offset = summary.marker_offset


def _fenced(header: BatchHeader, producer: Producer) -> InvalidProducerEpoch:
    return InvalidProducerEpoch(
        f"Producer {header.producer_id} sent epoch {header.producer_epoch}, "
        f"but has already written with epoch {producer.epoch}."
    )
