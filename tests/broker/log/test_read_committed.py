"""Transactions as a partition's leader and its consumers see them."""

import pytest

from klamm.errors import InvalidRecord, NotEnoughReplicas
from klamm.protocol.messages import describe_producers, fetch, list_offsets
from klamm.records.header import read_header
from tests.broker.log.rig import NOW
from tests.broker.log.stage import staged
from tests.simulation import requests
from tests.simulation.client import Client
from tests.support.wire import batch_of, batches_in, fetch_request


def in_transaction(producer, sequence=0, timestamp=NOW):
    return batch_of(
        b"v",
        timestamp=timestamp,
        producer_id=producer,
        producer_epoch=0,
        base_sequence=sequence,
        transactional=True,
    )


def offsets(answer):
    return [header.base_offset for header, _ in batches_in(answer.records)]


def aborted(answer):
    return [(found.producer_id, found.first_offset) for found in answer.aborted_transactions]


def test_read_committed_stops_at_the_oldest_open_transaction_and_lists_the_aborted():
    with staged(1) as stage:
        for data in (batch_of(b"v", timestamp=NOW), in_transaction(7), in_transaction(8)):
            stage.append(data)
        assert stage.end(7, commit=False) == 4
        answer = stage.fetch(0, isolation_level=1)
        assert (offsets(answer), aborted(answer)) == ([0, 1], [(7, 1)])
        assert (answer.last_stable_offset, answer.high_watermark) == (2, 4)

        answer = stage.fetch(0)
        assert (offsets(answer), answer.aborted_transactions, answer.last_stable_offset) == (
            [0, 1, 2, 3],
            None,
            2,
        )
        answer = stage.fetch(3, isolation_level=1)
        assert (answer.error_code, offsets(answer)) == (0, [])


def test_list_offsets_is_bounded_by_the_last_stable_offset():
    with staged(1) as stage:
        stage.append(batch_of(b"v", timestamp=NOW))
        stage.append(in_transaction(7, timestamp=NOW + 5))

        def look_up(timestamp, isolation):
            topic = list_offsets.ListOffsetsTopic("t", [list_offsets.ListOffsetsPartition(0, -1, timestamp)])
            request = list_offsets.ListOffsetsRequest(-1, isolation, [topic])
            return stage.call(1, list_offsets.API, 9, request).topics[0].partitions[0].offset

        assert [look_up(timestamp, 1) for timestamp in (-1, -3, NOW + 1)] == [1, 0, -1]
        assert [look_up(timestamp, 0) for timestamp in (-1, -3, NOW + 1)] == [2, 1, 1]


def test_a_parked_fetch_of_a_session_wakes_when_the_marker_is_replicated_and_not_before():
    with staged(2) as stage:
        stage.append(in_transaction(7))
        stage.run(0.1)
        first = stage.ask(
            Client.call, 1, fetch.API, 12, fetch_request("t", 0, isolation_level=1, session_epoch=0)
        )
        again = fetch.FetchRequest(
            max_wait_ms=2500, min_bytes=1, isolation_level=1, session_id=first.session_id, session_epoch=1
        )
        parked = stage.begin(Client.call, 1, fetch.API, 12, again)
        stage.append(in_transaction(7, 1))
        stage.run(0.1)
        stage[2].pause()
        stage.end(7, commit=True)
        stage.run(0.5)
        assert not parked.done()

        stage[2].resume()
        answer = stage.finish(parked, 0.1).responses[0].partitions[0]
        assert (offsets(answer), answer.last_stable_offset) == ([0, 1, 2], 3)


def test_a_new_leader_knows_the_open_and_the_aborted_transactions():
    with staged(3) as stage:
        stage.append(in_transaction(7))
        stage.end(7, commit=False)
        stage.append(in_transaction(8))
        stage.run(0.1)
        stage[1].crash()
        stage.run(10)
        answer = stage.fetch(0, isolation_level=1)
        assert (offsets(answer), aborted(answer)) == ([0, 1], [(7, 0)])
        leader = stage.leader
        assert [leader.has_open_transaction(*who) for who in [(7, 0), (8, 0), (8, 1)]] == [False, True, False]
        assert [leader.last_marker_offset(producer) for producer in (7, 8, 9)] == [1, -1, -1]

        request = describe_producers.DescribeProducersRequest([describe_producers.TopicRequest("t", [0])])
        for node in (2, 3):
            (described,) = stage.call(node, describe_producers.API, 0, request).topics[0].partitions
            assert [
                (found.producer_id, found.coordinator_epoch, found.current_txn_start_offset)
                for found in described.active_producers
            ] == [(7, 0, -1), (8, -1, 2)]


def test_a_marker_is_announced_once_it_is_in_the_log_and_refused_under_the_minimum_isr():
    with staged(2, {"min.insync.replicas": 2}) as stage:
        heard = []
        stage.leader.on_marker = lambda *marker: heard.append((*marker, stage.copy(1).log.end_offset))
        stage.end(7, commit=True)
        stage[2].crash()
        stage.run(10)
        with pytest.raises(NotEnoughReplicas):
            stage.end(8, commit=False)
        assert heard == [(7, True, 1)]


def test_only_internal_topics_take_a_producers_batch_without_a_sequence():
    with staged(1) as stage:
        data = in_transaction(7, -1)
        with pytest.raises(InvalidRecord):
            stage.append(data)
        with pytest.raises(InvalidRecord):
            stage.append(in_transaction(-1))

        stage.ask(requests.find_coordinator_of, 1, "g")
        stage.run(1)
        internal = stage[1].replicas.leaders["__consumer_offsets", 0]
        data = batch_of(b"v", key=b"k", timestamp=NOW, producer_id=7, producer_epoch=0, transactional=True)
        for _ in range(2):
            stage.on_leader(
                lambda _, now: internal.append(read_header(data), data, 0, all_replicas=True, now_ms=now)
            )
        assert internal.has_open_transaction(7, 0)
