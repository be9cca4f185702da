"""TxnOffsetCommit: offsets that count only if a producer's transaction commits."""

from typing import Final

from klamm.broker.api.commits import fill_in, read_commits
from klamm.broker.api.context import Call, Services
from klamm.broker.api.enrolment import admit
from klamm.broker.groups.ledger import Commit
from klamm.broker.groups.offsets import Committer
from klamm.errors import (
    ConcurrentTransactions,
    CoordinatorLoadInProgress,
    CoordinatorNotAvailable,
    GroupIdNotFound,
    IllegalGeneration,
    InvalidTxnState,
    KafkaError,
    StaleMemberEpoch,
    TransactionAbortable,
)
from klamm.protocol.messages.txn_offset_commit import (
    TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
    TxnOffsetCommitResponsePartition,
    TxnOffsetCommitResponseTopic,
)

# From this version on no AddOffsetsToTxn comes first (KIP-890).
ENROLS_SINCE: Final = 5
TOPIC_IDS_SINCE: Final = 6
# Errors that clients only know from some version on, and what earlier ones are told.
_NEWER_ERRORS: Final[dict[type[KafkaError], tuple[int, type[KafkaError]]]] = {
    CoordinatorLoadInProgress: (2, CoordinatorNotAvailable),
    TransactionAbortable: (4, InvalidTxnState),
    ConcurrentTransactions: (5, CoordinatorNotAvailable),
    GroupIdNotFound: (6, IllegalGeneration),
    StaleMemberEpoch: (6, IllegalGeneration),
}


async def handle_txn_offset_commit(
    broker: Services, request: TxnOffsetCommitRequest, call: Call
) -> TxnOffsetCommitResponse:
    image, by_id = broker.metadata.image, call.version >= TOPIC_IDS_SINCE
    response = TxnOffsetCommitResponse()
    for asked in request.topics:
        results = [TxnOffsetCommitResponsePartition(each.partition_index) for each in asked.partitions]
        response.topics.append(TxnOffsetCommitResponseTopic(asked.name, asked.topic_id, results))
    commits, undecided = read_commits(image, request.topics, response.topics, by_id=by_id)
    if not commits:
        return response

    try:
        verdicts = await _commit(broker, request, commits, enrols=call.version >= ENROLS_SINCE)
    except KafkaError as error:
        since, older = _NEWER_ERRORS.get(type(error), (0, KafkaError))
        verdicts = [error if call.version >= since else older()] * len(commits)
    fill_in(undecided, verdicts)
    return response


async def _commit(
    broker: Services, request: TxnOffsetCommitRequest, commits: list[Commit], *, enrols: bool
) -> list[KafkaError | None]:
    producer = request.producer_id, request.producer_epoch
    who = Committer(
        request.member_id, request.group_instance_id, request.generation_id_or_member_epoch, producer=producer
    )
    shard = broker.groups.named_shard(request.group_id)
    shard.check_serving()
    await admit(broker, request.transactional_id, *producer, shard.log.leader, enrols=enrols)
    # `run` writes before it first waits, so no marker can come between the confirmation and the write.
    return await shard.run(lambda ledger, now: ledger.commit(request.group_id, who, commits, now))
