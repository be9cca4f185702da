"""The group coordinator: it finds the shard that a group belongs to.

A group's id picks a partition of `__consumer_offsets`, and whoever leads that partition coordinates the
group. So coordinators are spread, replicated and failed over like any other data.
"""

import struct
from collections.abc import Sequence
from random import Random
from typing import Final
from uuid import UUID

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.effects import Join, Joined
from klamm.broker.groups.shard import Shard
from klamm.broker.metadata.delta import Delta
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.replication.coordinator_log import CoordinatorLog
from klamm.errors import InvalidGroupId, InvalidSessionTimeout, NotCoordinator

# A member id starts with the client's own name, and must still fit a string on the wire.
MAX_MEMBER_ID_PREFIX: Final = 1000


def partition_for(group_id: str, partition_count: int) -> int:
    """Java's `String.hashCode` without its sign, as in Kafka, so that tools look in the right partition."""
    code = 0
    for (unit,) in struct.iter_unpack(">H", group_id.encode("utf-16-be")):
        code = (31 * code + unit) & 0xFFFFFFFF
    # The least integer has no positive twin, and counts as zero.
    return min(code, 2**32 - code) % 2**31 % partition_count


class GroupCoordinator:
    def __init__(self, config: BrokerConfig, clock: Clock, random: Random, metadata: MetadataLog) -> None:
        self._config = config
        self._clock = clock
        self._random = random
        self._metadata = metadata
        self._shards: dict[int, Shard] = {}
        metadata.subscribe(self._on_metadata)

    def lead(self, log: CoordinatorLog) -> None:
        """Start to load a partition that this broker now leads."""
        self.resign(log.index)
        self._shards[log.index] = Shard(log, self._config, self._clock, self._metadata)

    def resign(self, index: int) -> None:
        if shard := self._shards.pop(index, None):
            shard.close()

    def close(self) -> None:
        for index in list(self._shards):
            self.resign(index)

    def shards(self) -> Sequence[Shard]:
        return list(self._shards.values())

    def shard(self, group_id: str) -> Shard:
        topic = self._metadata.image.topics.get(OFFSETS_TOPIC)
        shard = None if topic is None else self._shards.get(partition_for(group_id, len(topic.partitions)))
        if shard is None:
            raise NotCoordinator(f"This broker does not coordinate group {group_id!r}.")
        return shard

    def named_shard(self, group_id: str) -> Shard:
        """For requests that refuse the empty id, under which old clients may still keep offsets."""
        _check_named(group_id)
        return self.shard(group_id)

    async def join(self, group_id: str, join: Join) -> Joined:
        _check_named(group_id)
        profile = join.profile
        least, most = self._config.group_min_session_timeout_ms, self._config.group_max_session_timeout_ms
        if not least <= profile.session_timeout_ms <= most:
            raise InvalidSessionTimeout(f"session.timeout.ms must be between {least:,} and {most:,}.")
        name = profile.client_id if profile.instance_id is None else profile.instance_id
        fresh_id = f"{name[:MAX_MEMBER_ID_PREFIX]}-{self.random_id()}"
        return await self.shard(group_id).join(group_id, join, fresh_id=fresh_id)

    def random_id(self) -> str:
        return str(UUID(int=self._random.getrandbits(128), version=4))

    def _on_metadata(self, delta: Delta) -> None:
        if delta.deleted:
            for shard in self._shards.values():
                shard.notice_deletion(topic.name for topic in delta.deleted)


def _check_named(group_id: str) -> None:
    if not group_id:
        raise InvalidGroupId("The group id is empty. Set group.id.")
