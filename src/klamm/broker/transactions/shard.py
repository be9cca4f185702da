"""One partition of `__transaction_state` while this broker leads it: the shell around its transactions.

It loads the log, writes each new state before anything depends on it, owns the timeouts, and sees every
decision through to its markers.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Final, TypeVar

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.image import TRANSACTIONS_TOPIC
from klamm.broker.metadata.producer_ids import ProducerIds
from klamm.broker.replication.coordinator_log import CoordinatorLog
from klamm.broker.slices import in_slices
from klamm.broker.tasks import Tasks
from klamm.broker.transactions import state
from klamm.broker.transactions.markers import Marker, Markers
from klamm.broker.transactions.records import decode_record, encode_record
from klamm.broker.transactions.state import NeedsProducerId, Status, Transaction
from klamm.errors import (
    CoordinatorLoadInProgress,
    CoordinatorNotAvailable,
    KafkaError,
    KlammError,
    NotCoordinator,
)

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS: Final = 0.01
LONGEST_RETRY_SECONDS: Final = 0.5
# How long a producer's next transaction is held while its last is being finished, before it is told to retry.
FINISH_WAIT_SECONDS: Final = 0.5
IDS_PER_SLICE: Final = 200
# A marker's coordinator epoch is our leader epoch times this, plus the producer's unanswered requests so far.
# So a marker that we gave up on is fenced by the one that replaced it, and cannot end a later transaction.
EPOCHS_PER_TERM: Final = 1024

# From what is known, the time and a new producer id if one was asked for.
Step = Callable[[Transaction | None, int, int | None], Transaction]
T = TypeVar("T")


class Shard:
    def __init__(
        self,
        log: CoordinatorLog,
        leader_epoch: int,
        config: BrokerConfig,
        clock: Clock,
        producer_ids: ProducerIds,
        markers: Markers,
        tasks: Tasks,
    ) -> None:
        self._log = log
        self._leader_epoch = leader_epoch
        self._config = config
        self._clock = clock
        self._producer_ids = producer_ids
        self._markers = markers
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        # Why it cannot serve, while it cannot.
        self._refusal: type[KafkaError] | None = CoordinatorLoadInProgress
        self._known: dict[str, Transaction] = {}
        self._timeouts: dict[str, asyncio.TimerHandle] = {}
        self._finishing: dict[str, asyncio.Task[None]] = {}
        self._unanswered: dict[str, int] = {}
        self._running: dict[asyncio.Task[None], None] = {}
        self._start(self._run())

    def close(self) -> None:
        self._refusal = NotCoordinator
        for timer in self._timeouts.values():
            timer.cancel()
        for task in self._running:
            task.cancel()

    async def read(self, look: Callable[[Mapping[str, Transaction]], T]) -> T:
        """Return or raise only when all that `look` saw is committed."""
        self._check_serving()
        try:
            return look(self._known)
        finally:
            await self._log.committed()

    async def judge(self, transactional_id: str, look: Callable[[Transaction | None], T]) -> T:
        """Like `read`, for an answer that a producer will act on."""
        self._check_serving()
        try:
            return look(self._known.get(transactional_id))
        finally:
            await self._prove_current(transactional_id)

    async def change(self, transactional_id: str, step: Step) -> Transaction:
        """Return or raise only when the state that `step` saw, and the one that it made, are committed."""
        new_id = None
        while True:
            self._check_serving()
            before = self._known.get(transactional_id)
            try:
                after = step(before, self._clock.wall_ms(), new_id)
            except NeedsProducerId:
                new_id = await self._new_producer_id()
                continue
            except KafkaError as refusal:
                if not refusal.retriable:
                    await self._prove_current(transactional_id)
                raise
            if after is before:
                await self._prove_current(transactional_id)
            else:
                self._store(transactional_id, after)
                await self._log.committed()
            return after

    async def settled(self, transactional_id: str) -> None:
        """Give the last transaction a moment to finish, which is quicker than the client's backoff."""
        if task := self._finishing.get(transactional_id):
            await asyncio.wait([task], timeout=FINISH_WAIT_SECONDS)

    async def expire(self) -> None:
        """Forget the ids that have been idle too long. What cannot be written is left for the next round."""
        with suppress(KafkaError):
            await self._visit(self._forget_if_expired)

    def _check_serving(self) -> None:
        if self._refusal is not None:
            raise self._refusal

    async def _new_producer_id(self) -> int:
        try:
            return await self._producer_ids.take()
        except TimeoutError:
            raise CoordinatorLoadInProgress("The metadata store has given no producer id yet.") from None

    def _start(self, work: Coroutine[object, None, None]) -> asyncio.Task[None]:
        task = self._tasks.start(work)
        self._running[task] = None
        task.add_done_callback(self._running.pop)
        return task

    def _store(self, transactional_id: str, after: Transaction) -> None:
        self._log.write([encode_record(transactional_id, after)])
        self._known[transactional_id] = after
        self._follow_up(transactional_id, after)

    async def _prove_current(self, transactional_id: str) -> None:
        """Write the id's state again, which commits only if no other broker has become the coordinator.

        One that was replaced and has not heard yet would take an abort for a retry of the one before.
        """
        if self._log.is_replicated:
            self._log.write([encode_record(transactional_id, self._known.get(transactional_id))])
        await self._log.committed()

    def _follow_up(self, transactional_id: str, known: Transaction) -> None:
        if known.status is Status.Ongoing:
            if transactional_id not in self._timeouts:
                delay = state.remaining_ms(known, self._clock.wall_ms()) / 1000
                self._timeouts[transactional_id] = self._loop.call_later(
                    delay, self._on_timeout, transactional_id
                )
        elif timer := self._timeouts.pop(transactional_id, None):
            timer.cancel()
        if known.is_finishing:
            self._finishing[transactional_id] = self._start(self._finish(transactional_id, known))

    def _on_timeout(self, transactional_id: str) -> None:
        self._start(self._time_out(transactional_id, self._timeouts[transactional_id]))

    async def _time_out(self, transactional_id: str, timer: asyncio.TimerHandle) -> None:
        new_id = None
        # The timer stays listed for as long as its transaction is open.
        while self._timeouts.get(transactional_id) is timer:
            try:
                known = self._known[transactional_id]
                if known.producer.epoch >= state.LAST_EPOCH and new_id is None:
                    new_id = await self._new_producer_id()
                    continue
                self._store(transactional_id, state.time_out(known, self._clock.wall_ms(), new_id))
                logger.info(
                    "Aborting the transaction of %r after its %d ms.", transactional_id, known.timeout_ms
                )
            except KafkaError:
                await asyncio.sleep(LONGEST_RETRY_SECONDS)

    async def _finish(self, transactional_id: str, decided: Transaction) -> None:
        remaining = list(decided.partitions)
        is_certain = False
        delay = FIRST_RETRY_SECONDS
        while True:
            with suppress(KafkaError):
                if not is_certain:
                    # The next coordinator might lack the decision, and take the opposite one.
                    await self._log.committed()
                    is_certain = True
                remaining, may_arrive_late = await self._markers.deliver(
                    self._marker(transactional_id), remaining
                )
                if may_arrive_late:
                    self._unanswered[transactional_id] = self._unanswered.get(transactional_id, 0) + 1
                if not remaining:
                    self._store(transactional_id, state.complete(decided, self._clock.wall_ms()))
                    del self._finishing[transactional_id]
                    return
            await asyncio.sleep(delay)
            delay = min(2 * delay, LONGEST_RETRY_SECONDS)

    def _marker(self, transactional_id: str) -> Marker:
        decided = self._known[transactional_id]
        unanswered = min(self._unanswered.get(transactional_id, 0), EPOCHS_PER_TERM - 1)
        epoch = min(self._leader_epoch * EPOCHS_PER_TERM + unanswered, 2**31 - 1)
        return Marker(decided.producer, epoch, decided.commits, decided.has_bumped_epoch)

    async def _run(self) -> None:
        try:
            await self._log.replay(self._replay)
        except KlammError as error:
            # With part of the log we could abort what was committed.
            logger.error(
                "Cannot load %s-%d, so its transactions are stopped: %s",
                TRANSACTIONS_TOPIC,
                self._log.index,
                error,
            )
            self._refusal = CoordinatorNotAvailable
            return
        await self._visit(self._follow_up)
        self._refusal = None
        while True:
            await asyncio.sleep(
                self._config.transaction_remove_expired_transaction_cleanup_interval_ms / 1000
            )
            await self.expire()

    def _replay(self, key: bytes, value: bytes | None) -> None:
        if record := decode_record(key, value):
            transactional_id, known = record
            if known is None:
                self._known.pop(transactional_id, None)
            else:
                self._known[transactional_id] = known

    def _forget_if_expired(self, transactional_id: str, known: Transaction) -> None:
        now_ms = self._clock.wall_ms()
        limit_ms = self._clock.span_ms(self._config.transactional_id_expiration_ms, now_ms)
        if not known.is_open and now_ms - known.updated_ms >= limit_ms:
            self._log.write([encode_record(transactional_id, None)])
            del self._known[transactional_id]
            self._unanswered.pop(transactional_id, None)

    async def _visit(self, visit: Callable[[str, Transaction], None]) -> None:
        async for transactional_id in in_slices(self._known, IDS_PER_SLICE, self._log.pause):
            if known := self._known.get(transactional_id):
                visit(transactional_id, known)
