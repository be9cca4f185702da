"""A record as the application gets it. Compiled. record.pyi has its generic types."""

from types import GenericAlias
from typing import Any, final

from mypy_extensions import i64, mypyc_attr

from klamm.client.types import TopicPartition


# A loop drops each record as it takes the next, so one spare saves the allocator a call for each.
# The garbage collector is kept away: it would double the cost of a poll of a few thousand records.
@mypyc_attr(free_list_len=1, acyclic=True)
@final
class Record:
    """One record of a partition. A key or value that is null is None, and `timestamp` is in epoch ms."""

    def __init__(
        self,
        topic_partition: TopicPartition,
        offset: i64,
        timestamp: i64,
        key: Any,
        value: Any,
        headers: list[tuple[str, bytes | None]] | None = None,
    ) -> None:
        self.topic_partition = topic_partition
        self.offset = offset
        self.timestamp = timestamp
        self.key = key
        self.value = value
        # Most records have none, and a list for each would be a fifth of the cost of reading them.
        self._headers = headers

    @classmethod
    def __class_getitem__(cls, types: Any) -> Any:
        return GenericAlias(cls, types)

    @property
    def topic(self) -> str:
        return self.topic_partition.topic

    @property
    def partition(self) -> int:
        return self.topic_partition.partition

    @property
    def headers(self) -> list[tuple[str, bytes | None]]:
        if self._headers is None:
            self._headers = []
        return self._headers

    def _fields(self) -> tuple[Any, ...]:
        return (self.topic_partition, self.offset, self.timestamp, self.key, self.value, self.headers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash((self.topic_partition, self.offset))

    def __reduce__(self) -> tuple[Any, ...]:
        return (Record, self._fields())

    def __repr__(self) -> str:
        return (
            f"Record(topic={self.topic!r}, partition={self.partition}, offset={self.offset}, "
            f"timestamp={self.timestamp}, key={self.key!r}, value={self.value!r}, headers={self.headers!r})"
        )


def join_values(records: list[Record], ending: bytes) -> bytes:
    """Each value, and `ending` after it. A tombstone counts as empty."""
    values: list[Any] = [b"" if record.value is None else record.value for record in records]
    values.append(b"")
    return ending.join(values)
