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
    TopicPartitions,
)

PREFERRED: Final = 0
UNCLEAN: Final = 1


async def handle_elect_leaders(
    broker: Services, request: ElectLeadersRequest, call: Call
) -> ElectLeadersResponse:
    asked = request.topic_partitions
    if asked is None:
        topics = broker.metadata.image.topics.values()
        asked = [TopicPartitions(topic.name, list(range(len(topic.partitions)))) for topic in topics]
    wanted = list(dict.fromkeys((entry.topic, index) for entry in asked for index in entry.partitions))
    is_known_type = request.election_type in (PREFERRED, UNCLEAN)

    def elect(image: Image, key: tuple[str, int]) -> list[PartitionChanged]:
        name, index = key
        if not is_known_type:
            raise InvalidRequest(f"There is no election of type {request.election_type}.")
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

    errors = dict(zip(wanted, map(error_of, outcomes), strict=True))
    response = ElectLeadersResponse(0, 0 if is_known_type else InvalidRequest.code)
    for entry in asked:
        results = [PartitionResult(index, *errors[entry.topic, index]) for index in entry.partitions]
        if request.topic_partitions is None:
            # Whoever asks for all partitions hears only of those that needed an election.
            results = [result for result in results if result.error_code != ElectionNotNeeded.code]
        response.replica_election_results.append(ReplicaElectionResult(entry.topic, results))
    return response
