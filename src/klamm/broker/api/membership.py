"""JoinGroup, SyncGroup, Heartbeat and LeaveGroup: the classic group protocol."""

from klamm.broker.api.context import Call, Services
from klamm.broker.groups.effects import Join, JoinAgainAs, Sync
from klamm.broker.groups.members import Profile
from klamm.errors import (
    CoordinatorLoadInProgress,
    GroupMaxSizeReached,
    InconsistentGroupProtocol,
    KafkaError,
    RebalanceInProgress,
)
from klamm.protocol.messages.heartbeat import HeartbeatRequest, HeartbeatResponse
from klamm.protocol.messages.join_group import JoinGroupRequest, JoinGroupResponse, JoinGroupResponseMember
from klamm.protocol.messages.leave_group import LeaveGroupRequest, LeaveGroupResponse, MemberResponse
from klamm.protocol.messages.sync_group import SyncGroupRequest, SyncGroupResponse


async def handle_join_group(broker: Services, request: JoinGroupRequest, call: Call) -> JoinGroupResponse:
    protocols: dict[str, bytes] = {}
    for protocol in request.protocols:
        protocols.setdefault(protocol.name, protocol.metadata)
    profile = Profile(
        instance_id=request.group_instance_id,
        client_id=call.client_id,
        # Kafka shows the address as Java prints it.
        client_host=f"/{call.client_host}",
        session_timeout_ms=request.session_timeout_ms,
        rebalance_timeout_ms=request.rebalance_timeout_ms
        if call.version >= 1
        else request.session_timeout_ms,
        protocols=protocols,
    )
    join = Join(
        request.member_id,
        request.protocol_type,
        profile,
        can_retry_with_id=call.version >= 4,
        can_skip_assignment=call.version >= 9,
    )
    try:
        joined = await broker.groups.join(request.group_id, join)
    except KafkaError as error:
        member_id = "" if isinstance(error, GroupMaxSizeReached) else request.member_id
        return JoinGroupResponse(
            error_code=error.code,
            protocol_name=None if call.version >= 7 else "",
            member_id=error.member_id if isinstance(error, JoinAgainAs) else member_id,
        )
    return JoinGroupResponse(
        generation_id=joined.generation,
        protocol_type=joined.protocol_type,
        protocol_name=joined.protocol,
        leader=joined.leader,
        skip_assignment=joined.skip_assignment,
        member_id=joined.member_id,
        members=[
            JoinGroupResponseMember(s.member_id, s.instance_id, s.metadata) for s in joined.subscriptions
        ],
    )


async def handle_sync_group(broker: Services, request: SyncGroupRequest, call: Call) -> SyncGroupResponse:
    if call.version >= 5 and None in (request.protocol_type, request.protocol_name):
        return SyncGroupResponse(error_code=InconsistentGroupProtocol.code)
    sync = Sync(
        request.member_id,
        request.group_instance_id,
        request.generation_id,
        assignments={each.member_id: each.assignment for each in request.assignments},
        protocol_type=request.protocol_type,
        protocol=request.protocol_name,
    )
    try:
        synced = await broker.groups.named_shard(request.group_id).sync(request.group_id, sync)
    except CoordinatorLoadInProgress:
        # Older clients do not expect that code here. The rebalance was lost with the last coordinator anyway.
        return SyncGroupResponse(error_code=RebalanceInProgress.code)
    except KafkaError as error:
        return SyncGroupResponse(error_code=error.code)
    return SyncGroupResponse(
        protocol_type=synced.protocol_type, protocol_name=synced.protocol, assignment=synced.assignment
    )


def handle_heartbeat(broker: Services, request: HeartbeatRequest, call: Call) -> HeartbeatResponse:
    try:
        shard = broker.groups.named_shard(request.group_id)
        shard.heartbeat(request.group_id, request.member_id, request.group_instance_id, request.generation_id)
    except CoordinatorLoadInProgress:
        # Members carry on through a failover, and their sessions start anew once the group is loaded.
        return HeartbeatResponse()
    except KafkaError as error:
        return HeartbeatResponse(error_code=error.code)
    return HeartbeatResponse()


async def handle_leave_group(broker: Services, request: LeaveGroupRequest, call: Call) -> LeaveGroupResponse:
    is_batch = call.version >= 3
    leavers = (
        [(m.member_id, m.group_instance_id) for m in request.members]
        if is_batch
        else [(request.member_id, None)]
    )
    try:
        verdicts = await broker.groups.named_shard(request.group_id).leave(request.group_id, leavers)
    except KafkaError as error:
        return LeaveGroupResponse(error_code=error.code)
    codes = [0 if verdict is None else verdict.code for verdict in verdicts]
    if not is_batch:
        return LeaveGroupResponse(error_code=codes[0])
    return LeaveGroupResponse(
        members=[MemberResponse(*leaver, code) for leaver, code in zip(leavers, codes, strict=True)]
    )
