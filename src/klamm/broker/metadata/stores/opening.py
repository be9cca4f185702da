"""Opens the store that a broker's settings name."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.disk import Disk
from klamm.broker.metadata.stores.contract import MetadataStore
from klamm.broker.metadata.stores.embedded import Database, EmbeddedStore
from klamm.broker.metadata.stores.sqlite import FILE_NAME, SqliteLog


@asynccontextmanager
async def open_store(config: BrokerConfig, disk: Disk) -> AsyncIterator[MetadataStore]:
    database = Database(SqliteLog(f"{config.data_dir}/{FILE_NAME}"), disk)
    try:
        yield EmbeddedStore(database)
    finally:
        await database.close()
