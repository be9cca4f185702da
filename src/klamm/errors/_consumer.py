"""Errors that a consumer raises by itself. They have no code on the wire."""

from typing import TYPE_CHECKING

from klamm.errors._base import KlammError

if TYPE_CHECKING:
    from klamm.client.types import TopicPartition


class CommitFailed(KlammError):
    """The offsets were not committed, and trying again will not help: their records will be read again."""


class _PartitionError(KlammError):
    """All the arguments go into `args`, so that it can be pickled."""

    def __init__(self, message: str, topic_partition: "TopicPartition", *details: object) -> None:
        super().__init__(message, topic_partition, *details)
        self.topic_partition = topic_partition
        self.topic, self.partition = topic_partition

    def __str__(self) -> str:
        return str(self.args[0])


class NoOffsetForPartition(_PartitionError):
    """Nothing is committed for `topic_partition`, and `auto_offset_reset` is "none"."""


class LogTruncated(_PartitionError):
    """Records that were handed out, from `divergent_offset` on, are no longer in the partition."""

    def __init__(self, message: str, topic_partition: "TopicPartition", divergent_offset: int) -> None:
        super().__init__(message, topic_partition, divergent_offset)
        self.divergent_offset = divergent_offset


class DeserializationError(_PartitionError):
    """A deserializer raised the `__cause__`. `key` and `value` are raw. The consumer stays at `offset`."""

    def __init__(
        self,
        message: str,
        topic_partition: "TopicPartition",
        offset: int,
        key: bytes | None,
        value: bytes | None,
        headers: list[tuple[str, bytes | None]],
    ) -> None:
        super().__init__(message, topic_partition, offset, key, value, headers)
        self.offset = offset
        self.key = key
        self.value = value
        self.headers = headers
