"""What one member holds, and the one step by which that approaches its target."""

from collections.abc import Callable, Container, Iterable, Sequence
from collections.abc import Set as AbstractSet
from enum import IntEnum
from typing import Final, Protocol

from msgspec import Struct
from msgspec.structs import replace

from klamm.protocol.messages.consumer_group_log import (
    ConsumerGroupCurrentMemberAssignmentValue,
    TopicPartitions,
)

# A topic's id and an index. A topic that is created again under its old name has other partitions.
Partition = tuple[bytes, int]

JOINING: Final = 0
LEAVING: Final = -1
# The epoch of a static member that has left and means to come back.
AWAY: Final = -2


class Progress(IntEnum):
    STABLE = 0
    # It was told to give up partitions, and keeps its epoch until it says that it has.
    UNREVOKED = 1
    # Others still hold partitions of its target.
    UNRELEASED = 2


class OfTopic(Protocol):
    topic_id: bytes
    partitions: list[int]


def flatten(topics: Iterable[OfTopic]) -> list[Partition]:
    return [(topic.topic_id, index) for topic in topics for index in topic.partitions]


def by_topic(partitions: Iterable[Partition]) -> list[tuple[bytes, list[int]]]:
    topics: dict[bytes, list[int]] = {}
    for topic_id, index in sorted(partitions):
        topics.setdefault(topic_id, []).append(index)
    return list(topics.items())


class Holding(Struct, frozen=True, gc=False):
    epoch: int = JOINING
    # The member is still in this one if it missed the last answer.
    previous_epoch: int = -1
    progress: int = Progress.STABLE
    # Each with the epoch in which the member got it (KIP-1251). Nobody else can get any of either.
    assigned: dict[Partition, int] = {}
    revoking: dict[Partition, int] = {}

    @classmethod
    def from_stored(cls, stored: ConsumerGroupCurrentMemberAssignmentValue) -> "Holding":
        def with_epochs(topics: list[TopicPartitions]) -> dict[Partition, int]:
            unknown = dict.fromkeys(flatten(topics), max(stored.member_epoch, 0))
            return unknown | {
                (topic.topic_id, index): epoch
                for topic in topics
                for index, epoch in zip(topic.partitions, topic.assignment_epochs or (), strict=False)
            }

        return cls(
            stored.member_epoch,
            stored.previous_member_epoch,
            stored.state,
            with_epochs(stored.assigned_partitions),
            with_epochs(stored.partitions_pending_revocation),
        )

    def to_stored(self) -> ConsumerGroupCurrentMemberAssignmentValue:
        def topics(epochs: dict[Partition, int]) -> list[TopicPartitions]:
            return [
                TopicPartitions(topic_id, indexes, [epochs[topic_id, index] for index in indexes])
                for topic_id, indexes in by_topic(epochs)
            ]

        return ConsumerGroupCurrentMemberAssignmentValue(
            self.epoch, self.previous_epoch, int(self.progress), topics(self.assigned), topics(self.revoking)
        )

    @property
    def held(self) -> dict[Partition, int]:
        return self.assigned | self.revoking

    def has_reached(self, target_epoch: int) -> bool:
        return self.epoch == target_epoch and self.progress == Progress.STABLE

    def is_still_revoking(self, owned: AbstractSet[Partition] | None) -> bool:
        """`owned` is what the member says it has, or None if it does not say."""
        return bool(self.revoking) and (owned is None or not owned.isdisjoint(self.revoking))

    def keeping(self, wanted: Container[Partition]) -> "Holding":
        """With all else to be given up."""
        kept = {p: epoch for p, epoch in self.assigned.items() if p in wanted}
        lost = {p: epoch for p, epoch in self.assigned.items() if p not in kept}
        return replace(self, progress=Progress.UNREVOKED, assigned=kept, revoking=self.revoking | lost)

    def towards(
        self,
        target: Sequence[Partition],
        target_epoch: int,
        owned: AbstractSet[Partition] | None,
        is_held_by_another: Callable[[Partition], bool],
    ) -> "Holding":
        """The next step of a member that has given up all that it was told to."""
        rest = replace(self, previous_epoch=self.epoch, revoking={}).keeping(set(target))
        if rest.is_still_revoking(owned):
            return rest
        gained = {p: target_epoch for p in target if p not in rest.assigned and not is_held_by_another(p)}
        assigned = rest.assigned | gained
        progress = Progress.STABLE if len(assigned) == len(target) else Progress.UNRELEASED
        if (self.epoch, self.progress, self.assigned) == (target_epoch, progress, assigned):
            return self
        return Holding(target_epoch, self.epoch, progress, assigned)
