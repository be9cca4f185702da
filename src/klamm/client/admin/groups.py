"""Groups of both protocols, their members and their offsets."""

from collections.abc import Iterable, Mapping
from typing import Final

from klamm.client import arguments
from klamm.client.admin.core import (
    AdminCore,
    Change,
    Outcomes,
    by_topic,
    names,
)
from klamm.client.admin.results import GroupDescription, GroupListing, MemberDescription
from klamm.client.brokers import GROUP
from klamm.client.retry import check
from klamm.client.types import OffsetAndMetadata, TopicPartition
from klamm.errors import (
    GroupIdNotFound,
    NonEmptyGroup,
    ProtocolError,
    UnknownMemberId,
    UnknownTopicOrPartition,
    UnsupportedVersion,
)
from klamm.protocol.codec import decode
from klamm.protocol.messages import (
    consumer_group_describe,
    delete_groups,
    describe_groups,
    leave_group,
    list_groups,
    offset_commit,
    offset_delete,
    offset_fetch,
)
from klamm.protocol.messages.consumer_protocol import ConsumerProtocolAssignment

# Later versions name topics by id.
_OFFSETS_BY_NAME_UNTIL: Final = 9
_LEAVE_BY_INSTANCE_SINCE: Final = 3


class GroupCalls(AdminCore):
    async def list_groups(self, *, timeout: float | None = None) -> dict[str, GroupListing]:
        """Every group of the cluster, by id."""

        async def ask(node_id: int) -> dict[str, GroupListing]:
            response = await self._brokers.ask(node_id, list_groups.API, list_groups.ListGroupsRequest())
            check(response.error_code, f"Listing the groups of broker {node_id}")
            return {
                g.group_id: GroupListing(
                    g.group_id, g.group_type.lower() or "classic", g.group_state or None, g.protocol_type
                )
                for g in response.groups
            }

        return await self._from_every_coordinator("listing groups", self._deadline(timeout), ask)

    async def describe_group(self, group_id: str, *, timeout: float | None = None) -> GroupDescription:
        """A group's state and members. Raises GroupIdNotFound if there is no such group."""
        return (await self._describe_groups([group_id], timeout)).only()

    async def describe_groups(
        self, group_ids: Iterable[str], *, timeout: float | None = None
    ) -> dict[str, GroupDescription]:
        """Several groups, by id."""
        return (await self._describe_groups(names(group_ids, "group ids"), timeout)).all()

    async def delete_group(self, group_id: str, *, timeout: float | None = None) -> None:
        """Delete a group with its offsets. Raises NonEmptyGroup while it has members."""
        change = Change()

        async def attempt() -> None:
            link = await self._brokers.coordinator_link(GROUP, group_id)
            request = delete_groups.DeleteGroupsRequest([group_id])
            (result,) = (await change.send(link, delete_groups.API, request)).results
            self._check_group(
                group_id, change.verdict(result.error_code, GroupIdNotFound), result.error_message
            )

        await self._retry(f"deleting group {group_id!r}", self._deadline(timeout), attempt)

    async def remove_group_members(
        self, group_id: str, group_instance_ids: Iterable[str], *, timeout: float | None = None
    ) -> None:
        """Remove static members, whose partitions would otherwise wait for their sessions to end."""
        outcomes, change = Outcomes[str, None](names(group_instance_ids, "instance ids")), Change()

        async def ask(pending: list[str]) -> None:
            link = await self._brokers.coordinator_link(GROUP, group_id)
            link.version(leave_group.API, _LEAVE_BY_INSTANCE_SINCE)
            members = [leave_group.MemberIdentity("", name, "removed by an operator") for name in pending]
            response = await change.send(
                link, leave_group.API, leave_group.LeaveGroupRequest(group_id, "", members)
            )
            self._check_group(group_id, response.error_code)
            for member in response.members:
                code = change.verdict(member.error_code, UnknownMemberId)
                outcomes.settle(member.group_instance_id or "", None, code)

        (
            await self._collect(f"removing members of {group_id!r}", self._deadline(timeout), outcomes, ask)
        ).all()

    async def list_group_offsets(
        self, group_id: str, *, require_stable: bool = False, timeout: float | None = None
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """All that a group has committed. `require_stable` waits for transactions that commit offsets."""
        request = offset_fetch.OffsetFetchRequest(
            group_id, None, [offset_fetch.OffsetFetchRequestGroup(group_id, topics=None)], require_stable
        )

        async def attempt() -> dict[TopicPartition, OffsetAndMetadata]:
            response = await self._brokers.ask_coordinator(
                GROUP,
                group_id,
                offset_fetch.API,
                request,
                min_version=7 if require_stable else 2,
                max_version=_OFFSETS_BY_NAME_UNTIL,
            )
            group = response.groups[0] if response.groups else response
            self._check_group(group_id, group.error_code)
            offsets = {}
            for topic in group.topics:
                for p in topic.partitions:
                    self._check_group(group_id, p.error_code)
                    if p.committed_offset >= 0:
                        committed = OffsetAndMetadata(
                            p.committed_offset, p.metadata or "", p.committed_leader_epoch
                        )
                        offsets[TopicPartition(topic.name, p.partition_index)] = committed
            return dict(sorted(offsets.items()))

        return await self._retry(f"listing the offsets of {group_id!r}", self._deadline(timeout), attempt)

    async def alter_group_offsets(
        self,
        group_id: str,
        offsets: Mapping[TopicPartition, int | OffsetAndMetadata],
        *,
        timeout: float | None = None,
    ) -> None:
        """Set where a group reads next. While it has members, each partition fails with NonEmptyGroup."""
        wanted = arguments.offsets(offsets)
        outcomes = Outcomes[TopicPartition, None](wanted, final=(UnknownTopicOrPartition,))

        def commit_of(partition: TopicPartition) -> offset_commit.OffsetCommitRequestPartition:
            offset, text, epoch = wanted[partition]
            return offset_commit.OffsetCommitRequestPartition(partition.partition, offset, epoch, text)

        async def ask(pending: list[TopicPartition]) -> None:
            topics = [
                offset_commit.OffsetCommitRequestTopic(name, partitions=commits)
                for name, commits in by_topic(pending, commit_of)
            ]
            request = offset_commit.OffsetCommitRequest(group_id, topics=topics)
            response = await self._brokers.ask_coordinator(
                GROUP, group_id, offset_commit.API, request, max_version=_OFFSETS_BY_NAME_UNTIL
            )
            for topic in response.topics:
                for p in topic.partitions:
                    partition = TopicPartition(topic.name, p.partition_index)
                    if p.error_code == UnknownMemberId.code:
                        outcomes.fail(
                            partition, NonEmptyGroup(f"Group {group_id!r} has members. Stop them first.")
                        )
                    else:
                        outcomes.settle(partition, None, p.error_code)
            if outcomes.pending:
                self._brokers.forget_coordinator(GROUP, group_id)

        (
            await self._collect(
                f"setting the offsets of {group_id!r}", self._deadline(timeout), outcomes, ask
            )
        ).all()

    async def delete_group_offsets(
        self, group_id: str, partitions: Iterable[TopicPartition], *, timeout: float | None = None
    ) -> None:
        """Delete a group's offsets, for topics to which none of its members is subscribed."""
        outcomes = Outcomes[TopicPartition, None](
            arguments.partitions(partitions), final=(UnknownTopicOrPartition,)
        )

        async def ask(pending: list[TopicPartition]) -> None:
            asked = by_topic(pending, lambda p: offset_delete.OffsetDeleteRequestPartition(p.partition))
            topics = [offset_delete.OffsetDeleteRequestTopic(*entry) for entry in asked]
            request = offset_delete.OffsetDeleteRequest(group_id, topics)
            response = await self._brokers.ask_coordinator(GROUP, group_id, offset_delete.API, request)
            self._check_group(group_id, response.error_code)
            for topic in response.topics:
                for p in topic.partitions:
                    outcomes.settle(TopicPartition(topic.name, p.partition_index), None, p.error_code)

        (
            await self._collect(f"deleting offsets of {group_id!r}", self._deadline(timeout), outcomes, ask)
        ).all()

    def _check_group(self, group_id: str, code: int, message: str | None = None) -> None:
        self._brokers.check_coordinator(GROUP, group_id, code, f"Group {group_id!r}", message)

    async def _describe_groups(
        self, group_ids: list[str], timeout: float | None
    ) -> Outcomes[str, GroupDescription]:
        async def ask(group_id: str) -> GroupDescription:
            coordinator = await self._coordinator_id(GROUP, group_id)
            try:
                return await self._describe_consumer_group(group_id, coordinator)
            except (GroupIdNotFound, UnsupportedVersion):
                return await self._describe_classic_group(group_id, coordinator)

        outcomes = Outcomes[str, GroupDescription](group_ids)
        return await self._each("describing groups", self._deadline(timeout), outcomes, ask)

    async def _describe_consumer_group(self, group_id: str, coordinator: int) -> GroupDescription:
        request = consumer_group_describe.ConsumerGroupDescribeRequest([group_id])
        (group,) = (await self._brokers.ask(coordinator, consumer_group_describe.API, request)).groups
        self._check_group(group_id, group.error_code, group.error_message)
        members = [
            MemberDescription(
                m.member_id,
                m.instance_id,
                m.client_id,
                m.client_host,
                _assigned(m.assignment),
                _assigned(m.target_assignment),
                m.member_epoch,
            )
            for m in sorted(group.members, key=lambda member: member.member_id)
        ]
        assignor = group.assignor_name or None
        return GroupDescription(
            group_id,
            "consumer",
            group.group_state,
            "consumer",
            assignor,
            coordinator,
            members,
            group.group_epoch,
        )

    async def _describe_classic_group(self, group_id: str, coordinator: int) -> GroupDescription:
        request = describe_groups.DescribeGroupsRequest([group_id])
        (group,) = (await self._brokers.ask(coordinator, describe_groups.API, request)).groups
        # Before Kafka 4 that state, with no error, is how a broker says so.
        code = group.error_code or (GroupIdNotFound.code if group.group_state == "Dead" else 0)
        self._check_group(group_id, code, group.error_message)
        members = [
            MemberDescription(
                m.member_id,
                m.group_instance_id,
                m.client_id,
                m.client_host,
                _decode_assignment(m.member_assignment) if group.protocol_type == "consumer" else [],
            )
            for m in sorted(group.members, key=lambda member: member.member_id)
        ]
        assignor = group.protocol_data or None
        return GroupDescription(
            group_id, "classic", group.group_state, group.protocol_type, assignor, coordinator, members
        )


def _assigned(assignment: consumer_group_describe.Assignment | None) -> list[TopicPartition]:
    topics = assignment.topic_partitions if assignment else []
    return sorted(TopicPartition(topic.topic_name, index) for topic in topics for index in topic.partitions)


def _decode_assignment(data: bytes) -> list[TopicPartition]:
    try:
        # After its version, every assignment begins as the first did.
        topics = decode(ConsumerProtocolAssignment, 0, data, 2).assigned_partitions if len(data) > 2 else []
    except ProtocolError:
        # The broker stores whatever a leader sends. One such member must not hide its group.
        return []
    return sorted(TopicPartition(topic.topic, index) for topic in topics for index in topic.partitions)
