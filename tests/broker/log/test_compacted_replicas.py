"""Compaction on whole brokers, above all with replicas away while tombstones and markers are purged."""

import pytest
from msgspec.structs import replace

from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.protocol.messages import delete_groups
from tests.broker.log.compacting import committed_records, table_of
from tests.broker.log.stage import staged
from tests.simulation import requests
from tests.support.wire import batch_of

COMPACTED = {
    "cleanup.policy": "compact",
    "delete.retention.ms": 100,
    "max.compaction.lag.ms": 100,
    "min.insync.replicas": 1,
}
SETTINGS = {"log_cleaner_backoff_ms": 100, "auto_leader_rebalance_enable": False}


def put(stage, key, value, producer=-1, sequence=-1):
    options = {"producer_id": producer, "producer_epoch": 0, "base_sequence": sequence, "transactional": True}
    stage.append(
        batch_of(value, key=key, timestamp=stage.clock.wall_ms(), **(options if producer >= 0 else {}))
    )


def table_on(stage, node):
    log = stage.copy(node).log
    assert (
        log.stable_offset(log.end_offset) == log.end_offset == stage.copy(stage.state().leader).log.end_offset
    )
    return table_of(committed_records(log))


def kill(stage, node):
    stage.run(0.05)
    stage[node].crash()
    stage.run(5)


def bring_back(stage, node):
    stage[node].start()
    stage.wait_until(lambda: node in stage.state().isr)


def rebuilds(stage):
    return stage.trace.counts["rebuild"]


def delete_key(stage):
    put(stage, b"a", b"1")
    yield
    put(stage, b"a", None)
    yield {}


def abort_then_commit(stage):
    put(stage, b"a", b"aborted", 7, 0)
    yield
    stage.end(7, commit=False)
    put(stage, b"b", b"1", 7, 1), stage.end(7, commit=True)
    yield {b"b": b"1"}


def commit_and_fall_silent(stage):
    put(stage, b"a", b"1", 7, 0)
    yield
    stage.end(7, commit=True)
    put(stage, b"a", b"2", 7, 1), stage.end(7, commit=True)
    put(stage, b"b", b"aborted", 7, 2), stage.end(7, commit=False)
    yield {b"a": b"2"}


@pytest.mark.parametrize("story", [delete_key, abort_then_commit, commit_and_fall_silent])
def test_a_replica_that_missed_what_was_purged_is_rebuilt_and_can_then_lead(story):
    with staged(2, COMPACTED, **SETTINGS) as stage:
        put(stage, b"x", b"1")
        steps = story(stage)
        next(steps)
        kill(stage, 2)
        expected = next(steps) | {b"x": b"2"}
        put(stage, b"x", b"2")
        stage.run(2)
        bring_back(stage, 2)
        kill(stage, 1)
        assert (stage.state().leader, table_on(stage, 2), rebuilds(stage)) == (2, expected, 1)


def test_a_rebuilt_leader_that_purged_nothing_itself_syncs_and_has_the_next_stale_replica_rebuilt():
    with staged(3, COMPACTED, **SETTINGS) as stage:
        put(stage, b"x", b"1"), put(stage, b"a", b"1")
        kill(stage, 2), kill(stage, 3)
        put(stage, b"a", None), put(stage, b"b", b"1")
        stage.run(2)
        stage[2].config = replace(stage[2].config, log_cleaner_enable=False)
        bring_back(stage, 2)
        kill(stage, 1)
        leaders_log = stage.copy(2).log
        assert leaders_log.synced_offset == 0
        stage[3].start()
        stage.wait_until(lambda: rebuilds(stage) == 2)
        # Broker 3 has just given up the only other copy that is up.
        assert leaders_log.synced_offset == leaders_log.end_offset
        stage.wait_for_isr(2, 3)
        assert table_on(stage, 3) == {b"x": b"1", b"b": b"1"}


def test_a_replica_that_missed_only_what_is_still_there_goes_on():
    with staged(2, COMPACTED | {"delete.retention.ms": 60_000}, **SETTINGS) as stage:
        put(stage, b"a", b"1"), put(stage, b"b", b"1")
        kill(stage, 2)
        put(stage, b"a", None), put(stage, b"b", b"2"), put(stage, b"b", b"3")
        stage.run(2)
        bring_back(stage, 2)
        assert (table_on(stage, 2), rebuilds(stage)) == ({b"b": b"3"}, 0)


def rebuild_slowly(stage):
    """Leave broker 2 halfway through a rebuild, holding the key `k0`."""
    put(stage, b"a", b"1")
    kill(stage, 2)
    for number in range(20):
        put(stage, b"k%d" % number, bytes(1000))
    put(stage, b"a", None)
    stage.run(2)
    stage.ask(requests.set_config, 1, "t", {"follower.replication.throttled.replicas": "*"})
    stage.ask(requests.set_config, 1, None, {"follower.replication.throttled.rate": 2000})
    stage[2].start()
    stage.wait_until(lambda: rebuilds(stage) and stage.copy(2).log.end_offset > 3)
    assert stage.copy(2).log.end_offset < 10


def test_purging_waits_for_a_live_replica_so_that_its_rebuild_ends():
    with staged(2, COMPACTED, replica_fetch_max_bytes=1000, **SETTINGS) as stage:
        rebuild_slowly(stage)
        put(stage, b"k0", None), put(stage, b"b", b"1")
        stage.wait_until(lambda: 2 in stage.state().isr)
        assert (b"k0" in table_on(stage, 2), rebuilds(stage)) == (False, 1)
        stage.run(2)
        assert b"k0" not in [record.key for record in committed_records(stage.copy(1).log)]


def test_a_rebuild_starts_over_if_the_leader_purged_while_it_was_held_up():
    with staged(2, COMPACTED, replica_fetch_max_bytes=1000, **SETTINGS) as stage:
        rebuild_slowly(stage)
        stage[2].pause()
        put(stage, b"k0", None), put(stage, b"b", b"1")
        stage.run(10)
        stage[2].resume()
        stage.wait_until(lambda: 2 in stage.state().isr)
        assert (b"k0" in table_on(stage, 2), rebuilds(stage)) == (False, 2)


def test_after_an_unclean_election_the_old_leader_gets_back_what_it_had_compacted_away():
    with staged(2, COMPACTED | {"unclean.leader.election.enable": "true"}, **SETTINGS) as stage:
        put(stage, b"a", b"1")
        kill(stage, 2)
        put(stage, b"a", b"2")
        stage.run(2)
        kill(stage, 1)
        bring_back(stage, 2), bring_back(stage, 1)
        assert table_on(stage, 1) == table_on(stage, 2) == {b"a": b"1"}


def test_cleaning_keeps_to_its_bytes_a_second():
    with staged(1, COMPACTED, log_cleaner_io_max_bytes_per_second=1000.0, **SETTINGS) as stage:
        put(stage, b"a", b"1"), put(stage, b"a", bytes(2000))
        # The records are read twice and written once.
        stage.run(6)
        assert len(committed_records(stage.copy(1).log)) == 2
        stage.run(1)
        assert len(committed_records(stage.copy(1).log)) == 1


def test_nothing_is_cleaned_without_the_cleaner():
    with staged(1, COMPACTED, log_cleaner_enable=False, **SETTINGS) as stage:
        put(stage, b"a", b"1"), put(stage, b"a", b"2")
        stage.run(60)
        assert len(committed_records(stage.copy(1).log)) == 2


def test_a_coordinator_loads_whatever_cleaning_has_left_of_its_log():
    lags = {"log.cleaner.max.compaction.lag.ms": "100", "log.cleaner.delete.retention.ms": "5000"}
    with staged(1, static=lags, **SETTINGS) as stage:
        stage.ask(requests.find_coordinator_of, 1, "kept")
        stage.run(1)
        for offset in range(20):
            for group in ("kept", "deleted"):
                assert stage.ask(requests.commit, 1, group, "t", 0, offset).error_code == 0
        stage.call(1, delete_groups.API, 2, delete_groups.DeleteGroupsRequest(["deleted"]))
        # First the log has tombstones for what the coordinator never sees, and then not even those.
        for seconds, has_tombstones in [(1, True), (6, False)]:
            stage.run(seconds)
            values = [record.value for record in committed_records(stage.copy(1, OFFSETS_TOPIC).log)]
            assert (len(values) < 5, None in values) == (True, has_tombstones)
            stage[1].crash()
            stage.restart(1)
            stage.run(0.5)
            found = [stage.ask(requests.committed, 1, group, "t", 0) for group in ("kept", "deleted")]
            assert found == [(0, 19), (0, -1)]
