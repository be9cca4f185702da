"""The benchmark's workloads run, and its load generator notices lost or refused work. Nothing is timed."""

import pytest

from benchmarks import load, wire
from benchmarks.contenders import Klamm
from benchmarks.workloads import WORKLOADS, compaction, replicated
from benchmarks.workloads import produce as produce_workload
from tests.support.topics import create_topic, numbered_records, produce

BATCH = wire.record_batch(100, 1000)


@pytest.mark.parametrize("name", [name for name in WORKLOADS if WORKLOADS[name].contenders is None])
def test_each_workload_yields_a_figure(name, tmp_path, monkeypatch):
    for module in (produce_workload, replicated):
        monkeypatch.setattr(module, "touch_pages", lambda *_: None)
    monkeypatch.setattr(compaction, "KEYS", 20_000)
    monkeypatch.setattr(compaction, "SEGMENT_BYTES", 1 << 20)
    with WORKLOADS[name].session(Klamm(tmp_path), 0.05) as measure:
        assert measure().value > 0


def test_reading_back_notices_a_missing_or_a_different_batch(broker, topic_name):
    create_topic(broker, topic_name)
    with wire.Connection(broker) as connection:
        producer = load.Producer(connection, topic_name, BATCH)
        assert producer.run(in_flight=5, seconds=30, most_requests=9) == 9
        assert producer.check_answers() == 10
        load.read_back(connection, topic_name, BATCH, 10)

        with pytest.raises(wire.WrongAnswer, match="the log ends at"):
            load.read_back(connection, topic_name, BATCH, 11)
        with pytest.raises(wire.WrongAnswer, match="not the one that was written"):
            load.read_back(connection, topic_name, BATCH[:-1] + b"?", 10)


def test_an_acknowledgement_at_an_unexpected_offset_is_noticed(broker, topic_name):
    create_topic(broker, topic_name)
    with wire.Connection(broker) as connection:
        producer = load.Producer(connection, topic_name, BATCH)
        produce(broker, topic_name, numbered_records(1))
        producer.run(in_flight=5, seconds=30, most_requests=9)

        with pytest.raises(wire.WrongAnswer, match="Batch 1 of"):
            producer.check_answers()
