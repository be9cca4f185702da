"""A partition of an internal topic, as the coordinator that keeps its state there sees it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, NamedTuple

from klamm.broker.clock import Clock
from klamm.broker.replication.leader import Leader
from klamm.broker.slices import Turns
from klamm.errors import (
    CoordinatorNotAvailable,
    KafkaError,
    KafkaStorageError,
    NotCoordinator,
    NotEnoughReplicas,
    NotEnoughReplicasAfterAppend,
    NotLeaderOrFollower,
)
from klamm.protocol.payload import Span
from klamm.records.build import build_batch
from klamm.records.control import read_marker
from klamm.records.header import HEADER_BYTES, NO_PRODUCER_ID, checksum_matches, read_header
from klamm.records.read import Record, read_records

# How much a replay applies before it lets requests in.
REPLAY_READ_BYTES: Final = 32 * 1024

Apply = Callable[[bytes, bytes | None], None]


class Transactions(NamedTuple):
    """What a coordinator does with a log that holds transactions. Each call starts with a producer id."""

    # Takes the key and value of a record that only counts if its transaction commits.
    stage: Callable[[int, bytes, bytes | None], None]
    # Takes whether it did.
    end: Callable[[int, bool], None]


class CoordinatorLog:
    """Good for one term of leadership. Its errors are those that a coordinator's clients know how to retry.

    A coordinator changes its memory as soon as `write` returns, so its memory always equals its log, and
    holds back every answer until `committed` returns. What was written but never commits is gone with the
    term, and with the memory.
    """

    def __init__(self, leader: Leader, clock: Clock, turns: Turns, *, commit_timeout: float) -> None:
        self.index = leader.partition.index
        self.leader = leader
        # Between slices of long work. A broker may have a hundred of these logs, all with work at once.
        self.pause = turns.wait
        self._log = leader.partition.log
        self._clock = clock
        self._commit_timeout = commit_timeout

    @property
    def is_replicated(self) -> bool:
        """Whether another broker could take over without this one's knowledge."""
        return len(self.leader.partition.state.replicas) > 1

    def write(
        self, records: Sequence[tuple[bytes, bytes | None]], producer: tuple[int, int] | None = None
    ) -> None:
        """Append keys and values as one batch. After an error (MessageTooLarge too) nothing was appended.

        With a producer's id and epoch, the batch is part of that producer's transaction.
        """
        now_ms = self._clock.wall_ms()
        producer_id, epoch = producer or (NO_PRODUCER_ID, -1)
        batch = build_batch(
            [Record(key, value, now_ms) for key, value in records],
            producer_id=producer_id,
            producer_epoch=epoch,
            transactional=producer is not None,
        )
        try:
            self.leader.append(read_header(batch), batch, 0, all_replicas=True, now_ms=now_ms)
        except KafkaError as error:
            raise _for_clients(error) from None

    def check_leading(self) -> None:
        if self.leader.is_suspended():
            raise NotCoordinator("This broker is cut off from the cluster, and may have been replaced.")

    async def committed(self) -> None:
        """Wait until all that the log holds now is committed."""
        try:
            await self.leader.committed(self._log.end_offset, self._commit_timeout)
        except TimeoutError:
            raise CoordinatorNotAvailable("The coordinator's replicas did not answer in time.") from None
        except KafkaError as error:
            raise _for_clients(error) from None

    async def replay(self, apply: Apply, transactions: Transactions | None = None) -> None:
        """Call `apply` with each key and value in the log. Raises KafkaError if the log is damaged.

        `transactions` gets the records of transactions instead, and every marker: later ones as they come.
        """
        offset = self._log.start_offset
        while offset < self._log.end_offset:
            await self.pause()
            span = await self.leader.copy(offset, REPLAY_READ_BYTES)
            if not span.size:
                break
            offset = _replay_batches(span, apply, transactions)
        # Nothing was awaited since the end of the log was seen, so no marker falls between the two.
        if transactions is not None:
            self.leader.on_marker = transactions.end


def _replay_batches(span: Span, apply: Apply, transactions: Transactions | None) -> int:
    """Apply the whole batches of a read, of which there is at least one, and return the next offset."""
    at, next_offset = span.start, 0
    while span.end - at >= HEADER_BYTES:
        header = read_header(span.data, at)
        if at > span.start and not HEADER_BYTES <= header.size <= span.end - at:
            break
        if not checksum_matches(span.data, at, header.size):
            raise KafkaStorageError(f"The batch at offset {header.base_offset} does not match its checksum.")
        take = apply
        if transactions is not None and header.is_transactional:
            take = partial(transactions.stage, header.producer_id)
            # Compaction may leave a marker's batch without its record, once the transaction is gone.
            if header.is_control and (marker := read_marker(span.data, at)):
                transactions.end(header.producer_id, marker.commit)
        for record in () if header.is_control else read_records(span.data, at):
            if record.key is not None:
                take(record.key, record.value)
        at, next_offset = at + header.size, header.last_offset + 1
    return next_offset


def _for_clients(error: KafkaError) -> KafkaError:
    if isinstance(error, NotLeaderOrFollower | KafkaStorageError):
        return NotCoordinator(error.message)
    if isinstance(error, NotEnoughReplicas | NotEnoughReplicasAfterAppend):
        return CoordinatorNotAvailable(error.message)
    return error
