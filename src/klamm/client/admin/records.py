"""Where partitions begin and end, and cutting off their beginnings."""

from collections.abc import Callable, Iterable, Mapping
from typing import Final, Literal

from klamm.client import arguments
from klamm.client.admin.core import AdminCore, Outcomes, V, by_topic
from klamm.client.types import OffsetAndTimestamp, TopicPartition
from klamm.protocol.messages import delete_records, list_offsets

# What ListOffsets takes in place of a timestamp.
_POSITIONS: Final = {"latest": -1, "earliest": -2}
_MAX_TIMESTAMP: Final = -3
_MAX_TIMESTAMP_SINCE: Final = 7
_ISOLATION_LEVELS: Final = ("read_uncommitted", "read_committed")

IsolationLevel = Literal["read_uncommitted", "read_committed"]


class RecordCalls(AdminCore):
    async def list_offsets(
        self,
        partitions: Iterable[TopicPartition],
        at: Literal["earliest", "latest"] = "latest",
        *,
        isolation_level: IsolationLevel = "read_uncommitted",
        timeout: float | None = None,
    ) -> dict[TopicPartition, int]:
        """The first offset of each partition, or the one after its last.

        Under `read_committed` a partition ends where its oldest open transaction begins.
        """
        if at not in _POSITIONS:
            raise ValueError(
                f"at must be 'earliest' or 'latest', not {at!r}. For a time, use offsets_for_times."
            )
        asked = dict.fromkeys(arguments.partitions(partitions), _POSITIONS[at])
        return await self._list_offsets(asked, lambda found: found.offset, isolation_level, timeout)

    async def offsets_for_times(
        self,
        timestamps: Mapping[TopicPartition, int | Literal["max"]],
        *,
        isolation_level: IsolationLevel = "read_uncommitted",
        timeout: float | None = None,
    ) -> dict[TopicPartition, OffsetAndTimestamp | None]:
        """The first record at or after a time, in epoch ms, of each partition. None where there is none.

        In place of a time, "max" finds the record with the greatest timestamp.
        """
        if not isinstance(timestamps, Mapping):
            raise TypeError(f"Pass a mapping from TopicPartition to a time, not {timestamps!r:.100}.")
        asked = {
            arguments.partition(key): _MAX_TIMESTAMP if at == "max" else arguments.integer("A timestamp", at)
            for key, at in timestamps.items()
        }
        return await self._list_offsets(
            asked, lambda found: None if found.offset < 0 else found, isolation_level, timeout
        )

    async def delete_records(
        self, before: Mapping[TopicPartition, int], *, timeout: float | None = None
    ) -> dict[TopicPartition, int]:
        """Delete each partition's records below an offset, and return where the partitions now begin."""
        outcomes = Outcomes[TopicPartition, int](arguments.partitions(before))
        for partition, offset in before.items():
            # To the broker -1 means everything. An offset that was "not found" must not come to that.
            if offset < 0:
                raise ValueError(
                    f"The offset for {partition} is {offset}. To delete all, pass its end offset."
                )

        async def ask(node_id: int, partitions: list[TopicPartition]) -> None:
            cuts = by_topic(
                partitions, lambda p: delete_records.DeleteRecordsPartition(p.partition, before[p])
            )
            topics = [delete_records.DeleteRecordsTopic(*entry) for entry in cuts]
            request = delete_records.DeleteRecordsRequest(topics, self._broker_timeout_ms)
            for topic in (
                await self._brokers.ask(node_id, delete_records.API, request, lane="changes")
            ).topics:
                for p in topic.partitions:
                    outcomes.settle(
                        TopicPartition(topic.name, p.partition_index), p.low_watermark, p.error_code
                    )

        return (await self._from_leaders("deleting records", self._deadline(timeout), outcomes, ask)).all()

    async def _list_offsets(
        self,
        timestamps: Mapping[TopicPartition, int],
        result_of: Callable[[OffsetAndTimestamp], V],
        isolation_level: IsolationLevel,
        timeout: float | None,
    ) -> dict[TopicPartition, V]:
        if isolation_level not in _ISOLATION_LEVELS:
            raise ValueError(f"isolation_level must be one of {_ISOLATION_LEVELS}, not {isolation_level!r}.")
        level = _ISOLATION_LEVELS.index(isolation_level)
        min_version = _MAX_TIMESTAMP_SINCE if _MAX_TIMESTAMP in timestamps.values() else 2
        outcomes = Outcomes[TopicPartition, V](timestamps)

        async def ask(node_id: int, partitions: list[TopicPartition]) -> None:
            asked = by_topic(
                partitions, lambda p: list_offsets.ListOffsetsPartition(p.partition, -1, timestamps[p])
            )
            topics = [list_offsets.ListOffsetsTopic(*entry) for entry in asked]
            request = list_offsets.ListOffsetsRequest(-1, level, topics, self._broker_timeout_ms)
            response = await self._brokers.ask(node_id, list_offsets.API, request, min_version=min_version)
            for topic in response.topics:
                for p in topic.partitions:
                    result = result_of(OffsetAndTimestamp(p.offset, p.timestamp))
                    outcomes.settle(TopicPartition(topic.name, p.partition_index), result, p.error_code)

        return (await self._from_leaders("listing offsets", self._deadline(timeout), outcomes, ask)).all()
