"""A transactional producer's states.

    NEW -> READY -> OPEN -> FLUSHING -> COMMITTING -> READY
                     |         |
                     +---------+------> ABORTING ---> READY

A call that times out or is cancelled leaves its state as it is, and the same call takes it up again. From
COMMITTING only the coordinator's refusal leads to ABORTING: a commit that was not answered may have happened.
"""

import asyncio
import enum
from collections.abc import Mapping
from functools import partial
from typing import Final, NoReturn

from klamm import errors
from klamm.client.brokers import Brokers
from klamm.client.producer.accumulator import Accumulator
from klamm.client.producer.coordinator import Coordinator
from klamm.client.producer.options import ProducerOptions
from klamm.client.producer.outbox import Identity
from klamm.client.producer.session import Sending, Session
from klamm.client.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from klamm.errors import (
    CommitUnknown,
    DeliveryFailed,
    IllegalState,
    KafkaError,
    KlammError,
    ProducerFenced,
    TimedOut,
    TransactionAborted,
)

# A later version would tell the broker to add the partition to the transaction itself.
_MAX_PRODUCE_VERSION_BEFORE_KIP_890: Final = 11
_FENCED: Final = (ProducerFenced, errors.InvalidProducerEpoch)
# From the transaction's coordinator, these leave nothing to do but close.
_FATAL: Final = (*_FENCED, errors.InvalidProducerIdMapping, errors.TransactionalIdAuthorizationFailed)
_COMMIT_REFUSED: Final = (errors.TransactionAbortable, errors.InvalidTxnState, errors.UnknownProducerId)


class State(enum.Enum):
    """Each says what is wrong with a call that needs another."""

    NEW = "Transactions are not initialised. Use `with producer.transaction()`, or call init_transactions."
    READY = "No transaction is open. Use `with producer.transaction()`, or call begin_transaction."
    OPEN = "A transaction is open already. Commit or abort it first."
    FLUSHING = "The transaction is being committed. Finish with commit_transaction or abort_transaction."
    COMMITTING = "The transaction may or may not be committed. Call commit_transaction again."
    ABORTING = "The transaction is being aborted. Finish with abort_transaction."
    FAILED = "The producer can only be closed."


class Transactions(Session):
    def __init__(
        self, brokers: Brokers, sender: Sending, accumulator: Accumulator, options: ProducerOptions
    ) -> None:
        super().__init__(brokers, sender)
        self._accumulator = accumulator
        self._coordinator = Coordinator(brokers, options, sender.note_trouble)
        self._identity: Identity | None = None
        # One call at a time: each sees the state that the one before has left.
        self._turn = asyncio.Lock()
        # Whether the coordinator may have heard of this transaction.
        self._has_started = False
        self._has_gap = False
        self._needs_new_epoch = False
        self._renewing = asyncio.Lock()
        self._was_commit_sent = False
        # Before KIP-890: whether each partition that has records has been added yet.
        self._partitions: dict[TopicPartition, bool] = {}
        self._adding: asyncio.Task[None] | None = None
        self._enter(State.NEW)

    def identity_for(self, partition: TopicPartition) -> Identity | None:
        if self._coordinator.uses_kip_890:
            self._has_started = True
            return self._identity
        if self._partitions.setdefault(partition, False):
            return self._identity
        if self._adding is None:
            self._adding = self._sender.start(self._add_partitions())
        return None

    def note_gap(self) -> None:
        self._has_gap = True

    def on_failure(self, error: DeliveryFailed) -> None:
        self._give_up(error)

    async def init(self, deadline: float | None) -> None:
        async with self._turn:
            if self.state is not State.NEW:
                self.raise_if_failed()
                return
            self._identity = await self._coordinator.init(None, deadline)
            if not self._coordinator.uses_kip_890:
                self.max_produce_version = _MAX_PRODUCE_VERSION_BEFORE_KIP_890
            self._enter(State.READY)

    async def open(self, deadline: float | None) -> None:
        """Begin, after initialising, or finishing an abort that timed out."""
        await self.init(deadline)
        if self.state is State.ABORTING:
            await self.abort(deadline)
        self.begin()

    def check_can_open(self) -> None:
        self._expect(State.NEW, State.READY, State.ABORTING)

    def begin(self) -> None:
        self._expect(State.READY)
        self._enter(State.OPEN)

    async def send_offsets(
        self,
        offsets: Mapping[TopicPartition, OffsetAndMetadata],
        group: GroupMetadata,
        deadline: float | None,
    ) -> None:
        async with self._turn:
            self._expect(State.OPEN)
            self.raise_if_doomed()
            if not offsets:
                return
            try:
                identity = await self._start(deadline)
                await self._coordinator.commit_offsets(identity, offsets, group, deadline)
            except asyncio.CancelledError:
                self._give_up(IllegalState("Adding its offsets was interrupted."))
                raise
            except KlammError as error:
                # The group's coordinator says INVALID_PRODUCER_EPOCH of a transaction that merely timed out.
                # If the producer is fenced, the abort will show it.
                self._give_up(error)
                self.raise_if_doomed()

    async def commit(self, deadline: float | None) -> None:
        async with self._turn:
            self._expect(State.OPEN, State.FLUSHING, State.COMMITTING)
            if self.state is not State.COMMITTING:
                self._enter(State.FLUSHING)
                await self._drain(deadline)
            if self.doom is None:
                await self._decide(deadline)
            doom = self.doom
            if doom is not None:
                await self._abort(deadline)
                raise TransactionAborted(*doom.args) from doom.__cause__

    async def abort(self, deadline: float | None) -> None:
        """Does nothing if no transaction is open, so that it can follow any failure."""
        if self.state is State.FLUSHING:
            # Another thread's commit may be waiting for records that cannot be delivered.
            self._give_up(None)
        async with self._turn:
            if self.state not in (State.NEW, State.READY):
                self._expect(State.OPEN, State.FLUSHING, State.ABORTING)
                await self._abort(deadline)

    def raise_if_doomed(self) -> None:
        if self.doom is not None:
            raise _copy(self.doom)

    async def _decide(self, deadline: float | None) -> None:
        self._enter(State.COMMITTING)
        strays = self._coordinator.strays
        try:
            await self._end(commit=True, deadline=deadline)
        except _COMMIT_REFUSED as error:
            self._enter(State.FLUSHING)
            self._give_up(error)
        except _FATAL as error:
            is_unknown = self._was_commit_sent or self._coordinator.strays > strays
            self._fail(error, " The last transaction may or may not be committed." if is_unknown else "")
        except (TimedOut, KafkaError) as error:
            raise CommitUnknown(f"{error} {State.COMMITTING.value}") from error
        else:
            self._reset()
        finally:
            self._was_commit_sent = self.state is State.COMMITTING

    async def _abort(self, deadline: float | None) -> None:
        self.raise_if_failed()
        self._give_up(None)
        self._enter(State.ABORTING)
        if self._adding is not None:
            self._adding.cancel()
            self._adding = None
        # A batch that arrived after the abort's marker would open a transaction that nobody ends.
        await self._drain(deadline)
        try:
            await self._end(commit=False, deadline=deadline)
        except errors.InvalidTxnState as error:
            if self._coordinator.uses_kip_890:
                self._fail(error)
            # The request that would have started the transaction did not arrive, or not yet.
            self._needs_new_epoch = True
        except _FATAL as error:
            self._fail(error)
        self._reset()

    async def _drain(self, deadline: float | None) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                await self._sender.drain()
        except TimeoutError:
            why = f" {self._sender.trouble}" if self._sender.trouble else ""
            raise TimedOut(
                f"Timed out waiting for the transaction's records.{why} {self.state.value}"
            ) from None

    async def _start(self, deadline: float | None) -> Identity:
        async with self._renewing:
            if self._needs_new_epoch:
                self._identity = await self._coordinator.init(self._identity, deadline)
                self._needs_new_epoch = False
                self._coordinator.strays = 0
        self._has_started = True
        assert self._identity is not None
        return self._identity

    async def _add_partitions(self) -> None:
        try:
            identity = await self._start(None)
            while partitions := [each for each, is_added in self._partitions.items() if not is_added]:
                await self._coordinator.add_partitions(identity, partitions)
                self._partitions |= dict.fromkeys(partitions, True)
                self._sender.wake()
        except _FATAL as error:
            self._note_fatal(error)
        except KafkaError as error:
            self._give_up(error)
        self._adding = None

    async def _end(self, *, commit: bool, deadline: float | None) -> None:
        if self._has_started:
            assert self._identity is not None
            self._identity = await self._coordinator.end(self._identity, commit=commit, deadline=deadline)

    def _reset(self) -> None:
        # Before KIP-890 transactions share an epoch. A gap in the sequences would outlast this one, and a
        # stray EndTxn could end the next. A new epoch, taken before the next one starts, cures both.
        if not self._coordinator.uses_kip_890:
            has_strays = self._coordinator.strays > 0 and self._coordinator.can_resume
            self._needs_new_epoch |= self._has_gap or has_strays
        self._has_started = self._has_gap = False
        self._partitions = {}
        self.doom = None
        self._enter(State.READY)
        if self._needs_new_epoch and not self._coordinator.can_resume:
            self._note_fatal(
                errors.UnsupportedVersion("Before Kafka 2.5, a lost batch ends a producer's epoch.")
            )

    def _give_up(self, cause: Exception | None) -> None:
        """The transaction can no longer commit."""
        if self.doom is None:
            self.doom = TransactionAborted(
                "The transaction was aborted." if cause is None else f"The transaction cannot commit. {cause}"
            )
            self.doom.__cause__ = cause
            self._enter(self.state)
            self._sender.wake()

    def _note_fatal(self, error: KafkaError, note: str = "") -> None:
        if isinstance(error, _FENCED):
            self.doom = ProducerFenced(
                f"{error} Another producer has taken this transactional id, or a transaction outlived "
                f"transaction_timeout_ms.{note} Close this producer."
            )
        else:
            self.doom = type(error)(f"{error}{note} Close this producer.")
        self._enter(State.FAILED)
        self._sender.wake()

    def _fail(self, error: KafkaError, note: str = "") -> NoReturn:
        self._note_fatal(error, note)
        assert self.doom is not None
        raise _copy(self.doom) from error

    def _enter(self, state: State) -> None:
        self.state = state
        if self._sender.stopped is not None:
            self.state, self.doom = State.FAILED, self._sender.stopped
        if self.doom is not None:
            self._accumulator.refuse(partial(_copy, self.doom))
        else:
            self._accumulator.refuse(None if state is State.OPEN else partial(_wrong_state, state))

    def raise_if_failed(self) -> None:
        if self.state is State.FAILED:
            self.raise_if_doomed()

    def _expect(self, *states: State) -> None:
        self.raise_if_failed()
        if self.state not in states:
            raise _wrong_state(self.state)


def _wrong_state(state: State) -> KlammError:
    return CommitUnknown(state.value) if state is State.COMMITTING else IllegalState(state.value)


def _copy(error: KlammError) -> KlammError:
    copy = type(error)(*error.args)
    copy.__cause__ = error.__cause__
    return copy
