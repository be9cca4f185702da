"""What a handler is given: the broker's parts, and who is asking."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import TYPE_CHECKING, Final

from msgspec import Struct

if TYPE_CHECKING:
    from klamm.broker.clock import Clock
    from klamm.broker.config.broker import BrokerConfig
    from klamm.broker.groups.coordinator import GroupCoordinator
    from klamm.broker.metadata.log import MetadataLog
    from klamm.broker.metadata.producer_ids import ProducerIds
    from klamm.broker.replication.replicas import Replicas
    from klamm.broker.security.authorizer import Authorizer
    from klamm.broker.transactions.coordinator import TransactionCoordinator
    from klamm.broker.transactions.enrolments import Enrolments

ANONYMOUS: Final = "User:ANONYMOUS"


class Services(Struct, frozen=True):
    config: BrokerConfig
    clock: Clock
    random: Random
    metadata: MetadataLog
    producer_ids: ProducerIds
    replicas: Replicas
    groups: GroupCoordinator
    transactions: TransactionCoordinator
    enrolments: Enrolments
    authorizer: Authorizer


class Call(Struct, frozen=True, gc=False):
    version: int
    client_id: str
    client_host: str
    # The name of the listener that the client came in by.
    listener: str = "PLAINTEXT"
    principal: str = ANONYMOUS
    # Set by a rule, for a handler that comes upon topics by itself: in a listing, a session or a pattern.
    may_use: Callable[[str], bool] | None = None
