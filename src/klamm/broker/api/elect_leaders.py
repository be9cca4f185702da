"""ElectLeaders: back to the preferred replica, or to any that is up."""

from functools import partial
from typing import Final

from klamm.broker.api.admin import carry_out, error_of
from klamm.broker.api.context import Call, Services
from klamm.broker.metadata.changes import PartitionChanged
from klamm.broker.metadata.image import Image
from klamm.broker.metadata.leadership import elect_preferred, elect_unclean
from klamm.broker.metadata.membership import MAX_CHANGES
from klamm.broker.metadata.outcomes import Outcome, decide_each
from klamm.errors import ElectionNotNeeded, InvalidRequest
from klamm.protocol.messages.elect_leaders import (
    ElectLeadersRequest,
    ElectLeadersResponse,
    PartitionResult,
    ReplicaElectionResult,
)

PREFERRED: Final = 0
UNCLEAN: Final = 1


async def handle_elect_leaders(
    broker: Services, request: ElectLeadersRequest, call: Call
) -> ElectLeadersResponse:
    if request.election_type not in (PREFERRED, UNCLEAN):
        return ElectLeadersResponse(0, InvalidRequest.code)
    if request.topic_partitions is None:
        topics = broker.metadata.image.topics.values()
        wanted = [(topic.name, index) for topic in topics for index in range(len(topic.partitions))]
    else:
        wanted = list(
            dict.fromkeys((t.topic, index) for t in request.topic_partitions for index in t.partitions)
        )

    def elect(image: Image, key: tuple[str, int]) -> list[PartitionChanged]:
        name, index = key
        if request.election_type == PREFERRED:
            return elect_preferred(image, image.topic(name), index)
        return elect_unclean(image, broker.config, image.topic(name), index)

    def decide(keys: list[tuple[str, int]], image: Image) -> list[Outcome]:
        return decide_each(keys, partial(elect, image))

    outcomes: list[Outcome] = []
    for first in range(0, len(wanted), MAX_CHANGES):
        keys = wanted[first : first + MAX_CHANGES]
        outcomes += await carry_out(
            broker, partial(decide, keys), items=len(keys), timeout_ms=request.timeout_ms
        )

    results: dict[str, ReplicaElectionResult] = {}
    for (name, index), outcome in zip(wanted, outcomes, strict=True):
        result = results.setdefault(name, ReplicaElectionResult(name))
        # Whoever asks for all partitions hears only of those that needed an election.
        if request.topic_partitions is not None or not isinstance(outcome, ElectionNotNeeded):
            result.partition_result.append(PartitionResult(index, *error_of(outcome)))
    return ElectLeadersResponse(0, 0, list(results.values()))
