"""Decides on creating, growing and deleting topics. Each function gives one outcome for each item."""

import re
from collections import ChainMap
from collections.abc import Sequence
from random import Random
from typing import Final, NamedTuple

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.census import Census, metric_name
from klamm.broker.metadata.changes import Change, PartitionsAdded, TopicCreated, TopicDeleted
from klamm.broker.metadata.config_edits import check_topic_config
from klamm.broker.metadata.image import (
    OFFSETS_TOPIC,
    TRANSACTIONS_TOPIC,
    Image,
    PartitionState,
    Topic,
    quoted,
)
from klamm.broker.metadata.outcomes import Outcome, decide_each, repeated
from klamm.broker.metadata.placement import Placer, check_newcomers
from klamm.errors import (
    InvalidConfig,
    InvalidPartitions,
    InvalidReplicaAssignment,
    InvalidReplicationFactor,
    InvalidRequest,
    InvalidTopic,
    PolicyViolation,
    TopicAlreadyExists,
)

# Kafka's limit. It bounds the time that one request takes, and the size of its entry in the metadata log.
MAX_PARTITIONS_PER_REQUEST: Final = 10_000
BROKER_DEFAULT: Final = -1


class NewTopic(NamedTuple):
    name: str
    partitions: int = BROKER_DEFAULT
    replication_factor: int = BROKER_DEFAULT
    # Instead of those two: pairs of a partition's index and its replicas.
    assignments: Sequence[tuple[int, Sequence[int]]] = ()
    config: Sequence[tuple[str, str | None]] = ()


class Growth(NamedTuple):
    name: str
    total: int
    # The replicas of each added partition, if the user chooses them.
    assignments: Sequence[Sequence[int]] | None = None


class _Room:
    """How many more partitions `max.partitions` allows. Every broker keeps all of them in memory."""

    def __init__(self, config: BrokerConfig, census: Census) -> None:
        self._limit = config.max_partitions
        self._used = census.partitions

    def take(self, topic: str, count: int) -> None:
        # Groups and transactions must work in a cluster that is full.
        if self._used + count > self._limit and topic not in (OFFSETS_TOPIC, TRANSACTIONS_TOPIC):
            raise PolicyViolation(
                f"With {count:,} more for {topic!r}, the cluster's {self._used:,} partitions would exceed "
                f"the {self._limit:,} allowed. Delete topics, or raise max.partitions."
            )
        self._used += count


def is_legal_name(name: str) -> bool:
    # It becomes part of a directory's name, which has at most 255 bytes.
    return name not in (".", "..") and re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) is not None


def check_name(name: str) -> None:
    if not is_legal_name(name):
        raise InvalidTopic(
            f"{quoted(name)} cannot name a topic. Use 1 to 249 ASCII letters, digits, '.', '_' and '-'."
        )


def create_topics(
    config: BrokerConfig, image: Image, census: Census, random: Random, wanted: Sequence[NewTopic]
) -> list[Outcome]:
    _check_total(sum(max(0, _partition_count(config, new)) for new in wanted))
    twice = repeated(new.name for new in wanted)
    taken = ChainMap({}, census.by_metric_name)
    placer, room = Placer(image, census, random), _Room(config, census)

    def create(new: NewTopic) -> list[Change]:
        _check_once(new.name, twice)
        if new.name == "__cluster_metadata":
            raise InvalidRequest("Kafka reserves the name __cluster_metadata.")
        check_name(new.name)
        if new.name in image.topics:
            raise TopicAlreadyExists(f"Topic {new.name!r} already exists.")
        if other := taken.get(metric_name(new.name)):
            raise InvalidTopic(f"Topic {new.name!r} collides with {other!r}: metrics confuse '.' and '_'.")
        settings = _settings(new)
        check_topic_config(config, image, Topic(new.name, b"", (), settings))
        partitions = _first_states(image, _assign(config, image, placer, new))
        room.take(new.name, len(partitions))
        taken[metric_name(new.name)] = new.name
        return [TopicCreated(Topic(new.name, _new_id(random), partitions, settings))]

    return decide_each(wanted, create)


def grow_topics(
    config: BrokerConfig, image: Image, census: Census, random: Random, wanted: Sequence[Growth]
) -> list[Outcome]:
    known = [growth for growth in wanted if growth.name in image.topics]
    _check_total(sum(max(0, growth.total - len(image.topics[growth.name].partitions)) for growth in known))
    twice = repeated(growth.name for growth in wanted)
    placer, room = Placer(image, census, random), _Room(config, census)

    def grow(growth: Growth) -> list[Change]:
        _check_once(growth.name, twice)
        topic = image.topic(growth.name)
        added = growth.total - len(topic.partitions)
        if added <= 0:
            raise InvalidPartitions(
                f"Topic {topic.name!r} already has {len(topic.partitions)} partitions. Ask for more."
            )
        if topic.is_internal:
            raise InvalidRequest(
                f"With more partitions, coordinators could not find what {topic.name} holds."
            )
        factor = len(topic.partitions[0].target or topic.partitions[0].replicas)
        assignments = growth.assignments
        if assignments is None:
            assignments = placer.place(added, factor, beside=topic.partitions)
        elif len(assignments) != added:
            raise InvalidReplicaAssignment(f"{added} new partitions need as many lists of replicas.")
        _check_assignments(image, assignments, factor)
        room.take(topic.name, added)
        return [PartitionsAdded(topic.name, _first_states(image, assignments))]

    return decide_each(wanted, grow)


def delete_topics(image: Image, wanted: Sequence[str | bytes]) -> list[Outcome]:
    """Topics are given by name or by id."""
    twice = repeated(image.topic_names.get(key, key) if isinstance(key, bytes) else key for key in wanted)

    def delete(key: str | bytes) -> list[Change]:
        _check_once(key, twice)
        topic = image.topic_by_id(key) if isinstance(key, bytes) else image.topic(key)
        _check_once(topic.name, twice)
        return [TopicDeleted(topic.name)]

    return decide_each(wanted, delete)


def _check_once(key: str | bytes, twice: frozenset[str | bytes]) -> None:
    if key in twice:
        raise InvalidRequest("The request names this topic more than once.")


def _check_total(partitions: int) -> None:
    if partitions > MAX_PARTITIONS_PER_REQUEST:
        raise PolicyViolation(
            f"One request may create {MAX_PARTITIONS_PER_REQUEST:,} partitions, not {partitions:,}. "
            "Create them in several steps."
        )


def _partition_count(config: BrokerConfig, new: NewTopic) -> int:
    return len(new.assignments) or (
        config.num_partitions if new.partitions == BROKER_DEFAULT else new.partitions
    )


def _settings(new: NewTopic) -> dict[str, str]:
    if nulls := [name for name, text in new.config if text is None]:
        raise InvalidConfig(f"The settings {nulls} have no value. Leave them out to get the defaults.")
    return {name: text for name, text in new.config if text is not None}


def _new_id(random: Random) -> bytes:
    # Tools show ids in base64, where a first byte from 0xF8 would give a dash, and look like an option.
    return bytes([random.randrange(1, 0xF8)]) + random.randbytes(15)


def _assign(config: BrokerConfig, image: Image, placer: Placer, new: NewTopic) -> Sequence[Sequence[int]]:
    if new.assignments:
        if (new.partitions, new.replication_factor) != (BROKER_DEFAULT, BROKER_DEFAULT):
            raise InvalidRequest(
                "With assigned replicas, the partition count and replication factor must be -1."
            )
        by_index = dict(new.assignments)
        if sorted(by_index) != list(range(len(new.assignments))):
            raise InvalidReplicaAssignment("Number the partitions from 0, without gaps or repetitions.")
        assignments = [by_index[index] for index in range(len(by_index))]
        _check_assignments(image, assignments, len(assignments[0]))
        return assignments

    factor = new.replication_factor
    if factor == BROKER_DEFAULT:
        factor = config.default_replication_factor
    if factor < 1:
        raise InvalidReplicationFactor("The replication factor must be at least 1, or -1 for the default.")
    count = _partition_count(config, new)
    if count < 1:
        raise InvalidPartitions("The number of partitions must be at least 1, or -1 for the default.")
    return placer.place(count, factor)


def _check_assignments(image: Image, assignments: Sequence[Sequence[int]], factor: int) -> None:
    for replicas in assignments:
        check_newcomers(image, replicas)
        if not any(image.is_active(node) for node in replicas):
            raise InvalidReplicaAssignment(f"The replicas {list(replicas)} include no active broker.")
        if repeated(replicas):
            raise InvalidReplicaAssignment(f"The replicas {list(replicas)} include a broker twice.")
        if len(replicas) != factor:
            raise InvalidReplicaAssignment(
                f"Each partition needs {factor} replicas, unlike {list(replicas)}."
            )


def _first_states(image: Image, assignments: Sequence[Sequence[int]]) -> tuple[PartitionState, ...]:
    states = []
    for replicas in assignments:
        isr = tuple(node for node in replicas if image.is_active(node))
        states.append(PartitionState(tuple(replicas), isr, leader=isr[0]))
    return tuple(states)
