"""One partition's batches, from the accumulator to their outcome. It decides what may be sent, without I/O.

An idempotent producer numbers its records, so that a broker can drop a batch that comes twice and refuse one
that overtakes another (KIP-98). A batch that fails for good leaves a gap in the numbers, which only a new
epoch closes (KIP-360). But under new numbers a broker would not recognise a batch that it already has. So a
batch that may have been written keeps its numbers to the end, and fails rather than risk a duplicate.
"""

from collections import deque
from typing import Final, NamedTuple

from klamm import errors
from klamm.client.producer.batch import Batch, Slot
from klamm.client.producer.options import MAX_IDEMPOTENT_IN_FLIGHT
from klamm.client.producer.outcome import Outcome
from klamm.client.types import TopicPartition
from klamm.errors import DeliveryFailed, KafkaError

_SEQUENCES: Final = 2**31

# After these the broker has appended nothing. After any other, even NOT_LEADER_OR_FOLLOWER, it may have.
_REFUSALS: Final = (
    errors.ClusterAuthorizationFailed,
    errors.ConcurrentTransactions,
    errors.CorruptMessage,
    errors.InvalidProducerEpoch,
    errors.InvalidProducerIdMapping,
    errors.InvalidRecord,
    errors.InvalidRequiredAcks,
    errors.InvalidTimestamp,
    errors.InvalidTopic,
    errors.InvalidTxnState,
    errors.MessageTooLarge,
    errors.NotEnoughReplicas,
    errors.OutOfOrderSequenceNumber,
    errors.RecordListTooLarge,
    errors.TopicAuthorizationFailed,
    errors.TransactionAbortable,
    errors.TransactionalIdAuthorizationFailed,
    errors.UnknownProducerId,
    errors.UnknownTopicOrPartition,
    errors.UnsupportedCompressionType,
    errors.UnsupportedForMessageFormat,
)
_OUT_OF_SEQUENCE: Final = (
    errors.OutOfOrderSequenceNumber,
    errors.UnknownProducerId,
    errors.InvalidProducerEpoch,
)


class Identity(NamedTuple):
    producer_id: int
    epoch: int


# Of a producer that is not idempotent.
ANONYMOUS: Final = Identity(-1, -1)


class Shipment:
    """What goes on the wire as one batch: a `Batch`, or a part of one that a broker found too large."""

    __slots__ = (
        "attempts",
        "batch",
        "count",
        "error",
        "first",
        "identity",
        "is_in_flight",
        "maybe_written",
        "outcome",
        "sequence",
        "wire",
    )

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.first = 0
        # Known, like `wire`, once it has been sealed for its first attempt.
        self.count = 0
        self.wire = b""
        # None until it is numbered.
        self.identity: Identity | None = None
        self.sequence = -1
        self.attempts = 0
        self.is_in_flight = False
        self.maybe_written = False
        # Of its last attempt.
        self.error: KafkaError | None = None
        self.outcome: Outcome | None = None

    @property
    def end(self) -> int:
        return self.first + (self.count or self.batch.count)


class Outbox:
    def __init__(self, slot: Slot, *, retries: int, can_renumber: bool) -> None:
        self.slot = slot
        self.partition = TopicPartition(slot.topic, slot.partition)
        # In the order of their records. One leaves when it and all before it have an outcome.
        self.shipments: deque[Shipment] = deque()
        self.in_flight = 0
        # Where those in flight went.
        self.node_id = -1
        self.retry_at = 0.0
        self._retries = retries
        self._can_renumber = can_renumber
        self._identity = ANONYMOUS
        self._next_sequence = 0
        self._has_gap = False
        # The broker has refused the oldest shipment's numbers, so it will refuse all that follow.
        self._mismatch: KafkaError | None = None
        # A broker accepts any sequence from a producer that it does not know. If the second batch arrived
        # and the first did not, the first could never follow. So the first goes alone.
        self._is_known_to_broker = False

    def has_spoilt(self, identity: Identity) -> bool:
        """Whether this partition can only go on in a later epoch."""
        return self._has_gap and identity == self._identity

    def next(self, identity: Identity, node_id: int) -> Shipment | None:
        """The shipment that may go to this broker now, if any."""
        if self.in_flight and node_id != self.node_id:
            return None
        for position, shipment in enumerate(self.shipments):
            if shipment.is_in_flight or shipment.outcome is not None:
                continue
            # A retry waits for every answer, and holds up all that is behind it.
            if shipment.attempts and self.in_flight:
                return None
            if identity == ANONYMOUS or shipment.identity is not None:
                return shipment
            if identity != self._identity or not self._is_known_to_broker or self._has_gap:
                is_alone = position == 0 and not self.in_flight
                return shipment if is_alone and not self.has_spoilt(identity) else None
            return shipment if position < MAX_IDEMPOTENT_IN_FLIGHT else None
        return None

    def number(self, shipment: Shipment, identity: Identity) -> None:
        """Give what `next` returned, with its count known, the next sequence numbers."""
        shipment.identity = identity
        if identity == ANONYMOUS:
            return
        if identity != self._identity:
            if self._has_gap or identity.producer_id != self._identity.producer_id:
                self._is_known_to_broker = False
            self._identity, self._next_sequence, self._has_gap = identity, 0, False
        shipment.sequence = self._next_sequence
        self._next_sequence = (self._next_sequence + shipment.count) % _SEQUENCES

    def sent(self, shipment: Shipment, node_id: int) -> None:
        shipment.attempts += 1
        shipment.is_in_flight = True
        self.in_flight += 1
        self.node_id = node_id

    def written(self, shipment: Shipment, base_offset: int, append_time: int) -> None:
        self._landed(shipment)
        self._is_known_to_broker = True
        if shipment.outcome is None:
            shipment.outcome = Outcome(shipment.first, shipment.end, base_offset, append_time)
        self._settle_mismatch()

    def refused(self, shipment: Shipment, error: KafkaError) -> bool:
        """Take in a failed attempt. Returns whether the shipment should be `split`."""
        self._landed(shipment)
        shipment.error = error
        shipment.maybe_written |= not isinstance(error, _REFUSALS)
        is_too_large = isinstance(error, errors.MessageTooLarge | errors.RecordListTooLarge)
        should_split = False
        if shipment.outcome is not None:
            pass
        elif isinstance(error, _OUT_OF_SEQUENCE) and shipment.identity != ANONYMOUS:
            # Behind a shipment that is to be retried, this is only to be expected.
            if shipment is next(each for each in self.shipments if each.outcome is None):
                self._mismatch = error
        elif is_too_large and shipment.count > 1:
            should_split = True
        elif not error.retriable or shipment.attempts > self._retries:
            self.fail(shipment, error)
        self._settle_mismatch()
        return should_split and shipment.outcome is None

    def split(self, shipment: Shipment) -> tuple[Shipment, Shipment]:
        """Put two halves in its place, under the same numbers. The caller divides the bytes."""
        left, right = Shipment(shipment.batch), Shipment(shipment.batch)
        left.first, left.count = shipment.first, shipment.count // 2
        right.first, right.count = left.end, shipment.count - left.count
        for half in (left, right):
            half.attempts, half.maybe_written, half.identity = 1, shipment.maybe_written, shipment.identity
        if shipment.sequence >= 0:
            left.sequence, right.sequence = shipment.sequence, (shipment.sequence + left.count) % _SEQUENCES
        position = self.shipments.index(shipment)
        self.shipments[position] = right
        self.shipments.insert(position, left)
        return left, right

    def fail(self, shipment: Shipment, cause: Exception) -> None:
        """Give up on a shipment whose batch is closed, even if it is in flight."""
        maybe_written = shipment.maybe_written or shipment.is_in_flight
        self._has_gap |= shipment.sequence >= 0
        error = delivery_failed(self.slot, cause, maybe_written)
        shipment.outcome = Outcome(shipment.first, shipment.end, error=error)

    def take_settled(self) -> list[Shipment]:
        """Outcomes are reported in the order of the records."""
        settled = []
        while self.shipments and self.shipments[0].outcome is not None:
            settled.append(self.shipments.popleft())
        return settled

    def _landed(self, shipment: Shipment) -> None:
        shipment.is_in_flight = False
        self.in_flight -= 1

    def _settle_mismatch(self) -> None:
        if self._mismatch is None or self.in_flight:
            return
        self._has_gap = True
        for shipment in self.shipments:
            if shipment.outcome is None and shipment.identity is not None:
                if shipment.maybe_written or not self._can_renumber:
                    self.fail(shipment, self._mismatch)
                else:
                    shipment.identity, shipment.sequence = None, -1
        self._mismatch = None


def delivery_failed(slot: Slot, cause: Exception, maybe_written: bool) -> DeliveryFailed:
    where = slot.topic if slot.partition < 0 else f"{slot.topic}-{slot.partition}"
    fate = "may or may not have been written" if maybe_written else "was not written"
    return DeliveryFailed(f"A record for {where} {fate}. {cause}", cause, maybe_written)
