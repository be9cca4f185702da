"""ListOffsets, OffsetForLeaderEpoch, DeleteRecords and DescribeLogDirs."""

import pytest

from klamm.protocol.messages import delete_records, describe_log_dirs, list_offsets
from klamm.protocol.messages import offset_for_leader_epoch as epochs
from klamm.records.build import build_batch
from klamm.records.compression import LZ4, NONE
from klamm.records.read import Record
from tests.support.wire import records_in

YEAR = 365 * 86_400_000
# Unordered, equal and years apart, within batches and across them.
TIMESTAMPS = [[1000, 3000, 2000], [2000, 2000], [40 * YEAR, 500, 40 * YEAR], [4000]]


@pytest.fixture
def topic(both, topic_name):
    for wire in both.create_topic(topic_name, 2, {"retention.ms": -1}):
        for number, timestamps in enumerate(TIMESTAMPS):
            records = [Record(None, b"v", timestamp) for timestamp in timestamps]
            wire.produce(topic_name, build_batch(records, codec=LZ4 if number % 2 else NONE))
    return topic_name


def delete(wire, topic, offset, partition=0, version=2):
    wanted = delete_records.DeleteRecordsTopic(
        topic, [delete_records.DeleteRecordsPartition(partition, offset)]
    )
    response = wire.call(delete_records.API, version, delete_records.DeleteRecordsRequest([wanted], 30_000))
    return response.topics[0].partitions[0]


@pytest.mark.parametrize("partition", [0, 1, 2], ids=["filled", "empty", "absent"])
def test_every_version_answers_every_special_timestamp(both, topic, partition):
    def scenario(wire):
        return {
            (version, timestamp): wire.list_offset(topic, timestamp, partition, version=version)
            for version in list_offsets.API.versions
            for timestamp in range(-7, 1)
        }

    assert both.agree(scenario)[11, -1].offset == [9, 0, -1][partition]


def test_a_time_finds_the_first_record_at_or_after_it(both, topic):
    times = [0, 1000, 1001, 2000, 3000, 3001, 40 * YEAR, 40 * YEAR + 1]
    found = both.agree(lambda wire: [wire.list_offset(topic, time) for time in times])
    assert [answer.offset for answer in found] == [0, 0, 1, 1, 1, 5, 5, -1]


def test_the_maximum_timestamp_is_the_exact_record(both, topic):
    found = both.agree(lambda wire: wire.list_offset(topic, -3))
    assert (found.offset, found.timestamp) == (5, 40 * YEAR)


def test_list_offsets_checks_the_leader_epoch(both, topic):
    assert both.agree(lambda wire: wire.list_offset(topic, -1, epoch=1)).error_code == 75


def test_a_partition_may_be_listed_only_once(both, topic):
    twice = [list_offsets.ListOffsetsPartition(0, -1, -1)] * 2
    request = list_offsets.ListOffsetsRequest(-1, 0, [list_offsets.ListOffsetsTopic(topic, twice)])
    codes = both.agree(
        lambda wire: {p.error_code for p in wire.call(list_offsets.API, 9, request).topics[0].partitions}
    )
    assert codes == {42}


@pytest.mark.parametrize("version", epochs.API.versions)
def test_an_epoch_ends_at_the_end_of_the_log(both, topic, version):
    asked = [(0, -1, 0), (1, 0, 0), (0, -1, 1), (0, -1, -1), (0, 1, 0), (5, -1, 0)]
    answers = []
    for fields in asked:
        request = epochs.OffsetForLeaderEpochRequest(
            -1, [epochs.OffsetForLeaderTopic(topic, [epochs.OffsetForLeaderPartition(*fields)])]
        )
        answers += both.same(epochs.API, version, request).topics[0].partitions
    assert [(a.error_code, a.end_offset) for a in answers] == [
        (0, 9),
        (0, 0),
        (0, -1),
        (0, -1),
        (75, -1),
        (3, -1),
    ]


@pytest.mark.parametrize("version", delete_records.API.versions)
def test_records_are_deleted_up_to_the_high_watermark_and_no_further(both, topic, version):
    results = both.agree(
        lambda wire: [delete(wire, topic, offset, 0, version) for offset in (10, -2, 4, 2, -1)]
    )
    assert [(r.error_code, r.low_watermark) for r in results] == [(1, -1), (1, -1), (0, 4), (0, 4), (0, 9)]


def test_the_log_can_start_in_the_middle_of_a_batch(both, topic):
    def scenario(wire):
        delete(wire, topic, 4)
        return (
            wire.fetch(topic, 3),
            wire.fetch(topic, 4),
            wire.list_offset(topic, -2),
            wire.list_offset(topic, 0),
        )

    below, at, earliest, by_time = both.agree(scenario)
    assert (below.error_code, records_in(at.records)[0].offset, earliest.offset, by_time.offset) == (
        1,
        3,
        4,
        4,
    )


def test_records_cannot_be_deleted_from_a_compacted_or_absent_topic(both, topic_name):
    both.create_topic(topic_name, config={"cleanup.policy": "compact"})
    results = both.agree(
        lambda wire: [delete(wire, topic_name, 0), delete(wire, topic_name, 0, 1), delete(wire, "absent", 0)]
    )
    assert [result.error_code for result in results] == [44, 3, 3]


@pytest.mark.parametrize("version", describe_log_dirs.API.versions)
def test_log_dirs_give_the_size_of_each_partition_that_is_asked_for(both, topic, version):
    wanted = [describe_log_dirs.DescribableLogDirTopic(name, [0, 5]) for name in (topic, "absent")]
    request = describe_log_dirs.DescribeLogDirsRequest(wanted)
    response = both.same(
        describe_log_dirs.API, version, request, ignore=("log_dir", "total_bytes", "usable_bytes")
    )
    assert response.results[0].topics[0].partitions[0].partition_size > 300
