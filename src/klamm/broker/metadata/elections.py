"""Who leads a partition and who is in sync, as a pure function of which brokers are up.

The rule is that a leader must hold every committed record. Three kinds of replica can be shown to:

1. The ISR, by definition.
2. Eligible replicas (KIP-966). Nothing is committed while the ISR is under its minimum, so one that left
   then still has everything. It stops being eligible if it loses unsynced writes.
3. With neither left, the one whose log goes furthest among those last known to be either. Nobody is
   elected until all of these have reported, as the one that is missing may be the one with the records.

Only `unclean.leader.election.enable`, or an operator, elects any other.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.changes import PartitionChanged
from klamm.broker.metadata.configs import topic_config
from klamm.broker.metadata.image import NO_LEADER, Image, LogEnd, PartitionState, Topic


class Policy(NamedTuple):
    min_insync_replicas: int
    allows_unclean: bool

    @classmethod
    def of(cls, topic: Topic, image: Image, config: BrokerConfig) -> "Policy":
        settings = topic_config(config, image, topic)
        return cls(settings.min_insync_replicas, settings.unclean_leader_election_enable)


def repairs(image: Image, config: BrokerConfig, topics: Iterable[Topic]) -> Iterator[PartitionChanged]:
    """The changes that fit these topics to the brokers that are up. Any prefix of them is safe."""
    active = frozenset(filter(image.is_active, image.brokers))
    for topic in topics:
        policy = None
        for index, state in enumerate(topic.partitions):
            if not _is_whole(state, active):
                policy = policy or Policy.of(topic, image, config)
                yield from change_to(topic, index, settle(state, image, policy))


def _is_whole(state: PartitionState, active: frozenset[int]) -> bool:
    """Whether `settle` would change nothing under any policy, as is true of most partitions."""
    return (
        len(state.isr) == len(state.replicas)
        and state.leader in state.isr
        and active.issuperset(state.isr)
        and not (state.elr or state.last_known_elr or state.log_ends or state.target)
    )


def change_to(topic: Topic, index: int, state: PartitionState) -> list[PartitionChanged]:
    """The change that gives a partition this state, under new epochs; none if it has it."""
    before = topic.partitions[index]
    if state == before:
        return []
    # A removed replica deletes its log when it hears of that. Were it added again meanwhile, only a new epoch
    # keeps it from joining the ISR on the strength of that log.
    loses_replica = any(node not in state.replicas for node in before.replicas)
    leader_epoch = before.leader_epoch + (state.leader != before.leader or loses_replica)
    state = replace(state, leader_epoch=leader_epoch, partition_epoch=before.partition_epoch + 1)
    return [PartitionChanged(topic.id, index, state)]


def settle(state: PartitionState, image: Image, policy: Policy) -> PartitionState:
    """Drop the replicas that are down, elect a leader if there is none, and finish a reassignment."""
    state = with_isr(state, [node for node in state.isr if image.is_active(node)], policy)
    state = distrust(state, [node for node in (*state.elr, *state.replicas) if _lost_data(image, node)])
    if state.leader not in state.isr:
        state = _elect(state, image, policy)
    if state.target and all(node in state.isr for node in state.target):
        state = with_replicas(state, state.target, policy)
    return state


def with_isr(state: PartitionState, isr: Iterable[int], policy: Policy) -> PartitionState:
    isr = tuple(isr)
    if len(isr) >= min(policy.min_insync_replicas, len(state.original or state.replicas)):
        return replace(state, isr=isr, elr=(), last_known_elr=(), log_ends=())
    elr = tuple(node for node in state.replicas if node not in isr and node in (*state.isr, *state.elr))
    last_known = tuple(node for node in state.last_known_elr if node not in isr)
    return replace(state, isr=isr, elr=elr, last_known_elr=last_known)


def distrust(state: PartitionState, nodes: list[int]) -> PartitionState:
    """Take from replicas that are out of the ISR the standing that they had before they lost writes."""
    if not nodes:
        return state
    was_trusted = (*state.elr, *state.last_known_elr)
    elr = tuple(node for node in state.elr if node not in nodes)
    return replace(
        state,
        elr=elr,
        last_known_elr=tuple(node for node in state.replicas if node in was_trusted and node not in elr),
        log_ends=tuple(end for end in state.log_ends if end.node_id not in nodes),
    )


def with_replicas(state: PartitionState, replicas: tuple[int, ...], policy: Policy) -> PartitionState:
    """End a reassignment, keeping these replicas, of which at least one is in sync."""
    isr = tuple(node for node in state.isr if node in replicas)
    state = replace(
        state,
        replicas=replicas,
        isr=isr,
        leader=state.leader if state.leader in isr else next(node for node in replicas if node in isr),
        last_known_elr=tuple(node for node in state.last_known_elr if node in replicas),
        original=(),
        target=(),
    )
    return with_isr(state, isr, policy)


def _lost_data(image: Image, node_id: int) -> bool:
    return node_id in image.brokers and image.brokers[node_id].lost_data


def _elect(state: PartitionState, image: Image, policy: Policy) -> PartitionState:
    if state.isr:
        return replace(state, leader=next(node for node in state.replicas if node in state.isr))
    active = [node for node in state.replicas if image.is_active(node)]
    leader = next((node for node in active if node in state.elr), None)
    if leader is None and not state.elr:
        leader = _furthest(state, active)
    if leader is not None:
        # The others keep their standing until the ISR is back at its minimum, in case this one loses its log.
        return with_isr(replace(state, leader=leader, log_ends=()), [leader], policy)

    if not (policy.allows_unclean and active):
        return replace(state, leader=NO_LEADER)
    reported = [end for end in state.log_ends if end.node_id in active]
    leader = max(reported).node_id if reported else active[0]
    return replace(state, leader=leader, isr=(leader,), elr=(), last_known_elr=(), log_ends=())


def _furthest(state: PartitionState, active: list[int]) -> int | None:
    """The replica whose log goes furthest, once all that matter have reported."""
    if len(state.replicas) == 1:
        return active[0] if active else None
    reported = [end.node_id for end in state.log_ends]
    if not reported or any(node not in reported for node in (*state.last_known_elr, *active)):
        return None
    best = max(_comparable_ends(state))
    # An empty log may be a replaced disk. Electing it would make a replica that is down erase the last copy.
    if best.offset == 0 and len(reported) < len(state.replicas):
        return None
    level = [end.node_id for end in state.log_ends if (end.epoch, end.offset) == (best.epoch, best.offset)]
    return next((node for node in active if node in level), None)


def _comparable_ends(state: PartitionState) -> list[LogEnd]:
    """Those of the replicas that were last trusted, and of others that cannot have left their history.

    A later epoch does not show that. A leader may commit an old epoch's records without writing any of its
    own, while a replica that was away still holds what a leader in between wrote in their place.
    """
    trusted = [end for end in state.log_ends if end.node_id in state.last_known_elr and end.offset > 0]
    if not trusted:
        return list(state.log_ends)
    last_leaders_epoch = state.leader_epoch - 1
    return [end for end in state.log_ends if end.epoch in (max(trusted).epoch, last_leaders_epoch)]
