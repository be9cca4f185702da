"""Moves an embedded store's log to etcd or ZooKeeper, as one snapshot at the log's last position.

The order of the steps makes it safe to stop anywhere: claim the target, fill it, seal the source, and only
then release the target. Brokers refuse a claimed target and a sealed source, so at most one is ever usable.
"""

import asyncio
from contextlib import closing
from pathlib import Path
from random import Random

from msgspec import json, msgpack
from msgspec.structs import replace

from klamm.broker.config.store_access import OPEN_ACCESS, StoreAccess
from klamm.broker.config.store_url import StoreUrl
from klamm.broker.disk import LocalDisk
from klamm.broker.metadata.image import Image
from klamm.broker.metadata.log import MetadataLog
from klamm.broker.metadata.stores.contract import Snapshot, StoreUnavailable
from klamm.broker.metadata.stores.embedded import Database, EmbeddedStore
from klamm.broker.metadata.stores.keyed_log import FORMAT_VERSION, HEAD, LOG, SNAPSHOT, Head, KeyedLog, Put
from klamm.broker.metadata.stores.opening import open_external_store
from klamm.broker.metadata.stores.sqlite import FILE_NAME, SqliteLog
from klamm.errors import KlammError


async def copy_store(directory: Path, url: StoreUrl, access: StoreAccess = OPEN_ACCESS) -> Image:
    """Copy, or finish an earlier copy, and return what was copied. Raises KlammError."""
    path = directory / FILE_NAME
    if not path.is_file():
        raise KlammError(
            f"{str(directory)!r} holds no {FILE_NAME}. Name the --data-dir of a broker that ran without "
            "--store, or of `klamm serve --brokers N`."
        )
    # While we have the file open, no broker can.
    with closing(SqliteLog(str(path), even_if_sealed=True)) as source:
        image = await _replay(source)
        if not image.cluster_id:
            raise KlammError(f"{str(path)!r} holds no cluster yet. Just start the broker with --store {url}")
        try:
            async with open_external_store(url, access) as target:
                await move(image, source, target)
        except StoreUnavailable as error:
            raise KlammError(f"{error} Run this command again when the store can be reached.") from None
    return image


async def move(image: Image, source: SqliteLog, target: KeyedLog) -> None:
    url = str(target.keys.url)
    sealed_for = source.sealed_for()
    if sealed_for not in (None, url):
        raise KlammError(f"This store was already copied to {sealed_for}. Use that URL, exactly as written.")
    if sealed_for is None:
        await _claim(image, target)
        snapshot = Snapshot(image.position, msgpack.encode(image))
        await target.snapshot(*snapshot)
        if await target.read_snapshot() != snapshot:
            raise _not_empty(target)
        source.seal(url)
    await _release(image, target)


async def _replay(source: SqliteLog) -> Image:
    with closing(LocalDisk()) as disk:
        log = MetadataLog(EmbeddedStore(Database(source, disk)), Random())
        tasks = [asyncio.create_task(log.run()), asyncio.create_task(log.reach(source.head()))]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await asyncio.gather(*done)
        return log.image


async def _claim(image: Image, target: KeyedLog) -> None:
    value = await target.keys.get(HEAD, by_quorum=True)
    head = target.decode_head(value)
    if value is None:
        is_free = not (await target.keys.list_keys(LOG) or await target.keys.get(SNAPSHOT))
    else:
        # Our own unfinished copy. The broker may have run on the source since.
        is_free = head.is_partial and head.copied_from == image.cluster_id and head.position <= image.position
    claim = Head(FORMAT_VERSION, image.position, copied_from=image.cluster_id, is_partial=True)
    if not (is_free and await target.keys.commit(Put(HEAD, json.encode(claim), value))):
        raise _not_empty(target)


async def _release(image: Image, target: KeyedLog) -> None:
    while True:
        value = await target.keys.get(HEAD, by_quorum=True)
        head = target.decode_head(value)
        if head.copied_from != image.cluster_id or head.position < image.position:
            raise KlammError(
                f"This store was copied to {target.keys.url}, which no longer holds the copy. "
                "Restore that store from a backup."
            )
        if not head.is_partial:
            return
        await target.keys.commit(Put(HEAD, json.encode(replace(head, is_partial=False)), value))


def _not_empty(target: KeyedLog) -> KlammError:
    return KlammError(f"{target.keys.url} already holds a cluster's metadata. Choose another path in it.")
