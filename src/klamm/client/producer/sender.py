"""Moves batches from the accumulator to their partitions' leaders, and retries them until they expire.

Everything happens in `_step`, which looks at each partition that has batches and sends what can go. It runs
when a batch opens, an answer or metadata comes, or a time that it was waiting for is reached.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Final

from klamm.client.brokers import Brokers
from klamm.client.metadata import Leader
from klamm.client.producer.accumulator import Accumulator
from klamm.client.producer.batch import NO_PARTITION, Batch, Slot
from klamm.client.producer.options import ProducerOptions
from klamm.client.producer.outbox import Identity, Outbox, Shipment, delivery_failed
from klamm.client.producer.outcome import Outcome
from klamm.client.producer.reports import Reports
from klamm.client.producer.request import Answer, Cargo, Requests
from klamm.client.producer.session import Session
from klamm.client.producer.topics import Topics
from klamm.errors import (
    ConcurrentTransactions,
    KafkaError,
    KlammError,
    NetworkError,
    TimedOut,
    UnsupportedVersion,
)
from klamm.net.dial import REFUSALS

logger = logging.getLogger("klamm.producer")

# Metadata must not wait behind a Produce that waits for replicas.
LANE: Final = "produce"
SECONDS_BETWEEN_WARNINGS: Final = 30.0
# A batch's timeout runs from its first record. So one that cannot be sent takes no more records after this
# share of the timeout, or the last of them would get almost no time.
OPEN_SHARE: Final = 0.1
# The previous transaction's markers are usually written within this time.
CONCURRENT_TRANSACTION_SECONDS: Final = 0.005


class _Node:
    def __init__(self) -> None:
        self.in_flight = 0
        self.is_connecting = False
        self.throttled_until = 0.0


class Sender:
    def __init__(self, brokers: Brokers, accumulator: Accumulator, options: ProducerOptions) -> None:
        self.session = Session(brokers, self)
        self.reports = Reports(accumulator)
        # The latest obstacle, until a batch gets through.
        self.trouble: KafkaError | None = None
        # Why it has stopped for good.
        self.stopped: KlammError | None = None
        # Set whenever memory may have been freed.
        self.progress = asyncio.Event()
        self._brokers = brokers
        self._accumulator = accumulator
        self._options = options
        self._requests = Requests(options)
        self._topics = Topics(brokers, accumulator, self, options)
        self._linger = options["linger_ms"] / 1000
        self._delivery_timeout = options["delivery_timeout_ms"] / 1000
        self._outboxes: dict[Slot, Outbox] = {}
        # Those that have shipments. One that has sent goes to the back, so that none is starved.
        self._busy: dict[Outbox, None] = {}
        self._nodes: dict[int, _Node] = {}
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._hurried = 0
        self._step_is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._warn_at = 0.0

    def wake(self) -> None:
        if not self._step_is_due:
            self._step_is_due = True
            asyncio.get_running_loop().call_soon(self._guarded, self._step)

    def start(self, work: Coroutine[object, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._task_ended)
        # The requests that closing cuts off fail afterwards, and would set off a search for their leaders.
        if self.stopped is not None:
            task.cancel()
        return task

    def note_trouble(self, error: KafkaError) -> None:
        self.trouble = error
        now = asyncio.get_running_loop().time()
        if isinstance(error, NetworkError) and now >= self._warn_at and self.stopped is None:
            self._warn_at = now + SECONDS_BETWEEN_WARNINGS
            logger.warning("%s The producer keeps trying.", error)

    async def drain(self) -> None:
        """Wait until every record sent before this call has an outcome."""
        self._collect()
        batches = [shipment.batch for outbox in self._busy for shipment in outbox.shipments]
        while batches:
            while not batches[-1].is_done:
                await self.hurry()
            batches += batches.pop().successors

    async def hurry(self) -> None:
        """Let no batch linger, until some batch is done."""
        self._hurried += 1
        try:
            self.wake()
            self.progress.clear()
            await self.progress.wait()
        finally:
            self._hurried -= 1

    def fail_unsent(self, cause: Exception, *, even_in_flight: bool = False) -> None:
        self._collect()
        for outbox in list(self._busy):
            self._fail(outbox, cause, even_in_flight=even_in_flight)

    def stop(self, cause: KlammError) -> None:
        """Refuse further records, and fail those that are left."""
        if self.stopped is None:
            self.stopped = cause
            self._accumulator.refuse(partial(type(cause), *cause.args))
            self.session.doom = cause
        if self._timer is not None:
            self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        self.fail_unsent(cause, even_in_flight=True)
        self.progress.set()

    async def wait_stopped(self) -> None:
        if self._tasks:
            await asyncio.wait(list(self._tasks))

    def _guarded(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:
            # A bug of ours. Callers must hear of it rather than wait for ever.
            logger.exception("The producer's sender failed.")
            self.stop(KlammError(f"The producer has stopped after an internal error: {error!r}"))

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled():
            self._guarded(task.result)

    def _collect(self) -> None:
        for batch in self._accumulator.take_new_batches():
            batch.born = asyncio.get_running_loop().time()
            outbox = self._outboxes.get(batch.slot)
            if outbox is None:
                outbox = self._outboxes[batch.slot] = Outbox(
                    batch.slot,
                    retries=self._options["retries"],
                    can_renumber=self._options["transactional_id"] is None,
                )
            outbox.shipments.append(Shipment(batch))
            self._busy[outbox] = None

    def _step(self) -> None:
        self._step_is_due = False
        if self.stopped is not None:
            return
        now = asyncio.get_running_loop().time()
        self._collect()
        for outbox in [outbox for outbox in self._busy if outbox.slot.partition == NO_PARTITION]:
            self._release_held(outbox)

        by_leader: dict[int, list[Outbox]] = {}
        for outbox in list(self._busy):
            if self.session.doom is not None:
                self._fail(outbox, self.session.doom)
            self._expire(outbox, now)
            leader = self._leader_of(outbox) if outbox.shipments else None
            if leader is not None and self._is_due(outbox.retry_at, now):
                by_leader.setdefault(leader.node_id, []).append(outbox)
        for node_id, outboxes in by_leader.items():
            self._send_to(node_id, outboxes, now)
        self._topics.refresh_if_old(now)

    def _is_due(self, when: float, now: float) -> bool:
        """Whether the time has come. If not, there will be a step when it has."""
        # Timers are exact to a millisecond.
        if when <= now + 0.0005:
            return True
        if when < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = when
            self._timer = asyncio.get_running_loop().call_later(max(when - now, 0.001), self._ring)
        return False

    def _ring(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self.wake()

    def _release_held(self, outbox: Outbox) -> None:
        """Partition the records that were sent before their topic's metadata had come."""
        topic = outbox.slot.topic
        count = self._topics.prepare(topic)
        if not count:
            return
        while outbox.shipments:
            holder = outbox.shipments.popleft().batch
            misplaced = self._accumulator.release_held(holder, count)
            self._collect()
            for successor in holder.successors:
                successor.born = min(successor.born, holder.born)
            for batch, error in misplaced:
                self._report(batch, Outcome(0, 1, error=delivery_failed(outbox.slot, error, False)))
            self.reports.finish(holder)
        self._accumulator.publish(topic, count)
        self._settle(outbox)

    def _leader_of(self, outbox: Outbox) -> Leader | None:
        leader = self._brokers.metadata.leader(outbox.partition)
        if leader is None:
            # Ask for the producer id meanwhile.
            if self._options["transactional_id"] is None:
                self.session.identity_for(outbox.partition)
            error = self._topics.find_leader(outbox.partition, since=outbox.shipments[0].batch.born)
            if error is not None:
                self._fail(outbox, error)
        return leader

    def _expire(self, outbox: Outbox, now: float) -> None:
        if not outbox.shipments:
            return
        last = outbox.shipments[-1].batch
        longest_open = max(self._linger, self._delivery_timeout * OPEN_SHARE)
        if outbox.slot.open is last and self._is_due(last.born + longest_open, now):
            self._accumulator.close(last)
        while outbox.shipments and self._is_due(outbox.shipments[0].batch.born + self._delivery_timeout, now):
            oldest = outbox.shipments[0]
            last_error = oldest.error or self.trouble
            cause = TimedOut(
                f"Its delivery_timeout_ms ({self._options['delivery_timeout_ms']:,}) ran out."
                + (f" {last_error}" if last_error else "")
            )
            cause.__cause__ = last_error
            self._accumulator.close(oldest.batch)
            outbox.fail(oldest, cause)
            self._settle(outbox)

    def _send_to(self, node_id: int, outboxes: list[Outbox], now: float) -> None:
        node = self._nodes.get(node_id) or self._nodes.setdefault(node_id, _Node())
        link = self._brokers.open_link(node_id, LANE)
        if link is None:
            if not node.is_connecting:
                node.is_connecting = True
                self.start(self._connect(node_id, node, outboxes))
            return
        try:
            version = self._requests.version(link, self.session.max_produce_version)
        except UnsupportedVersion as error:
            for outbox in outboxes:
                self._fail(outbox, error)
            return
        while (
            node.in_flight < self._options["max_in_flight_requests_per_connection"]
            and self.session.doom is None
            and self._is_due(node.throttled_until, now)
            and (cargo := self._load(node_id, outboxes, now))
        ):
            node.in_flight += 1
            answer = self._requests.send(link, version, cargo)
            answer.add_done_callback(partial(self._on_answer, node, cargo))

    def _load(self, node_id: int, outboxes: list[Outbox], now: float) -> Cargo:
        """One request's worth: a batch from each partition. If one must go, the others come along."""
        candidates: list[tuple[Outbox, Shipment, Identity]] = []
        must_go = self._hurried > 0
        for outbox in outboxes:
            identity = self.session.identity_for(outbox.partition)
            if identity is not None and outbox.has_spoilt(identity):
                self.session.renew()
                identity = self.session.identity_for(outbox.partition)
            if identity is not None and (shipment := outbox.next(identity, node_id)):
                candidates.append((outbox, shipment, identity))
                batch = shipment.batch
                must_go = (
                    must_go or outbox.slot.open is not batch or self._is_due(batch.born + self._linger, now)
                )
        cargo: Cargo = []
        room = self._options["max_request_size"]
        for outbox, shipment, identity in candidates if must_go else ():
            if cargo and (len(shipment.wire) or shipment.batch.size) > room:
                continue
            if shipment.identity is None:
                self._accumulator.close(shipment.batch)
                shipment.count = shipment.count or shipment.batch.count
                outbox.number(shipment, identity)
                self._requests.sealer.seal(shipment)
            # It may have grown just before it was closed.
            if cargo and len(shipment.wire) > room:
                continue
            room -= len(shipment.wire)
            outbox.sent(shipment, node_id)
            cargo.append((outbox, shipment))
            self._busy[outbox] = self._busy.pop(outbox)
        return cargo

    async def _connect(self, node_id: int, node: _Node, outboxes: list[Outbox]) -> None:
        try:
            await self._brokers.link(node_id, LANE)
        except KafkaError as error:
            self.note_trouble(error)
            # Other connections may still be logged in, so metadata would not bring this out.
            for outbox in outboxes if isinstance(error, REFUSALS) else ():
                self._fail(outbox, error)
            self._topics.refresh(outbox.slot.topic for outbox in outboxes)
            await asyncio.sleep(self._brokers.backoff.after(1))
        node.is_connecting = False
        self.wake()

    def _on_answer(self, node: _Node, cargo: Cargo, answer: Answer) -> None:
        self._guarded(partial(self._take_answer, node, cargo, answer))

    def _take_answer(self, node: _Node, cargo: Cargo, answer: Answer) -> None:
        now = asyncio.get_running_loop().time()
        node.in_flight -= 1
        verdicts, throttle_ms = self._requests.read(cargo, answer)
        node.throttled_until = now + throttle_ms / 1000
        for (outbox, shipment), verdict in zip(cargo, verdicts, strict=True):
            error = verdict.error
            if error is None:
                self.trouble = None
                outbox.written(shipment, verdict.base_offset, verdict.append_time)
            elif outbox.refused(shipment, error):
                self._requests.sealer.divide(shipment, outbox.split(shipment))
            elif error.retriable:
                self.note_trouble(error)
                if isinstance(error, ConcurrentTransactions):
                    outbox.retry_at = now + CONCURRENT_TRANSACTION_SECONDS * min(shipment.attempts, 20)
                elif verdict.leader and self._brokers.metadata.hint(
                    outbox.partition, verdict.leader, verdict.address
                ):
                    outbox.retry_at = now
                else:
                    outbox.retry_at = now + self._brokers.backoff.after(shipment.attempts)
                    self._topics.refresh([outbox.slot.topic])
            elif not outbox.in_flight and shipment.attempts > 1:
                # Out of sequence again. Whatever the reason, do not spin.
                outbox.retry_at = now + self._brokers.backoff.after(1)
            self._settle(outbox)
        self.wake()

    def _fail(self, outbox: Outbox, cause: Exception, *, even_in_flight: bool = False) -> None:
        for shipment in outbox.shipments:
            if shipment.outcome is None and (even_in_flight or not shipment.is_in_flight):
                self._accumulator.close(shipment.batch)
                outbox.fail(shipment, cause)
        self._settle(outbox)

    def _settle(self, outbox: Outbox) -> None:
        settled = outbox.take_settled()
        if not outbox.shipments:
            self._busy.pop(outbox, None)
        for shipment in settled:
            assert shipment.outcome is not None
            shipment.wire = b""
            if shipment.outcome.error is not None and shipment.sequence >= 0:
                self.session.note_gap()
            self._report(shipment.batch, shipment.outcome)
        if settled or not outbox.shipments:
            self.progress.set()

    def _report(self, batch: Batch, outcome: Outcome) -> None:
        if outcome.error is not None:
            self.session.on_failure(outcome.error)
        self.reports.report(batch, outcome)
