"""Requests about offsets: a group's committed ones, and those of a log. Each call is one attempt."""

from collections.abc import Callable, Iterable, Mapping
from typing import Final, TypeVar

from klamm.client.brokers import GROUP, Brokers
from klamm.client.types import GroupMetadata, OffsetAndMetadata, TopicPartition
from klamm.errors import StaleMemberEpoch, UnknownTopicOrPartition, UnstableOffsetCommit
from klamm.protocol.messages import list_offsets, offset_commit, offset_fetch

T = TypeVar("T")

# Later versions name topics by id, and add nothing else.
_LAST_VERSION_WITH_NAMES: Final = 9
_NOT_YET: Final = (UnstableOffsetCommit.code, StaleMemberEpoch.code)


def by_topic(
    partitions: Iterable[TopicPartition], entry: Callable[[TopicPartition], T]
) -> list[tuple[str, list[T]]]:
    topics: dict[str, list[T]] = {}
    for partition in partitions:
        topics.setdefault(partition.topic, []).append(entry(partition))
    return list(topics.items())


async def fetch_committed(
    brokers: Brokers, group_id: str, partitions: list[TopicPartition]
) -> dict[TopicPartition, OffsetAndMetadata | None]:
    """None where nothing is committed. Leaves out what must be asked again, as during a transaction."""
    topics = by_topic(partitions, lambda partition: partition.partition)
    # It names no member, so that an epoch that rises meanwhile is no reason to refuse it.
    group = offset_fetch.OffsetFetchRequestGroup(
        group_id,
        topics=[offset_fetch.OffsetFetchRequestTopics(name, partition_indexes=n) for name, n in topics],
    )
    request = offset_fetch.OffsetFetchRequest(
        group_id,
        [offset_fetch.OffsetFetchRequestTopic(*topic) for topic in topics],
        [group],
        require_stable=True,
    )
    response = await brokers.ask_coordinator(
        GROUP, group_id, offset_fetch.API, request, max_version=_LAST_VERSION_WITH_NAMES
    )
    answer = response.groups[0] if response.groups else response
    if answer.error_code in _NOT_YET:
        return {}
    brokers.check_coordinator(
        GROUP, group_id, answer.error_code, f"Reading the offsets of group {group_id!r}"
    )
    committed: dict[TopicPartition, OffsetAndMetadata | None] = {}
    for topic in answer.topics:
        for entry in topic.partitions:
            partition = TopicPartition(topic.name, entry.partition_index)
            if entry.error_code in _NOT_YET:
                continue
            brokers.check_coordinator(GROUP, group_id, entry.error_code, f"Reading the offset of {partition}")
            found = OffsetAndMetadata(
                entry.committed_offset, entry.metadata or "", entry.committed_leader_epoch
            )
            committed[partition] = found if found.offset >= 0 else None
    return committed


async def send_commit(
    brokers: Brokers, member: GroupMetadata, offsets: Mapping[TopicPartition, OffsetAndMetadata]
) -> list[TopicPartition]:
    """Returns the partitions that do not exist. The others are committed."""

    def entry(partition: TopicPartition) -> offset_commit.OffsetCommitRequestPartition:
        offset, metadata, epoch = offsets[partition]
        return offset_commit.OffsetCommitRequestPartition(partition.partition, offset, epoch, metadata)

    topics = [
        offset_commit.OffsetCommitRequestTopic(name, partitions=entries)
        for name, entries in by_topic(offsets, entry)
    ]
    request = offset_commit.OffsetCommitRequest(
        member.group_id, member.generation, member.member_id, member.group_instance_id, topics=topics
    )
    response = await brokers.ask_coordinator(
        GROUP, member.group_id, offset_commit.API, request, max_version=_LAST_VERSION_WITH_NAMES
    )
    unknown = []
    for topic in response.topics:
        for answer in topic.partitions:
            partition = TopicPartition(topic.name, answer.partition_index)
            if answer.error_code == UnknownTopicOrPartition.code:
                unknown.append(partition)
            else:
                brokers.check_coordinator(
                    GROUP, member.group_id, answer.error_code, f"Committing {partition}"
                )
    return unknown


async def look_up(
    brokers: Brokers, node_id: int, timestamps: Mapping[TopicPartition, int], *, read_committed: bool
) -> dict[TopicPartition, list_offsets.ListOffsetsPartitionResponse]:
    """Ask a leader for the first offset at or after each time, or for EARLIEST or LATEST."""

    def entry(partition: TopicPartition) -> list_offsets.ListOffsetsPartition:
        leader = brokers.metadata.leader(partition)
        epoch = -1 if leader is None else leader.epoch
        return list_offsets.ListOffsetsPartition(partition.partition, epoch, timestamps[partition])

    topics = [list_offsets.ListOffsetsTopic(*topic) for topic in by_topic(timestamps, entry)]
    request = list_offsets.ListOffsetsRequest(-1, int(read_committed), topics)
    response = await brokers.ask(node_id, list_offsets.API, request, min_version=2)
    return {
        TopicPartition(topic.name, answer.partition_index): answer
        for topic in response.topics
        for answer in topic.partitions
    }
