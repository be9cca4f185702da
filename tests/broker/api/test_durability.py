"""What an acknowledgement means under each setting, and what a disk in trouble does to clients."""

import pytest

from klamm import errors
from klamm.protocol.messages import init_producer_id, produce
from tests.support.memory_disk import MemoryDisk
from tests.support.threaded import ThreadedBroker
from tests.support.topics import commit_offsets, committed_offsets
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of, produce_request

VALUES = [b"%04d" % number * 100 for number in range(40)]


def slow_disk():
    return MemoryDisk(delay=lambda: 0.01)


def values_on(disk, directory, **options):
    with ThreadedBroker(directory, disk=disk, **options) as broker, Wire(broker.address) as wire:
        return wire.values("t")


@pytest.mark.parametrize("acks", [1, -1])
@pytest.mark.parametrize(("fsync", "config"), [(True, {}), (False, {"log.flush.interval.messages": 1})])
def test_a_record_that_was_acknowledged_after_a_sync_survives_a_power_cut(tmp_path, fsync, config, acks):
    with (
        ThreadedBroker(tmp_path, config, disk=slow_disk(), fsync=fsync) as broker,
        Wire(broker.address) as wire,
    ):
        wire.create_topic("t")
        for value in VALUES[:5]:
            assert wire.produce("t", batch_of(value), acks=acks).error_code == 0
        disks = [broker.disk_after_power_cut(seed) for seed in range(5)]
    assert [values_on(disk, tmp_path) for disk in disks] == [VALUES[:5]] * 5


def test_by_default_nothing_is_synced_and_a_power_cut_can_take_the_latest_records(tmp_path):
    with ThreadedBroker(tmp_path) as broker, Wire(broker.address) as wire:
        wire.create_topic("t")
        for value in VALUES:
            wire.produce("t", batch_of(value))
        disks = [broker.disk_after_power_cut(seed) for seed in range(5)]
    survivors = [values_on(disk, tmp_path) for disk in disks]
    assert all(values == VALUES[: len(values)] for values in survivors)
    assert min(map(len, survivors)) < len(VALUES)


def test_with_fsync_a_committed_offset_survives_a_power_cut(tmp_path):
    config = {"offsets.topic.num.partitions": 1}
    with (
        ThreadedBroker(tmp_path, config, disk=slow_disk(), fsync=True) as broker,
        Wire(broker.address) as wire,
    ):
        wire.create_topic("t")
        commit_offsets(broker, "group", "t", {0: 7})
        disks = [broker.disk_after_power_cut(seed) for seed in range(3)]
    for disk in disks:
        with ThreadedBroker(tmp_path, disk=disk) as broker:
            assert committed_offsets(broker, "group", "t") == {0: 7}


def test_requests_in_flight_share_their_syncs(tmp_path):
    with ThreadedBroker(tmp_path, disk=slow_disk(), fsync=True) as broker, Wire(broker.address) as wire:
        wire.create_topic("t")
        before = broker.disk.calls["sync"]
        requests = [produce_request("t", batch_of(value)) for value in VALUES]
        wire.socket.sendall(b"".join(wire.frame(produce.API, 12, request) for request in requests))
        offsets = [wire.receive().responses[0].partition_responses[0].base_offset for _ in VALUES]
        assert offsets == list(range(len(VALUES)))
        assert broker.disk.calls["sync"] - before <= len(VALUES) // 4


@pytest.mark.parametrize("config", [{"log.flush.interval.messages": 10}, {"log.flush.interval.ms": 20}])
def test_a_flush_interval_makes_records_durable_in_the_background(tmp_path, config):
    with ThreadedBroker(tmp_path, config) as broker, Wire(broker.address) as wire:
        wire.create_topic("t")
        for value in VALUES[:10]:
            wire.produce("t", batch_of(value))

        def would_survive():
            disks = [broker.disk_after_power_cut(seed) for seed in range(8)]
            path = f"/data/t-0/{0:020}.log"
            return all(disk.exists(path) and VALUES[9] in disk.open(path).read(0, 10**6) for disk in disks)

        wait_until(would_survive, "the records to be synced")


def test_a_full_disk_refuses_writes_serves_reads_and_takes_writes_again_when_there_is_room(tmp_path):
    with ThreadedBroker(tmp_path) as broker, Wire(broker.address) as wire:
        wire.create_topic("t")
        wire.produce("t", batch_of(b"before"))
        broker.disk.capacity = broker.call(broker.disk.used) + 100
        refusal = wire.produce("t", batch_of(bytes(1000)))
        assert (refusal.error_code, refusal.base_offset) == (errors.KafkaStorageError.code, -1)
        assert "Free some space" in refusal.error_message
        assert wire.values("t") == [b"before"]

        broker.disk.capacity = None
        assert wire.produce("t", batch_of(b"after")).base_offset == 1
    assert values_on(broker.disk.crash(), tmp_path) == [b"before", b"after"]


def test_an_io_error_stops_one_partition_and_old_clients_get_a_code_that_they_retry(tmp_path):
    with ThreadedBroker(tmp_path) as broker, Wire(broker.address) as wire:
        wire.create_topic("t", 2)
        broker.disk.fail("write", ".log")
        assert wire.produce("t", batch_of(b"v")).error_code == 56
        assert [wire.produce("t", batch_of(b"v"), version=v).error_code for v in (3, 4)] == [6, 56]
        assert [wire.fetch("t", 0, version=v).error_code for v in (5, 6)] == [6, 56]
        assert wire.produce("t", batch_of(b"v"), 1).error_code == 0
    with ThreadedBroker(tmp_path, disk=broker.disk.crash()) as broker, Wire(broker.address) as wire:
        assert wire.produce("t", batch_of(b"v")).base_offset == 0


def test_a_retry_is_recognised_and_no_producer_id_is_given_twice_after_kill_9(new_broker):
    def new_id(wire):
        return wire.call(init_producer_id.API, 5, init_producer_id.InitProducerIdRequest(None)).producer_id

    broker = new_broker()
    with Wire(broker.address) as wire:
        wire.create_topic("t")
        producer_id = new_id(wire)
        batches = [
            batch_of(b"v", producer_id=producer_id, producer_epoch=0, base_sequence=n) for n in range(5)
        ]
        assert [wire.produce("t", batch).base_offset for batch in batches] == [0, 1, 2, 3, 4]
    broker.kill()
    with Wire(broker.start().address) as wire:
        assert [wire.produce("t", batch).base_offset for batch in batches] == [0, 1, 2, 3, 4]
        assert len(wire.values("t")) == 5
        assert new_id(wire) > producer_id
