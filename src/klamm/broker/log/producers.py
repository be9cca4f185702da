"""What a partition remembers of idempotent producers, to tell a retry from a new batch (KIP-98).

A producer numbers its records, and has at most five batches in flight. So the last five are all that it
can ever send again.
"""

from typing import Final

from klamm.broker.log.recovery_point import ProducerSummary
from klamm.errors import InvalidProducerEpoch, OutOfOrderSequenceNumber
from klamm.records.header import BatchHeader

REMEMBERED_BATCHES: Final = 5
# Sequence numbers wrap around to 0 after this one.
MAX_SEQUENCE: Final = 2**31 - 1


class Producer:
    __slots__ = ("batches", "epoch", "next_sequence", "seen_ms")

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.next_sequence = 0
        # On the broker's clock: records may carry timestamps of any age.
        self.seen_ms = 0
        # Base sequence, last offset delta, base offset and maximum timestamp; oldest first.
        self.batches: list[tuple[int, int, int, int]] = []


class Producers:
    def __init__(self) -> None:
        self._by_id: dict[int, Producer] = {}

    def check(self, header: BatchHeader, log_is_new: bool) -> tuple[int, int] | None:
        """None if the batch is the producer's next. For a retry, the original's offset and timestamp."""
        producer = self._by_id.get(header.producer_id)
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
            raise InvalidProducerEpoch(
                f"Producer {header.producer_id} sent epoch {header.producer_epoch}, "
                f"but has already written with epoch {producer.epoch}."
            )
        if header.base_sequence != expected:
            raise OutOfOrderSequenceNumber(
                f"Producer {header.producer_id} sent sequence {header.base_sequence} in epoch "
                f"{header.producer_epoch}, but {expected} comes next."
            )
        return None

    def note(self, header: BatchHeader, now_ms: int) -> None:
        """Remember a batch that is in the log."""
        if header.producer_id < 0 or header.base_sequence < 0:
            return
        producer = self._by_id.get(header.producer_id)
        if producer is None or producer.epoch != header.producer_epoch:
            producer = self._by_id[header.producer_id] = Producer(header.producer_epoch)
        producer.next_sequence = (header.base_sequence + header.last_offset_delta + 1) & MAX_SEQUENCE
        producer.seen_ms = now_ms
        batches = producer.batches
        if len(batches) == REMEMBERED_BATCHES:
            del batches[0]
        batches.append(
            (header.base_sequence, header.last_offset_delta, header.base_offset, header.max_timestamp)
        )

    def has_written_from(self, offset: int) -> bool:
        return any(producer.batches[-1][2] >= offset for producer in self._by_id.values())

    def expire(self, seen_by_ms: int) -> None:
        self._by_id = {
            key: producer for key, producer in self._by_id.items() if producer.seen_ms > seen_by_ms
        }

    def summarize(self, below: int) -> list[ProducerSummary]:
        summaries = []
        for producer_id, producer in self._by_id.items():
            batches = [batch for batch in producer.batches if batch[2] < below]
            if batches:
                summaries.append(ProducerSummary(producer_id, producer.epoch, producer.seen_ms, batches))
        return summaries

    def restore(self, summaries: list[ProducerSummary]) -> None:
        self._by_id = {}
        for summary in summaries:
            producer = self._by_id[summary.producer_id] = Producer(summary.epoch)
            base_sequence, last_offset_delta, _, _ = summary.batches[-1]
            producer.next_sequence = (base_sequence + last_offset_delta + 1) & MAX_SEQUENCE
            producer.seen_ms = summary.seen_ms
            producer.batches = summary.batches
