"""Makes the partitions on this broker what the metadata says they should be, and finds their leaders."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.topic import TopicConfig
from klamm.broker.host import Host
from klamm.broker.log.manager import LogManager
from klamm.broker.metadata.configs import topic_config
from klamm.broker.metadata.delta import Delta, changed_indexes, delta_between
from klamm.broker.metadata.image import NO_LEADER, Image, Topic
from klamm.broker.metadata.isr_changes import needs_log_end
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.replication.claims import Claims
from klamm.broker.replication.fetch_sessions import FetchSessions, PartitionKey
from klamm.broker.replication.fetchers import Fetchers
from klamm.broker.replication.leader import Leader
from klamm.broker.replication.lease import Lease
from klamm.broker.replication.partition import Partition
from klamm.broker.replication.throttle import Throttle
from klamm.broker.replication.turned_away import TurnedAway
from klamm.broker.security.dialer import Dialer
from klamm.broker.tasks import Tasks
from klamm.errors import FencedLeaderEpoch, KafkaStorageError, NotLeaderOrFollower, UnknownLeaderEpoch

logger = logging.getLogger(__name__)

# Opening or deleting a log is a few system calls. A topic of thousands must not stop the broker for seconds,
# so only the first logs of a change are done before any request sees it, and the rest between requests.
LOGS_AT_ONCE: Final = 64
LOGS_PER_TURN: Final = 8
REOPEN_SECONDS: Final = 1.0
# A full disk gives a partition away at most this often, since the other disks may be as full.
HAND_OVER_SECONDS: Final = 10.0
# For how long after an election a follower is expected to add the partition to its fetches.
EXPECT_FOLLOWER_SECONDS: Final = 0.5


class Replicas:
    def __init__(
        self,
        config: BrokerConfig,
        host: Host,
        logs: LogManager,
        metadata: MetadataLog,
        dialer: Dialer,
        tasks: Tasks,
    ) -> None:
        self.logs = logs
        self.partitions: dict[tuple[str, int], Partition] = {}
        self.leaders: dict[tuple[str, int], Leader] = {}
        # Those of the partitions that the cleaner has to look at.
        self.compacted: dict[Partition, None] = {}
        # Leaders that have not seen all their followers level since their partition's state last changed.
        self.unproven: dict[Leader, None] = {}
        self.lease = Lease(config.broker_session_timeout_ms / 1000)
        self.leader_throttle = Throttle("leader.replication.throttled.rate")
        self.fetch_sessions = FetchSessions(config.max_incremental_fetch_session_cache_slots, host.random)
        self.turned_away = TurnedAway()
        # Called as a term of leading begins and ends.
        self.on_lead: Callable[[Leader], None] = lambda leader: None
        self.on_resign: Callable[[Leader], None] = lambda leader: None
        self._config = config
        self._metadata = metadata
        self._tasks = tasks
        self._claims = Claims(config, metadata)
        self._fetchers = Fetchers(config, host.clock, logs, dialer, tasks)
        self._now = asyncio.get_running_loop().time
        # Under both the topic's name and its id.
        self._leaders_by_key: dict[PartitionKey, Leader] = {}
        self._to_open: dict[tuple[str, int], None] = {}
        self._to_delete: dict[tuple[str, int], None] = {}
        self._unopenable: dict[tuple[str, int], KafkaStorageError] = {}
        self._working: asyncio.Task[None] | None = None
        self._reopening: asyncio.Task[None] | None = None
        self._expected_until: dict[int, float] = {}
        self._is_closed = False

    async def start(self, broker_epoch: int) -> None:
        """Recover the logs that belong here, clear away the others, and follow the metadata from now on."""
        self._claims.broker_epoch = broker_epoch
        self._tasks.start(self._claims.run())
        image = self._metadata.image
        for name, index, topic_id in self.logs.stored():
            self._clear_if_stray(image, name, index, topic_id)
        self._metadata.subscribe(self._apply)
        self._apply(delta_between(Image(), image))
        if self._working is not None:
            await self._working

    def close(self) -> None:
        self._is_closed = True
        for partition in self.partitions.values():
            self._stop_serving(partition)
            partition.close()

    def high_watermarks(self) -> dict[tuple[str, int], int]:
        """Of the partitions whose next checkpoint may differ from their last."""
        return {
            key: self.partitions[key].high_watermark for key in self.logs.changed() if key in self.partitions
        }

    # Finding leaders

    def leader(
        self, topic: str | bytes, index: int, current_leader_epoch: int = -1, *, for_follower: bool = False
    ) -> Leader:
        """The leader of a partition, named by its topic's name or id, or the error that says why not here."""
        leader = self._leaders_by_key.get((topic, index))
        if leader is not None and (current_leader_epoch < 0 or current_leader_epoch == leader.epoch):
            if for_follower or not leader.is_suspended():
                return leader
            raise NotLeaderOrFollower("This broker is cut off from the cluster, and may have been replaced.")

        image = self._metadata.image
        known = image.topic(topic) if isinstance(topic, str) else image.topic_by_id(topic)
        state, key = known.partition(index), (known.name, index)
        failure = self.partitions[key].log.failure if key in self.partitions else self._unopenable.get(key)
        if failure is not None:
            raise KafkaStorageError(failure.message)
        # A request that was formed under another leader must not be answered under this one (KIP-320).
        if key in self.partitions and 0 <= current_leader_epoch < state.leader_epoch:
            raise FencedLeaderEpoch(f"The leader epoch is {state.leader_epoch} by now.")
        if key in self.partitions and current_leader_epoch > state.leader_epoch:
            raise UnknownLeaderEpoch(f"This broker has heard only of leader epoch {state.leader_epoch}.")
        raise NotLeaderOrFollower(f"This broker does not lead {known.name}-{index}.")

    def leader_for_clients(self, topic: Topic, index: int) -> int:
        """The broker to send clients to."""
        leader = self.leaders.get((topic.name, index))
        return NO_LEADER if leader is not None and leader.is_suspended() else topic.partitions[index].leader

    def is_cut_off(self) -> bool:
        """Whether clients should turn to others: neither the store nor a follower vouches for us."""
        if self._now() <= self.lease.session_expires_at:
            return False
        serving = [leader for leader in self.leaders.values() if not leader.is_suspended()]
        if serving and len(serving) == len(self.leaders):
            return False
        return not any(leader.isr.in_sync_followers() for leader in serving)

    def note_fetch_from(self, node_id: int) -> None:
        # Any client can claim any id, and must not fill the memory with them.
        if node_id in self._metadata.image.brokers:
            self.lease.heard_from[node_id] = self._now()

    def awaits_fetch_from(self, node_id: int) -> bool:
        """Whether this broker has just come to lead something that the other will want to fetch."""
        return node_id in self._expected_until and self._now() < self._expected_until[node_id]

    # Following the metadata

    def _apply(self, delta: Delta) -> None:
        if self._is_closed:
            return
        image = delta.after
        for topic in delta.deleted:
            for index, state in enumerate(topic.partitions):
                if self._config.node_id in state.replicas:
                    self._remove(topic.name, index)
        if delta.concerns_every_topic:
            self.leader_throttle.configure(image, self._config.node_id)
            self._fetchers.throttle.configure(image, self._config.node_id)
            for topic in image.topics.values():
                self._review(topic)
        else:
            for topic in delta.created:
                self._review(topic)
            for old, new in delta.altered:
                self._review(new, changed_indexes(old, new) if old.config == new.config else None)
        self._work_off(LOGS_AT_ONCE)

    def _review(self, topic: Topic, indexes: list[int] | None = None) -> None:
        config = topic_config(self._config, self._metadata.image, topic)
        for index in range(len(topic.partitions)) if indexes is None else indexes:
            self._place(topic, index, config)

    def _place(self, topic: Topic, index: int, config: TopicConfig) -> None:
        key, state = (topic.name, index), topic.partitions[index]
        partition = self.partitions.get(key)
        if self._config.node_id not in state.replicas:
            if partition is not None or key in self._to_open or key in self._unopenable:
                self._remove(*key)
        elif partition is None:
            self._to_open[key] = None
        else:
            partition.state = state
            if config != partition.config:
                partition.configure(config)
                self._note_policy(partition)
            self._take_role(partition)

    def _note_policy(self, partition: Partition) -> None:
        if "compact" in partition.config.cleanup_policy:
            self.compacted[partition] = None
        else:
            self.compacted.pop(partition, None)

    def _take_role(self, partition: Partition) -> None:
        state, image, node_id = partition.state, self._metadata.image, self._config.node_id
        if partition.log.failure is not None:
            self._stop_serving(partition)
            if node_id in state.isr:
                self._claims.withdraw(partition.topic_id, partition.index, state, has_failed=True)
        elif state.leader == node_id and self._is_own_term(image):
            leader = self.leaders.get((partition.topic, partition.index))
            if leader is not None and leader.epoch == state.leader_epoch:
                leader.refresh()
            else:
                self._stop_serving(partition)
                leader = self._lead(partition)
            if leader.isr.followers:
                self.unproven[leader] = None
        elif state.leader != node_id and state.leader in image.brokers and image.is_active(node_id):
            self._resign(partition)
            self._fetchers.follow(partition, image.brokers[state.leader], self._claims.broker_epoch)
        else:
            self._stop_serving(partition)
            if needs_log_end(state, node_id) and image.is_active(node_id):
                self._claims.report_log_end(partition)

    def _is_own_term(self, image: Image) -> bool:
        """A broker that is fenced, as it is at first, may still be named for what its last run led."""
        broker = image.brokers.get(self._config.node_id)
        return broker is not None and broker.epoch == self._claims.broker_epoch and not broker.fenced

    def _lead(self, partition: Partition) -> Leader:
        leader = Leader(partition, self._config, self._metadata, self.lease, self._claims.propose_isr)
        key = (partition.topic, partition.index)
        self.leaders[key] = self._leaders_by_key[key] = leader
        self._leaders_by_key[partition.topic_id, partition.index] = leader
        for node_id in leader.isr.followers:
            self._expect(node_id)
        self.on_lead(leader)
        return leader

    def _expect(self, node_id: int) -> None:
        self._expected_until[node_id] = self._now() + EXPECT_FOLLOWER_SECONDS
        session = self.fetch_sessions.of_follower(node_id)
        if session is not None and session.on_change is not None:
            session.on_change()

    def _resign(self, partition: Partition) -> None:
        key = (partition.topic, partition.index)
        leader = self.leaders.pop(key, None)
        if leader is not None:
            del self._leaders_by_key[key], self._leaders_by_key[partition.topic_id, partition.index]
            self.unproven.pop(leader, None)
            leader.resign(NotLeaderOrFollower(f"This broker no longer leads {partition}."))
            self.on_resign(leader)

    def _stop_serving(self, partition: Partition) -> None:
        self._resign(partition)
        self._fetchers.unfollow(partition)

    # Logs

    def _work_off(self, count: int) -> None:
        for key in list(islice(self._to_delete, count)):
            self._delete(key)
        image = self._metadata.image
        configs: dict[str, TopicConfig] = {}
        for name, index in list(islice(self._to_open, count)):
            del self._to_open[name, index]
            topic = image.topics[name]
            if name not in configs:
                configs[name] = topic_config(self._config, image, topic)
            self._open(topic, index, configs[name])
        if (self._to_open or self._to_delete) and self._working is None:
            self._working = self._tasks.start(self._work_off_rest())
        if self._unopenable and self._reopening is None:
            self._reopening = self._tasks.start(self._reopen())

    async def _work_off_rest(self) -> None:
        while (self._to_open or self._to_delete) and not self._is_closed:
            self._work_off(LOGS_PER_TURN)
            await asyncio.sleep(0)
        self._working = None

    async def _reopen(self) -> None:
        await asyncio.sleep(REOPEN_SECONDS)
        self._reopening = None
        if not self._is_closed:
            self._to_open.update(dict.fromkeys(self._unopenable))
            self._work_off(LOGS_PER_TURN)

    def _open(self, topic: Topic, index: int, config: TopicConfig) -> None:
        key = (topic.name, index)
        if key in self._to_delete:
            self._delete(key)
        try:
            log = self.logs.open(topic.name, index, topic.id, config)
        except KafkaStorageError as error:
            if key not in self._unopenable:
                logger.error("%s", error)
            self._unopenable[key] = error
            if self._config.node_id in topic.partitions[index].isr:
                self._claims.withdraw(topic.id, index, topic.partitions[index], has_failed=True)
            return
        self._unopenable.pop(key, None)
        high_watermark = self.logs.checkpointed_high_watermark(*key)
        partition = self.partitions[key] = Partition(
            topic, index, log, high_watermark, fsync=self._config.fsync
        )
        # Not at once: the call that met the failure is still under way, and has its own error to give.
        log.on_failure = partial(_soon, self._on_failure, partition)
        partition.on_refusal = partial(self._stand_aside, partition)
        self._note_policy(partition)
        self._take_role(partition)

    def _on_failure(self, partition: Partition) -> None:
        if self.partitions.get((partition.topic, partition.index)) is partition:
            self._take_role(partition)

    def _stand_aside(self, partition: Partition) -> None:
        """With a full disk, leave the ISR now rather than make producers wait until we lag."""
        state, node_id, now = partition.state, self._config.node_id, self._now()
        if partition.log.failure is not None or node_id not in state.isr:
            return
        if state.leader == node_id:
            if now < partition.keeps_leading_until:
                return
            partition.keeps_leading_until = now + HAND_OVER_SECONDS
        self._claims.withdraw(partition.topic_id, partition.index, state, has_failed=False)

    def _remove(self, name: str, index: int) -> None:
        self._to_open.pop((name, index), None)
        self._unopenable.pop((name, index), None)
        partition = self.partitions.pop((name, index), None)
        if partition is not None:
            self._stop_serving(partition)
            self.compacted.pop(partition, None)
            partition.close()
        self._to_delete[name, index] = None

    def _delete(self, key: tuple[str, int]) -> None:
        del self._to_delete[key]
        try:
            self.logs.delete(*key)
        except KafkaStorageError as error:
            logger.error("%s", error)

    def _clear_if_stray(self, image: Image, name: str, index: int, topic_id: bytes | None) -> None:
        topic = image.topics.get(name)
        if topic is not None and topic_id in (topic.id, None) and index < len(topic.partitions):
            if self._config.node_id not in topic.partitions[index].replicas:
                self.logs.delete(name, index)
        elif topic_id in image.deleted_topic_ids:
            self.logs.delete(name, index)
        else:
            self.logs.set_aside(name, index)


def _soon(callback: Callable[[Partition], None], partition: Partition) -> None:
    asyncio.get_running_loop().call_soon(callback, partition)
