"""Producers: idempotent ones with acks=all and five batches in flight, and careless ones with acks=1."""

from klamm import errors
from klamm.protocol.messages import init_producer_id, produce
from klamm.records.build import build_batch
from klamm.records.read import Record
from tests.simulation.scheduler import Violation
from tests.support.wire import produce_request

MAX_IN_FLIGHT = 5
RETRIABLE = {
    error.code
    for error in (
        errors.NotLeaderOrFollower,
        errors.RequestTimedOut,
        errors.NotEnoughReplicas,
        errors.NotEnoughReplicasAfterAppend,
        errors.KafkaStorageError,
        errors.UnknownTopicId,
        errors.UnknownTopicOrPartition,
    )
}


class _Producer:
    def __init__(self, run, client, history):
        self._run = run
        self._client = client
        self._history = history
        self._count = 0

    def _new_values(self, name):
        random = self._client.random
        values = []
        for _ in range(random.choice([1, 1, 2, 4])):
            self._count += 1
            # A rare large one makes reads that go out as regions of a file.
            padding = (
                40_000 if random.random() < self._run.plan.large_records else random.choice([0, 20, 300])
            )
            values.append(b"%s %d %x" % (name, self._count, random.getrandbits(32)) + b"." * padding)
        return values

    def _batch(self, values, **producer):
        return build_batch(
            [Record(None, value, self._client.clock.wall_ms()) for value in values], **producer
        )

    async def _send(self, batches, acks):
        """The result for each batch, or None."""
        client, history = self._client, self._history
        found = await client.leader_of(history.topic_id, history.index)
        if found is None:
            return [None] * len(batches)
        requests = [
            produce_request(history.topic_id, batch, history.index, acks=acks, timeout_ms=2000)
            for batch in batches
        ]
        gap = client.random.choice([0, 0.001, 0.01])
        responses = await client.pipeline(found[0], produce.API, 13, requests, gap=gap)
        return [response and response.responses[0].partition_responses[0] for response in responses]


class IdempotentProducer(_Producer):
    async def run(self):
        while self._run.is_busy and not self._history.is_deleted:
            await self._produce_as(await self._new_id())

    async def _new_id(self):
        client = self._client
        while True:
            request = init_producer_id.InitProducerIdRequest(None, 1000, -1, -1)
            response = await client.call(client.any_broker(), init_producer_id.API, 4, request)
            if response is not None and not response.error_code:
                self._run.note_producer_id(response.producer_id)
                return response.producer_id
            await client.back_off()

    async def _produce_as(self, producer_id):
        history, random = self._history, self._client.random
        unanswered, sequence = [], 0
        # A broker takes any sequence from a producer that it does not know, so the first batch goes alone.
        limit = 1
        while (self._run.is_busy or unanswered) and not history.is_deleted:
            while self._run.is_busy and len(unanswered) < random.randint(1, limit):
                values = self._new_values(b"p%d" % producer_id)
                batch = self._batch(values, producer_id=producer_id, producer_epoch=0, base_sequence=sequence)
                unanswered.append((values, batch))
                sequence += len(values)
            results = await self._send([batch for _, batch in unanswered], acks=-1)
            for (values, _), result in zip(unanswered, results, strict=True):
                if result is not None and not result.error_code:
                    for offset, value in enumerate(values, result.base_offset):
                        history.note_acknowledged(offset, value)
            while results and results[0] is not None and not results[0].error_code:
                del results[0], unanswered[0]
                limit = MAX_IN_FLIGHT
            # All its batches may have been deleted before this leader copied the log.
            may_be_forgotten = history.is_trimmed or not history.is_promised
            if not results:
                await self._run.think(random)
            elif results[0] is None or results[0].error_code in RETRIABLE:
                await self._client.doubt_leader(history.topic_id, history.index)
            elif results[0].error_code == errors.OutOfOrderSequenceNumber.code and may_be_forgotten:
                return
            else:
                raise Violation("producer refused", f"{history}: {results[0].error_message}")


class CarelessProducer(_Producer):
    """It is promised nothing. Its records make the tails that followers have to truncate."""

    async def run(self):
        history = self._history
        while self._run.is_busy and not history.is_deleted:
            (result,) = await self._send([self._batch(self._new_values(b"-"))], acks=1)
            if result is None or result.error_code:
                await self._client.doubt_leader(history.topic_id, history.index)
            await self._run.think(self._client.random)
