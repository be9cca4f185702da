"""A compacted topic: writers that set and delete a few keys, and the check of what is left of them."""

from klamm import errors
from klamm.records.build import build_batch
from klamm.records.read import Record
from tests.broker.log.compacting import committed_records, table_of
from tests.simulation import requests
from tests.simulation.history import History
from tests.simulation.scheduler import Violation
from tests.simulation.workloads.producers import RETRIABLE, CarelessProducer, IdempotentProducer
from tests.support.wire import batches_in, records_in

COMPACTED = "compacted"
# Acknowledged writes and careless ones have keys of their own, so the former's last values are known.
CARELESS = b"careless "


def _new_records(client, prefix):
    random, now = client.random, client.clock.wall_ms()
    return [
        # Most keys are rare, so that a deletion is often the last word on one.
        Record(
            b"%s%d" % (prefix, random.randrange(random.choice([3, 100]))),
            None if random.random() < 0.4 else b"%x" % random.getrandbits(64),
            now,
        )
        for _ in range(random.choice([1, 2, 6]))
    ]


class Table(History):
    def __init__(self, topic_id, *, is_promised):
        super().__init__(COMPACTED, topic_id, 0, has_retention=False, is_promised=is_promised)
        self.written = []

    def check_replicas(self, cluster):
        expected = table_of(self.written)
        for node in cluster.image.topics[COMPACTED].partitions[0].replicas:
            table = table_of(committed_records(cluster[node].replicas.partitions[COMPACTED, 0].log))
            for key, value in expected.items():
                if table.get(key) != value:
                    self.fail("last value lost", f"broker {node} has {table.get(key)} for {key}, not {value}")
            for key in table:
                if key not in expected and not key.startswith(CARELESS):
                    self.fail("deleted key revived", f"broker {node} has {key}")


async def begin(run, client):
    while COMPACTED not in run.cluster.image.topics:
        config = run.plan.topic_config | {
            "cleanup.policy": "compact",
            "internal.segment.bytes": client.random.choice([1000, 10_000]),
        }
        await requests.create_topic(
            client, client.any_broker(), COMPACTED, [run.plan.replicas(client.random)], config
        )
    return Table(run.cluster.image.topics[COMPACTED].id, is_promised=not run.plan.is_reckless)


class KeyedProducer(IdempotentProducer):
    """It sends each batch until it is acknowledged, and only then the next."""

    async def _produce_as(self, producer_id):
        table, client, sequence = self._history, self._client, 0
        while self._run.is_busy:
            records = _new_records(client, b"")
            # Deleting keys that exist is what puts replicas to the test.
            if live := list(table_of(table.written[-40:])):
                records.append(Record(client.random.choice(live), None, client.clock.wall_ms()))
            codec = client.random.choice([0, 0, 2])
            batch = build_batch(
                records, codec=codec, producer_id=producer_id, producer_epoch=0, base_sequence=sequence
            )
            while (
                result := (await self._send([batch], acks=-1))[0]
            ) is None or result.error_code in RETRIABLE:
                await client.doubt_leader(table.topic_id, 0)
            if result.error_code == errors.OutOfOrderSequenceNumber.code and not table.is_promised:
                return
            if result.error_code:
                raise Violation("producer refused", f"{table}: {result.error_message}")
            for offset, record in enumerate(records, result.base_offset):
                table.note_acknowledged(offset, _describe(record))
            table.written += records
            sequence += len(records)
            await self._run.think(client.random)


class CarelessKeyedProducer(CarelessProducer):
    def _batch(self, values):
        return build_batch(_new_records(self._client, CARELESS))


class TableReader:
    """Reads from the start again and again, across gaps and empty batches."""

    def __init__(self, run, client, table):
        self._run = run
        self._client = client
        self._table = table

    async def run(self):
        client, table, position = self._client, self._table, 0
        while self._run.is_busy:
            found = await client.leader_of(table.topic_id, 0)
            data = found and await requests.read(
                client, found[0], table.topic_id, 0, position, epoch=found[1]
            )
            if data is None or data.error_code:
                position = 0
                await client.doubt_leader(table.topic_id, 0)
                continue
            for record in records_in(data.records):
                table.note_read(record.offset, _describe(record))
            ends = [header.last_offset + 1 for header, _ in batches_in(data.records)]
            if ends and ends[0] <= position:
                raise Violation("wrong record served", f"{table} gave a batch before offset {position}")
            position = max(ends, default=0)
            await self._run.think(client.random)


WORKLOADS = [KeyedProducer, CarelessKeyedProducer, TableReader]


def _describe(record):
    return record.key + (b"" if record.value is None else b"=" + record.value)
