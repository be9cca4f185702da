"""DeleteRecords. It is answered once every live replica has stored the new start of the log."""

import asyncio
from typing import Final

from klamm.broker.api.context import Call, Services
from klamm.broker.replication.leader import Leader
from klamm.errors import InvalidTopic, KafkaError, NotLeaderOrFollower, RequestTimedOut
from klamm.protocol.messages.delete_records import (
    DeleteRecordsPartitionResult,
    DeleteRecordsRequest,
    DeleteRecordsResponse,
    DeleteRecordsTopicResult,
)

POLL_SECONDS: Final = 0.02


async def handle_delete_records(
    broker: Services, request: DeleteRecordsRequest, call: Call
) -> DeleteRecordsResponse:
    deadline = asyncio.get_running_loop().time() + request.timeout_ms / 1000
    response = DeleteRecordsResponse()
    started = []
    for topic in request.topics:
        results = DeleteRecordsTopicResult(topic.name)
        response.topics.append(results)
        for wanted in topic.partitions:
            result = DeleteRecordsPartitionResult(wanted.partition_index, low_watermark=-1)
            results.partitions.append(result)
            try:
                leader = broker.replicas.leader(topic.name, wanted.partition_index)
                if leader.partition.is_internal:
                    raise InvalidTopic
                started.append((leader, leader.delete_records(wanted.offset), result))
            except KafkaError as error:
                result.error_code = error.code

    try:
        if started:
            await broker.replicas.logs.persist_start_offsets()
    except KafkaError as error:
        for _, _, result in started:
            result.error_code = error.code
        return response
    for leader, offset, result in started:
        try:
            result.low_watermark = await _low_watermark(leader, offset, deadline)
        except KafkaError as error:
            result.error_code = error.code
    return response


async def _low_watermark(leader: Leader, offset: int, deadline: float) -> int:
    while (low_watermark := leader.low_watermark()) < offset:
        if leader.has_resigned:
            raise NotLeaderOrFollower
        if asyncio.get_running_loop().time() >= deadline:
            raise RequestTimedOut
        await asyncio.sleep(POLL_SECONDS)
    return low_watermark
