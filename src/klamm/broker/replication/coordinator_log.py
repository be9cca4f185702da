"""A partition of an internal topic, as the coordinator that keeps its state there sees it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Final

from klamm.broker.clock import Clock
from klamm.broker.replication.leader import Leader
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
from klamm.records.header import HEADER_BYTES, checksum_matches, read_header
from klamm.records.read import Record, read_records

REPLAY_READ_BYTES: Final = 64 * 1024
# How long a replay keeps the loop before it lets requests in.
REPLAY_SLICE_SECONDS: Final = 0.002


class CoordinatorLog:
    """Good for one term of leadership. Its errors are those that a coordinator's clients know how to retry.

    A coordinator changes its memory as soon as `write` returns, so its memory always equals its log, and
    holds back every answer until `committed` returns. What was written but never commits is gone with the
    term, and with the memory.
    """

    def __init__(self, leader: Leader, clock: Clock, *, commit_timeout: float) -> None:
        self.index = leader.partition.index
        self._leader = leader
        self._log = leader.partition.log
        self._clock = clock
        self._commit_timeout = commit_timeout

    def write(self, records: Sequence[tuple[bytes, bytes | None]]) -> None:
        """Append keys and values as one batch. After an error (MessageTooLarge too) nothing was appended."""
        now_ms = self._clock.wall_ms()
        batch = build_batch([Record(key, value, now_ms) for key, value in records])
        try:
            self._leader.append(read_header(batch), batch, 0, all_replicas=True, now_ms=now_ms)
        except KafkaError as error:
            raise _for_clients(error) from None

    def check_leading(self) -> None:
        if self._leader.is_suspended():
            raise NotCoordinator("This broker is cut off from the cluster, and may have been replaced.")

    async def committed(self) -> None:
        """Wait until all that the log holds now is committed."""
        try:
            await self._leader.committed(self._log.end_offset, self._commit_timeout)
        except TimeoutError:
            raise CoordinatorNotAvailable("The coordinator's replicas did not answer in time.") from None
        except KafkaError as error:
            raise _for_clients(error) from None

    async def replay(self, apply: Callable[[bytes, bytes | None], None]) -> None:
        """Call `apply` with each key and value in the log. Raises KafkaError if the log is damaged."""
        loop = asyncio.get_running_loop()
        offset = self._log.start_offset
        yield_at = loop.time() + REPLAY_SLICE_SECONDS
        while offset < self._log.end_offset:
            span = await self._leader.copy(offset, REPLAY_READ_BYTES)
            if not span.size:
                return
            offset = _replay_batches(span, apply)
            if loop.time() >= yield_at:
                await asyncio.sleep(0)
                yield_at = loop.time() + REPLAY_SLICE_SECONDS


def _replay_batches(span: Span, apply: Callable[[bytes, bytes | None], None]) -> int:
    """Apply the whole batches of a read, of which there is at least one, and return the next offset."""
    at, next_offset = span.start, 0
    while span.end - at >= HEADER_BYTES:
        header = read_header(span.data, at)
        if at > span.start and not HEADER_BYTES <= header.size <= span.end - at:
            break
        if not checksum_matches(span.data, at, header.size):
            raise KafkaStorageError(f"The batch at offset {header.base_offset} does not match its checksum.")
        for record in () if header.is_control else read_records(span.data, at):
            if record.key is not None:
                apply(record.key, record.value)
        at, next_offset = at + header.size, header.last_offset + 1
    return next_offset


def _for_clients(error: KafkaError) -> KafkaError:
    if isinstance(error, NotLeaderOrFollower | KafkaStorageError):
        return NotCoordinator(error.message)
    if isinstance(error, NotEnoughReplicas | NotEnoughReplicasAfterAppend):
        return CoordinatorNotAvailable(error.message)
    return error
