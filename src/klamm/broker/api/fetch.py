"""Fetch, from consumers and from followers."""

import asyncio
from typing import Final

from klamm.broker.api.context import Call, Services
from klamm.broker.api.leader_hints import leader_hint, storage_error_code
from klamm.broker.api.screened_session import ScreenedSession
from klamm.broker.replication.fetch import Fetch, Fetched
from klamm.broker.replication.fetch_sessions import CONSUMER, NO_SESSION, FetchSession, FetchSessions
from klamm.errors import (
    FencedLeaderEpoch,
    FetchSessionIdNotFound,
    FetchSessionTopicIdError,
    KafkaError,
    NotLeaderOrFollower,
)
from klamm.protocol.messages.fetch import (
    AbortedTransaction,
    EpochEndOffset,
    FetchableTopicResponse,
    FetchRequest,
    FetchResponse,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
    SnapshotId,
)

STORAGE_ERROR_SINCE: Final = 6
TOPIC_IDS_SINCE: Final = 13
HINTS_SINCE: Final = 16
# Session epochs with a meaning of their own: start a session, and do without one.
NEW_SESSION: Final = 0
SESSIONLESS: Final = -1
READ_COMMITTED: Final = 1


def handle_fetch(
    broker: Services, request: FetchRequest, call: Call
) -> FetchResponse | asyncio.Future[FetchResponse]:
    loop = asyncio.get_running_loop()
    try:
        session = _session(broker.replicas.fetch_sessions, request, call, loop.time())
    except KafkaError as error:
        return FetchResponse(error_code=error.code)
    refused: list[Fetched] = []
    if call.may_use is not None and isinstance(session, ScreenedSession):
        refused = session.screen(broker.metadata.image, call.may_use)
    answer: asyncio.Future[FetchResponse] = loop.create_future()

    def respond(results: list[Fetched]) -> None:
        if not answer.cancelled():
            answer.set_result(_response(broker, request, call, session.id, results + refused))

    def clean_up(_: object = None) -> None:
        fetch.cancel()
        if session.id == NO_SESSION:
            session.close()

    fetch = Fetch(
        broker.replicas,
        session,
        broker_epoch=request.replica_state.replica_epoch if request.replica_state else -1,
        min_bytes=min(request.min_bytes, request.max_bytes, broker.config.fetch_max_bytes),
        max_bytes=min(request.max_bytes, broker.config.fetch_max_bytes),
        read_committed=request.isolation_level == READ_COMMITTED,
        on_done=respond,
    )
    fetch.start(0 if refused else request.max_wait_ms / 1000)
    if answer.done():
        clean_up()
        return answer.result()
    answer.add_done_callback(clean_up)
    return answer


def replica_id_of(request: FetchRequest) -> int:
    """Negative for a consumer."""
    return request.replica_state.replica_id if request.replica_state else request.replica_id


def _session(sessions: FetchSessions, request: FetchRequest, call: Call, now: float) -> FetchSession:
    """The session that the request starts or goes on with, brought up to date."""
    uses_ids = call.version >= TOPIC_IDS_SINCE
    owner = None if call.may_use is None else (call.principal, call.client_host)
    if request.session_epoch in (NEW_SESSION, SESSIONLESS):
        sessions.close(request.session_id)
        if owner is None:
            session = FetchSession(max(replica_id_of(request), CONSUMER), uses_topic_ids=uses_ids)
        else:
            session = ScreenedSession(owner, uses_topic_ids=uses_ids)
    else:
        session = sessions.resume(request.session_id, request.session_epoch)
        if owner != (session.owner if isinstance(session, ScreenedSession) else None):
            # Its owner goes on as if nothing had happened.
            session.next_epoch = request.session_epoch
            raise FetchSessionIdNotFound
        if session.uses_topic_ids != uses_ids:
            raise FetchSessionTopicIdError

    for topic in request.topics:
        for wanted in topic.partitions:
            entry = session.entry(topic.topic_id if uses_ids else topic.topic, wanted.partition)
            entry.fetch_offset = wanted.fetch_offset
            entry.max_bytes = wanted.partition_max_bytes
            entry.current_leader_epoch = wanted.current_leader_epoch
            entry.last_fetched_epoch = wanted.last_fetched_epoch
            entry.log_start_offset = wanted.log_start_offset
    for forgotten in request.forgotten_topics_data:
        for index in forgotten.partitions:
            session.forget(forgotten.topic_id if uses_ids else forgotten.topic, index)
    if request.session_epoch != SESSIONLESS:
        sessions.keep(session, now)
    return session


def _response(
    broker: Services, request: FetchRequest, call: Call, session_id: int, results: list[Fetched]
) -> FetchResponse:
    response = FetchResponse(session_id=session_id)
    topic: str | bytes | None = None
    for result in results:
        entry = result.entry
        if entry.topic != topic:
            topic = entry.topic
            partitions: list[PartitionData] = []
            if isinstance(topic, str):
                response.responses.append(FetchableTopicResponse(topic, partitions=partitions))
            else:
                response.responses.append(FetchableTopicResponse("", topic, partitions))
        data = PartitionData(
            entry.index,
            result.error_code,
            result.high_watermark,
            result.last_stable_offset,
            result.log_start_offset,
        )
        data.records = result.records
        if request.isolation_level != READ_COMMITTED:
            data.aborted_transactions = None
        elif result.aborted:
            data.aborted_transactions = [
                AbortedTransaction(aborted.producer_id, aborted.first_offset) for aborted in result.aborted
            ]
        if result.diverging_epoch is not None:
            data.diverging_epoch = EpochEndOffset(*result.diverging_epoch)
        if result.snapshot is not None:
            data.snapshot_id = SnapshotId(*result.snapshot)
        if result.error_code:
            _explain(broker, call, response, entry.topic, data)
        partitions.append(data)
    return response


def _explain(
    broker: Services, call: Call, response: FetchResponse, topic: str | bytes, data: PartitionData
) -> None:
    data.error_code = storage_error_code(data.error_code, call.version >= STORAGE_ERROR_SINCE)
    if call.version >= HINTS_SINCE and data.error_code in (NotLeaderOrFollower.code, FencedLeaderEpoch.code):
        hint = leader_hint(broker, topic, data.partition_index, call.listener)
        if hint is not None:
            data.current_leader = LeaderIdAndEpoch(hint.node_id, hint.leader_epoch)
            endpoint = NodeEndpoint(hint.node_id, hint.host, hint.port, hint.rack)
            if endpoint not in response.node_endpoints:
                response.node_endpoints.append(endpoint)
