"""Wires one broker together, starts its parts in order, and stops them again."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, closing, suppress
from functools import partial

from klamm.broker.api.clients import Clients
from klamm.broker.api.context import Services
from klamm.broker.api.routes import ROUTES, Routes, guarded
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.listener import ListenerConfig
from klamm.broker.controller.controller import Controller
from klamm.broker.controller.lifecycle import Lifecycle
from klamm.broker.groups.coordinator import GroupCoordinator
from klamm.broker.host import Host
from klamm.broker.log.cleaner.cleaner import Cleaner
from klamm.broker.log.directory import DataDirectory
from klamm.broker.log.manager import LogManager
from klamm.broker.metadata.image import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Endpoint
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.metadata.producer_ids import ProducerIds
from klamm.broker.metadata.stores.contract import MetadataStore
from klamm.broker.replication import upkeep
from klamm.broker.replication.coordinator_log import CoordinatorLog
from klamm.broker.replication.leader import Leader
from klamm.broker.replication.replicas import Replicas
from klamm.broker.security.authorizer import Authorizer
from klamm.broker.security.dialer import Dialer
from klamm.broker.security.first_users import missing_users
from klamm.broker.slices import Turns
from klamm.broker.tasks import Tasks
from klamm.broker.transactions.coordinator import TransactionCoordinator
from klamm.broker.transactions.enrolments import Enrolments
from klamm.broker.transactions.markers import COMMIT_SECONDS, Markers
from klamm.broker.transactions.peers import Peers
from klamm.errors import KafkaStorageError, KlammError
from klamm.net.address import Address
from klamm.net.network import Listener


class Broker:
    """One run of a broker. `store` is entered once the data directory is locked."""

    services: Services

    def __init__(
        self,
        config: BrokerConfig,
        host: Host,
        store: AbstractAsyncContextManager[MetadataStore],
        routes: Routes = ROUTES,
    ) -> None:
        self._config = config
        self._host = host
        self._store = store
        self._routes = guarded(routes, config)
        self._is_killed = False
        self._tasks = Tasks(self._fail)
        self._must_stop = asyncio.Event()
        self._failure: BaseException | None = None

    async def run(self, on_ready: Callable[[Address], None]) -> None:
        """Serve until `stop`. Raises KlammError if the broker cannot start or go on."""
        config, host = self._config, self._host
        with ExitStack() as stack:
            listeners = [stack.enter_context(closing(self._listen(each))) for each in config.listeners]
            directory = DataDirectory.open(
                host.disk, config.data_dir, node_id=config.node_id, random=host.random
            )
            stack.callback(directory.close)
            async with self._store as store:
                self._wire(directory, store)
                starting = self._tasks.start(self._start(listeners, on_ready))
                await self._must_stop.wait()
                starting.cancel()
                await self._shut_down(listeners)
        if self._failure is not None:
            raise self._failure

    def stop(self) -> None:
        self._must_stop.set()

    def kill(self) -> None:
        """Stop as a killed process does: tell nobody, and write nothing more."""
        self._is_killed = True
        self.stop()

    async def compact(self) -> None:
        """Clean the logs that are due, after any cleaning that is under way."""
        async with self._cleaning:
            await upkeep.compact(self.services.replicas, self._cleaner)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stop()

    def _listen(self, listener: ListenerConfig) -> Listener:
        try:
            return self._host.network.listen(listener.address)
        except OSError as error:
            reason = (error.strerror or str(error)).partition(" (while")[0]
            where = "--listen" if listener is self._config.listeners[0] else f"port for {listener.name}"
            raise KlammError(
                f"Cannot listen on {listener.address}: {reason}. Choose another {where}."
            ) from None

    def _wire(self, directory: DataDirectory, store: MetadataStore) -> None:
        config, host = self._config, self._host
        metadata = MetadataLog(store, host.random)
        logs = LogManager(
            directory,
            host.disk,
            host.clock,
            host.random,
            fsync=config.fsync,
            producer_id_expiration_ms=config.producer_id_expiration_ms,
        )
        dialer = Dialer(config, host.network)
        replicas = Replicas(config, host, logs, metadata, dialer, self._tasks)
        replicas.on_lead, replicas.on_resign = self._on_lead, self._on_resign
        groups = GroupCoordinator(config, host.clock, host.random, metadata)
        producer_ids = ProducerIds(metadata)
        self._peers = Peers(dialer, config.node_id)
        markers = Markers(config.node_id, host.clock, metadata, replicas, self._peers)
        transactions = TransactionCoordinator(
            config, host.clock, metadata, producer_ids, markers, self._tasks
        )
        enrolments = Enrolments(config.node_id, metadata, transactions, self._peers)
        self.services = Services(
            config,
            host.clock,
            host.random,
            metadata,
            producer_ids,
            replicas,
            groups,
            transactions,
            enrolments,
            Authorizer(config, metadata),
        )
        self._directory = directory
        self._cleaner = Cleaner(config, host.clock)
        self._cleaning = asyncio.Lock()
        self._turns = Turns()
        self._clients = Clients(self.services, self._routes)
        self._lifecycle = Lifecycle(config, host.random, directory, store, metadata, replicas.lease)
        self._controller = Controller(config, store, metadata, self._lifecycle)

    async def _start(self, listeners: list[Listener], on_ready: Callable[[Address], None]) -> None:
        config, replicas, lifecycle = self._config, self.services.replicas, self._lifecycle
        endpoints = {
            each.name: Endpoint(*(each.advertised or listener.address))
            for each, listener in zip(config.listeners, listeners, strict=True)
        }
        self._tasks.start(self.services.metadata.run())
        await lifecycle.enter()
        self._tasks.start(lifecycle.keep_session())
        if any(each.sasl for each in config.listeners):
            await self.services.metadata.change(partial(missing_users, config), timeout=None)
        await lifecycle.register(endpoints)
        await replicas.start(lifecycle.epoch)
        await lifecycle.unfence()

        for work in (lifecycle.stay_registered(), self._controller.run(), self._clients.close_idle()):
            self._tasks.start(work)
        self._every(
            config.log_retention_check_interval_ms,
            partial(upkeep.apply_retention, replicas, self._host.clock),
        )
        if config.log_cleaner_enable:
            self._every(max(config.log_cleaner_backoff_ms, 1), self.compact)
        self._every(config.replica_lag_time_max_ms / 2, partial(upkeep.drop_lagging_followers, replicas))
        self._every(config.broker_session_timeout_ms / 3, partial(upkeep.release_if_cut_off, replicas))
        self._every(
            min(
                config.log_flush_offset_checkpoint_interval_ms,
                config.replica_high_watermark_checkpoint_interval_ms,
            ),
            self._checkpoint,
        )
        for each, listener in zip(config.listeners, listeners, strict=True):
            listener.accept(partial(self._clients.accept, each))
        on_ready(listeners[0].address)

    async def _shut_down(self, listeners: list[Listener]) -> None:
        replicas = self.services.replicas
        if self._failure is None and not self._is_killed:
            await self._lifecycle.leave()
        for listener in listeners:
            listener.close()
        await self._clients.close()
        replicas.close()
        self.services.groups.close()
        await self._tasks.cancel()
        self._peers.close()
        if self._is_killed:
            await replicas.logs.abandon()
        else:
            await self._save_position()
            await replicas.logs.close(replicas.high_watermarks())

    def _every(self, interval_ms: float, work: Callable[[], Awaitable[None]]) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(interval_ms / 1000)
                await work()

        self._tasks.start(repeat())

    async def _checkpoint(self) -> None:
        await self._save_position()
        await self.services.replicas.logs.checkpoint(self.services.replicas.high_watermarks())

    async def _save_position(self) -> None:
        """By this a later run knows a store that was restored from an old backup."""
        position = self.services.metadata.image.position
        if self._lifecycle.epoch >= 0 and position > self._directory.metadata_position:
            # The logs report a disk in trouble.
            with suppress(KafkaStorageError):
                await self._directory.save_metadata_position(position)

    def _on_lead(self, leader: Leader) -> None:
        if leader.partition.topic == OFFSETS_TOPIC:
            timeout = self._config.offsets_commit_timeout_ms / 1000
            self.services.groups.lead(
                CoordinatorLog(leader, self._host.clock, self._turns, commit_timeout=timeout)
            )
        elif leader.partition.topic == TRANSACTIONS_TOPIC:
            log = CoordinatorLog(leader, self._host.clock, self._turns, commit_timeout=COMMIT_SECONDS)
            self.services.transactions.lead(log, leader.epoch)

    def _on_resign(self, leader: Leader) -> None:
        if leader.partition.topic == OFFSETS_TOPIC:
            self.services.groups.resign(leader.partition.index)
        elif leader.partition.topic == TRANSACTIONS_TOPIC:
            self.services.transactions.resign(leader.partition.index)
