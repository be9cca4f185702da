"""What OffsetCommit and TxnOffsetCommit share. Their structs have the same fields, but not the same types."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from klamm.broker.groups.ledger import Commit
from klamm.broker.metadata.image import Image
from klamm.errors import KafkaError
from klamm.protocol.messages.offset_commit import OffsetCommitRequestTopic
from klamm.protocol.messages.txn_offset_commit import TxnOffsetCommitRequestTopic


class Result(Protocol):
    error_code: int


class ResultsOfTopic(Protocol):
    @property
    def partitions(self) -> Sequence[Result]: ...


def read_commits(
    image: Image,
    asked: Iterable[OffsetCommitRequestTopic | TxnOffsetCommitRequestTopic],
    answers: Iterable[ResultsOfTopic],
    *,
    by_id: bool,
    retention_ms: int = -1,
) -> tuple[list[Commit], list[Result]]:
    """The commits for partitions that exist, and the result for each. The other results get their errors."""
    commits, undecided = [], []
    for named, answer in zip(asked, answers, strict=True):
        for at, result in enumerate(answer.partitions):
            each = named.partitions[at]
            try:
                topic = image.topic_by_id(named.topic_id) if by_id else image.topic(named.name)
                topic.partition(each.partition_index)
            except KafkaError as error:
                result.error_code = error.code
                continue
            position = each.committed_offset, each.committed_leader_epoch, each.committed_metadata or ""
            commits.append(Commit(topic, each.partition_index, *position, retention_ms))
            undecided.append(result)
    return commits, undecided


def fill_in(results: Sequence[Result], verdicts: Sequence[KafkaError | None]) -> None:
    for result, verdict in zip(results, verdicts, strict=True):
        if verdict is not None:
            result.error_code = verdict.code
