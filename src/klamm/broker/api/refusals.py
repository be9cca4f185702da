"""Makes up the response by which a broker refuses a request.

Most responses have no error code of their own. They repeat the request's topics, partitions or groups, each
with one. So a refusal is the request's mirror image, with the error wherever there is room for it.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, Final, get_args, get_origin, get_type_hints

from klamm.errors import KafkaError
from klamm.protocol.schema import Api, Message

_ERROR_CODES: Final = ("error_code", "partition_error_code")
# What names an item, and is called the same in the request and the response unless it is listed below.
_NAMES: Final = (
    *("name", "topic", "topic_id", "index", "partition", "partition_index"),
    *("group_id", "transactional_id", "producer_id", "resource_type", "resource_name"),
    *("entity_type", "entity_name"),
)
_TOPICS: Final = {"topics": "topics", "partitions": "partitions"}
_INDEXES: Final = {"topics": "topics", "partitions": "partition_indexes"}
# The field of the request that each field of the response mirrors, at whatever depth.
_MIRRORS: Final[dict[str, Mapping[str, str]]] = {
    "Produce": {"responses": "topic_data", "partition_responses": "partition_data"},
    "Fetch": {"responses": "topics", "partitions": "partitions", "partition_index": "partition"},
    "ListOffsets": _TOPICS,
    "OffsetForLeaderEpoch": _TOPICS,
    "DeleteRecords": _TOPICS,
    "OffsetCommit": _TOPICS,
    "TxnOffsetCommit": _TOPICS,
    "OffsetDelete": _TOPICS,
    "OffsetFetch": {"groups": "groups", **_INDEXES},
    "DescribeProducers": _INDEXES,
    "WriteTxnMarkers": {"markers": "markers", **_INDEXES},
    "AddPartitionsToTxn": {
        "results_by_transaction": "transactions",
        "topic_results": "topics",
        "results_by_topic_v3_and_below": "v3_and_below_topics",
        "results_by_partition": "partitions",
    },
    "DescribeTransactions": {"transaction_states": "transactional_ids"},
    "DescribeTopicPartitions": {"topics": "topics"},
    "CreateTopics": {"topics": "topics"},
    "CreatePartitions": {"results": "topics"},
    "DeleteTopics": {"responses": "topics topic_names"},
    "DescribeConfigs": {"results": "resources"},
    "AlterConfigs": {"responses": "resources"},
    "IncrementalAlterConfigs": {"responses": "resources"},
    "AlterPartitionReassignments": {"responses": "topics", "partitions": "partitions"},
    "ElectLeaders": {"replica_election_results": "topic_partitions", "partition_result": "partitions"},
    "FindCoordinator": {"coordinators": "coordinator_keys"},
    "JoinGroup": {"member_id": "member_id"},
    "DescribeGroups": {"groups": "groups"},
    "ConsumerGroupDescribe": {"groups": "group_ids"},
    "DeleteGroups": {"results": "groups_names"},
    "CreateAcls": {"results": "creations"},
    "DeleteAcls": {"filter_results": "filters"},
    "AlterClientQuotas": {"entries": "entries", "entity": "entity"},
    "DescribeUserScramCredentials": {"results": "users", "user": "name"},
    "AlterUserScramCredentials": {"results": "deletions upsertions", "user": "name"},
}
# These would read as real values at their default of 0.
_UNKNOWN: Final = ("base_offset", "log_start_offset", "high_watermark", "low_watermark", "committed_offset")


def refusal(api: Api[Any, Any], request: Message, error: KafkaError) -> Any:
    return _mirror(api.response, request, _MIRRORS.get(api.name, {}), error)


def _mirror(kind: Any, asked: Any, mirrors: Mapping[str, str], error: KafkaError) -> Any:
    fields = _fields_of(kind)
    values: dict[str, Any] = {}
    for field, annotation in fields.items():
        sources = [name for name in mirrors.get(field, "").split() if hasattr(asked, name)]
        if field in _ERROR_CODES:
            values[field] = error.code
        elif field == "error_message":
            values[field] = error.message
        elif field in _UNKNOWN or field in ("node_id", "port", "producer_epoch"):
            values[field] = -1
        elif get_origin(annotation) is list:
            items = [item for name in sources for item in getattr(asked, name) or ()]
            values[field] = [_mirror(get_args(annotation)[0], item, mirrors, error) for item in items]
        elif sources:
            values[field] = getattr(asked, sources[0])
        elif field in _NAMES and hasattr(asked, field) and not isinstance(asked, Message | str):
            values[field] = getattr(asked, field)
    if isinstance(asked, str | int):
        # The request lists bare names or numbers, which lead the response's items.
        values[next(field for field in fields if field not in values)] = asked
    return kind(**values)


@cache
def _fields_of(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field: hints[field] for field in kind.__struct_fields__}
