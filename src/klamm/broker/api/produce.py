"""Produce. A batch is appended at once; only the answer may have to wait, for replicas or for the disk."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Final

from klamm.broker.api.context import Call, Services
from klamm.broker.api.enrolment import TOPIC_IDS_SINCE, Admission
from klamm.broker.api.leader_hints import leader_hint, storage_error_code
from klamm.broker.replication.leader import Leader
from klamm.errors import (
    InvalidRecord,
    InvalidRequiredAcks,
    InvalidTopic,
    KafkaError,
    NotLeaderOrFollower,
    ProtocolError,
    RequestTimedOut,
    TransactionalIdAuthorizationFailed,
    UnsupportedCompressionType,
)
from klamm.protocol.messages.produce import (
    BatchIndexAndErrorMessage,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionProduceResponse,
    ProduceRequest,
    ProduceResponse,
    TopicProduceResponse,
)
from klamm.protocol.payload import Span
from klamm.records.allowance import Allowance
from klamm.records.compression import ZSTD
from klamm.records.refusals import RecordsRefused
from klamm.records.validate import read_sole_header

ALL_REPLICAS: Final = -1
ZSTD_SINCE: Final = 7
STORAGE_ERROR_SINCE: Final = 4


def handle_produce(
    broker: Services, request: ProduceRequest, call: Call
) -> ProduceResponse | Awaitable[ProduceResponse] | None:
    if request.transactional_id is None:
        return _produce(broker, request, call, None)
    admission = Admission(broker, request, call.version)
    if admission.unconfirmed:
        return _produce_once_confirmed(broker, request, call, admission)
    return _produce(broker, request, call, admission)


async def _produce_once_confirmed(
    broker: Services, request: ProduceRequest, call: Call, admission: Admission
) -> ProduceResponse:
    await admission.confirm()
    answer = _produce(broker, request, call, admission)
    assert answer is not None, "nothing is confirmed for acks=0"
    return answer if isinstance(answer, ProduceResponse) else await answer


def _produce(
    broker: Services, request: ProduceRequest, call: Call, admission: Admission | None
) -> ProduceResponse | asyncio.Future[ProduceResponse] | None:
    acks, version = request.acks, call.version
    all_replicas = acks == ALL_REPLICAS
    now_ms = broker.clock.wall_ms()
    allowance = Allowance(broker.config.produce_max_decompressed_bytes)
    response = ProduceResponse([])
    waiting: _Waiting | None = None
    failure: str | None = None
    for topic in request.topic_data:
        results: list[PartitionProduceResponse] = []
        response.responses.append(TopicProduceResponse(topic.name, topic.topic_id, results))
        key: str | bytes = topic.topic_id if version >= TOPIC_IDS_SINCE else topic.name
        for data in topic.partition_data:
            result = PartitionProduceResponse(data.index)
            results.append(result)
            try:
                leader = broker.replicas.leader(key, data.index)
                end_offset = _append(
                    broker, key, leader, data.records, acks, version, now_ms, admission, allowance, result
                )
            except KafkaError as error:
                failure = error.message
                if error.retriable:
                    _expect_again(broker, key, data.index, data.records)
                _refuse(broker, call, response, key, result, error)
                continue
            if acks and not leader.is_done(end_offset, all_replicas=all_replicas):
                if waiting is None:
                    waiting = _Waiting(broker, call, response, request.timeout_ms)
                leader.wait(end_offset, waiting.add(key, result), all_replicas=all_replicas)

    if acks == 0:
        if failure is not None:
            # Closing the connection is the only way to make such a producer look for the new leader.
            raise ProtocolError(f"A write with acks=0 failed: {failure}")
        return None
    return response if waiting is None else waiting.answer


def _append(
    broker: Services,
    topic: str | bytes,
    leader: Leader,
    records: object,
    acks: int,
    version: int,
    now_ms: int,
    admission: Admission | None,
    allowance: Allowance,
    result: PartitionProduceResponse,
) -> int:
    """Fill in the result, and return the offset after the batch."""
    if not isinstance(records, Span):
        raise InvalidRecord("The records are null. Send exactly one batch for each partition.")
    header = read_sole_header(records.data, records.start, records.end)
    if version < ZSTD_SINCE and header.codec == ZSTD:
        raise UnsupportedCompressionType(f"zstd needs Produce version {ZSTD_SINCE}. Upgrade the client.")
    if not ALL_REPLICAS <= acks <= 1:
        raise InvalidRequiredAcks(f"acks must be 0, 1 or -1 (all), not {acks}.")
    partition = leader.partition
    if partition.is_internal:
        raise InvalidTopic(f"Only brokers may write to {partition.topic}.")
    if header.is_transactional:
        if admission is None:
            raise TransactionalIdAuthorizationFailed("A transactional batch needs a transactional id.")
        admission.check(leader, header)
    if header.producer_id >= 0 and leader.producer_state(header.producer_id) is None:
        broker.replicas.turned_away.check(topic, partition.index, header)
    base_offset = leader.append(
        header,
        records.data,
        records.start,
        all_replicas=acks == ALL_REPLICAS,
        now_ms=now_ms,
        allowance=allowance,
    )
    result.base_offset = base_offset
    result.log_start_offset = partition.log.start_offset
    if header.has_log_append_time:
        result.log_append_time_ms = header.max_timestamp
    return base_offset + header.record_count


def _expect_again(broker: Services, topic: str | bytes, index: int, records: object) -> None:
    with suppress(KafkaError):
        if isinstance(records, Span):
            header = read_sole_header(records.data, records.start, records.end)
            if header.producer_id >= 0:
                broker.replicas.turned_away.note(topic, index, header)


def _refuse(
    broker: Services,
    call: Call,
    response: ProduceResponse,
    topic: str | bytes,
    result: PartitionProduceResponse,
    error: KafkaError,
) -> None:
    result.error_code = storage_error_code(error.code, call.version >= STORAGE_ERROR_SINCE)
    result.error_message = error.message
    result.base_offset = result.log_append_time_ms = result.log_start_offset = -1
    if isinstance(error, RecordsRefused):
        result.record_errors = [BatchIndexAndErrorMessage(index, error.message) for index in error.indexes]
    if isinstance(error, NotLeaderOrFollower) and (
        hint := leader_hint(broker, topic, result.index, call.listener)
    ):
        result.current_leader = LeaderIdAndEpoch(hint.node_id, hint.leader_epoch)
        endpoint = NodeEndpoint(hint.node_id, hint.host, hint.port, hint.rack)
        if endpoint not in response.node_endpoints:
            response.node_endpoints.append(endpoint)


class _Waiting:
    """A response that lacks some of its outcomes. These batches are in the log, so no error is a refusal."""

    def __init__(self, broker: Services, call: Call, response: ProduceResponse, timeout_ms: int) -> None:
        loop = asyncio.get_running_loop()
        self.answer: asyncio.Future[ProduceResponse] = loop.create_future()
        self._broker = broker
        self._call = call
        self._response = response
        self._undecided: dict[int, tuple[str | bytes, PartitionProduceResponse]] = {}
        self._timer = loop.call_later(max(0, timeout_ms) / 1000, self._time_out)

    def add(self, topic: str | bytes, result: PartitionProduceResponse) -> "partial[None]":
        number = len(self._undecided)
        self._undecided[number] = (topic, result)
        return partial(self._decide, number)

    def _decide(self, number: int, error: KafkaError | None) -> None:
        if number not in self._undecided:
            return
        topic, result = self._undecided.pop(number)
        if error is not None:
            _refuse(self._broker, self._call, self._response, topic, result, error)
        if not self._undecided:
            self._timer.cancel()
            if not self.answer.cancelled():
                self.answer.set_result(self._response)

    def _time_out(self) -> None:
        for number in list(self._undecided):
            self._decide(number, RequestTimedOut("The batch is written, but was not confirmed in time."))
