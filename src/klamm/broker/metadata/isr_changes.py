"""Decisions on what a replica says about its partition. Each carries the epochs that it was formed under.

Without those, a broker that was paused could catch up, decide again on the new image, and win.
"""

from msgspec import Struct
from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.changes import PartitionChanged
from klamm.broker.metadata.elections import Policy, change_to, distrust, settle, with_isr
from klamm.broker.metadata.image import NO_LEADER, Image, LogEnd, PartitionState, Topic
from klamm.errors import FencedLeaderEpoch, IneligibleReplica, InvalidUpdateVersion, StaleBrokerEpoch


class Claim(Struct, frozen=True):
    """Who speaks about which partition, and the state that it knew."""

    node_id: int
    broker_epoch: int
    topic_id: bytes
    index: int
    known: PartitionState


def alter_isr(
    image: Image, config: BrokerConfig, claim: Claim, isr: tuple[int, ...], broker_epochs: dict[int, int]
) -> list[PartitionChanged]:
    """A leader's new ISR. `broker_epochs` are those of the fetches that qualified its new members."""
    topic, state = _check(image, claim)
    if state.partition_epoch != claim.known.partition_epoch:
        raise InvalidUpdateVersion("The partition has changed since this ISR was proposed.")
    for node in isr:
        if node not in state.isr and not (
            image.is_active(node) and image.brokers[node].epoch == broker_epochs[node]
        ):
            raise IneligibleReplica(f"Broker {node} is down, or has restarted since it caught up.")
    policy = Policy.of(topic, image, config)
    return change_to(topic, claim.index, settle(with_isr(state, isr, policy), image, policy))


def withdraw(image: Image, config: BrokerConfig, claim: Claim, *, has_failed: bool) -> list[PartitionChanged]:
    """A replica whose disk is full or has failed leaves the ISR, and leadership, if another can take over."""
    topic, state = _check(image, claim)
    others = [node for node in state.isr if node != claim.node_id]
    # A full disk still serves reads, which an eligible replica could not do better.
    if not any(image.is_active(node) for node in (*others, *(state.elr if has_failed else ()))):
        return []
    if state.leader == claim.node_id and others:
        # In a ring, or two full disks would pass leadership back and forth while a third has room.
        state = replace(state, leader=min(others, key=lambda node: (node < claim.node_id, node)))
    policy = Policy.of(topic, image, config)
    state = distrust(with_isr(state, others, policy), [claim.node_id] if has_failed else [])
    return change_to(topic, claim.index, settle(state, image, policy))


def report_log_end(image: Image, config: BrokerConfig, claim: Claim, end: LogEnd) -> list[PartitionChanged]:
    """A replica of a partition that has nobody left to trust says how far its log goes."""
    topic, state = _check(image, claim)
    if not needs_log_end(state, claim.node_id):
        return []
    state = replace(state, log_ends=(*state.log_ends, end))
    return change_to(topic, claim.index, settle(state, image, Policy.of(topic, image, config)))


def needs_log_end(state: PartitionState, node_id: int) -> bool:
    return (
        state.leader == NO_LEADER
        and not state.elr
        and node_id in state.replicas
        and all(end.node_id != node_id for end in state.log_ends)
    )


def _check(image: Image, claim: Claim) -> tuple[Topic, PartitionState]:
    broker = image.brokers.get(claim.node_id)
    if broker is None or broker.epoch != claim.broker_epoch:
        raise StaleBrokerEpoch(f"Broker {claim.node_id} has registered again since.")
    topic = image.topic_by_id(claim.topic_id)
    state = topic.partition(claim.index)
    if state.leader_epoch != claim.known.leader_epoch:
        raise FencedLeaderEpoch("The partition has had another leader since.")
    return topic, state
