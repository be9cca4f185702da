"""Plain values that the clients share."""

from typing import NamedTuple


class TopicPartition(NamedTuple):
    """One partition of a topic."""

    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition}"


class OffsetAndMetadata(NamedTuple):
    """A position to commit: the next offset to read, and the leader epoch of the record before it."""

    offset: int
    metadata: str = ""
    leader_epoch: int = -1


class OffsetAndTimestamp(NamedTuple):
    """A record's offset, and its timestamp in epoch milliseconds."""

    offset: int
    timestamp: int


class GroupMetadata(NamedTuple):
    """A consumer's place in its group. With it, the broker refuses a deposed member's offsets."""

    group_id: str
    generation: int = -1
    member_id: str = ""
    group_instance_id: str | None = None
