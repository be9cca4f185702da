"""Runs the steps of consumer groups on a ledger, and changes a group's protocol when its members do."""

import logging
from collections.abc import Callable, Sequence
from typing import Final, TypeVar

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import ClassicGroup
from klamm.broker.groups.consumer import classic_members, migration
from klamm.broker.groups.consumer.group import ConsumerGroup, Heartbeat, Reply
from klamm.broker.groups.consumer.holding import JOINING
from klamm.broker.groups.consumer.target import Moment
from klamm.broker.groups.effects import Join, Joined, Sync, Synced
from klamm.broker.groups.ledger import Ledger
from klamm.errors import GroupIdNotFound, InconsistentGroupProtocol, KafkaError, RebalanceInProgress

logger = logging.getLogger(__name__)

# How long members whose time is up stay, if their removal cannot be written.
RETRY_SECONDS: Final = 1.0

T = TypeVar("T")


class ConsumerGroups:
    """A step is written whole, as one batch. One that raises has changed nothing that lasts."""

    def __init__(self, ledger: Ledger, config: BrokerConfig) -> None:
        self._ledger = ledger
        self._config = config

    def heartbeat(self, group_id: str, beat: Heartbeat, now: float) -> Reply:
        group = self._ledger.groups.get(group_id)
        if not isinstance(group, ConsumerGroup):
            if beat.epoch != JOINING:
                raise GroupIdNotFound(f"There is no consumer group {group_id!r}.")
            group = migration.upgrade(group_id, group, self._config, self._ledger.moment(now))
        return self._run(group, now, lambda at: group.heartbeat(beat, at))

    def tick(self, group: ConsumerGroup, now: float) -> None:
        try:
            self._run(group, now, group.tick)
        except KafkaError as error:
            logger.warning("Group %r cannot remove its late members yet: %s", group.state.id, error.message)
            group.deadline = now + RETRY_SECONDS

    def downgrade(self, group: ConsumerGroup, now: float) -> ClassicGroup:
        record = migration.downgrade(group, self._ledger.moment(now))
        return self._ledger.replace_by_classic(group, record, now)

    # The requests of classic members

    def join(self, group: ConsumerGroup, join: Join, now: float, *, fresh_id: str) -> Joined:
        if self._config.group_consumer_migration_policy == "disabled":
            raise InconsistentGroupProtocol("group.consumer.migration.policy keeps classic members out.")
        return self._run(group, now, lambda at: classic_members.join(group, join, at, fresh_id=fresh_id))

    def sync(self, group: ConsumerGroup, sync: Sync, now: float) -> Synced:
        return classic_members.sync(group, sync, self._ledger.moment(now))

    def classic_heartbeat(
        self, group: ConsumerGroup, member_id: str, instance_id: str | None, generation: int, now: float
    ) -> None:
        if self._run(
            group, now, lambda at: classic_members.heartbeat(group, member_id, instance_id, generation, at)
        ):
            raise RebalanceInProgress

    def leave(
        self, group: ConsumerGroup, leavers: Sequence[tuple[str, str | None]], now: float
    ) -> list[KafkaError | None]:
        return self._run(group, now, lambda at: classic_members.leave(group, leavers, at))

    def _run(self, group: ConsumerGroup, now: float, step: Callable[[Moment], T]) -> T:
        is_written = has_records = False
        try:
            result = step(self._ledger.moment(now))
            has_records = self._ledger.store_consumer_group(group)
            is_written = True
        finally:
            if not is_written and group.state.unwritten():
                group.planner.forget()
            group.state.settle(is_written=is_written)
        if has_records and migration.may_downgrade(group, self._config):
            try:
                self.downgrade(group, now)
            except KafkaError as error:
                # Its members are served as before, and its next change tries again.
                logger.warning(
                    "Group %r cannot become a classic group yet: %s", group.state.id, error.message
                )
        return result
