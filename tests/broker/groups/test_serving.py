"""Groups on a running broker: across kill -9, and where Klamm differs from Kafka on purpose."""

from klamm.errors import FencedInstanceId, GroupMaxSizeReached, InvalidRequest, UnknownServerError
from klamm.protocol.messages import delete_topics, offset_fetch
from tests.broker.groups.client import Group
from tests.support.waiting import wait_until


def crash(server):
    server.kill()
    server.start()


def test_offsets_and_their_deletion_survive_kill_9(new_broker):
    server = new_broker()
    with Group(server.address, "kept") as kept, Group(server.address, "deleted") as deleted:
        orders, refunds = kept.wire.create_topic("orders", 3), kept.wire.create_topic("refunds")
        for offset in range(200):
            kept.commit({orders: {0: offset, 1: 7, 2: 8}, refunds: {0: 9}}, epoch=3, metadata="x" * 4000)
        kept.delete_offsets({"orders": [2]})
        deleted.commit({orders: {0: 1}})
        deleted.delete()
        kept.wire.call(
            delete_topics.API,
            5,
            delete_topics.DeleteTopicsRequest(topic_names=["refunds"], timeout_ms=30_000),
        )
        kept.wire.create_topic("refunds")
        assert kept.fetch() == [199, 7]
        crash(server)
    with Group(server.address, "kept") as after, Group(server.address, "deleted") as deleted:
        after.fetch()
        assert after.transcript[-1] == kept.transcript[-1]
        assert (deleted.fetch(), deleted.listed()) == ([], [])


def test_a_stable_group_survives_kill_9_without_a_rebalance(new_broker):
    server = new_broker()
    with Group(server.address, "g") as group:
        # Their record is larger than one read of the log.
        ann, zombie = group.settle("ann", "bob", static=True, protocols={"range": bytes(200_000)})
        bob = group.member("bob", instance=zombie.instance)
        bob.join()
        before = group.describe()
        crash(server)
    with Group(server.address, "g") as group:
        assert group.describe() == before
        for old, verdict in ((ann, 0), (bob, 0), (zombie, FencedInstanceId.code)):
            member = group.member(old.name, instance=old.instance)
            member.id, member.generation = old.id, old.generation
            assert member.heartbeat() == verdict
            assert member.sync().assignment == (b"" if verdict else old.name.encode())


def test_a_group_killed_in_a_rebalance_returns_to_its_last_assignment(new_broker):
    server = new_broker()
    with Group(server.address, "g") as group:
        [ann] = group.settle("ann")
        before = group.describe()
        group.member("bob").start_join()
        group.wait_for("PreparingRebalance", 2)
        ann.join()
        crash(server)
    with Group(server.address, "g") as group:
        assert group.describe() == before


def test_the_settings_of_groups_take_effect(new_broker):
    settings = {
        "group.max.size": 2,
        "group.min.session.timeout.ms": 100,
        "group.initial.rebalance.delay.ms": 1000,
        "offsets.retention.check.interval.ms": 50,
    }
    with Group(new_broker(config=settings).address, "g") as group:
        members = [group.member(name, session_timeout_ms=500) for name in ("ann", "bob")]
        for member in members:
            member.start_join()
        assert [member.finish_join().generation_id for member in members] == [1, 1]
        assert group.member("cat").join_once().error_code == GroupMaxSizeReached.code
        wait_until(lambda: not group.listed(), "the sessions to end and the group to be removed")


def test_an_assignment_too_large_to_store_is_refused_and_the_group_goes_on(broker, topic_name):
    with Group(broker.address, topic_name) as group:
        ann = group.member("ann")
        ann.join()
        assert ann.sync({ann.id: bytes(2_000_000)}).error_code == UnknownServerError.code
        group.settle("bob")
        assert group.describe().group_state == "Stable"


def test_the_longest_client_id_still_makes_a_member_id(broker, topic_name):
    with Group(broker.address, topic_name) as group:
        [member] = group.settle("x" * 32767)
        assert member.heartbeat() == 0


def test_a_restarted_static_member_is_described_by_its_new_client_id(broker, topic_name):
    with Group(broker.address, topic_name) as group:
        [old] = group.settle("old", static=True)
        group.member("new", instance=old.instance).join()
        assert [member.client_id for member in group.describe().members] == ["new"]


def test_repeating_a_name_does_not_multiply_the_answer(broker, topic_name):
    with Group(broker.address, topic_name) as group:
        topic_id = group.wire.create_topic(topic_name)
        group.commit({topic_id: {0: 5}})
        assert group.fetch({topic_id: [0, 0, 0]}) == [5]
        twice = [offset_fetch.OffsetFetchRequestGroup(group.id, topics=None)] * 2
        response = group.call(offset_fetch, offset_fetch.OffsetFetchRequest(groups=twice))
        assert [each.error_code for each in response.groups] == [0, InvalidRequest.code]
