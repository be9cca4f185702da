"""OffsetCommit, OffsetFetch and OffsetDelete. From version 10 the first two name topics by id."""

from typing import Final

from klamm.broker.api.commits import fill_in, read_commits
from klamm.broker.api.context import Call, Services
from klamm.broker.groups.ledger import Ledger
from klamm.broker.groups.offsets import Committer
from klamm.broker.groups.pending import TopicPartition
from klamm.errors import (
    GroupIdNotFound,
    IllegalGeneration,
    InvalidRequest,
    KafkaError,
    TopicAuthorizationFailed,
    UnknownTopicId,
    UnstableOffsetCommit,
)
from klamm.protocol.messages.consumer_offsets import OffsetCommitValue
from klamm.protocol.messages.offset_commit import (
    OffsetCommitRequest,
    OffsetCommitResponse,
    OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
)
from klamm.protocol.messages.offset_delete import (
    OffsetDeleteRequest,
    OffsetDeleteResponse,
    OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
)
from klamm.protocol.messages.offset_fetch import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
    OffsetFetchRequestTopics,
    OffsetFetchResponse,
    OffsetFetchResponseGroup,
    OffsetFetchResponsePartition,
    OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
)

GROUPS_SINCE: Final = 8
MEMBER_EPOCHS_SINCE: Final = 9
TOPIC_IDS_SINCE: Final = 10


async def handle_offset_commit(
    broker: Services, request: OffsetCommitRequest, call: Call
) -> OffsetCommitResponse:
    image, group_id, by_id = broker.metadata.image, request.group_id, call.version >= TOPIC_IDS_SINCE
    response = OffsetCommitResponse()
    for asked in request.topics:
        results = [OffsetCommitResponsePartition(each.partition_index) for each in asked.partitions]
        response.topics.append(OffsetCommitResponseTopic(asked.name, asked.topic_id, results))
    commits, undecided = read_commits(
        image, request.topics, response.topics, by_id=by_id, retention_ms=request.retention_time_ms
    )
    if not commits:
        return response

    who = Committer(
        request.member_id,
        request.group_instance_id,
        request.generation_id_or_member_epoch,
        knows_member_epochs=call.version >= MEMBER_EPOCHS_SINCE,
    )
    try:
        shard = broker.groups.shard(group_id)
        verdicts = await shard.run(lambda ledger, now: ledger.commit(group_id, who, commits, now))
    except GroupIdNotFound as error:
        verdicts = [error if who.knows_member_epochs else IllegalGeneration()] * len(commits)
    except KafkaError as error:
        verdicts = [error] * len(commits)
    fill_in(undecided, verdicts)
    return response


async def handle_offset_delete(
    broker: Services, request: OffsetDeleteRequest, call: Call
) -> OffsetDeleteResponse:
    image, group_id = broker.metadata.image, request.group_id
    response = OffsetDeleteResponse()
    partitions: list[TopicPartition] = []
    undecided: list[OffsetDeleteResponsePartition] = []
    for asked in request.topics:
        results = [OffsetDeleteResponsePartition(each.partition_index) for each in asked.partitions]
        response.topics.append(OffsetDeleteResponseTopic(asked.name, results))
        for result in results:
            try:
                image.topic(asked.name).partition(result.partition_index)
            except KafkaError as error:
                result.error_code = error.code
            else:
                undecided.append(result)
                partitions.append((asked.name, result.partition_index))
    try:
        shard = broker.groups.named_shard(group_id)
        fill_in(
            undecided, await shard.run(lambda ledger, now: ledger.delete_offsets(group_id, partitions, now))
        )
    except KafkaError as error:
        return OffsetDeleteResponse(error_code=error.code)
    return response


async def handle_offset_fetch(
    broker: Services, request: OffsetFetchRequest, call: Call
) -> OffsetFetchResponse:
    if call.version >= GROUPS_SINCE:
        response, seen = OffsetFetchResponse(), set[str]()
        for each in request.groups:
            # Repeats, of a group here and of a partition below, would let a short request fill the memory.
            if each.group_id in seen:
                response.groups.append(
                    OffsetFetchResponseGroup(each.group_id, error_code=InvalidRequest.code)
                )
            else:
                seen.add(each.group_id)
                response.groups.append(await _fetch(broker, each, call, request.require_stable))
        return response

    # The earlier versions say the same of one group, in structs of their own.
    asked = None
    if request.topics is not None:
        asked = [
            OffsetFetchRequestTopics(t.name, partition_indexes=t.partition_indexes) for t in request.topics
        ]
    group = await _fetch(
        broker, OffsetFetchRequestGroup(request.group_id, topics=asked), call, request.require_stable
    )
    if group.error_code and call.version < 2:
        # There is no place for the group's error but in each partition.
        group.topics = [_without_offsets(topic, group.error_code) for topic in asked or ()]
    topics = [
        OffsetFetchResponseTopic(
            topic.name,
            [
                OffsetFetchResponsePartition(
                    p.partition_index, p.committed_offset, p.committed_leader_epoch, p.metadata, p.error_code
                )
                for p in topic.partitions
            ],
        )
        for topic in group.topics
    ]
    return OffsetFetchResponse(topics=topics, error_code=group.error_code)


async def _fetch(
    broker: Services, request: OffsetFetchRequestGroup, call: Call, require_stable: bool
) -> OffsetFetchResponseGroup:
    # No list of topics asks for all of the group's offsets.
    group_id, asked = request.group_id, request.topics
    names, may_see = broker.metadata.image.topic_names, call.may_use or (lambda name: True)
    named = [(names.get(t.topic_id) if call.version >= TOPIC_IDS_SINCE else t.name, t) for t in asked or ()]
    wanted = [(name, index) for name, topic in named if name is not None for index in topic.partition_indexes]

    def read(
        ledger: Ledger, now: float
    ) -> tuple[dict[TopicPartition, OffsetCommitValue], set[TopicPartition]]:
        ledger.allow_fetch(group_id, request.member_id, request.member_epoch)
        found = ledger.fetch(group_id, None if asked is None else wanted)
        # A new owner that started from the last offset would repeat what an open transaction has read.
        unstable = ledger.offsets.unstable(group_id) if require_stable else ()
        return found, {where for where in (found if asked is None else wanted) if where in unstable}

    try:
        found, unstable = await broker.groups.shard(group_id).run(read)
    except KafkaError as error:
        return OffsetFetchResponseGroup(group_id, error_code=error.code)
    if asked is None:
        return OffsetFetchResponseGroup(group_id, [t for t in _by_topic(found, unstable) if may_see(t.name)])
    group = OffsetFetchResponseGroup(group_id)
    unanswered = {where: found.get(where) for where in wanted}
    for name, topic in named:
        if name is None:
            group.topics.append(_without_offsets(topic, UnknownTopicId.code))
        elif not may_see(name):
            group.topics.append(_without_offsets(topic, TopicAuthorizationFailed.code))
        else:
            partitions = [
                _offset(index, unanswered.pop((name, index)), is_unstable=(name, index) in unstable)
                for index in topic.partition_indexes
                if (name, index) in unanswered
            ]
            group.topics.append(OffsetFetchResponseTopics(name, topic.topic_id, partitions))
    return group


def _by_topic(
    found: dict[TopicPartition, OffsetCommitValue], unstable: set[TopicPartition]
) -> list[OffsetFetchResponseTopics]:
    topics: dict[str, OffsetFetchResponseTopics] = {}
    for (name, index), value in found.items():
        if name not in topics:
            topics[name] = OffsetFetchResponseTopics(name, value.topic_id)
        topics[name].partitions.append(_offset(index, value, is_unstable=(name, index) in unstable))
    return list(topics.values())


def _without_offsets(topic: OffsetFetchRequestTopics, error_code: int) -> OffsetFetchResponseTopics:
    partitions = [_no_offset(index, error_code) for index in topic.partition_indexes]
    return OffsetFetchResponseTopics(topic.name, topic.topic_id, partitions)


def _offset(
    index: int, value: OffsetCommitValue | None, *, is_unstable: bool
) -> OffsetFetchResponsePartitions:
    if is_unstable or value is None:
        return _no_offset(index, UnstableOffsetCommit.code if is_unstable else 0)
    return OffsetFetchResponsePartitions(index, value.offset, value.leader_epoch, value.metadata)


def _no_offset(index: int, error_code: int) -> OffsetFetchResponsePartitions:
    # The metadata is empty rather than null, which some clients cannot read.
    return OffsetFetchResponsePartitions(index, -1, -1, "", error_code)
