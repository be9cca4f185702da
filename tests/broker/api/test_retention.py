"""Retention as clients see it."""

import pytest

from klamm.protocol.messages import incremental_alter_configs as configs
from tests.support.threaded import ThreadedBroker
from tests.support.topics import commit_offsets, committed_offsets
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, now_ms

MINUTE = 60_000
OFTEN = {"log.retention.check.interval.ms": 10}
ONE_BATCH_A_SEGMENT = {"internal.segment.bytes": 1500}


def start_of(wire, topic):
    return wire.list_offset(topic, -2).offset


@pytest.mark.parametrize(
    "config",
    [
        {"log.retention.hours": 1},
        {"log.retention.hours": 100, "log.retention.minutes": 60},
        {"log.retention.hours": 100, "log.retention.minutes": 1, "log.retention.ms": 60 * MINUTE},
    ],
    ids=["hours", "minutes over hours", "ms over minutes"],
)
def test_segments_go_once_they_are_older_than_the_retention(tmp_path, config):
    with ThreadedBroker(tmp_path, OFTEN | config) as broker, Wire(broker.address) as wire:
        wire.create_topic("t", config=ONE_BATCH_A_SEGMENT)
        for minutes in (90, 70, 50, 10):
            wire.produce("t", batch_of(bytes(1000), timestamp=now_ms() - minutes * MINUTE))
        wait_until(lambda: start_of(wire, "t") >= 2)
        assert len(wire.values("t")) == 2
        assert wire.fetch("t", 1).error_code == 1

        broker.clock.ahead_ms = 60 * MINUTE
        wait_until(lambda: start_of(wire, "t") == 4)
        assert wire.produce("t", batch_of(b"next")).base_offset == 4


def test_the_oldest_segments_go_while_the_rest_still_fill_the_size_limit(tmp_path):
    with (
        ThreadedBroker(tmp_path, OFTEN | {"log.retention.bytes": 3000}) as broker,
        Wire(broker.address) as wire,
    ):
        wire.create_topic("t", config=ONE_BATCH_A_SEGMENT)
        for _ in range(10):
            wire.produce("t", batch_of(bytes(1000)))
        wait_until(lambda: start_of(wire, "t") >= 7)
        assert len(wire.values("t")) == 3


def test_retention_never_touches_the_offsets_topic_whatever_its_settings(tmp_path):
    with (
        ThreadedBroker(tmp_path, OFTEN | {"offsets.topic.num.partitions": 1}) as broker,
        Wire(broker.address) as wire,
    ):
        wire.create_topic("t")
        wire.produce("t", batch_of(b"v"))
        commit_offsets(broker, "group", "t", {0: 1})
        edits = [
            configs.AlterableConfig(*edit)
            for edit in [("cleanup.policy", 0, "delete"), ("retention.ms", 0, "1")]
        ]
        request = configs.IncrementalAlterConfigsRequest(
            [configs.AlterConfigsResource(2, "__consumer_offsets", edits)]
        )
        assert wire.call(configs.API, 1, request).responses[0].error_code == 0

        broker.clock.ahead_ms = 8 * 24 * 60 * MINUTE
        wait_until(lambda: start_of(wire, "t") == 1)
        assert start_of(wire, "__consumer_offsets") == 0
    with ThreadedBroker(tmp_path, disk=broker.disk.crash()) as broker:
        assert committed_offsets(broker, "group", "t") == {0: 1}
