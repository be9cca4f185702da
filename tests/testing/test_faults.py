"""Errors, lost responses and delays."""

import select
import time
from typing import get_args, get_origin, get_type_hints

import confluent_kafka
import pytest

from klamm import errors
from klamm.broker.api.routes import ROUTES
from klamm.protocol.messages import fetch, produce
from klamm.protocol.schema import Struct
from tests.support.waiting import wait_until
from tests.support.wire import batch_of, fetch_request, produce_request
from tests.testing.conftest import connect, values


def filled(kind):
    """A request with one item in each of its lists."""
    if get_origin(kind) is list:
        return [filled(get_args(kind)[0])]
    if get_args(kind):
        return filled(get_args(kind)[0])
    if not issubclass(kind, Struct):
        return {str: "orders", int: 7}[kind]
    hints = get_type_hints(kind)
    wanted = {name: hints[name] for name in kind.__struct_fields__}
    return kind(
        **{
            name: filled(hint)
            for name, hint in wanted.items()
            if "list[" in str(hint) or hint in (str, str | None)
        }
    )


def error_codes(value):
    if isinstance(value, list):
        return [code for item in value for code in error_codes(item)]
    fields = getattr(value, "__struct_fields__", ())
    own = [getattr(value, name) for name in fields if name in ("error_code", "partition_error_code")]
    return own + [code for name in fields for code in error_codes(getattr(value, name))]


def test_every_version_of_every_api_can_be_made_to_fail(lone, wire):
    for api, *_ in ROUTES.values():
        request = filled(api.request)
        if api is produce.API:
            request.acks = 1
        for version in api.versions:
            lone.fail_next(api.name, error="POLICY_VIOLATION")
            response = wire.call(api, version, request)
            assert errors.PolicyViolation.code in error_codes(response), (api, version, response)
    assert lone.unfired_faults() == []


def test_a_failed_request_names_its_partitions_and_is_not_applied(lone, wire):
    lone.create_topic("orders", partitions=2)
    lone.fail_next("Produce", error="NOT_ENOUGH_REPLICAS", times=2)
    lone.fail_next("Produce", error=errors.MessageTooLarge)
    answers = [wire.produce("orders", batch_of(b"%d" % number), 1) for number in range(4)]
    assert [(a.index, a.error_code, a.base_offset) for a in answers] == [
        (1, 19, -1),
        (1, 19, -1),
        (1, 10, -1),
        (1, 0, 0),
    ]
    assert values(lone) == [b"3"]


def test_a_dropped_response_closes_the_connection_after_the_request_is_applied(three):
    three.create_topic("orders")
    three.drop_next_response("Produce")
    with connect(three, three.leader("orders", 0)) as wire, pytest.raises(ConnectionError):
        wire.produce("orders", batch_of(b"paid"))
    assert values(three) == [b"paid"]


def test_with_acks_0_a_failure_closes_the_connection(lone, wire):
    lone.create_topic("orders")
    lone.fail_next("Produce", error="NOT_LEADER_OR_FOLLOWER")
    wire.send(produce.API, 9, produce_request("orders", batch_of(b"lost"), acks=0), expect_answer=False)
    assert wire.is_closed_by_broker()
    assert (values(lone), lone.unfired_faults()) == ([], [])


def test_a_delay_holds_every_response_until_it_is_cleared(lone, wire):
    lone.create_topic("orders")
    lone.delay("Fetch", seconds=0.1)
    start = time.monotonic()
    wire.fetch("orders", 0)
    wire.fetch("orders", 0)
    assert time.monotonic() - start >= 0.19

    lone.delay("Fetch", seconds=3600)
    wire.send(fetch.API, 12, fetch_request("orders", 0))
    wait_until(lambda: not lone.unfired_faults())
    assert select.select([wire.socket], [], [], 0.05)[0] == []
    lone.clear_faults()
    assert wire.receive().error_code == 0


def test_an_incremental_fetch_is_made_to_name_its_partitions_first(lone, wire):
    lone.create_topic("orders")
    session_id = wire.call(fetch.API, 12, fetch_request("orders", 0, session_epoch=0)).session_id
    lone.fail_next("Fetch", error="OFFSET_OUT_OF_RANGE")
    incremental = wire.call(fetch.API, 12, fetch.FetchRequest(session_id=session_id, session_epoch=1))
    assert incremental.error_code == errors.FetchSessionIdNotFound.code
    assert wire.fetch("orders", 0, session_epoch=0).error_code == errors.OffsetOutOfRange.code


def test_brokers_and_the_clusters_own_calls_do_not_use_up_faults(three):
    for api in ("Fetch", "WriteTxnMarkers", "CreateTopics"):
        three.fail_next(api, error="UNKNOWN_SERVER_ERROR")
    three.create_topic("orders", partitions=3)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": three.bootstrap_servers, "transactional.id": "billing"}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    for partition in range(3):
        producer.produce("orders", b"paid", partition=partition)
    producer.commit_transaction(60)
    assert values(three) == [b"paid"] * 3
    assert len(three.unfired_faults()) == 3


def test_a_stock_client_reads_the_error_that_was_asked_for(lone):
    lone.create_topic("orders")
    lone.fail_next("Produce", error="NOT_ENOUGH_REPLICAS")
    lone.fail_next("Produce", error="TOPIC_AUTHORIZATION_FAILED")
    outcomes = []
    producer = confluent_kafka.Producer({"bootstrap.servers": lone.bootstrap_servers})
    producer.produce("orders", b"paid", on_delivery=lambda error, _: outcomes.append(error.name()))
    producer.flush(60)
    assert outcomes == ["TOPIC_AUTHORIZATION_FAILED"]


def test_a_misspelt_name_is_refused_with_the_nearest(lone):
    for complaint, call in [
        ("Did you mean 'Produce'", lambda: lone.drop_next_response("produce")),
        ("Did you mean 'OffsetCommit'", lambda: lone.delay("OFFSET_COMMIT", seconds=1)),
        ("Did you mean 'NOT_ENOUGH_REPLICAS'", lambda: lone.fail_next("Produce", error="NotEnoughReplica")),
        ("1 or more", lambda: lone.fail_next("Produce", error="NOT_ENOUGH_REPLICAS", times=0)),
        ("0 or more", lambda: lone.delay("Fetch", seconds=-1)),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()
    assert lone.unfired_faults() == []
