"""ListGroups, DescribeGroups and DeleteGroups."""

from itertools import starmap
from typing import Final

from klamm.broker.api.authorized_operations import GROUP_OPERATIONS, NOT_REQUESTED
from klamm.broker.api.context import Call, Services
from klamm.broker.groups.classic import ClassicGroup, State
from klamm.broker.groups.ledger import Group, Ledger
from klamm.broker.groups.members import CONSUMER_PROTOCOL_TYPE
from klamm.errors import GroupIdNotFound, KafkaError, NotCoordinator
from klamm.protocol.messages.delete_groups import (
    DeletableGroupResult,
    DeleteGroupsRequest,
    DeleteGroupsResponse,
)
from klamm.protocol.messages.describe_groups import (
    DescribedGroup,
    DescribedGroupMember,
    DescribeGroupsRequest,
    DescribeGroupsResponse,
)
from klamm.protocol.messages.list_groups import ListedGroup, ListGroupsRequest, ListGroupsResponse

# The state of a group that does not exist.
DEAD: Final = "Dead"


async def handle_list_groups(broker: Services, request: ListGroupsRequest, call: Call) -> ListGroupsResponse:
    states = {state.strip().lower() for state in request.states_filter}
    types = {name.lower() for name in request.types_filter}

    def list_groups(ledger: Ledger, now: float) -> list[ListedGroup]:
        return [
            listed
            for listed in starmap(_listing, ledger.groups.items())
            if (not states or listed.group_state.lower() in states)
            and (not types or listed.group_type in types)
        ]

    response = ListGroupsResponse()
    for shard in broker.groups.shards():
        try:
            response.groups += await shard.run(list_groups)
        except NotCoordinator:
            # It moved meanwhile, and its groups are another broker's to list.
            continue
        except KafkaError as error:
            return ListGroupsResponse(error_code=error.code)
    return response


def _listing(group_id: str, group: Group) -> ListedGroup:
    if isinstance(group, ClassicGroup):
        return ListedGroup(group_id, group.protocol_type, group.state.value, "classic")
    return ListedGroup(group_id, CONSUMER_PROTOCOL_TYPE, group.phase.value, "consumer")


async def handle_describe_groups(
    broker: Services, request: DescribeGroupsRequest, call: Call
) -> DescribeGroupsResponse:
    # Once each, or a short request could ask for a huge response.
    groups = [await _describe(broker, group_id, call.version) for group_id in dict.fromkeys(request.groups)]
    for group in groups:
        is_wanted = request.include_authorized_operations and not group.error_code
        group.authorized_operations = GROUP_OPERATIONS if is_wanted else NOT_REQUESTED
    return DescribeGroupsResponse(groups=groups)


async def _describe(broker: Services, group_id: str, version: int) -> DescribedGroup:
    try:
        shard = broker.groups.shard(group_id)
        return await shard.run(lambda ledger, _: _description(group_id, ledger.require(group_id)))
    except GroupIdNotFound as error:
        # Until KIP-1043 the state alone said so.
        return DescribedGroup(error.code if version >= 6 else 0, error.message, group_id, DEAD)
    except KafkaError as error:
        return DescribedGroup(error.code, error.message, group_id)


def _description(group_id: str, group: Group) -> DescribedGroup:
    if not isinstance(group, ClassicGroup):
        raise GroupIdNotFound(f"Group {group_id!r} is not a classic group. Use ConsumerGroupDescribe.")
    # In a rebalance the protocol is open, and with it the metadata. The assignments are the last ones.
    is_stable = group.state is State.STABLE
    members = [
        DescribedGroupMember(
            member_id=member.id,
            group_instance_id=member.profile.instance_id,
            client_id=member.profile.client_id,
            client_host=member.profile.client_host,
            member_metadata=member.profile.protocols[group.protocol] if is_stable else b"",
            member_assignment=member.assignment,
        )
        for member in group.members
    ]
    return DescribedGroup(
        group_id=group_id,
        group_state=group.state.value,
        protocol_type=group.protocol_type,
        protocol_data=group.protocol if is_stable else "",
        members=members,
    )


async def handle_delete_groups(
    broker: Services, request: DeleteGroupsRequest, call: Call
) -> DeleteGroupsResponse:
    results = [await _delete(broker, group_id) for group_id in dict.fromkeys(request.groups_names)]
    return DeleteGroupsResponse(results=results)


async def _delete(broker: Services, group_id: str) -> DeletableGroupResult:
    try:
        await broker.groups.shard(group_id).run(lambda ledger, now: ledger.delete_group(group_id, now))
    except KafkaError as error:
        return DeletableGroupResult(group_id, error.code, error.message)
    return DeletableGroupResult(group_id)
