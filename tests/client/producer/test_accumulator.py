"""The compiled half of `send`, which must do the same uncompiled."""

import random

import pytest
from kafka.partitioner.default import murmur2 as kafka_pythons_murmur2

from klamm.client.producer.accumulator import Accumulator, Route
from klamm.client.producer.batch import NO_PARTITION, Delivery
from klamm.client.producer.hashes import murmur2
from klamm.records.build import build_batch
from klamm.records.header import HEADER_BYTES
from klamm.records.read import Record

BATCH_SIZE = 5000
BUFFER_MEMORY = 60_000


def test_murmur2_agrees_with_kafka_python_at_every_length():
    keys = [random.Random(n).randbytes(n % 13) for n in range(200)]
    assert [murmur2(key) for key in keys] == [kafka_pythons_murmur2(key) & 0x7FFFFFFF for key in keys]


@pytest.mark.parametrize("seed", range(10))
def test_batches_hold_what_was_sent_within_their_limits_and_give_all_memory_back(seed):
    chance = random.Random(seed)
    accumulator = Accumulator(None, None, None, None, None, BATCH_SIZE, 2**20, BUFFER_MEMORY)
    accumulator.overflow = accumulator.admit
    sent = []

    def field():
        return chance.choice([None, chance.randbytes(chance.choice([0, 3, 63, 64, 300, 300, 9000]))])

    def fill():
        while True:
            record = Record(field(), field(), chance.randrange(2 ** chance.choice([5, 62])), [("h", field())])
            arguments = {"key": record.key, "headers": record.headers, "timestamp_ms": record.timestamp}
            delivery = accumulator.send(
                "t", record.value, on_delivery=chance.choice([None, print]), **arguments
            )
            assert accumulator.used <= BUFFER_MEMORY
            if not isinstance(delivery, Delivery):
                return
            sent.append((delivery, record))

    fill()
    (holder,) = accumulator.take_new_batches()
    accumulator.set_partitions("t", [True] * 3, seed)
    assert accumulator.release_held(holder, 3) == []
    accumulator.finish(holder)
    assert accumulator.publish("t", 3)
    for _ in range(20):
        for batch in accumulator.take_new_batches():
            accumulator.close(batch)
            records = [record for delivery, record in sent if delivery._batch is batch]
            assert batch.records == build_batch(records)[HEADER_BYTES:]
            assert HEADER_BYTES + batch.size <= BATCH_SIZE or batch.count == 1
            accumulator.finish(batch)
        assert accumulator.used == 0
        assert all(delivery.done() for delivery, _ in sent)
        fill()


@pytest.mark.parametrize("partition", [None, 1])
def test_values_in_bulk_fill_the_same_batches_as_one_by_one(partition):
    values = [random.Random(n).randbytes(n * 37 % 400) for n in range(100)]

    def batches(in_bulk):
        accumulator = Accumulator(None, None, None, None, lambda: 10**15, BATCH_SIZE, 2**20, BUFFER_MEMORY)
        accumulator.overflow = accumulator.admit
        accumulator.routes["t"] = Route("t")
        accumulator.set_partitions("t", [True] * 3, 0)
        accumulator.publish("t", 3)
        at = sends = 0
        while at < len(values):
            accumulator.send("t", values[at], partition=partition)
            at, sends = at + 1, sends + 1
            if in_bulk:
                at = accumulator.extend("t", values, at, NO_PARTITION if partition is None else partition)
        filled = accumulator.take_new_batches()
        assert sends == len(filled if in_bulk else values)
        for batch in filled:
            accumulator.close(batch)
        return accumulator.used, [(batch.slot.partition, batch.count, batch.records) for batch in filled]

    assert batches(in_bulk=True) == batches(in_bulk=False)
