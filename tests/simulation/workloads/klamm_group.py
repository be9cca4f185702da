"""A group of Klamm's own consumers, which come and go, and rely on auto-commit to skip no record."""

import asyncio
from random import Random

import klamm
from klamm.client.brokers import Surroundings
from tests.simulation.scheduler import Violation
from tests.simulation.workloads.groups import SESSION_MS

STYLES = [
    {"session_timeout_ms": SESSION_MS},
    {"session_timeout_ms": SESSION_MS, "partition_assignment_strategy": ["cooperative-sticky"]},
    {"group_protocol": "consumer"},
]


class Crash(Exception):
    """The application fails on a record."""


class Progress:
    """How far the group as a whole has processed each partition of one topic."""

    def __init__(self, run, topic):
        self.topic = topic
        self.style = run.cluster.random.choice(STYLES)
        self._histories = [history for history in run.histories if history.topic == topic]
        self._processed_below = [0] * len(self._histories)

    def __str__(self):
        return self.topic

    @property
    def is_behind(self):
        pairs = zip(self._histories, self._processed_below, strict=True)
        return any(history.is_promised and below < history.committed_below for history, below in pairs)

    def note(self, record):
        history, below = self._histories[record.partition], self._processed_below[record.partition]
        history.note_read(record.offset, record.value)
        if record.offset > below:
            history.fail(
                "record skipped", f"the group went from offset {below} to {record.offset} of {history}"
            )
        self._processed_below[record.partition] = max(below, record.offset + 1)


class KlammMember:
    def __init__(self, run, client, progress):
        self._run = run
        self._client = client
        self._progress = progress

    @property
    def _has_work(self):
        return self._run.is_busy or self._progress.is_behind

    async def run(self):
        while self._has_work:
            try:
                async with self._new_consumer() as consumer:
                    await self._consume(consumer)
            except Crash:
                await self._client.back_off()

    def _new_consumer(self):
        client, network = self._client, self._run.cluster.network

        class Simulated(klamm.AsyncConsumer):
            _surroundings = Surroundings(client._network, random=Random(client.random.getrandbits(64)))

        return Simulated(
            [str(address) for address in client._addresses.values()],
            group_id="klamm",
            auto_offset_reset="earliest",
            auto_commit_interval_ms=700,
            max_poll_interval_ms=4000,
            request_timeout_ms=3000,
            default_api_timeout_ms=600_000,
            max_partition_fetch_bytes=client.random.choice([300, 1 << 20]),
            # What the link carries in a second. Much more would time out, however often it was asked for.
            fetch_max_bytes=int(network.buffer_bytes / (2 * network.latency)),
            prefetch_bytes=client.random.choice([1, 1 << 20]),
            **self._progress.style,
        )

    async def _consume(self, consumer):
        random, positions = self._client.random, {}

        def forget(partitions):
            for partition in partitions:
                positions.pop(partition, None)

        consumer.subscribe([self._progress.topic], on_revoke=forget, on_lost=forget)
        while self._has_work:
            for record in await consumer.poll(timeout=0.5, max_records=random.choice([1, 5, 500])):
                if self._run.is_busy and random.random() < 0.01:
                    raise Crash
                expected = positions.get(record.topic_partition, record.offset)
                if record.offset != expected and not self._run.plan.is_reckless:
                    raise Violation(
                        "wrong record served", f"{record.topic_partition} gave {record.offset} for {expected}"
                    )
                positions[record.topic_partition] = record.offset + 1
                self._progress.note(record)
                self._run.cluster.trace.counts["records consumed in a group"] += 1
            if self._run.is_busy:
                # Now and then for longer than max_poll_interval_ms.
                await asyncio.sleep(5 if random.random() < 0.01 else random.uniform(0, 0.3))
