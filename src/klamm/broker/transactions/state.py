"""What the coordinator knows of one transactional id, and every rule by which that changes. No I/O.

    Empty -> Ongoing -> PrepareCommit -> CompleteCommit -> Ongoing -> ...
                     -> PrepareAbort  -> CompleteAbort  -> Ongoing -> ...

A Prepare state is the decision: once it is replicated the outcome is certain, and whoever leads the
coordinator's partition writes the markers. The producer's epoch does the fencing. It rises when a new
instance starts, when a transaction times out and, for clients of KIP-890, at the end of each transaction, so
that a request delayed from one cannot touch the next.

Each function returns the next state, which is the same object if nothing is to be written.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import Final, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from klamm.errors import (
    ConcurrentTransactions,
    InvalidProducerIdMapping,
    InvalidTxnState,
    ProducerFenced,
)

NO_PRODUCER_ID: Final = -1
# The last epoch that a producer is given. The one above it is for the marker that ends its last transaction.
LAST_EPOCH: Final = 2**15 - 2

TopicPartition = tuple[str, int]


class Status(IntEnum):
    """As `__transaction_state` numbers them, and as tools name them."""

    Empty = 0
    Ongoing = 1
    PrepareCommit = 2
    PrepareAbort = 3
    CompleteCommit = 4
    CompleteAbort = 5


class Producer(NamedTuple):
    id: int
    epoch: int


class Transaction(Struct, frozen=True):
    producer: Producer
    timeout_ms: int
    updated_ms: int
    status: Status = Status.Empty
    partitions: tuple[TopicPartition, ...] = ()
    started_ms: int = -1
    # Set while the holder of the epoch before this one may still claim this one: it has not been replaced,
    # and only missed the answer that would have told it.
    previous_producer_id: int = NO_PRODUCER_ID
    # Set while the last transaction of an id whose epochs have run out is being finished.
    next_producer_id: int = NO_PRODUCER_ID
    # Whether the markers carry a higher epoch than the records that they decide on.
    has_bumped_epoch: bool = False

    @property
    def is_finishing(self) -> bool:
        return self.status in (Status.PrepareCommit, Status.PrepareAbort)

    @property
    def is_open(self) -> bool:
        return self.status is Status.Ongoing or self.is_finishing

    @property
    def commits(self) -> bool:
        return self.status in (Status.PrepareCommit, Status.CompleteCommit)

    @property
    def successor(self) -> Producer:
        """What the next transaction will run under."""
        return (
            self.producer if self.next_producer_id == NO_PRODUCER_ID else Producer(self.next_producer_id, 0)
        )

    def was_just(self, producer: Producer) -> bool:
        """Whether this producer is one epoch behind only because it has not heard of its own bump."""
        if producer.id != self.previous_producer_id:
            return False
        return producer.epoch == (self.producer.epoch - 1 if producer.id == self.producer.id else LAST_EPOCH)


class NeedsProducerId(Exception):
    """Call again with a `new_id`. Getting one may take the metadata store, so none is taken unless needed."""


def initialize(
    known: Transaction | None, claimed: Producer | None, timeout_ms: int, now_ms: int, new_id: int | None
) -> Transaction:
    """A producer starts, or wants the epoch after the one `claimed`. An open transaction is aborted first."""
    if known is None:
        return Transaction(Producer(_require(new_id), 0), timeout_ms, now_ms)
    if known.is_finishing:
        raise _concurrent()
    if claimed is not None and known.was_just(claimed):
        return Transaction(known.producer, timeout_ms, now_ms, previous_producer_id=claimed.id)
    if claimed is not None and claimed != known.producer:
        raise _fenced()
    if known.status is Status.Ongoing:
        return _decide_with_bump(known, now_ms, new_id, commit=False, replaces_producer=claimed is None)
    producer_id, epoch = known.producer
    producer = Producer(producer_id, epoch + 1) if epoch < LAST_EPOCH else Producer(_require(new_id), 0)
    previous = NO_PRODUCER_ID if claimed is None else producer_id
    return Transaction(producer, timeout_ms, now_ms, previous_producer_id=previous)


def enrol(
    known: Transaction | None, producer: Producer, partitions: Iterable[TopicPartition], now_ms: int
) -> Transaction:
    """Add partitions, which begins a transaction if none is open."""
    known = _running_under(known, producer)
    if known.status is not Status.Ongoing:
        enrolled = tuple(dict.fromkeys(partitions))
        return Transaction(producer, known.timeout_ms, now_ms, Status.Ongoing, enrolled, started_ms=now_ms)
    enrolled = tuple(dict.fromkeys([*known.partitions, *partitions]))
    return known if enrolled == known.partitions else replace(known, partitions=enrolled, updated_ms=now_ms)


def not_enrolled(
    known: Transaction | None, producer: Producer, partitions: Iterable[TopicPartition]
) -> list[TopicPartition]:
    """Records on any of these would never get a marker (KIP-890)."""
    enrolled = frozenset(_running_under(known, producer).partitions)
    return [partition for partition in partitions if partition not in enrolled]


def end(known: Transaction | None, producer: Producer, now_ms: int, *, commit: bool) -> Transaction:
    """EndTxn of a client that keeps its epoch, so that a repeat can be told only by the state."""
    known = _of(known, producer.id)
    if producer != known.producer:
        raise _fenced()
    if known.status is not Status.Ongoing:
        return _repeat(known, commit)
    return replace(known, status=_decision(commit), updated_ms=now_ms)


def end_with_bump(
    known: Transaction | None, producer: Producer, now_ms: int, new_id: int | None, *, commit: bool
) -> Transaction:
    """EndTxn of a client that takes a new epoch for each transaction."""
    if known is not None and known.status is not Status.Empty and known.was_just(producer):
        return _repeat(known, commit)
    known = _running_under(known, producer)
    # A client that cannot know whether its first write arrived must be able to abort.
    if commit and known.status is not Status.Ongoing:
        raise InvalidTxnState("There is no open transaction to commit.")
    return _decide_with_bump(known, now_ms, new_id, commit=commit, replaces_producer=False)


def time_out(known: Transaction, now_ms: int, new_id: int | None) -> Transaction:
    return _decide_with_bump(known, now_ms, new_id, commit=False, replaces_producer=False)


def complete(known: Transaction, now_ms: int) -> Transaction:
    """Every marker is replicated."""
    return replace(
        known,
        producer=known.successor,
        next_producer_id=NO_PRODUCER_ID,
        status=Status.CompleteCommit if known.commits else Status.CompleteAbort,
        partitions=(),
        updated_ms=now_ms,
    )


def remaining_ms(known: Transaction, now_ms: int) -> int:
    """Until an open transaction times out. A clock that has stepped back cannot make that longer."""
    return max(0, known.timeout_ms - max(0, now_ms - known.started_ms))


def _decide_with_bump(
    known: Transaction, now_ms: int, new_id: int | None, *, commit: bool, replaces_producer: bool
) -> Transaction:
    producer_id, epoch = known.producer
    return replace(
        known,
        producer=Producer(producer_id, epoch + 1),
        previous_producer_id=NO_PRODUCER_ID if replaces_producer else producer_id,
        next_producer_id=NO_PRODUCER_ID if epoch < LAST_EPOCH else _require(new_id),
        status=_decision(commit),
        started_ms=known.started_ms if known.status is Status.Ongoing else now_ms,
        updated_ms=now_ms,
        has_bumped_epoch=True,
    )


def _repeat(known: Transaction, commit: bool) -> Transaction:
    if known.status is Status.Empty or commit != known.commits:
        raise InvalidTxnState(f"Cannot {'commit' if commit else 'abort'} in the state {known.status.name}.")
    if known.is_finishing:
        raise _concurrent()
    return known


def _running_under(known: Transaction | None, producer: Producer) -> Transaction:
    if known is not None and known.is_finishing and producer == known.successor:
        raise _concurrent()
    known = _of(known, producer.id)
    if producer != known.producer or known.is_finishing:
        raise _fenced()
    return known


def _of(known: Transaction | None, producer_id: int) -> Transaction:
    if known is None or known.producer.id != producer_id:
        raise InvalidProducerIdMapping(
            f"Producer {producer_id} does not hold this transactional id, which may have expired. "
            "Start a new producer."
        )
    return known


def _decision(commit: bool) -> Status:
    return Status.PrepareCommit if commit else Status.PrepareAbort


def _require(new_id: int | None) -> int:
    if new_id is None:
        raise NeedsProducerId
    return new_id


def _concurrent() -> ConcurrentTransactions:
    return ConcurrentTransactions("The last transaction is still being finished. Try again.")


def _fenced() -> ProducerFenced:
    return ProducerFenced("Another producer has taken this transactional id, or the transaction timed out.")
