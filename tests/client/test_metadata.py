"""The metadata cache, and talking to brokers of other ages."""

import asyncio

import pytest

from klamm import errors
from klamm.client.brokers import ANY, Brokers
from klamm.client.metadata import Leader, MetadataCache
from klamm.client.options import ClientOptions, parse_servers, resolve
from klamm.client.retry import deadline_in
from klamm.client.types import TopicPartition
from klamm.net.channel import Channel
from klamm.protocol.messages import api_versions, metadata
from klamm.protocol.schema import NO_UUID
from klamm.testing import Cluster

ORDERS = TopicPartition("orders", 0)
OLD_ID, NEW_ID = b"o" * 16, b"n" * 16


def answer(topic_id, *leaders):
    partitions = [
        metadata.MetadataResponsePartition(0, index, *leader) for index, leader in enumerate(leaders)
    ]
    return metadata.MetadataResponse(
        brokers=[metadata.MetadataResponseBroker(node, "127.0.0.1", node) for node in (1, 2)],
        topics=[metadata.MetadataResponseTopic(0, "orders", topic_id, partitions=partitions)],
    )


def cache_after(*answers):
    cache = MetadataCache()
    for each in answers:
        cache.update(each)
    return cache


def test_a_lagging_broker_takes_back_neither_a_leader_nor_a_partition():
    cache = cache_after(answer(OLD_ID, (1, 5), (2, 0)), answer(OLD_ID, (2, 4)))
    assert cache.topics["orders"].leaders == [Leader(1, 5), Leader(2, 0)]


@pytest.mark.parametrize(("before", "after"), [(OLD_ID, NEW_ID), (NO_UUID, NEW_ID), (NO_UUID, NO_UUID)])
def test_epochs_are_forgotten_when_the_topic_id_changes_or_was_unknown(before, after):
    assert cache_after(answer(before, (1, 5)), answer(after, (2, 0))).leader(ORDERS) == Leader(2, 0)


def test_a_hint_counts_only_with_a_newer_epoch():
    cache = cache_after(answer(OLD_ID, (1, 5)))
    assert not cache.hint(ORDERS, Leader(2, 5))
    assert cache.hint(ORDERS, Leader(2, 6))
    cache.update(answer(OLD_ID, (1, 5)))
    assert cache.leader(ORDERS) == Leader(2, 6)


def with_brokers(servers, use):
    async def main():
        brokers = Brokers(parse_servers(servers), resolve(ClientOptions, {}))
        try:
            return await use(brokers)
        finally:
            await brokers.close()

    return asyncio.run(main())


@pytest.mark.parametrize("name", ["broker", "kafka"])
def test_a_broker_that_lacks_our_version_of_api_versions_is_asked_again(request, monkeypatch, name):
    write = Channel._frame

    def ask_in_a_future_version(channel, api, version, message):
        chunks = write(channel, api, version, message)
        if version == 3 and api is api_versions.API:
            chunks[0] = bytes(chunks[0][:6]) + (99).to_bytes(2) + chunks[0][8:]
        return chunks

    async def use(brokers):
        link = await brokers.link(ANY)
        with pytest.raises(errors.UnsupportedVersion, match="of Metadata, and this call needs one from 99"):
            link.version(metadata.API, min_version=99)
        return link.features, link.version(metadata.API, max_version=5)

    monkeypatch.setattr(Channel, "_frame", ask_in_a_future_version)
    assert with_brokers(request.getfixturevalue(name).bootstrap_servers, use) == ({}, 5)


def test_the_bootstrap_address_is_used_again_when_every_known_broker_is_gone():
    async def use(brokers):
        await brokers.refresh()
        first.close()
        second.restart(1)
        await brokers.retry(brokers.refresh, what="asking", deadline=deadline_in(30))
        return [str(address) for address in brokers.metadata.addresses.values()]

    with Cluster() as first, Cluster() as second:
        second.kill(1)
        assert with_brokers([first.bootstrap_servers, second.bootstrap_servers], use) == [
            second.bootstrap_servers
        ]
