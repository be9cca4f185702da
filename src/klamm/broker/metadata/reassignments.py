"""Starts and cancels the move of a partition to other brokers (KIP-455).

During a move the partition has its old and its new replicas together. `elections.settle` ends the move as
soon as every new one is in sync, and only then do the old ones delete their logs.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.changes import PartitionChanged
from klamm.broker.metadata.elections import Policy, change_to, settle, with_replicas
from klamm.broker.metadata.image import Image, Topic
from klamm.broker.metadata.placement import check_newcomers
from klamm.errors import InvalidReplicaAssignment, InvalidReplicationFactor, NoReassignmentInProgress


def reassign(
    image: Image,
    config: BrokerConfig,
    topic: Topic,
    index: int,
    target: Sequence[int],
    *,
    may_resize: bool = True,
) -> list[PartitionChanged]:
    state = topic.partition(index)
    if not target or len(set(target)) < len(target):
        raise InvalidReplicaAssignment(f"The replicas {list(target)} must be one or more different brokers.")
    # A cordoned broker may keep what it has, or two could not be drained one after the other.
    check_newcomers(
        image, [node for node in target if node not in state.replicas or node not in image.brokers]
    )
    factor = len(state.target or state.replicas)
    if not may_resize and len(target) != factor:
        raise InvalidReplicationFactor(
            f"This would change the replication factor from {factor} to {len(target)}."
        )

    if not state.target and set(target) == set(state.replicas):
        return change_to(topic, index, replace(state, replicas=tuple(target)))
    # Replicas that an earlier move added stay until this one ends: they may be the ones in sync.
    replicas = (*target, *(node for node in state.replicas if node not in target))
    state = replace(state, replicas=replicas, original=state.original or state.replicas, target=tuple(target))
    return change_to(topic, index, settle(state, image, Policy.of(topic, image, config)))


def cancel(image: Image, config: BrokerConfig, topic: Topic, index: int) -> list[PartitionChanged]:
    state = topic.partition(index)
    if not state.target:
        raise NoReassignmentInProgress(f"{topic.name}-{index} is not being moved.")
    policy = Policy.of(topic, image, config)
    trusted = (*state.isr, *state.elr)
    needed = min(policy.min_insync_replicas, len(state.original), len(trusted))
    kept = [node for node in state.original if node in trusted]
    if len(kept) < needed or not any(node in state.isr for node in kept):
        raise InvalidReplicaAssignment(
            f"Too few of the original replicas {list(state.original)} are in sync, so cancelling would "
            "delete copies that committed records depend on. Bring those brokers back, or assign others."
        )
    return change_to(topic, index, with_replicas(state, state.original, policy))
