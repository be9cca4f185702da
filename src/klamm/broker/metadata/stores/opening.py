"""Opens the store that a broker's settings name."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.store_access import OPEN_ACCESS, StoreAccess
from klamm.broker.config.store_url import StoreUrl
from klamm.broker.disk import Disk
from klamm.broker.metadata.stores.contract import MetadataStore
from klamm.broker.metadata.stores.embedded import Database, EmbeddedStore
from klamm.broker.metadata.stores.sqlite import FILE_NAME, SqliteLog
from klamm.errors import KlammError

if TYPE_CHECKING:
    from klamm.broker.metadata.stores.etcd import EtcdStore
    from klamm.broker.metadata.stores.zookeeper import ZooKeeperStore


@asynccontextmanager
async def open_store(config: BrokerConfig, disk: Disk) -> AsyncIterator[MetadataStore]:
    if config.store is not None:
        async with open_external_store(config.store, config.store_access) as store:
            yield store
        return
    database = Database(SqliteLog(f"{config.data_dir}/{FILE_NAME}"), disk)
    try:
        yield EmbeddedStore(database)
    finally:
        await database.close()


@asynccontextmanager
async def open_external_store(
    url: StoreUrl, access: StoreAccess = OPEN_ACCESS
) -> AsyncIterator["EtcdStore | ZooKeeperStore"]:
    """The first call connects. A broker thus waits for its store as in any outage, and can be stopped."""
    store: EtcdStore | ZooKeeperStore
    try:
        if url.scheme == "etcd":
            # Otherwise gRPC writes each failed handshake to standard error, many times a second.
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")
            from klamm.broker.metadata.stores import etcd

            store = etcd.EtcdStore(url, access)
        else:
            from klamm.broker.metadata.stores import zookeeper

            store = zookeeper.ZooKeeperStore(url, access)
    except ModuleNotFoundError as error:
        raise KlammError(
            f"The {url.scheme} store needs the module {error.name!r}. Run: pip install 'klamm[{url.scheme}]'"
        ) from None
    try:
        yield store
    finally:
        await store.close()
