"""ListOffsets and OffsetForLeaderEpoch: where in a log a time, an end or an epoch lies."""

from collections import Counter
from typing import Final

from klamm.broker.api.context import Call, Services
from klamm.broker.api.fetch import READ_COMMITTED
from klamm.broker.log.timestamps import TimestampOffset
from klamm.broker.replication.leader import Leader
from klamm.errors import (
    InvalidRequest,
    KafkaError,
    LeaderNotAvailable,
    OffsetNotAvailable,
    UnsupportedVersion,
)
from klamm.protocol.messages.list_offsets import (
    ListOffsetsPartitionResponse,
    ListOffsetsRequest,
    ListOffsetsResponse,
    ListOffsetsTopicResponse,
)
from klamm.protocol.messages.offset_for_leader_epoch import (
    EpochEndOffset,
    OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
    OffsetForLeaderTopicResult,
)

LATEST: Final = -1
EARLIEST: Final = -2
MAX_TIMESTAMP: Final = -3
EARLIEST_LOCAL: Final = -4
# The version from which each may be asked. -5 and -6 concern tiered storage, where nothing ever is.
QUESTIONS_SINCE: Final = {LATEST: 0, EARLIEST: 0, MAX_TIMESTAMP: 7, EARLIEST_LOCAL: 8, -5: 9, -6: 11}
OFFSET_NOT_AVAILABLE_SINCE: Final = 5
CONSUMER: Final = -1


async def handle_list_offsets(
    broker: Services, request: ListOffsetsRequest, call: Call
) -> ListOffsetsResponse:
    asked = Counter((topic.name, p.partition_index) for topic in request.topics for p in topic.partitions)
    response = ListOffsetsResponse()
    for topic in request.topics:
        results = ListOffsetsTopicResponse(topic.name)
        response.topics.append(results)
        for wanted in topic.partitions:
            index, timestamp = wanted.partition_index, wanted.timestamp
            result = ListOffsetsPartitionResponse(index)
            results.partitions.append(result)
            try:
                if asked[topic.name, index] > 1:
                    raise InvalidRequest
                if timestamp < 0 and call.version < QUESTIONS_SINCE.get(timestamp, call.version + 1):
                    raise UnsupportedVersion
                leader = broker.replicas.leader(topic.name, index, wanted.current_leader_epoch)
                found = await _look_up(leader, timestamp, request)
            except OffsetNotAvailable as error:
                is_known = call.version >= OFFSET_NOT_AVAILABLE_SINCE
                result.error_code = error.code if is_known else LeaderNotAvailable.code
            except KafkaError as error:
                result.error_code = error.code
            else:
                if found is not None:
                    result.timestamp, result.offset = found.timestamp, found.offset
                    result.leader_epoch = found.leader_epoch
    return response


async def _look_up(leader: Leader, timestamp: int, request: ListOffsetsRequest) -> TimestampOffset | None:
    log, is_consumer = leader.partition.log, request.replica_id == CONSUMER
    end = leader.partition.high_watermark if is_consumer else log.end_offset
    if is_consumer and request.isolation_level == READ_COMMITTED:
        end = log.stable_offset(end)
    if timestamp in (EARLIEST, EARLIEST_LOCAL):
        return TimestampOffset(-1, log.start_offset, log.epoch_at(log.start_offset))
    found = None
    if timestamp >= 0:
        found = await log.offset_for_timestamp(timestamp, until=end)
    # Any other answer could be outdated by records that are committed, though we cannot tell yet.
    if found is None and is_consumer:
        leader.check_high_watermark()
    if timestamp == MAX_TIMESTAMP:
        return await log.offset_of_max_timestamp(until=end)
    return TimestampOffset(-1, end, leader.epoch) if timestamp == LATEST else found


def handle_offset_for_leader_epoch(
    broker: Services, request: OffsetForLeaderEpochRequest, call: Call
) -> OffsetForLeaderEpochResponse:
    response = OffsetForLeaderEpochResponse()
    for topic in request.topics:
        results = OffsetForLeaderTopicResult(topic.topic)
        response.topics.append(results)
        for wanted in topic.partitions:
            try:
                leader = broker.replicas.leader(topic.topic, wanted.partition, wanted.current_leader_epoch)
            except KafkaError as error:
                results.partitions.append(EpochEndOffset(error.code, wanted.partition))
            else:
                epoch, end_offset = leader.partition.log.end_of_epoch(wanted.leader_epoch)
                results.partitions.append(EpochEndOffset(0, wanted.partition, epoch, end_offset))
    return response
