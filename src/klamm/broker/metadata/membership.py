"""Decisions on brokers coming and going.

A broker registers fenced. Only when every partition has forgotten its earlier run does it unfence itself, so
it never carries on under an old leader epoch, and is never trusted for writes that it has lost. In a large
cluster that takes several entries, which is why these decisions are run until they have nothing to add.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, Protocol

from msgspec import msgpack
from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.changes import BrokerChanged, BrokerConfigSet, BrokerRemoved, Change, apply
from klamm.broker.metadata.elections import repairs
from klamm.broker.metadata.image import Image, Registration
from klamm.broker.metadata.stores.contract import MAX_ENTRY_BYTES
from klamm.errors import BrokerIdNotRegistered, InvalidRequest, StaleBrokerEpoch

# At some 50 to 100 bytes each, these fit in one entry of the store. With many replicas, fewer do.
MAX_CHANGES: Final = 4000


class Transition(Protocol):
    def __call__(self, image: Image, config: BrokerConfig, node_id: int, epoch: int) -> list[Change]: ...


def register(image: Image, config: BrokerConfig, broker: Registration) -> list[Change]:
    previous = image.brokers.get(broker.node_id)
    lost_data = broker.lost_data or previous is None or previous.lost_data
    lost_data = lost_data or (previous is not None and previous.directory_id != broker.directory_id)
    broker = replace(broker, epoch=image.position + 1, fenced=True, lost_data=lost_data)
    return with_repairs(image, config, [BrokerChanged(broker)])


def unfence(image: Image, config: BrokerConfig, node_id: int, epoch: int) -> list[Change]:
    broker = registration(image, node_id, epoch)
    if not broker.fenced or broker.stopping:
        return with_repairs(image, config, [])
    active = BrokerChanged(replace(broker, fenced=False, lost_data=False))
    return with_repairs(image, config, []) or with_repairs(image, config, [active])


def fence(image: Image, config: BrokerConfig, node_id: int, epoch: int) -> list[Change]:
    broker = registration(image, node_id, epoch)
    return with_repairs(image, config, [] if broker.fenced else [BrokerChanged(replace(broker, fenced=True))])


def begin_stopping(image: Image, config: BrokerConfig, node_id: int, epoch: int) -> list[Change]:
    broker = registration(image, node_id, epoch)
    return with_repairs(
        image, config, [] if broker.stopping else [BrokerChanged(replace(broker, stopping=True))]
    )


def unregister(image: Image, node_id: int) -> list[Change]:
    broker = image.brokers.get(node_id)
    if broker is None:
        raise BrokerIdNotRegistered(f"No broker {node_id} is registered.")
    if not broker.fenced:
        raise InvalidRequest(f"Broker {node_id} is running. Move its replicas away and stop it first.")
    for topic in image.topics.values():
        if any(node_id in state.replicas for state in topic.partitions):
            raise InvalidRequest(
                f"Broker {node_id} still holds replicas of {topic.name!r}. "
                f"Run `klamm cluster drain {node_id}` first."
            )
    # Or a new broker with this id would be born cordoned.
    forgotten = [BrokerConfigSet(str(node_id), {})] if image.broker_configs.get(str(node_id)) else []
    return [BrokerRemoved(node_id), *forgotten]


def with_repairs(image: Image, config: BrokerConfig, changes: list[Change]) -> list[Change]:
    """The changes, and as many of the elections and ISR changes that they call for as fit."""
    after = apply(image, changes)
    return [*changes, *fitting(repairs(after, config, after.topics.values()))]


def fitting(changes: Iterable[Change]) -> Iterator[Change]:
    """The first of these, as many as leave room in one entry for a broker's own change."""
    room = MAX_ENTRY_BYTES * 3 // 4
    for change in islice(changes, MAX_CHANGES):
        room -= len(msgpack.encode(change))
        if room < 0:
            return
        yield change


def registration(image: Image, node_id: int, epoch: int) -> Registration:
    broker = image.brokers.get(node_id)
    if broker is None or broker.epoch != epoch:
        raise StaleBrokerEpoch(f"Node {node_id} has been unregistered, or another broker has taken its id.")
    return broker
