"""The lag of the groups that this broker coordinates, under the names that kafka_exporter gives it.

A coordinator knows what its groups have committed, but must ask the leaders where the logs end.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from klamm.broker.api.context import Services
from klamm.broker.api.list_offsets import CONSUMER, LATEST
from klamm.broker.groups.classic import ClassicGroup
from klamm.broker.groups.ledger import Ledger
from klamm.broker.groups.shard import Shard
from klamm.broker.metadata.image import Registration
from klamm.broker.metrics.series import Family, Labels
from klamm.broker.transactions.peers import Peers
from klamm.errors import KafkaError, NetworkError
from klamm.protocol.messages import list_offsets

# Clients choose how many groups there are, and their ids. Each group counts as one, and each of its offsets.
MAX_GROUPS_AND_OFFSETS: Final = 20_000
MAX_GROUP_ID_CHARACTERS: Final = 255
# For each of the two steps. What is not known by then is left out, so that a sick cluster can be scraped.
PATIENCE_SECONDS: Final = 2.0


class LagSurvey:
    """For one scrape."""

    def __init__(self, broker: Services, peers: Peers) -> None:
        self.is_truncated = False
        self._broker = broker
        self._peers = peers
        self._room = MAX_GROUPS_AND_OFFSETS
        self._members: dict[Labels, int] = {}
        self._committed: dict[tuple[str, str, int], int] = {}
        self._ends: dict[tuple[str, int], int] = {}

    async def run(self) -> None:
        await asyncio.gather(*map(self._read_groups, self._broker.groups.shards()))
        image = self._broker.metadata.image
        by_leader: dict[int, dict[str, list[int]]] = {}
        for topic, index in {key[1:] for key in self._committed}:
            if leader := self._broker.replicas.leaders.get((topic, index)):
                self._ends[topic, index] = leader.partition.high_watermark
            elif image.has_partition(topic, index):
                node = image.topics[topic].partitions[index].leader
                by_leader.setdefault(node, {}).setdefault(topic, []).append(index)
        await asyncio.gather(
            *(self._ask(image.brokers[node], led) for node, led in by_leader.items() if node in image.brokers)
        )

    def families(self) -> Iterator[Family]:
        offsets: dict[Labels, int] = {}
        lags: dict[Labels, int] = {}
        sums: Counter[Labels] = Counter()
        incomplete = set()
        for (group, topic, index), offset in self._committed.items():
            labels = group, topic, str(index)
            offsets[labels] = offset
            if (topic, index) in self._ends:
                lags[labels] = max(0, self._ends[topic, index] - offset)
                sums[group, topic] += lags[labels]
            else:
                incomplete.add((group, topic))
        # A sum that lacks a partition would look like a group that has caught up.
        complete = {labels: lag for labels, lag in sums.items() if labels not in incomplete}
        names = "consumergroup", "topic", "partition"
        yield Family("gauge", "kafka_consumergroup_members", "Members of a group.", names[:1], self._members)
        yield Family("gauge", "kafka_consumergroup_current_offset", "The committed offset.", names, offsets)
        yield Family("gauge", "kafka_consumergroup_lag", "Offsets from there to the end.", names, lags)
        yield Family("gauge", "kafka_consumergroup_lag_sum", "The lag over a topic.", names[:2], complete)

    async def _read_groups(self, shard: Shard) -> None:
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await shard.run(self._copy)

    def _copy(self, ledger: Ledger, now: float) -> None:
        for group_id, group in ledger.groups.items():
            if len(group_id) > MAX_GROUP_ID_CHARACTERS:
                self.is_truncated = True
                continue
            offsets = ledger.offsets.current(group_id, self._broker.metadata.image)
            self._room -= 1 + len(offsets)
            if self._room < 0:
                self.is_truncated = True
                return
            self._members[(group_id,)] = len(
                group.members if isinstance(group, ClassicGroup) else group.state.members
            )
            for (topic, index), value in offsets.items():
                if value.offset >= 0:
                    self._committed[group_id, topic, index] = value.offset

    async def _ask(self, leader: Registration, partitions: dict[str, list[int]]) -> None:
        topics = [
            list_offsets.ListOffsetsTopic(
                name, [list_offsets.ListOffsetsPartition(i, -1, LATEST) for i in led]
            )
            for name, led in partitions.items()
        ]
        with suppress(NetworkError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                request = list_offsets.ListOffsetsRequest(CONSUMER, topics=topics)
                for topic in (await self._peers.call(leader, list_offsets.API, request)).topics:
                    for answer in topic.partitions:
                        if not answer.error_code:
                            self._ends[topic.name, answer.partition_index] = answer.offset
