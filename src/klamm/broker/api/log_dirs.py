"""DescribeLogDirs. A broker has one."""

from posixpath import abspath

from klamm.broker.api.context import Call, Services
from klamm.broker.metadata.placement import is_cordoned
from klamm.errors import KafkaStorageError
from klamm.protocol.messages.describe_log_dirs import (
    DescribeLogDirsPartition,
    DescribeLogDirsRequest,
    DescribeLogDirsResponse,
    DescribeLogDirsResult,
    DescribeLogDirsTopic,
)


def handle_describe_log_dirs(
    broker: Services, request: DescribeLogDirsRequest, call: Call
) -> DescribeLogDirsResponse:
    result = DescribeLogDirsResult(log_dir=abspath(broker.config.data_dir))
    result.is_cordoned = is_cordoned(broker.metadata.image, broker.config.node_id)
    try:
        result.total_bytes, result.usable_bytes = broker.replicas.logs.space()
    except KafkaStorageError as error:
        result.error_code = error.code
        return DescribeLogDirsResponse(results=[result])

    here = broker.replicas.partitions
    wanted = (
        here
        if request.topics is None
        else [(t.topic, index) for t in request.topics for index in t.partitions]
    )
    topics: dict[str, DescribeLogDirsTopic] = {}
    for name, index in dict.fromkeys(wanted):
        if (name, index) in here:
            topic = topics.setdefault(name, DescribeLogDirsTopic(name))
            topic.partitions.append(DescribeLogDirsPartition(index, here[name, index].log.size))
    result.topics = list(topics.values())
    return DescribeLogDirsResponse(results=[result])
