"""Creating, describing, growing and deleting topics."""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from klamm.client.admin.core import AdminCore, Change, Outcomes, by_topic, known, names, together
from klamm.client.admin.results import PartitionDescription, TopicDescription
from klamm.client.brokers import ANY
from klamm.client.retry import check, error_for
from klamm.client.types import TopicPartition
from klamm.errors import (
    InvalidPartitions,
    LeaderNotAvailable,
    NetworkError,
    TopicAlreadyExists,
    UnknownTopicOrPartition,
)
from klamm.protocol.messages import (
    create_partitions,
    create_topics,
    delete_topics,
    list_offsets,
)
from klamm.protocol.messages import describe_topic_partitions as describe
from klamm.protocol.messages.metadata import MetadataResponsePartition, MetadataResponseTopic
from klamm.protocol.schema import NO_UUID
from klamm.protocol.settings import as_texts


class TopicCalls(AdminCore):
    async def create_topic(
        self,
        name: str,
        *,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
        assignments: Sequence[Sequence[int]] | None = None,
        exist_ok: bool = False,
        validate_only: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Create a topic, and return once it can be used. What is left out or None is the broker's default.

        `assignments` lists each partition's brokers, in place of `partitions` and `replication_factor`.
        """
        deadline, change = self._deadline(timeout), Change()
        topic = create_topics.CreatableTopic(
            name,
            -1 if partitions is None else partitions,
            -1 if replication_factor is None else replication_factor,
            [
                create_topics.CreatableReplicaAssignment(i, list(ids))
                for i, ids in enumerate(assignments or ())
            ],
            [create_topics.CreatableTopicConfig(*pair) for pair in as_texts(config).items()],
        )
        request = create_topics.CreateTopicsRequest([topic], self._broker_timeout_ms, validate_only)
        what = f"creating topic {name!r}"
        existed = bool((await self._retry(what, deadline, partial(self._view, ANY, name))).partitions)

        async def attempt() -> bool:
            (result,) = (await change.send(await self._controller(), create_topics.API, request)).topics
            if exist_ok and result.error_code == TopicAlreadyExists.code:
                return not existed
            code = change.verdict(result.error_code, None if existed else TopicAlreadyExists)
            check(code, f"Creating topic {name!r}", result.error_message)
            return True

        if await self._retry(what, deadline, attempt) and not validate_only:
            await self._await_partitions(name, 0, 1, deadline)

    async def create_partitions(
        self,
        topic: str,
        total: int,
        *,
        assignments: Sequence[Sequence[int]] | None = None,
        validate_only: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Grow a topic to `total` partitions, and return once they can be used. Keys change partition.

        `assignments` lists the brokers of each new partition.
        """
        deadline, change = self._deadline(timeout), Change()
        placed = [create_partitions.CreatePartitionsAssignment(list(ids)) for ids in assignments or ()]
        growth = create_partitions.CreatePartitionsTopic(topic, total, placed or None)
        request = create_partitions.CreatePartitionsRequest([growth], self._broker_timeout_ms, validate_only)
        what = f"adding partitions to {topic!r}"
        before = len((await self._retry(what, deadline, partial(self._view, ANY, topic))).partitions)

        async def attempt(name: str) -> None:
            (result,) = (await change.send(await self._controller(), create_partitions.API, request)).results
            code = change.verdict(result.error_code, InvalidPartitions if before < total else None)
            check(code, f"Adding partitions to {name!r}", result.error_message)

        (await self._each(what, deadline, _about([topic]), attempt)).only()
        if not validate_only:
            await self._await_partitions(topic, before, total, deadline)

    async def delete_topic(
        self, name: str, *, missing_ok: bool = False, timeout: float | None = None
    ) -> None:
        """Delete a topic with its records, and return once the brokers have stopped listing it."""
        deadline, change = self._deadline(timeout), Change()
        request = delete_topics.DeleteTopicsRequest(
            [delete_topics.DeleteTopicState(name)], [name], self._broker_timeout_ms
        )
        what = f"deleting topic {name!r}"
        before = await self._retry(what, deadline, partial(self._view, ANY, name))

        async def attempt(name: str) -> None:
            (result,) = (await change.send(await self._controller(), delete_topics.API, request)).responses
            code = change.verdict(result.error_code, UnknownTopicOrPartition if before.partitions else None)
            if not (missing_ok and code == UnknownTopicOrPartition.code):
                check(code, f"Deleting topic {name!r}", result.error_message)

        def is_gone(view: MetadataResponseTopic) -> bool:
            # A client may have created it again at once. Without ids that cannot be told from a lag.
            return not view.partitions or view.topic_id != before.topic_id or view.topic_id == NO_UUID

        (await self._each(what, deadline, _about([name]), attempt)).only()
        what = f"waiting for the brokers to forget the deleted topic {name!r}"
        await self._retry(what, deadline, partial(self._check_everywhere, name, is_gone))

    async def list_topics(self, *, include_internal: bool = False, timeout: float | None = None) -> list[str]:
        """The names of the topics, sorted."""
        response = await self._retry(
            "listing topics", self._deadline(timeout), partial(self._metadata, ANY, None)
        )
        return sorted(t.name for t in response.topics if t.name and (include_internal or not t.is_internal))

    async def describe_topic(self, name: str, *, timeout: float | None = None) -> TopicDescription:
        """A topic's partitions, with their leaders and replicas."""
        return (await self._describe_topics([name], self._deadline(timeout))).only()

    async def describe_topics(
        self, topics: Iterable[str] | None = None, *, timeout: float | None = None
    ) -> dict[str, TopicDescription]:
        """These topics by name, or all of them, internal ones included."""
        deadline = self._deadline(timeout)
        if topics is not None:
            return (await self._describe_topics(names(topics, "topics"), deadline)).all()
        found = await self._retry("describing topics", deadline, partial(self._fetch_topics, None))
        return {topic.name: topic for topic, code in sorted(found, key=lambda f: f[0].name) if not code}

    async def _describe_topics(
        self, topics: list[str], deadline: float | None
    ) -> Outcomes[str, TopicDescription]:
        outcomes = Outcomes[str, TopicDescription](topics, final=(UnknownTopicOrPartition,))

        async def ask(pending: list[str]) -> None:
            for topic, code in await self._fetch_topics(pending):
                outcomes.settle(topic.name, topic, code)

        return await self._collect("describing topics", deadline, outcomes, ask)

    async def _fetch_topics(self, topics: list[str] | None) -> list[tuple[TopicDescription, int]]:
        """Each with its error code."""
        link = await self._brokers.link(ANY)
        if not link.supports(describe.API):
            return [(_topic(t), t.error_code) for t in (await self._metadata(ANY, topics)).topics]
        found: dict[str, tuple[TopicDescription, int]] = {}
        request = describe.DescribeTopicPartitionsRequest(
            [describe.TopicRequest(name) for name in topics or ()]
        )
        while True:
            page = await link.send(describe.API, link.version(describe.API), request)
            for entry in page.topics:
                topic = _topic(entry)
                if topic.name in found:
                    topic.partitions[:0] = found[topic.name][0].partitions
                found[topic.name] = topic, entry.error_code
            if page.next_cursor is None:
                return list(found.values())
            request.cursor = page.next_cursor

    async def _view(self, node_id: int, name: str) -> MetadataResponseTopic:
        return (await self._metadata(node_id, [name])).topics[0]

    async def _check_everywhere(self, name: str, is_current: Callable[[MetadataResponseTopic], bool]) -> None:
        """Each broker learns of a change in its own time, and the next client may ask any of them."""

        async def check_one(node_id: int) -> None:
            # One that we cannot reach will catch up before it serves anybody.
            with suppress(NetworkError):
                if not is_current(await self._view(node_id, name)):
                    raise LeaderNotAvailable(f"Broker {node_id} has not learnt of the change.")

        await self._brokers.refresh()
        await together(map(check_one, list(self._brokers.metadata.addresses)))

    async def _await_partitions(self, name: str, first: int, at_least: int, deadline: float | None) -> None:
        async def check_leader(node_id: int, partitions: list[TopicPartition]) -> None:
            asked = by_topic(partitions, lambda p: list_offsets.ListOffsetsPartition(p.partition, -1, -1))
            topics = [list_offsets.ListOffsetsTopic(*entry) for entry in asked]
            request = list_offsets.ListOffsetsRequest(-1, 0, topics, self._broker_timeout_ms)
            for result in (await self._brokers.ask(node_id, list_offsets.API, request)).topics[0].partitions:
                error = error_for(result.error_code, f"{name}-{result.partition_index}")
                # A refusal for good, as for want of a right, is no reason to wait.
                if result.error_code and error.retriable:
                    raise error

        def has_grown(view: MetadataResponseTopic) -> bool:
            is_refused = view.error_code and not error_for(view.error_code, name).retriable
            return bool(is_refused) or len(view.partitions) >= at_least

        async def attempt() -> None:
            await self._check_everywhere(name, has_grown)
            by_leader: dict[int, list[TopicPartition]] = {}
            for state in (await self._view(ANY, name)).partitions:
                if state.partition_index >= first:
                    by_leader.setdefault(state.leader_id, []).append(
                        TopicPartition(name, state.partition_index)
                    )
            if -1 in by_leader:
                raise LeaderNotAvailable(f"{by_leader[-1][0]} has no leader.")
            await together(check_leader(*led) for led in by_leader.items())

        await self._retry(f"waiting for the new partitions of {name!r} to be served", deadline, attempt)


def _about(topics: list[str]) -> Outcomes[str, None]:
    return Outcomes(topics, final=(UnknownTopicOrPartition,))


def _topic(topic: MetadataResponseTopic | describe.DescribeTopicPartitionsResponseTopic) -> TopicDescription:
    name = topic.name or ""
    topic_id = (
        None if topic.topic_id == NO_UUID else base64.urlsafe_b64encode(topic.topic_id).decode().rstrip("=")
    )
    partitions = sorted((_partition(name, p) for p in topic.partitions), key=lambda p: p.topic_partition)
    return TopicDescription(name, topic_id, topic.is_internal, partitions)


def _partition(
    topic: str, state: MetadataResponsePartition | describe.DescribeTopicPartitionsResponsePartition
) -> PartitionDescription:
    return PartitionDescription(
        TopicPartition(topic, state.partition_index),
        known(state.leader_id),
        known(state.leader_epoch),
        state.replica_nodes,
        state.isr_nodes,
        state.offline_replicas,
        None if isinstance(state, MetadataResponsePartition) else state.eligible_leader_replicas,
        None if isinstance(state, MetadataResponsePartition) else state.last_known_elr,
    )
