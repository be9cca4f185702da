from msgspec.structs import replace

from klamm.broker.metadata.image import NO_LEADER, PartitionState, Topic
from klamm.broker.metrics.readiness import Readiness
from tests.broker.metadata.images import cluster

BEHIND = PartitionState((1, 2), isr=(2,), leader=2)
IN_SYNC = PartitionState((1, 2), isr=(2, 1), leader=2)


def image(*states, fenced=()):
    return replace(cluster(2, fenced=fenced), topics={"orders": Topic("orders", b"id", states)})


def test_a_broker_must_catch_up_once_after_each_absence():
    obstacle = Readiness(1).obstacle
    assert obstacle(image(BEHIND, IN_SYNC), is_cut_off=False) == "Catching up. Replicas not in sync: 1."
    assert obstacle(image(IN_SYNC), is_cut_off=False) is None
    assert obstacle(image(BEHIND), is_cut_off=False) is None

    assert obstacle(image(IN_SYNC), is_cut_off=True) == "Cut off from the cluster."
    assert obstacle(image(BEHIND, fenced=[1]), is_cut_off=False) == "Fenced or stopping."
    assert obstacle(image(BEHIND), is_cut_off=False) == "Catching up. Replicas not in sync: 1."


def test_neither_a_partition_without_a_leader_nor_a_move_holds_it_back():
    offline = PartitionState((1, 2), isr=(), leader=NO_LEADER)
    moving = replace(BEHIND, original=(2,), target=(1,))
    assert Readiness(1).obstacle(image(offline, moving), is_cut_off=False) is None
