"""TxnOffsetCommit, and what OffsetFetch shows of it."""

from copy import copy

import pytest

from klamm import errors
from klamm.protocol.messages import offset_fetch, txn_offset_commit
from tests.broker.groups.client import UNSTABLE, agree
from tests.support.transactions import RawProducer

VERSIONS = txn_offset_commit.API.versions


def compare(both, name, script, version):
    """`script(group, producer, topic)` gets a topic of three partitions, as that version names it."""

    def run(group):
        topic_id = group.wire.create_topic(name, 3)
        producer = RawProducer(group.wire, name, bumps=version >= 5).start()
        script(group, producer, topic_id if version >= 6 else name)

    agree(both, name, run, {txn_offset_commit: version, offset_fetch: 9})


def begin(producer, group):
    assert producer.bumps or producer.enrol_group(group.id) == 0
    return producer


@pytest.mark.parametrize("version", VERSIONS)
def test_offsets_stay_hidden_and_unstable_until_the_commit_marker(both, topic_name, version):
    def script(group, producer, topic):
        asked = {topic_name: [0, 1, 2]}
        assert group.commit_in_transaction(begin(producer, group), {topic: {0: 5}}, metadata="m") == [0]
        assert group.fetch(asked) == [-1, -1, -1]
        assert group.fetch(asked, stable=True) == [UNSTABLE, -1, -1]
        assert group.fetch(stable=True) == []
        group.listed()
        producer.finish(True)
        assert group.fetch(asked, stable=True) == [5, -1, -1]

        group.commit_in_transaction(begin(producer, group), {topic: {0: 6, 1: 6}})
        assert (group.fetch(), group.fetch(stable=True)) == ([5], [UNSTABLE])
        producer.finish(False)
        assert group.fetch(asked, stable=True) == [5, -1, -1]

    compare(both, topic_name, script, version)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_bad_partition_fails_alone(both, topic_name, version):
    def script(group, producer, topic):
        unknown = b"u" * 16 if version >= 6 else "no-such-topic"
        codes = group.commit_in_transaction(begin(producer, group), {topic: {0: 5, 9: 5}, unknown: {0: 5}})
        assert codes.count(0) == 1
        too_large = group.commit_in_transaction(producer, {topic: {1: 5}}, metadata="x" * 5000)
        assert too_large == [errors.OffsetMetadataTooLarge.code]
        producer.finish(True)
        assert group.fetch() == [5]

    compare(both, topic_name, script, version)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_commit_from_outside_an_open_transaction_is_refused(both, topic_name, version):
    def script(group, producer, topic):
        offsets = {topic: {0: 5}}
        if not producer.bumps:
            assert group.commit_in_transaction(producer, offsets) != [0]
        group.commit_in_transaction(begin(producer, group), offsets)
        late, stranger = copy(producer), copy(producer)
        producer.finish(False)
        assert group.commit_in_transaction(late, offsets) != [0]
        stranger.id += 1000
        assert group.commit_in_transaction(stranger, offsets) != [0]
        RawProducer(group.wire, topic_name).start()
        assert group.commit_in_transaction(producer, offsets) != [0]
        assert group.fetch({topic_name: [0]}, stable=True) == [-1]

    compare(both, topic_name, script, version)


@pytest.mark.parametrize("version", VERSIONS[3:])
def test_stale_members_are_fenced(both, topic_name, version):
    def script(group, producer, topic):
        def commit(member_id, generation, instance=None):
            who = {
                "member_id": member_id,
                "generation_id_or_member_epoch": generation,
                "group_instance_id": instance,
            }
            return group.commit_in_transaction(producer, {topic: {0: 5}}, **who)[0]

        begin(producer, group)
        assert commit("ann", 1) == (errors.GroupIdNotFound if version >= 6 else errors.IllegalGeneration).code
        ann = group.member("ann", instance="host")
        ann.join()
        assert commit(ann.id, ann.generation, "host") == commit("", -1) == 0
        assert commit(ann.id, ann.generation + 1) == errors.IllegalGeneration.code
        assert commit("bob", ann.generation) == errors.UnknownMemberId.code
        assert commit("bob", ann.generation, "host") == errors.FencedInstanceId.code
        commit(ann.id, -1)
        ann.leave()

        cat = group.consumer("cat", topic_name).join()
        assert commit("cat", cat.epoch) == commit("", -1) == 0
        assert commit("cat", cat.epoch - 1) == commit("cat", cat.epoch + 1) != 0
        assert commit("dan", cat.epoch) == errors.UnknownMemberId.code
        producer.finish(True)

    compare(both, topic_name, script, version)


def test_the_later_record_wins_and_deletion_covers_pending_offsets(both, topic_name):
    def script(group, producer, topic):
        topic_id = group.wire.describe(topic_name).topic_id
        group.commit({topic_id: {0: 1}})
        group.commit_in_transaction(producer, {topic: {0: 2, 1: 2, 2: 2}})
        group.commit({topic_id: {1: 3}})
        group.delete_offsets({topic_name: [2]})
        assert group.fetch({topic_name: [0, 1, 2]}, stable=True) == [UNSTABLE, UNSTABLE, -1]
        producer.finish(True)
        assert group.fetch({topic_name: [0, 1, 2]}) == [2, 3, -1]

        group.commit_in_transaction(producer, {topic: {2: 4}})
        assert group.delete().error_code == 0
        producer.finish(True)
        assert (group.fetch(), group.listed()) == ([], [])

    compare(both, topic_name, script, 5)
