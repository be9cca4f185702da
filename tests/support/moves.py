"""For tests that move replicas with the command line."""

import json

import klamm
from klamm.ops.moves.throttles import RATES, RECEIVERS, SENDERS
from tests.support.waiting import wait_until

# Of 1,000 bytes each. At the slow throttle their move takes longer than a test may.
RECORDS = 100
SLOW = 1


def fill(cluster, topic, partition=0):
    """In several batches, since a throttle lets the first through."""
    with klamm.Producer(cluster.bootstrap_servers, linger_ms=0) as producer:
        for _ in range(RECORDS):
            producer.send(topic, bytes(1000), partition=partition).result(timeout=30)


def replicas_of(admin, topic):
    return [partition.replicas for partition in admin.describe_topic(topic).partitions]


def throttles(admin):
    """The values that are set anywhere, by key."""
    up = [broker.node_id for broker in admin.describe_cluster().brokers if not broker.is_fenced]
    configs = [
        *admin.describe_topic_configs(admin.list_topics()).values(),
        *map(admin.describe_broker_config, up),
    ]
    keys = (*RATES, SENDERS, RECEIVERS)
    return {
        key: config[key].value for config in configs for key in keys if key in config and config[key].value
    }


def wait_until_unthrottled(admin):
    wait_until(lambda: not throttles(admin), "the throttles to be cleared")


def plan_of(*entries):
    """With the first entry on line 2."""
    keys = ("topic", "partition", "replicas", "log_dirs")
    lines = ",\n".join(json.dumps(dict(zip(keys, entry, strict=False))) for entry in entries)
    return f'{{"version": 1, "partitions": [\n{lines}\n]}}\n'
