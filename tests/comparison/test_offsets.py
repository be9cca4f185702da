"""Committing, fetching and deleting offsets."""

import pytest

from klamm.broker.groups.coordinator import partition_for
from klamm.broker.groups.records import decode_record
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.errors import IllegalGeneration, NonEmptyGroup, RebalanceInProgress, UnknownMemberId
from klamm.protocol.messages import delete_topics, offset_commit, offset_fetch
from tests.broker.groups.client import agree
from tests.broker.groups.scenario import subscription
from tests.support.waiting import wait_until
from tests.support.wire import records_in

UNKNOWN_ID = b"no such topic id"


def addressed(group, module, name, topic_id):
    """A topic as this version of the request names it."""
    return topic_id if group.version(module) >= 10 else name


@pytest.mark.parametrize("version", offset_commit.API.versions)
def test_commits_from_outside_the_group(both, topic_name, version):
    def script(group):
        topic = addressed(group, offset_commit, topic_name, group.wire.create_topic(topic_name, 3))
        missing = addressed(group, offset_commit, "no-such-topic", UNKNOWN_ID)
        group.commit({})
        group.commit({missing: {0: 1}})
        group.commit({topic: {0: 1}}, generation_id_or_member_epoch=0)
        group.listed()
        group.commit({topic: {0: 10, 3: 13, -1: 9}, missing: {0: 1, 1: 1}}, epoch=4, metadata="größe")
        group.commit({topic: {1: -5}}, metadata=None, member_id="ignored")
        group.commit({topic: {2: 1}}, metadata="é" * 4096)
        group.commit({topic: {2: 2}}, metadata="x" * 4097)
        group.commit({topic: {2: 3}}, generation_id_or_member_epoch=0)
        assert sorted(group.fetch()) == [-5, 1, 10]
        group.commit({topic: {2: 4}}, retention_time_ms=3_600_000)
        group.fetch()
        group.describe()
        group.listed()

    agree(both, topic_name, script, {offset_commit: version})


@pytest.mark.parametrize("version", offset_commit.API.versions)
def test_commits_through_a_rebalance(both, topic_name, version):
    def script(group):
        offsets = {addressed(group, offset_commit, topic_name, group.wire.create_topic(topic_name)): {0: 1}}
        [ann] = group.settle("ann", static=True)
        assert ann.commit(offsets) == [0]
        assert group.commit(offsets) == [UnknownMemberId.code]
        for member_id, instance, generation in (
            ("made-up", None, 1),
            ("made-up", ann.instance, 1),
            (ann.id, None, -1),
            ("", None, 1),
            ("", ann.instance, -1),
        ):
            group.commit(
                offsets,
                member_id=member_id,
                group_instance_id=instance,
                generation_id_or_member_epoch=generation,
            )
        bob = group.member("bob")
        bob.start_join()
        group.wait_for("PreparingRebalance", 2)
        assert ann.commit(offsets) == [0]
        ann.join()
        assert ann.commit(offsets) == [RebalanceInProgress.code]
        group.commit(offsets)
        ann.generation = 1
        assert ann.commit(offsets) == [IllegalGeneration.code]

    agree(both, topic_name, script, {offset_commit: version})


@pytest.mark.parametrize("version", offset_fetch.API.versions)
def test_fetches(both, topic_name, version):
    def script(group):
        topic_id = group.wire.create_topic(topic_name, 3)
        topic = addressed(group, offset_fetch, topic_name, topic_id)
        missing = addressed(group, offset_fetch, "no-such-topic", UNKNOWN_ID)
        for expected in ([-1, -1], [10, -1]):
            assert group.fetch({topic: [0, 1]}) == expected
            group.fetch({topic: [7, -1, 2], missing: [0]})
            group.fetch({})
            group.fetch({topic: []})
            if version >= 2:
                group.fetch()
            group.commit({topic_id: {0: 10, 2: 12}}, epoch=3, metadata="note")

    agree(both, topic_name, script, {offset_fetch: version})


@pytest.mark.parametrize("version", range(8, 11))
def test_a_fetch_for_several_groups(both, topic_name, version):
    def script(group):
        topic_id = group.wire.create_topic(topic_name)
        group.commit({topic_id: {0: 10}})
        asked = [offset_fetch.OffsetFetchRequestTopics(topic_name, topic_id, [0])]
        groups = [
            offset_fetch.OffsetFetchRequestGroup(group.id, "ignored", 7, None),
            offset_fetch.OffsetFetchRequestGroup(f"{group.id}-missing", topics=asked),
        ]
        response = group.call(
            offset_fetch, offset_fetch.OffsetFetchRequest(groups=groups, require_stable=True)
        )
        [found] = next(each.topics for each in response.groups if each.group_id == group.id)
        assert found.topic_id == topic_id if version >= 10 else found.name == topic_name

    agree(both, topic_name, script, {offset_fetch: version})


def test_the_empty_group_id_may_keep_offsets(both, topic_name):
    def script(group):
        topic_id = group.wire.create_topic(topic_name)
        group.commit({topic_id: {0: 10}})
        assert group.fetch({topic_id: [0]}) == [10]
        group.describe()
        group.delete_offsets({topic_name: [0]})
        group.delete()

    agree(both, "", script)


def test_deleting_offsets(both, topic_name):
    read, unread = f"{topic_name}-read", f"{topic_name}-unread"

    def script(group):
        ids = [group.wire.create_topic(name, 2) for name in (read, unread)]
        everything = {read: [0], unread: [0, 1, 2], "no-such-topic": [0]}
        group.delete_offsets(everything)
        group.delete_offsets({"no-such-topic": [0]})
        group.commit({topic_id: {0: 5} for topic_id in ids})
        [ann] = group.settle("ann", protocols={"range": subscription(read)})
        group.delete_offsets(everything)
        group.delete_offsets({})
        assert group.fetch() == [5]
        ann.leave()
        worker = group.member("worker", protocol_type="connect")
        worker.join()
        assert group.delete_offsets(everything).error_code == NonEmptyGroup.code
        worker.leave()
        group.delete_offsets(everything)
        assert group.fetch() == []
        group.describe()

    agree(both, topic_name, script)


def test_offsets_go_with_their_group_and_with_their_topic(both, topic_name):
    def script(group):
        topic_id = group.wire.create_topic(topic_name)
        group.commit({topic_id: {0: 5}})
        group.delete()
        assert group.fetch() == []
        group.commit({topic_id: {0: 6}})
        group.wire.call(
            delete_topics.API,
            5,
            delete_topics.DeleteTopicsRequest(topic_names=[topic_name], timeout_ms=30_000),
        )
        wait_until(lambda: group.wire.describe(topic_name).error_code)
        assert group.fetch({group.wire.create_topic(topic_name): [0]}) == [-1]

    agree(both, topic_name, script)


def test_the_stored_records_are_the_same(both, topic_name):
    def script(group):
        topic_id = group.wire.create_topic(topic_name)
        index = partition_for(group.id, 50)
        start = group.wire.list_offset(OFFSETS_TOPIC, -1, index).offset
        group.commit({topic_id: {0: 5}}, epoch=2, metadata="note")
        group.versions = {offset_commit: 4}
        group.commit({topic_name: {0: 6}}, retention_time_ms=60_000)
        [ann] = group.settle("ann", static=True)
        ann.leave()
        group.delete()
        stored = records_in(group.wire.fetch(OFFSETS_TOPIC, start, index).records)
        own = [record for record in stored if group.id.encode() in record.key]
        assert len(own) == 6
        for record in own:
            _, value = decode_record(record.key, record.value)
            for field in ("commit_timestamp", "expire_timestamp", "current_state_timestamp"):
                if getattr(value, field, -1) != -1:
                    setattr(value, field, round((getattr(value, field) - record.timestamp) / 60_000))
            group.note(record.key)
            group.note(
                record.value
                and (record.value[:2], len(record.value), getattr(value, "topic_id", None) == topic_id)
            )
            group.note(value)

    agree(both, topic_name, script)
