"""This broker's own membership: joining the cluster, staying in it, and leaving in good order."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from random import Random
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.log.directory import DataDirectory
from klamm.broker.log.files import format_id
from klamm.broker.metadata import membership
from klamm.broker.metadata.changes import Change, ClusterCreated
from klamm.broker.metadata.image import Endpoint, Image, Registration
from klamm.broker.metadata.log import RETRY_SECONDS, MetadataLog
from klamm.broker.metadata.stores.contract import MetadataStore, SessionTaken, StoreUnavailable
from klamm.broker.replication.lease import Lease
from klamm.errors import KlammError, StaleBrokerEpoch

logger = logging.getLogger(__name__)

# Without a store nothing can be handed over, and the others will find out by the session's end.
LEAVE_SECONDS: Final = 5.0
# After the handover, clients that still come here are told where to go.
LINGER_SECONDS: Final = 0.2


class Lifecycle:
    def __init__(
        self,
        config: BrokerConfig,
        random: Random,
        directory: DataDirectory,
        store: MetadataStore,
        metadata: MetadataLog,
        lease: Lease,
    ) -> None:
        self.epoch = -1
        # As the store granted it, and since when the session has lasted without a break.
        self.session_timeout = config.broker_session_timeout_ms / 1000
        self.session_since = 0.0
        self._config = config
        self._random = random
        self._directory = directory
        self._store = store
        self._metadata = metadata
        self._lease = lease
        self._now = asyncio.get_running_loop().time
        self._is_leaving = False

    @property
    def has_session(self) -> bool:
        return self._now() <= self._lease.session_expires_at

    async def enter(self) -> None:
        """Check that the store is this directory's, and open a session in it."""
        await self._metadata.catch_up()
        image = await self._metadata.change(self._create_cluster, timeout=None)
        self._directory.bind(image.cluster_id)
        if image.position < self._directory.metadata_position:
            raise KlammError(
                f"The metadata store is at position {image.position}, but this broker has seen position "
                f"{self._directory.metadata_position}. It is an old copy: check --store, or restore a "
                "newer backup."
            )
        # If this node's disk was just replaced, the session of its last run has yet to expire.
        patience = self._now() + 2 * self.session_timeout + 2
        while True:
            try:
                return await self._open_session()
            except SessionTaken:
                if self._now() > patience:
                    raise self._duplicate() from None
            except StoreUnavailable as error:
                logger.debug("Could not open a session: %s", error)
            await asyncio.sleep(RETRY_SECONDS)

    async def register(self, endpoints: dict[str, Endpoint]) -> None:
        """Begin this run, fenced, and put an end to the last."""
        address = endpoints[self._config.inter_broker_listener]
        broker = Registration(
            self._config.node_id,
            -1,
            self._directory.directory_id,
            address.host,
            address.port,
            self._config.broker_rack,
            lost_data=self._directory.may_have_lost_data,
            endpoints=endpoints,
        )
        epoch = -1

        def decide(image: Image) -> list[Change]:
            nonlocal epoch
            epoch = image.position + 1
            return membership.register(image, self._config, broker)

        await self._metadata.change(decide, timeout=None)
        self.epoch = epoch
        self._directory.acknowledge_loss()

    async def unfence(self) -> None:
        await self._complete(membership.unfence)

    async def keep_session(self) -> None:
        interval = min(self._config.broker_heartbeat_interval_ms / 1000, self.session_timeout / 3)
        while not self._is_leaving:
            try:
                await self._renew()
            except StoreUnavailable as error:
                logger.debug("Could not renew the session: %s", error)
            except SessionTaken:
                raise self._duplicate() from None
            await asyncio.sleep(interval)

    async def stay_registered(self) -> None:
        """Come back whenever the controller has fenced this broker, as it does after a pause or an outage."""
        while True:
            image = self._metadata.image
            broker = membership.registration(image, self._config.node_id, self.epoch)
            if not broker.fenced or broker.stopping:
                await self._metadata.reach(image.position + 1)
            elif self.has_session:
                logger.warning("This broker was fenced while it was out of touch, and is rejoining.")
                await self.unfence()
            else:
                await asyncio.sleep(RETRY_SECONDS)

    async def leave(self) -> None:
        """Hand over leadership, and tell the cluster that this broker is gone."""
        try:
            async with asyncio.timeout(LEAVE_SECONDS):
                with suppress(StaleBrokerEpoch):
                    if self.epoch >= 0:
                        await self._complete(membership.begin_stopping)
                        if any(broker.is_active for broker in self._metadata.image.brokers.values()):
                            await asyncio.sleep(LINGER_SECONDS)
                        await self._complete(membership.fence)
                self._is_leaving = True
                await self._store.end_session()
        except (TimeoutError, StoreUnavailable):
            logger.warning("The metadata store did not answer, so this broker stops without handing over.")

    def _create_cluster(self, image: Image) -> list[Change]:
        if image.cluster_id:
            return []
        if self._directory.cluster_id is not None:
            raise KlammError(
                f"{self._directory.path!r} belongs to cluster {self._directory.cluster_id!r}, but the "
                "metadata store is empty. Check --store, or restore the store from a backup."
            )
        # Kafka's tools would take an id with a leading dash for an option.
        return [ClusterCreated(format_id(self._random.randbytes(16)).replace("-", "A"))]

    async def _complete(self, decide: membership.Transition) -> None:
        await self._metadata.complete(
            partial(decide, config=self._config, node_id=self._config.node_id, epoch=self.epoch)
        )

    async def _renew(self) -> None:
        asked_at = self._now()
        if await self._store.renew_session():
            await self._extend(asked_at)
        elif not self._is_leaving:
            logger.warning("This broker's session in the metadata store has ended. Opening another.")
            self._lease.session_expires_at = 0.0
            if self.epoch >= 0:
                # A later run of this node must keep the session that it took over.
                membership.registration(await self._metadata.catch_up(), self._config.node_id, self.epoch)
            await self._open_session()

    async def _open_session(self) -> None:
        asked_at = self._now()
        wanted = self._config.broker_session_timeout_ms / 1000
        granted = await self._store.open_session(self._config.node_id, self._directory.directory_id, wanted)
        if granted != self.session_timeout:
            logger.info(
                "The store grants sessions of %g s, not the %g s that were asked for.", granted, wanted
            )
        self.session_timeout = granted
        await self._extend(asked_at)

    async def _extend(self, asked_at: float) -> None:
        if not self.has_session:
            # Others may have been elected meanwhile, and we must know before we trust the session again.
            await self._metadata.catch_up()
            self.session_since = self._now()
        # Counted from the asking, since the store's clock may have started as early as that.
        self._lease.session_expires_at = asked_at + self.session_timeout

    def _duplicate(self) -> KlammError:
        return KlammError(
            f"Another broker is running as node {self._config.node_id}, with another data directory. "
            "Stop it, or choose another --node-id."
        )
