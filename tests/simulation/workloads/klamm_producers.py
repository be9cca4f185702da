"""Klamm's own AsyncProducer, on the simulated network: idempotent, and transactional under both protocols."""

import asyncio
from functools import partial

import klamm
from klamm import errors
from klamm.client.brokers import Surroundings
from tests.simulation.workloads.transactions import PARTITIONS, TIMEOUT_MS, TOPIC, Attempt

# The id is fenced, after a timeout or a late copy of its own InitProducerId.
FATAL = (errors.ProducerFenced, errors.InvalidTxnState)


def new_producer(client, **options):
    class Simulated(klamm.AsyncProducer):
        _surroundings = Surroundings(client._network, lambda: client.clock.wall_ms() * 10**6, client.random)

    return Simulated(
        [str(address) for address in client._addresses.values()],
        request_timeout_ms=1500,
        socket_connection_setup_timeout_ms=1000,
        # Short enough for batches to expire, and leave gaps in their sequences.
        delivery_timeout_ms=client.random.choice([2000, 4000, 20_000]),
        batch_size=client.random.choice([0, 600, 100_000]),
        linger_ms=client.random.choice([0, 5, 100]),
        allow_auto_create_topics=False,
        **options,
    )


class KlammProducer:
    def __init__(self, run, client, history):
        self._run, self._client, self._history = run, client, history
        self._unreported = set()

    async def run(self):
        random, history = self._client.random, self._history
        name, count = b"k%x" % random.getrandbits(32), 0
        async with new_producer(self._client) as producer:
            while self._run.is_busy:
                for _ in range(random.choice([1, 2, 8])):
                    count += 1
                    value = b"%s %d " % (name, count) + b"." * random.choice([0, 20, 300])
                    self._unreported.add(value)
                    report = partial(self._report, value)
                    await producer.send(history.topic, value, partition=history.index, on_delivery=report)
                await self._run.think(random)
        if self._unreported:
            history.fail("record without outcome", min(self._unreported))

    def _report(self, value, error, metadata):
        """The producer logs what a callback raises, and the simulator fails a run that logs a traceback."""
        self._unreported.remove(value)
        if error is None:
            self._history.note_acknowledged(metadata.offset, value)
        elif not error.maybe_written:
            self._history.note_refused(value)
        self._run.cluster.trace.count("delivery by our producer" if error is None else "delivery that failed")


class KlammTransactions:
    def __init__(self, run, client, books, name):
        self._run, self._client, self._books, self._name = run, client, books, name

    async def run(self):
        while self._run.is_busy:
            options = {
                "transactional_id": self._name,
                "transaction_timeout_ms": TIMEOUT_MS,
                "max_block_ms": 3000,
            }
            producer = new_producer(self._client, **options)
            if self._name.endswith("old protocol"):
                producer._core.transactions._coordinator.kip_890_level = 99
            try:
                while self._run.is_busy and self._client.random.random() > 0.05:
                    await self._transact(producer)
                    await self._run.think(self._client.random)
            except FATAL:
                self._run.cluster.trace.count("producer fenced")
            except errors.InvalidProducerIdMapping:
                # Every replica of the transaction log has lost what it held.
                if not self._run.plan.is_reckless:
                    raise
            await producer.close(1)

    async def _transact(self, producer):
        attempt = Attempt(self._name)
        number = len(self._books.attempts)
        self._books.attempts.append(attempt)
        try:
            try:
                async with producer.transaction():
                    await self._fill(producer, attempt, number)
            except errors.CommitUnknown:
                await self._commit_again(producer)
        except (errors.TransactionAborted, errors.TimedOut, _ChangedItsMind):
            attempt.asked_to_commit = False
        else:
            attempt.is_acknowledged = True
            self._run.cluster.trace.count("commit by our producer")

    async def _fill(self, producer, attempt, number):
        random = self._client.random
        for place in range(random.randint(1, 4)):
            attempt.records.append(b"%d %d" % (number, place))
            await producer.send(TOPIC, attempt.records[-1], partition=random.randrange(PARTITIONS))
            await asyncio.sleep(random.choice([0, 0, 0.02]))
        if random.random() < 0.5:
            attempt.has_offset = True
            await producer.send_offsets_to_transaction({(TOPIC, 0): number}, self._name)
        ending = random.choices(["commit", "abort", "timeout"], [12, 5, 1])[0]
        if ending == "abort":
            raise _ChangedItsMind
        if ending == "timeout":
            await asyncio.sleep(TIMEOUT_MS / 1000 * random.uniform(0.9, 1.3))
        attempt.asked_to_commit = True

    async def _commit_again(self, producer):
        while True:
            try:
                return await producer.commit_transaction()
            except errors.CommitUnknown:
                await self._client.back_off()


class _ChangedItsMind(Exception):
    pass
