# Record as type checkers see it. mypyc keeps a class from the garbage collector only if it is not generic.

from typing import Any, Generic, final

from typing_extensions import TypeVar

from klamm.client.types import TopicPartition

_K = TypeVar("_K", default=bytes)
_V = TypeVar("_V", default=bytes)

@final
class Record(Generic[_K, _V]):
    """One record of a partition. A key or value that is null is None, and `timestamp` is in epoch ms."""

    topic_partition: TopicPartition
    offset: int
    timestamp: int
    key: _K | None
    value: _V | None
    def __init__(
        self,
        topic_partition: TopicPartition,
        offset: int,
        timestamp: int,
        key: _K | None,
        value: _V | None,
        headers: list[tuple[str, bytes | None]] | None = None,
    ) -> None: ...
    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def headers(self) -> list[tuple[str, bytes | None]]: ...

def join_values(records: list[Record[Any, bytes]], ending: bytes) -> bytes: ...
