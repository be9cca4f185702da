"""Elections that are asked for rather than forced by a failure."""

from collections.abc import Iterator

from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.changes import PartitionChanged
from klamm.broker.metadata.elections import Policy, change_to, settle
from klamm.broker.metadata.image import NO_LEADER, Image, PartitionState, Topic
from klamm.errors import ElectionNotNeeded, EligibleLeadersNotAvailable, PreferredLeaderNotAvailable


def preferred_elections(image: Image) -> Iterator[PartitionChanged]:
    """Placement spreads the first replicas evenly, so leadership is even wherever they lead."""
    for topic in image.topics.values():
        for index, state in enumerate(topic.partitions):
            if state.leader != state.replicas[0] and _preferred_can_lead(state, image):
                yield from elect_preferred(image, topic, index)


def elect_preferred(image: Image, topic: Topic, index: int) -> list[PartitionChanged]:
    state = topic.partition(index)
    if state.leader == state.replicas[0]:
        raise ElectionNotNeeded("The preferred replica leads already.")
    if not _preferred_can_lead(state, image):
        raise PreferredLeaderNotAvailable(f"Broker {state.replicas[0]} is down or out of sync.")
    return change_to(topic, index, replace(state, leader=state.replicas[0]))


def elect_unclean(image: Image, config: BrokerConfig, topic: Topic, index: int) -> list[PartitionChanged]:
    """Let any replica lead, at the cost of the records that it lacks."""
    state = topic.partition(index)
    if state.leader != NO_LEADER:
        raise ElectionNotNeeded("The partition has a leader.")
    state = settle(state, image, Policy.of(topic, image, config)._replace(allows_unclean=True))
    if state.leader == NO_LEADER:
        raise EligibleLeadersNotAvailable("None of the partition's brokers is up.")
    return change_to(topic, index, state)


def _preferred_can_lead(state: PartitionState, image: Image) -> bool:
    return state.replicas[0] in state.isr and image.is_active(state.replicas[0])
