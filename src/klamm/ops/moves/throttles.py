"""Limits the rate of moves (KIP-73): topics name the replicas that are throttled, and brokers the rate.

These are the settings that Kafka's own tool uses, so either can clear what the other has set.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Final

from klamm.client.admin.admin import Admin
from klamm.errors import PartialFailure, UnknownTopicOrPartition
from klamm.ops.moves.layout import Layout
from klamm.ops.moves.planning import Assignment

SENDERS: Final = "leader.replication.throttled.replicas"
RECEIVERS: Final = "follower.replication.throttled.replicas"
RATES: Final = ("leader.replication.throttled.rate", "follower.replication.throttled.rate")
# A setting's value is at most this long. "*" then stands for all replicas that are not in sync.
MAX_VALUE_BYTES: Final = 32_767


def set_throttles(admin: Admin, layout: Layout, wanted: Assignment, rate: int) -> None:
    """For these moves, and for those of the same topics that are under way."""
    senders: dict[str, list[str]] = {}
    receivers: dict[str, list[str]] = {}
    topics = {partition.topic for partition in wanted}
    under_way = {p: layout.target(p) for p in layout.moves if p.topic in topics}
    for partition, replicas in {**under_way, **wanted}.items():
        origin = layout.origin(partition)
        if added := [node for node in replicas if node not in origin]:
            senders.setdefault(partition.topic, []).extend(f"{partition.partition}:{n}" for n in origin)
            receivers.setdefault(partition.topic, []).extend(f"{partition.partition}:{n}" for n in added)
    # Topics come first, because it is by them that a later run finds throttles that were left behind.
    for topic in senders:
        admin.alter_topic_config(
            topic, {SENDERS: _value(senders[topic]), RECEIVERS: _value(receivers[topic])}
        )
    if senders:
        for node in layout.up:
            admin.alter_broker_config(node, dict.fromkeys(RATES, rate))


def throttled_topics(admin: Admin, topics: Iterable[str]) -> set[str]:
    try:
        configs = admin.describe_topic_configs(topics)
    except PartialFailure as failure:
        configs = failure.results
    return {
        topic
        for topic, config in configs.items()
        if any(key in config and config[key].value for key in (SENDERS, RECEIVERS))
    }


def clear_throttles(admin: Admin, topics: Collection[str]) -> bool:
    """Whether all are gone: what other moves still need is left."""
    if not topics:
        return True
    moving = {partition.topic for partition in admin.list_partition_reassignments()}
    if not moving:
        for broker in admin.describe_cluster().brokers:
            if not broker.is_fenced:
                admin.alter_broker_config(broker.node_id, dict.fromkeys(RATES))
    lift_throttles(admin, set(topics) - moving)
    return not moving


def lift_throttles(admin: Admin, topics: Iterable[str]) -> None:
    for topic in sorted(topics):
        with suppress(UnknownTopicOrPartition):
            admin.alter_topic_config(topic, dict.fromkeys((SENDERS, RECEIVERS)))


def _value(replicas: list[str]) -> str:
    text = ",".join(replicas)
    return text if len(text) <= MAX_VALUE_BYTES else "*"
