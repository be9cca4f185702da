"""Closes the nodes that a cluster made in ZooKeeper before `zookeeper.set.acl` was on."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

from kazoo.protocol.serialization import GetACL, GetChildren, SetACL
from kazoo.security import CREATOR_ALL_ACL

ANY_VERSION: Final = -1


async def close_open_nodes(ask: Callable[..., Awaitable[list[Any]]], directories: Sequence[str]) -> None:
    """`directories` begins with the cluster's own path. If it is cut short, the next call does the rest."""
    root = directories[0]
    listings = await ask(*(GetChildren(directory, None) for directory in directories))
    paths = [root]
    for directory, names in zip(directories, listings, strict=True):
        # Any other name under our path is another cluster's.
        paths += [f"{directory}/{name}" for name in names or () if directory != root or name.startswith("@")]
    answers = await ask(*map(GetACL, paths))
    await ask(
        *(
            SetACL(path, CREATOR_ALL_ACL, ANY_VERSION)
            for path, answer in zip(paths, answers, strict=True)
            if answer is not None and any(acl.id.scheme == "world" for acl in answer[0])
        )
    )
