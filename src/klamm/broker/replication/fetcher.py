"""Copies from one leader all the partitions that this broker follows it in, over one fetch session."""

import asyncio
import logging
from contextlib import closing, suppress
from typing import Final

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.log.manager import LogManager
from klamm.broker.metadata.image import Registration
from klamm.broker.replication.follower import Follower
from klamm.broker.replication.partition import Partition
from klamm.broker.replication.throttle import Throttle
from klamm.broker.security.dialer import Dialer
from klamm.errors import (
    ClusterAuthorizationFailed,
    KafkaError,
    KafkaStorageError,
    NetworkError,
    TopicAuthorizationFailed,
)
from klamm.net.address import Address
from klamm.net.channel import Channel
from klamm.protocol.messages import fetch
from klamm.protocol.messages.fetch import (
    FetchRequest,
    FetchResponse,
    FetchTopic,
    ForgottenTopic,
    ReplicaState,
)

logger = logging.getLogger(__name__)

FETCH_VERSION: Final = 17
CONNECT_SECONDS: Final = 5.0
RECONNECT_SECONDS: Final = 0.1

Key = tuple[bytes, int]


class Fetcher:
    def __init__(
        self,
        leader: Registration,
        replica: ReplicaState,
        config: BrokerConfig,
        clock: Clock,
        dialer: Dialer,
        logs: LogManager,
        throttle: Throttle,
    ) -> None:
        self.followers: dict[Key, Follower] = {}
        self._leader = leader
        self._replica = replica
        self._config = config
        self._clock = clock
        self._dialer = dialer
        self._logs = logs
        self._throttle = throttle
        self._now = asyncio.get_running_loop().time
        self._session_id = self._session_epoch = 0
        # What the leader's session describes. An answer for a term that has ended since is dropped.
        self._in_session: dict[Key, Follower] = {}
        # Those that the next request must name or forget, and those that sit out until some time.
        self._changed: dict[Key, None] = {}
        self._delayed: dict[Key, float] = {}
        self._was_given_more = asyncio.Event()
        self._is_reachable = True

    def add(self, partition: Partition) -> None:
        self.remove(partition)
        self.followers[partition.topic_id, partition.index] = Follower(partition)
        self._was_given_more.set()

    def remove(self, partition: Partition) -> None:
        key = (partition.topic_id, partition.index)
        self.followers.pop(key, None)
        self._delayed.pop(key, None)
        self._changed[key] = None

    async def run(self) -> None:
        address = Address(self._leader.host, self._leader.port)
        while True:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    channel = await self._dialer.dial(
                        self._leader, f"klamm-replica-{self._replica.replica_id}"
                    )
                with closing(channel):
                    self._start_session()
                    while True:
                        await self._fetch(channel)
            except (OSError, NetworkError) as error:
                if self._is_reachable:
                    reason = str(error) or "it did not answer in time"
                    logger.warning(
                        "Cannot fetch from broker %d at %s: %s", self._leader.node_id, address, reason
                    )
                self._is_reachable = False
            await asyncio.sleep(RECONNECT_SECONDS)

    def _start_session(self) -> None:
        self._session_id = self._session_epoch = 0
        self._in_session.clear()
        self._changed = dict.fromkeys(self.followers)

    async def _fetch(self, channel: Channel) -> None:
        request = await self._next_request()
        if not self._in_session and not request.forgotten_topics_data:
            self._was_given_more.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(request.max_wait_ms / 1000):
                    await self._was_given_more.wait()
            return
        async with asyncio.timeout((request.max_wait_ms + self._config.replica_socket_timeout_ms) / 1000):
            response = await channel.send(fetch.API, FETCH_VERSION, request)
        if _is_unauthorized(response):
            raise NetworkError(
                "It denies this broker ClusterAction. Add this broker's principal to super.users."
            )
        self._is_reachable = True
        await self._take(response)
        if response.error_code or not response.session_id:
            self._start_session()
        else:
            self._session_id = response.session_id
            self._session_epoch = self._session_epoch % (2**31 - 1) + 1

    async def _next_request(self) -> FetchRequest:
        now = self._now()
        for key in [key for key, until in self._delayed.items() if until <= now]:
            del self._delayed[key]
            self._changed[key] = None
        while syncs := self._start_syncs():
            await asyncio.wait(syncs)
        now = self._now()

        named: dict[bytes, FetchTopic] = {}
        forgotten: dict[bytes, ForgottenTopic] = {}
        for key in self._changed:
            topic_id, index = key
            follower = self.followers.get(key)
            if follower and self._is_throttled(follower.partition) and self._throttle.allowance(now) < 0:
                self._delayed[key] = now + self._throttle.seconds_to_wait()
            if follower is not None and key not in self._delayed:
                self._in_session[key] = follower
                topic = named.setdefault(topic_id, FetchTopic(topic_id=topic_id))
                topic.partitions.append(follower.request(self._config.replica_fetch_max_bytes))
            elif self._in_session.pop(key, None) is not None:
                forgotten.setdefault(topic_id, ForgottenTopic(topic_id=topic_id)).partitions.append(index)
        self._changed.clear()
        waits = [1 + int(1000 * (until - now)) for until in self._delayed.values()]
        return FetchRequest(
            replica_state=self._replica,
            max_wait_ms=min([self._config.replica_fetch_wait_max_ms, *waits]),
            min_bytes=1,
            max_bytes=self._config.replica_fetch_response_max_bytes,
            session_id=self._session_id,
            session_epoch=self._session_epoch,
            topics=list(named.values()),
            forgotten_topics_data=list(forgotten.values()),
        )

    def _start_syncs(self) -> list[asyncio.Future[None]]:
        """Under --fsync, the offset that we ask from must promise no more than is on our disk."""
        syncs = []
        for key in self._changed:
            follower = self.followers.get(key)
            if follower is not None and key not in self._delayed:
                partition = follower.partition
                if partition.written_offset < partition.log.end_offset:
                    syncs.append(partition.log.sync())
        return syncs

    async def _take(self, response: FetchResponse) -> None:
        now, now_ms = self._now(), self._clock.wall_ms()
        start_has_moved = False
        for topic in response.responses:
            for answer in topic.partitions:
                key = (topic.topic_id, answer.partition_index)
                follower = self.followers.get(key)
                if follower is None or follower is not self._in_session.get(key):
                    continue
                partition, log = follower.partition, follower.partition.log
                start_offset = log.start_offset
                try:
                    is_taken = follower.take(answer, now_ms)
                except KafkaError as error:
                    # A log reports its own disk's troubles.
                    if isinstance(error, KafkaStorageError):
                        partition.on_refusal()
                    else:
                        logger.warning(
                            "Cannot copy %s from broker %d: %s", partition, self._leader.node_id, error
                        )
                    is_taken = False
                start_has_moved |= log.start_offset != start_offset
                self._changed[key] = None
                if not is_taken:
                    self._delayed[key] = now + follower.back_off(self._config.replica_fetch_backoff_ms / 1000)
                elif answer.records is not None and self._is_throttled(partition):
                    self._throttle.spend(answer.records.size)
        if start_has_moved:
            # DeleteRecords is answered on our word, so a crash must not bring the records back.
            with suppress(KafkaStorageError):
                await self._logs.persist_start_offsets()

    def _is_throttled(self, partition: Partition) -> bool:
        node_id = self._replica.replica_id
        return node_id not in partition.state.isr and self._throttle.applies(
            partition.config.follower_replication_throttled_replicas, partition.index, node_id
        )


def _is_unauthorized(response: FetchResponse) -> bool:
    """A follower is refused all of its partitions or none, so the first one tells."""
    first = next((partition for topic in response.responses for partition in topic.partitions), response)
    return first.error_code in (ClusterAuthorizationFailed.code, TopicAuthorizationFailed.code)
