"""Storage for brokers whose data ends with them."""

import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from klamm.broker.disk.scratch import ScratchDisk
from klamm.broker.metadata.stores.embedded import Database
from klamm.broker.metadata.stores.sqlite import SqliteLog


@asynccontextmanager
async def scratch_storage() -> AsyncIterator[tuple[str, Database]]:
    """A temporary directory, and a metadata store in memory."""
    # A TemporaryDirectory would also be removed by the exit of a forked child.
    directory = tempfile.mkdtemp(prefix="klamm-")
    try:
        with closing(SqliteLog(":memory:")) as log:
            yield directory, Database(log, ScratchDisk())
    finally:
        shutil.rmtree(directory)
