"""The second phase of a commit or abort: a marker on each of the transaction's partitions."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Final, NamedTuple

from klamm.broker.clock import Clock
from klamm.broker.metadata.image import Image, Registration
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.replication.leader import Leader
from klamm.broker.replication.replicas import Replicas
from klamm.broker.transactions.peers import Peers, Unanswered
from klamm.broker.transactions.records import BUMPING_VERSION, by_topic
from klamm.broker.transactions.state import Producer, TopicPartition
from klamm.errors import InvalidProducerEpoch, KafkaError, NetworkError, RequestTimedOut
from klamm.protocol.messages import write_txn_markers
from klamm.protocol.messages.write_txn_markers import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
)

logger = logging.getLogger(__name__)

# How long a marker, or a coordinator's own record, may take to be replicated before it is tried again.
COMMIT_SECONDS: Final = 2.0
# A partition whose producer has moved on to a later epoch has nothing left for this marker to end.
_SETTLED: Final = (0, InvalidProducerEpoch.code)


class Marker(NamedTuple):
    producer: Producer
    coordinator_epoch: int
    commit: bool
    bumps_epoch: bool


class Progress(NamedTuple):
    remaining: list[TopicPartition]
    # Whether a request got no answer, so that its marker may still be on its way.
    may_arrive_late: bool


class Markers:
    def __init__(
        self, node_id: int, clock: Clock, metadata: MetadataLog, replicas: Replicas, peers: Peers
    ) -> None:
        self._node_id = node_id
        self._clock = clock
        self._metadata = metadata
        self._replicas = replicas
        self._peers = peers

    async def write(self, marker: Marker, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        """Append the marker to partitions led here, and return their error codes once it is committed."""
        codes = dict.fromkeys(partitions, 0)
        waiting: dict[TopicPartition, tuple[Leader, int]] = {}
        now_ms = self._clock.wall_ms()
        for partition in codes:
            try:
                leader = self._replicas.leader(*partition)
                waiting[partition] = (
                    leader,
                    leader.append_marker(
                        *marker.producer,
                        marker.coordinator_epoch,
                        commit=marker.commit,
                        bumps_epoch=marker.bumps_epoch,
                        now_ms=now_ms,
                    ),
                )
            except KafkaError as error:
                codes[partition] = error.code
        now = asyncio.get_running_loop().time
        deadline = now() + COMMIT_SECONDS
        for partition, (leader, offset) in waiting.items():
            try:
                await leader.committed(offset, deadline - now())
            except TimeoutError:
                codes[partition] = RequestTimedOut.code
            except KafkaError as error:
                codes[partition] = error.code
        return codes

    async def deliver(self, marker: Marker, partitions: Sequence[TopicPartition]) -> Progress:
        """Try once to get the marker committed on each of these partitions that still exists."""
        image = self._metadata.image
        if not all(image.has_partition(*partition) for partition in partitions):
            # A topic that we have not heard of is not the same as one that was deleted.
            image = await self._metadata.catch_up()
        by_leader: dict[int, list[TopicPartition]] = {}
        for topic, index in partitions:
            if image.has_partition(topic, index):
                by_leader.setdefault(image.topics[topic].partitions[index].leader, []).append((topic, index))
        attempts = [self._deliver_to(image, node, marker, led) for node, led in by_leader.items()]
        results = [await attempts[0]] if len(attempts) == 1 else await asyncio.gather(*attempts)
        return Progress(
            [partition for result in results for partition in result.remaining],
            any(result.may_arrive_late for result in results),
        )

    async def _deliver_to(
        self, image: Image, node_id: int, marker: Marker, partitions: list[TopicPartition]
    ) -> Progress:
        codes: dict[TopicPartition, int] = {}
        try:
            if node_id == self._node_id:
                codes = await self.write(marker, partitions)
            elif node_id in image.brokers:
                codes = await self._ask(image.brokers[node_id], marker, partitions)
        except NetworkError as error:
            logger.debug("Could not deliver a marker: %s", error)
            return Progress(partitions, isinstance(error, Unanswered))
        return Progress(
            [partition for partition in partitions if codes.get(partition) not in _SETTLED], False
        )

    async def _ask(
        self, peer: Registration, marker: Marker, partitions: list[TopicPartition]
    ) -> dict[TopicPartition, int]:
        topics = [WritableTxnMarkerTopic(*topic) for topic in by_topic(partitions).items()]
        version = BUMPING_VERSION if marker.bumps_epoch else 0
        wanted = WritableTxnMarker(*marker.producer, marker.commit, topics, marker.coordinator_epoch, version)
        response = await self._peers.call(peer, write_txn_markers.API, WriteTxnMarkersRequest([wanted]))
        return {
            (topic.name, partition.partition_index): partition.error_code
            for result in response.markers
            for topic in result.topics
            for partition in topic.partitions
        }
