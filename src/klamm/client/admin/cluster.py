"""The brokers, their disks, and which of them lead and hold each partition."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from klamm.client import arguments
from klamm.client.admin.core import (
    AdminCore,
    Change,
    Outcomes,
    by_topic,
    indexes_by_topic,
    known,
)
from klamm.client.admin.results import (
    BrokerDescription,
    ClusterDescription,
    LogDirDescription,
    Reassignment,
    ReplicaDescription,
)
from klamm.client.brokers import ANY
from klamm.client.retry import check
from klamm.client.types import TopicPartition
from klamm.errors import (
    BrokerIdNotRegistered,
    ElectionNotNeeded,
    EligibleLeadersNotAvailable,
    KafkaStorageError,
    NoReassignmentInProgress,
    PreferredLeaderNotAvailable,
    UnknownTopicOrPartition,
)
from klamm.protocol.messages import alter_partition_reassignments as alter
from klamm.protocol.messages import describe_cluster, describe_log_dirs, elect_leaders, unregister_broker
from klamm.protocol.messages import list_partition_reassignments as listing

_FENCED_BROKERS_SINCE: Final = 2
_UNCLEAN_ELECTIONS_SINCE: Final = 1


class ClusterCalls(AdminCore):
    async def describe_cluster(self, *, timeout: float | None = None) -> ClusterDescription:
        """The cluster's id and its brokers. Kafka before 4.0 leaves out those that are fenced."""

        async def attempt() -> ClusterDescription:
            link = await self._brokers.link(ANY)
            if not link.supports(describe_cluster.API, _FENCED_BROKERS_SINCE):
                old = await self._metadata(ANY, ())
                cluster_id, controller = old.cluster_id, old.controller_id
                brokers = [BrokerDescription(b.node_id, b.host, b.port, b.rack, False) for b in old.brokers]
            else:
                request = describe_cluster.DescribeClusterRequest(include_fenced_brokers=True)
                new = await link.send(describe_cluster.API, link.version(describe_cluster.API), request)
                check(new.error_code, "Describing the cluster", new.error_message)
                cluster_id, controller = new.cluster_id, new.controller_id
                brokers = [
                    BrokerDescription(b.broker_id, b.host, b.port, b.rack, b.is_fenced) for b in new.brokers
                ]
            brokers.sort(key=lambda broker: broker.node_id)
            return ClusterDescription(cluster_id, known(controller), brokers, dict(link.features))

        return await self._retry("describing the cluster", self._deadline(timeout), attempt)

    async def describe_log_dirs(
        self, node_ids: Iterable[int] | None = None, *, timeout: float | None = None
    ) -> dict[int, list[LogDirDescription]]:
        """The data directories of these brokers, or of all that are up, with the size of each replica."""

        async def ask(node_id: int) -> list[LogDirDescription]:
            request = describe_log_dirs.DescribeLogDirsRequest(None)
            response = await self._brokers.ask(node_id, describe_log_dirs.API, request)
            check(response.error_code, f"Describing the directories of broker {node_id}")
            return [_log_dir(result) for result in response.results]

        return await self._from_brokers("describing directories", self._deadline(timeout), node_ids, ask)

    async def elect_leaders(
        self,
        partitions: Iterable[TopicPartition] | None = None,
        *,
        unclean: bool = False,
        timeout: float | None = None,
    ) -> dict[TopicPartition, bool]:
        """Give these partitions, or all, to their preferred replicas. True for each whose leader changed.

        `unclean` instead gives those that have no leader to any replica that is up, which can lose records.
        """
        deadline = self._deadline(timeout)
        if partitions is None:
            topics = (
                await self._retry("listing partitions", deadline, lambda: self._metadata(ANY, None))
            ).topics
            partitions = sorted(
                TopicPartition(t.name or "", p.partition_index) for t in topics for p in t.partitions
            )
        final = (UnknownTopicOrPartition, PreferredLeaderNotAvailable, EligibleLeadersNotAvailable)
        outcomes = Outcomes[TopicPartition, bool](arguments.partitions(partitions), final)

        async def ask(pending: list[TopicPartition]) -> None:
            wanted = [elect_leaders.TopicPartitions(*entry) for entry in indexes_by_topic(pending)]
            request = elect_leaders.ElectLeadersRequest(int(unclean), wanted, self._broker_timeout_ms)
            link = await self._controller()
            version = link.version(elect_leaders.API, _UNCLEAN_ELECTIONS_SINCE if unclean else 0)
            response = await link.send(elect_leaders.API, version, request)
            check(response.error_code, "Electing leaders")
            for topic in response.replica_election_results:
                for p in topic.partition_result:
                    code = 0 if p.error_code == ElectionNotNeeded.code else p.error_code
                    partition = TopicPartition(topic.topic, p.partition_id)
                    outcomes.settle(partition, not p.error_code, code, p.error_message)

        return (await self._collect("electing leaders", deadline, outcomes, ask)).all()

    async def alter_partition_reassignments(
        self, replicas: Mapping[TopicPartition, Sequence[int] | None], *, timeout: float | None = None
    ) -> None:
        """Start to move partitions to these brokers, the preferred leader first. None cancels a move."""
        outcomes = Outcomes[TopicPartition, None](
            arguments.partitions(replicas), final=(UnknownTopicOrPartition,)
        )
        change = Change()

        def move_of(partition: TopicPartition) -> alter.ReassignablePartition:
            target = replicas[partition]
            return alter.ReassignablePartition(partition.partition, None if target is None else list(target))

        async def ask(pending: list[TopicPartition]) -> None:
            topics = [alter.ReassignableTopic(*entry) for entry in by_topic(pending, move_of)]
            request = alter.AlterPartitionReassignmentsRequest(self._broker_timeout_ms, topics=topics)
            response = await change.send(await self._controller(), alter.API, request)
            check(change.verdict(response.error_code, None), "Reassigning partitions", response.error_message)
            for topic in response.responses:
                for p in topic.partitions:
                    code = change.verdict(p.error_code, NoReassignmentInProgress)
                    outcomes.settle(
                        TopicPartition(topic.name, p.partition_index), None, code, p.error_message
                    )

        (await self._collect("reassigning partitions", self._deadline(timeout), outcomes, ask)).all()

    async def list_partition_reassignments(
        self, *, timeout: float | None = None
    ) -> dict[TopicPartition, Reassignment]:
        """The moves that are under way."""

        async def attempt() -> dict[TopicPartition, Reassignment]:
            request = listing.ListPartitionReassignmentsRequest(self._broker_timeout_ms, None)
            response = await self._ask_controller(listing.API, request)
            check(response.error_code, "Listing reassignments", response.error_message)
            return {
                TopicPartition(topic.name, p.partition_index): Reassignment(
                    p.replicas, p.adding_replicas, p.removing_replicas
                )
                for topic in response.topics
                for p in topic.partitions
            }

        return await self._retry("listing reassignments", self._deadline(timeout), attempt)

    async def unregister_broker(self, node_id: int, *, timeout: float | None = None) -> None:
        """Make the cluster forget a broker that has been stopped for good. Move its replicas away first."""
        change = Change()

        async def attempt() -> None:
            request = unregister_broker.UnregisterBrokerRequest(node_id)
            response = await change.send(await self._controller(), unregister_broker.API, request)
            code = change.verdict(response.error_code, BrokerIdNotRegistered)
            check(code, f"Unregistering broker {node_id}", response.error_message)

        await self._retry(f"unregistering broker {node_id}", self._deadline(timeout), attempt)


def _log_dir(result: describe_log_dirs.DescribeLogDirsResult) -> LogDirDescription:
    is_offline = result.error_code == KafkaStorageError.code
    check(0 if is_offline else result.error_code, f"Describing {result.log_dir!r}")
    replicas = [
        ReplicaDescription(
            TopicPartition(topic.name, p.partition_index), p.partition_size, p.offset_lag, p.is_future_key
        )
        for topic in result.topics
        for p in topic.partitions
    ]
    replicas.sort(key=lambda replica: replica.topic_partition)
    return LogDirDescription(
        result.log_dir, is_offline, known(result.total_bytes), known(result.usable_bytes), replicas
    )
