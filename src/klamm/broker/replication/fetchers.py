"""Keeps one fetcher running for each broker that this one follows in any partition."""

import asyncio

from klamm.broker.clock import Clock
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.log.manager import LogManager
from klamm.broker.metadata.image import Registration
from klamm.broker.replication.fetcher import Fetcher
from klamm.broker.replication.partition import Partition
from klamm.broker.replication.throttle import Throttle
from klamm.broker.security.dialer import Dialer
from klamm.broker.tasks import Tasks
from klamm.protocol.messages.fetch import ReplicaState


class Fetchers:
    def __init__(
        self, config: BrokerConfig, clock: Clock, logs: LogManager, dialer: Dialer, tasks: Tasks
    ) -> None:
        self.throttle = Throttle("follower.replication.throttled.rate")
        self._config = config
        self._clock = clock
        self._dialer = dialer
        self._logs = logs
        self._tasks = tasks
        # By the leader's node id and broker epoch, as a connection to an earlier run may hang for long.
        self._running: dict[tuple[int, int], tuple[Fetcher, asyncio.Task[None]]] = {}
        self._following: dict[Partition, tuple[tuple[int, int], int]] = {}

    def follow(self, partition: Partition, leader: Registration, own_epoch: int) -> None:
        run = (leader.node_id, leader.epoch)
        if self._following.get(partition) == (run, partition.state.leader_epoch):
            return
        self.unfollow(partition)
        if run not in self._running:
            replica = ReplicaState(self._config.node_id, own_epoch)
            fetcher = Fetcher(
                leader, replica, self._config, self._clock, self._dialer, self._logs, self.throttle
            )
            self._running[run] = (fetcher, self._tasks.start(fetcher.run()))
        self._running[run][0].add(partition)
        self._following[partition] = (run, partition.state.leader_epoch)

    def unfollow(self, partition: Partition) -> None:
        if partition in self._following:
            run, _ = self._following.pop(partition)
            fetcher, task = self._running[run]
            fetcher.remove(partition)
            if not fetcher.followers:
                task.cancel()
                del self._running[run]
