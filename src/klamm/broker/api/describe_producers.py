"""DescribeProducers: what a partition remembers of its producers, which shows a hanging transaction."""

from klamm.broker.api.context import Call, Services
from klamm.broker.log.producers import Producers
from klamm.broker.metadata.topics import check_name
from klamm.errors import KafkaError
from klamm.protocol.messages.describe_producers import (
    DescribeProducersRequest,
    DescribeProducersResponse,
    PartitionResponse,
    ProducerState,
    TopicResponse,
)


def handle_describe_producers(
    broker: Services, request: DescribeProducersRequest, call: Call
) -> DescribeProducersResponse:
    response = DescribeProducersResponse()
    # Once each, or a short request could ask for a huge response.
    wanted: dict[str, dict[int, None]] = {}
    for topic in request.topics:
        wanted.setdefault(topic.name, {}).update(dict.fromkeys(topic.partition_indexes))
    for name, indexes in wanted.items():
        response.topics.append(TopicResponse(name, [_describe(broker, name, index) for index in indexes]))
    return response


def _describe(broker: Services, topic: str, index: int) -> PartitionResponse:
    try:
        check_name(topic)
        # A follower answers too, so that replicas can be compared.
        partition = broker.replicas.partitions.get((topic, index))
        log = (partition or broker.replicas.leader(topic, index).partition).log
        log.require_sound()
    except KafkaError as error:
        return PartitionResponse(index, error.code, error.message)
    return PartitionResponse(index, active_producers=_states(log.contents.producers))


def _states(producers: Producers) -> list[ProducerState]:
    return [
        ProducerState(
            producer_id,
            producer.epoch,
            producer.last_sequence,
            producer.timestamp,
            producer.coordinator_epoch,
            producers.transactions.first_offsets.get(producer_id, -1),
        )
        for producer_id, producer in producers.by_id.items()
    ]
