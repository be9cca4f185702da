"""Transactions and compaction, while real processes die and hang."""

import sys
from contextlib import closing

import pytest

from tests.chaos import processor
from tests.chaos.pipeline import Pipeline
from tests.support.applications import Application

ROLES = {
    "transaction-coordinator": lambda cluster: cluster.coordinator(processor.TRANSACTIONAL_ID, key_type=1),
    "leader": lambda cluster: cluster.leader(processor.BALANCES),
    "group-coordinator": lambda cluster: cluster.coordinator(processor.GROUP),
}
# Between them the stores see each role killed and each role paused. All of it on each takes twice as long.
FAULTS = [
    ("embedded", "transaction-coordinator", "leader"),
    ("etcd", "leader", "group-coordinator"),
    ("zookeeper", "group-coordinator", "transaction-coordinator"),
]


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("store", "killed", "paused"), FAULTS, indirect=["store"], scope="session")
def test_each_input_takes_effect_once_and_every_replica_keeps_the_last_values(
    cluster, killed, paused, pytestconfig
):
    command = [sys.executable, "-m", processor.__name__, cluster.bootstrap_servers]
    with closing(Pipeline(cluster)) as pipeline, Application(command, cwd=pytestconfig.rootpath) as app:
        pipeline.wait_for_progress(app)
        node = ROLES[killed](cluster)
        cluster.kill(node)
        pipeline.wait_for_progress(app)
        cluster.start(node)
        cluster.wait_until_whole()

        pipeline.wait_for_progress(app)
        node = ROLES[paused](cluster)
        cluster.pause(node)
        cluster.wait_until_fenced(node)
        pipeline.wait_for_progress(app)
        cluster.resume(node)
        cluster.wait_until_whole()

        pipeline.wait_for_progress(app)
        app.kill()
        app.start()
        pipeline.wait_for_progress(app)
        pipeline.check()
