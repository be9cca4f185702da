"""Which quota applies, what a meter allows, and that a broker holds clients to it."""

import pytest

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.image import DEFAULT_ENTITY, Image, Quota, QuotaEntity
from klamm.broker.metadata.quotas import FETCH_RATE, PRODUCE_RATE
from klamm.broker.security import quotas as module
from klamm.broker.security.quotas import Meter, Quotas
from klamm.protocol.messages import alter_client_quotas as alter
from klamm.protocol.messages import fetch, produce
from tests.support.wire import Wire, batch_of, fetch_request, produce_request, records_in

STRONGEST_FIRST = [
    ("=ann", "=app"),
    ("=ann", DEFAULT_ENTITY),
    ("=ann", ""),
    (DEFAULT_ENTITY, "=app"),
    (DEFAULT_ENTITY, DEFAULT_ENTITY),
    (DEFAULT_ENTITY, ""),
    ("", "=app"),
    ("", DEFAULT_ENTITY),
]


def quotas_for(entities):
    quotas = Quotas(BrokerConfig())
    stored = (Quota(QuotaEntity(*each), {PRODUCE_RATE: STRONGEST_FIRST.index(each) + 1}) for each in entities)
    quotas.follow(Image(), Image(quotas=tuple(stored)))
    return quotas


@pytest.mark.parametrize("rank", range(8))
def test_the_most_specific_quota_applies_and_is_shared_by_what_it_leaves_out(rank):
    assert quotas_for(STRONGEST_FIRST[rank:]).meter(PRODUCE_RATE, "ann", "app", 0).rate == rank + 1
    quotas = quotas_for([STRONGEST_FIRST[rank]])
    user, client_id = STRONGEST_FIRST[rank]
    meter = quotas.meter(PRODUCE_RATE, "ann", "app", 0)
    assert (quotas.meter(PRODUCE_RATE, "bob", "app", 0) is meter) == (not user)
    assert (quotas.meter(PRODUCE_RATE, "ann", "other", 0) is meter) == (not client_id)
    assert quotas.meter(FETCH_RATE, "ann", "app", 0) is None

    meter, now = Meter(1000, 10, 0), 0
    for _ in range(110):
        now += meter.spend(1000, now)
    assert now == pytest.approx(100)
    assert meter.spend(10_000, now + 3600) == 0
    assert meter.spend(500, now + 3600) == 0.5


def test_consumers_that_share_a_quota_take_turns_of_well_under_a_clients_timeout():
    meter = Meter(1000, 10, 0)
    waits = [meter.spend(meter.fetch_bytes(0), 0) for _ in range(50)]
    assert waits[:2] == [0, 0.25]
    assert waits[-1] < 15
    assert meter.fetch_bytes(3600) == 10_000


def test_meters_are_bounded_and_a_busy_one_is_kept(monkeypatch):
    monkeypatch.setattr(module, "MAX_METERS", 3)
    quotas = quotas_for([("", DEFAULT_ENTITY)])
    busy, idle = (quotas.meter(PRODUCE_RATE, "", name, 0) for name in ("busy", "idle"))
    for number in range(10):
        quotas.meter(PRODUCE_RATE, "", str(number), 0)
        assert quotas.meter(PRODUCE_RATE, "", "busy", 0) is busy
    assert quotas.meter(PRODUCE_RATE, "", "idle", 0) is not idle


def set_quota(wire, client_id, key, rate):
    entry = alter.EntryData([alter.EntityData("client-id", client_id)], [alter.OpData(key, rate, False)])
    assert wire.call(alter.API, 1, alter.AlterClientQuotasRequest([entry])).entries[0].error_code == 0


def test_a_producer_in_debt_is_told_so_and_is_not_read_even_on_a_new_connection(broker, topic_name):
    request = produce_request(topic_name, batch_of(bytes(100_000)))
    with Wire(broker.address) as free, Wire(broker.address, topic_name) as first:
        free.create_topic(topic_name)
        set_quota(free, topic_name, PRODUCE_RATE, 100.0)
        # A thousand seconds' worth, less the burst of ten.
        assert 990_000 < first.call(produce.API, 12, request).throttle_time_ms < 1_000_000
        with Wire(broker.address, topic_name) as second:
            first.send(produce.API, 12, request)
            second.send(produce.API, 12, request)
            for _ in range(20):
                assert (
                    free.call(produce.API, 12, produce_request(topic_name, batch_of(b"x"))).throttle_time_ms
                    == 0
                )
            assert free.list_offset(topic_name, -1).offset == 21


def test_a_throttled_consumer_gets_no_more_than_its_burst_at_once_and_everything_in_the_end(
    broker, topic_name
):
    with Wire(broker.address) as free, Wire(broker.address, topic_name) as wire:
        free.create_topic(topic_name)
        for _ in range(101):
            free.produce(topic_name, batch_of(bytes(10_000)))
        set_quota(free, topic_name, FETCH_RATE, 100_000.0)
        counts = []
        while sum(counts) < 101:
            response = wire.call(fetch.API, 12, fetch_request(topic_name, sum(counts)))
            counts.append(len(records_in(response.responses[0].partitions[0].records)))
        assert counts[0] == 99
        assert sum(counts) == 101


def test_a_consumer_in_debt_is_told_so(broker, topic_name):
    with Wire(broker.address) as free, Wire(broker.address, topic_name) as wire:
        free.create_topic(topic_name)
        free.produce(topic_name, batch_of(bytes(100_000)))
        set_quota(free, topic_name, FETCH_RATE, 100.0)
        assert 990_000 < wire.call(fetch.API, 12, fetch_request(topic_name, 0)).throttle_time_ms < 1_000_000
