"""Gathers all that the checks look at. It only reads, and it joins no group."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Final, TypeAlias

from klamm import (
    Admin,
    BrokerDescription,
    Consumer,
    LogDirDescription,
    PartitionDescription,
    Reassignment,
    TopicDescription,
    TopicPartition,
)
from klamm.errors import NetworkError, PartialFailure
from klamm.ops import wording
from klamm.ops.doctor.skew import Skew, find_skews
from klamm.ops.extents import Extent, find_extents, led_partitions, sizes_on_leaders
from klamm.ops.gaps import PATIENCE_SECONDS, Gaps
from klamm.ops.lag import GroupLag, describe_all_groups, measure_lag, with_ages
from klamm.ops.pace import Share, watch
from klamm.ops.transactions import OpenTransaction, find_open_transactions

Progress: TypeAlias = Callable[[str, float], AbstractContextManager[Callable[[float], None]]]

STABLE: Final = "Stable"


@dataclass
class Survey:
    """Only groups that are behind have shares: a record has waited for them over `max_lag` seconds."""

    max_lag: float
    sample_seconds: float
    brokers: list[BrokerDescription]
    topics: dict[str, TopicDescription]
    taken_at: float = field(default_factory=time.time)
    settings: dict[str, dict[str, str | None]] = field(default_factory=dict)
    moves: dict[TopicPartition, Reassignment] = field(default_factory=dict)
    unreachable: set[int] = field(default_factory=set)
    sizes: dict[TopicPartition, int] = field(default_factory=dict)
    extents: dict[TopicPartition, Extent] = field(default_factory=dict)
    groups: list[GroupLag] = field(default_factory=list)
    shares: dict[str, list[Share]] = field(default_factory=dict)
    transactions: list[OpenTransaction] = field(default_factory=list)
    skews: list[Skew] = field(default_factory=list)
    gaps: Gaps = field(default_factory=Gaps)

    @property
    def partitions(self) -> list[PartitionDescription]:
        return [partition for topic in self.topics.values() for partition in topic.partitions]

    @property
    def live_brokers(self) -> set[int]:
        return {broker.node_id for broker in self.brokers if not broker.is_fenced}

    @property
    def broker_count(self) -> int:
        """Before 4.0, Kafka names a broker that is down only among the replicas."""
        return len({b.node_id for b in self.brokers}.union(*(p.replicas for p in self.partitions)))

    def replication_factor(self, topic: str) -> int:
        """That of its weakest partition, once the moves under way have ended."""

        def count(partition: PartitionDescription) -> int:
            move = self.moves.get(partition.topic_partition)
            return len(partition.replicas) - (len(move.removing_replicas) if move else 0)

        return min(map(count, self.topics[topic].partitions))

    def min_insync(self, topic: str) -> int | None:
        value = self.settings.get(topic, {}).get("min.insync.replicas")
        return None if value is None else int(value)


def take_survey(
    admin: Admin, consumer: Consumer, max_lag: float, sample_seconds: float, progress: Progress
) -> Survey:
    topics = {name: topic for name, topic in admin.describe_topics().items() if topic.partitions}
    survey = Survey(max_lag, sample_seconds, admin.describe_cluster().brokers, topics)
    gaps = survey.gaps
    configs = gaps.answers("settings", lambda: admin.describe_topic_configs(topics, timeout=PATIENCE_SECONDS))
    survey.settings = {name: {key: e.value for key, e in config.items()} for name, config in configs.items()}
    directories = gaps.answers("sizes", lambda: _ask_each_broker(admin, survey))
    survey.sizes = sizes_on_leaders(topics.values(), directories)
    if survey.unreachable:
        # Each question would wait in vain.
        gaps.add("moves, groups and transactions", f"Cannot reach {wording.brokers(survey.unreachable)}.")
        return survey

    survey.moves = gaps.answers("moves", lambda: admin.list_partition_reassignments(timeout=PATIENCE_SECONDS))
    survey.extents = find_extents(admin, led_partitions(topics.values()), gaps)
    survey.transactions = find_open_transactions(admin, survey.extents, gaps)
    survey.skews = find_skews(admin, consumer, topics.values(), survey.extents, gaps)
    lags = measure_lag(admin, describe_all_groups(admin, gaps), gaps)
    survey.groups = [with_ages(consumer, _without_dropped_topics(lag), gaps) for lag in lags]
    if behind := [lag for lag in survey.groups if (lag.seconds or 0) > max_lag]:
        with progress(f"Watching {wording.counted(len(behind), 'group')}", sample_seconds) as on_progress:
            survey.shares = watch(admin, behind, sample_seconds, gaps, on_progress)
    return survey


def _ask_each_broker(admin: Admin, survey: Survey) -> dict[int, list[LogDirDescription]]:
    """Only a broker itself describes its directories, so this also tries each advertised address."""
    try:
        return admin.describe_log_dirs(survey.live_brokers, timeout=PATIENCE_SECONDS)
    except PartialFailure as failure:
        errors = failure.errors
        survey.unreachable = {node for node, e in errors.items() if isinstance(e.__cause__, NetworkError)}
        if others := {node: error for node, error in errors.items() if node not in survey.unreachable}:
            survey.gaps.add("sizes", PartialFailure({}, others))
        return failure.results


def _without_dropped_topics(lag: GroupLag) -> GroupLag:
    """A group keeps its offsets for a week in a topic that its members no longer read."""
    if lag.group.state != STABLE:
        return lag
    read = {p.partition.topic for p in lag.partitions if p.owner is not None}
    return replace(lag, partitions=[p for p in lag.partitions if p.partition.topic in read])
