"""The transactions that are open, as partitions see them, and which of them nobody will ever end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from klamm import Admin, TopicPartition, TransactionDescription
from klamm.errors import CoordinatorNotAvailable
from klamm.ops.extents import Extent
from klamm.ops.gaps import PATIENCE_SECONDS, Gaps

TRANSACTIONS_TOPIC: Final = "__transaction_state"


@dataclass(frozen=True)
class OpenTransaction:
    """One partition's part in a transaction. It hangs if no coordinator has it, and `known_as` is None."""

    partition: TopicPartition
    producer_id: int
    start_offset: int
    known_as: TransactionDescription | None


def find_open_transactions(
    admin: Admin, extents: Mapping[TopicPartition, Extent], gaps: Gaps
) -> list[OpenTransaction]:
    before = _open_in(admin, [p for p, extent in extents.items() if extent.stable_end < extent.end], gaps)
    if not before:
        return []
    with gaps.allowed("transactions"):
        coordinated = _ask_coordinators(admin, {producer_id for _, producer_id, _ in before})
        # One that ended while its coordinator was being asked would seem to hang.
        still_open = before & _open_in(admin, [partition for partition, _, _ in before], gaps)
        return [
            OpenTransaction(partition, producer_id, start, coordinated.get((partition, producer_id)))
            for partition, producer_id, start in sorted(still_open)
        ]
    return []  # type: ignore[unreachable] # The block above may be left early.


def _open_in(
    admin: Admin, partitions: list[TopicPartition], gaps: Gaps
) -> set[tuple[TopicPartition, int, int]]:
    found = gaps.answers("producers", lambda: admin.describe_producers(partitions, timeout=PATIENCE_SECONDS))
    return {
        (partition, producer.producer_id, producer.transaction_start_offset)
        for partition, producers in found.items()
        for producer in producers
        if producer.transaction_start_offset is not None
    }


def _ask_coordinators(
    admin: Admin, producer_ids: set[int]
) -> dict[tuple[TopicPartition, int], TransactionDescription]:
    """Raises unless all of them answer: the one that is silent may have any transaction."""
    state = admin.describe_topics(timeout=PATIENCE_SECONDS).get(TRANSACTIONS_TOPIC)
    for partition in state.partitions if state else ():
        if partition.leader is None:
            raise CoordinatorNotAvailable(
                f"{partition.topic_partition} has no leader, and may know of any transaction that is open."
            )
    described = [
        admin.describe_transaction(listed.transactional_id, timeout=PATIENCE_SECONDS)
        for listed in admin.list_transactions(timeout=PATIENCE_SECONDS).values()
        if listed.producer_id in producer_ids
    ]
    return {(partition, each.producer_id): each for each in described for partition in each.partitions}
