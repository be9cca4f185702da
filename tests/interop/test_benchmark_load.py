"""The benchmark's workloads run, and its load generator notices lost or refused work. Nothing is timed."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import load, publish, report, scratch, wire
from benchmarks.contenders import Field, Kafka, Klamm
from benchmarks.rounds import Comparison, Plan, Sample, compare
from benchmarks.workloads import (
    WORKLOADS,
    compaction,
    connections,
    fetch,
    groups,
    large_log,
    latency,
    partitions,
    soak,
    stalls,
)
from tests.support.topics import create_topic, numbered_records, produce

BATCH = wire.record_batch(100, 1000)
REPOSITORY = Path(__file__).parents[2]
SMALLER = [
    (scratch, "MOST_TOUCHED_BYTES", 0),
    (compaction, "KEYS", 20_000),
    (compaction, "SEGMENT_BYTES", 1 << 20),
    (connections, "CONNECTIONS", 2),
    (fetch, "LOG_BYTES", 4 << 20),
    (groups, "GROUPS", 2),
    (large_log, "LOG_BYTES", 100_000),
    (latency, "PEER", Klamm),
    (partitions, "PARTITIONS", 2),
    (partitions, "VISITORS", 5),
    (soak, "SECONDS", 0),
    (stalls, "LOG_BYTES", 4 << 20),
]


@pytest.mark.parametrize(
    "name", [name for name, each in WORKLOADS.items() if isinstance(each.contenders(Field(""))[0], Klamm)]
)
def test_each_workload_yields_its_figures(name, tmp_path, monkeypatch):
    for setting in SMALLER:
        monkeypatch.setattr(*setting)
    # Pinning repeats each round, and is the same for every workload but this one.
    workload = WORKLOADS[name]._replace(skips_first_round=False, pins=name == "latency")
    with Field(tmp_path) as field:
        contenders = [each for each in workload.contenders(field) if not isinstance(each, Kafka)]
        comparisons = compare(workload, contenders, Plan(rounds=1, seconds=0.05))
    assert {each.figure for each in comparisons} == set(workload.figures)
    assert all(sample.value > 0 for each in comparisons for (sample,) in each.samples.values())


def test_a_missed_target_reaches_the_page_the_chart_and_the_readme(tmp_path, monkeypatch):
    monkeypatch.setattr(Kafka, "describe", lambda self: "Kafka")
    (tmp_path / "docs").mkdir()
    for name in ("README.md", "docs/performance.md"):
        shutil.copy(REPOSITORY / name, tmp_path / name)
    workload = WORKLOADS["idle-memory"]
    ours, theirs = workload.contenders(Field(""))
    samples = {ours: [Sample(10), Sample(20), Sample(40)], theirs: [Sample(110)] * 3}
    comparisons = [Comparison(workload, workload.figures[0], False, samples)]
    title = "Starting and idling"
    publish.publish(title, report.render(title, comparisons, Plan(), with_targets=True), tmp_path)

    page = (tmp_path / "docs/performance.md").read_text()
    assert "| 20.0 (10.0 to 40.0) | 110 (110 to 110) | Kafka | 5.50 (2.75 to 11.0) | 6: MISSED |" in page
    assert "\n### TLS\n" in page
    assert (
        "| Idle memory (MB) | 20.0 | 110 | Kafka | 5.50 | 6: MISSED |" in (tmp_path / "README.md").read_text()
    )
    texts = list(ElementTree.parse(tmp_path / "docs/performance.svg").getroot().itertext())
    assert {"Idle memory: Kafka", "5.50"} <= set(texts)


def test_reading_back_notices_a_missing_or_a_different_batch(broker, topic_name):
    create_topic(broker, topic_name)
    with wire.Connection(broker) as connection:
        producer = load.Producer(connection, topic_name, BATCH)
        assert producer.run(in_flight=5, seconds=30, most_requests=9) == 9
        assert len(producer.offsets()) == 10
        load.check_written(producer)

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

        with pytest.raises(wire.WrongAnswer, match="gaps or repeats"):
            load.check_written(producer)
