"""The controller: the live broker that registered first. It acts for the brokers that cannot.

It is needed for little, since any broker can change the metadata: it fences those whose session has ended,
elects leaders when settings allow new ones, and gives leadership back to preferred replicas. Each of its
decisions carries its controller epoch, so one that was deposed during a pause changes nothing.
"""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.controller.lifecycle import Lifecycle
from klamm.broker.metadata import membership
from klamm.broker.metadata.changes import Change, ControllerElected
from klamm.broker.metadata.delta import Delta
from klamm.broker.metadata.elections import repairs
from klamm.broker.metadata.image import Image
from klamm.broker.metadata.leadership import preferred_elections
from klamm.broker.metadata.log import Decision, MetadataLog
from klamm.broker.metadata.stores.contract import MetadataStore, StoreUnavailable
from klamm.errors import StaleBrokerEpoch, StaleControllerEpoch

logger = logging.getLogger(__name__)

# A dead broker is noticed at most this long after its session has ended.
POLL_SECONDS: Final = 0.2


class Controller:
    def __init__(
        self, config: BrokerConfig, store: MetadataStore, metadata: MetadataLog, lifecycle: Lifecycle
    ) -> None:
        self._config = config
        self._store = store
        self._metadata = metadata
        self._lifecycle = lifecycle
        self._now = asyncio.get_running_loop().time
        # The topics that may need elections: all of them, or else those that have changed.
        self._must_repair_all = True
        self._changed_topics: dict[str, None] = {}
        self._balance_at = self._now() + config.leader_imbalance_check_interval_seconds
        metadata.subscribe(self._note_changes)

    async def run(self) -> None:
        while True:
            image = self._metadata.image
            if self._lifecycle.has_session:
                with suppress(StoreUnavailable, StaleControllerEpoch, StaleBrokerEpoch):
                    await self._review(image)
            if len(image.brokers) == 1:
                await self._metadata.reach(image.position + 1)
            await asyncio.sleep(POLL_SECONDS)

    async def _review(self, image: Image) -> None:
        # Read after the image, so that every broker in the image has had its session opened.
        sessions = await self._store.sessions()
        if not self._is_first(image, sessions):
            return
        epoch = image.controller_epoch
        if image.controller_id != self._config.node_id:
            await self._metadata.change(partial(self._take_office, sessions, epoch), timeout=None)
            epoch += 1
            logger.info("This broker is the controller, in epoch %d.", epoch)

        # After a store outage every session may have ended. The first broker back must not fence the rest.
        if self._now() - self._lifecycle.session_since >= self._lifecycle.session_timeout:
            for broker in image.brokers.values():
                if not broker.fenced and sessions.get(broker.node_id) != broker.directory_id:
                    # One that stops in good order fences itself first, which we may not have heard yet.
                    if (await self._metadata.catch_up()).brokers.get(broker.node_id) != broker:
                        continue
                    logger.warning("Fencing broker %d, whose session has ended.", broker.node_id)
                    fence = partial(
                        membership.fence, config=self._config, node_id=broker.node_id, epoch=broker.epoch
                    )
                    await self._metadata.change(partial(_in_office, epoch, fence), timeout=None)

        if self._must_repair_all or self._changed_topics:
            repair = partial(self._repair, None if self._must_repair_all else self._changed_topics)
            self._must_repair_all, self._changed_topics = False, {}
            await self._metadata.complete(partial(_in_office, epoch, repair))
        if self._config.auto_leader_rebalance_enable and self._now() >= self._balance_at:
            self._balance_at = self._now() + self._config.leader_imbalance_check_interval_seconds
            await self._metadata.complete(partial(_in_office, epoch, _balance_leaders))

    def _note_changes(self, delta: Delta) -> None:
        if delta.concerns_every_topic or delta.before.controller_epoch != delta.after.controller_epoch:
            self._must_repair_all = True
        for topic in delta.deleted:
            self._changed_topics.pop(topic.name, None)
        for topic in (*delta.created, *(new for _, new in delta.altered)):
            self._changed_topics[topic.name] = None

    def _repair(self, names: Iterable[str] | None, image: Image) -> list[Change]:
        topics = image.topics.values() if names is None else filter(None, map(image.topics.get, names))
        return list(membership.fitting(repairs(image, self._config, topics)))

    def _is_first(self, image: Image, sessions: dict[int, str]) -> bool:
        live = [
            b for b in image.brokers.values() if b.is_active and sessions.get(b.node_id) == b.directory_id
        ]
        return bool(live) and min(broker.epoch for broker in live) == self._lifecycle.epoch

    def _take_office(self, sessions: dict[int, str], known_epoch: int, image: Image) -> list[Change]:
        if image.controller_epoch != known_epoch or not self._is_first(image, sessions):
            raise StaleControllerEpoch("Another broker has become the controller, or should.")
        return [ControllerElected(self._config.node_id, known_epoch + 1)]


def _in_office(epoch: int, decide: Decision, image: Image) -> Sequence[Change]:
    if image.controller_epoch != epoch:
        raise StaleControllerEpoch("Another broker has become the controller.")
    return decide(image)


def _balance_leaders(image: Image) -> list[Change]:
    return list(membership.fitting(preferred_elections(image)))
