"""What operators do on purpose, under load from a stock client."""

from klamm.protocol.messages import describe_cluster, unregister_broker
from tests.chaos.traffic import TOPIC
from tests.support.waiting import wait_until


def test_a_rolling_restart(cluster, traffic):
    for node in cluster.nodes:
        cluster.stop(node)
        traffic.wait_for_progress()
        cluster.start(node)
        cluster.wait_until_whole()
    traffic.check()
    assert "Fencing broker" not in cluster.log


def test_a_broker_is_added_and_another_retired(cluster, traffic):
    old, new = cluster.nodes[0], cluster.add()
    cluster.wait_until_whole()
    cluster.move_replicas(old, new)
    wait_until(lambda: not any(cluster.data_dir(old).glob(f"{TOPIC}-*")), "the old copies to be deleted")
    cluster.remove_first()
    with cluster.wire() as wire:
        assert (
            wire.call(unregister_broker.API, 0, unregister_broker.UnregisterBrokerRequest(old)).error_code
            == 0
        )
        request = describe_cluster.DescribeClusterRequest(include_fenced_brokers=True)
        assert (
            sorted(b.broker_id for b in wire.call(describe_cluster.API, 2, request).brokers) == cluster.nodes
        )
    traffic.check()
