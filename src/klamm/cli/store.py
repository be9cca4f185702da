"""`klamm store`: works on a metadata store while its brokers are stopped."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from click import Group, argument, option

from klamm.cli.arguments import ANY_PATH, json_option
from klamm.cli.status import WRONG_USAGE, fail
from klamm.cli.text import shell_line

if TYPE_CHECKING:
    from klamm.broker.metadata.image import Image

PLAN_FILE: Final = "reassignment.json"

app = Group("store", help="Work on a metadata store.")


@app.command()
@argument("source", metavar="FROM", type=ANY_PATH, help="The --data-dir of a stopped broker or cluster.")
@argument("target", metavar="TO", help="An etcd:// or zookeeper:// URL with an unused path.")
@option("--config", metavar="FILE", type=ANY_PATH, help="A broker's settings, for TLS and the login to TO.")
@option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="One such setting. May be repeated.")
@json_option
def copy(source: str, target: str, config: str | None, settings: tuple[str, ...], as_json: bool) -> None:
    """Move embedded metadata to etcd or ZooKeeper, so that more brokers can join.

    Records stay where they are. FROM is sealed: from then on its brokers start only with --store TO.
    If the command is interrupted, run it again.

    \b
    Examples:
      klamm store copy ./klamm-data etcd://etcd-1:2379,etcd-2:2379/orders
      klamm store copy ./klamm-data zookeeper://zk-1:2281/orders --config server.properties
    """
    import asyncio
    import json

    from klamm.broker.config.loading import Flags, load
    from klamm.broker.config.store_url import StoreUrl
    from klamm.broker.metadata.stores.copying import copy_store
    from klamm.errors import InvalidConfig, KlammError

    if "://" in source:
        fail("FROM is a data directory, not a URL. There is no copy out of etcd or ZooKeeper.", WRONG_USAGE)
    try:
        url = StoreUrl.parse(target)
        access = load(Flags(store=target), settings, os.environ, config).store_access
    except InvalidConfig as error:
        fail(str(error), WRONG_USAGE)
    directory = Path(os.path.abspath(source))
    try:
        result = _result(asyncio.run(copy_store(directory, url, access)), directory, str(url))
        if result["reassignment_file"]:
            Path(result["reassignment_file"]).write_text(json.dumps(result["reassignment"]) + "\n")
    except KlammError as error:
        fail(str(error))
    except OSError as error:
        fail(f"Cannot use {source!r}: {error.strerror}. Mend that, and run this command again.")
    print(json.dumps(result, indent=2) if as_json else _advice(result))


def _result(image: "Image", directory: Path, url: str) -> dict[str, Any]:
    from klamm.broker.log.directory import IDENTITY, NODE_PREFIX
    from klamm.broker.metadata.stores.growth import added_replicas, new_node_ids
    from klamm.net.address import Address

    is_lone = (directory / IDENTITY).exists()
    brokers = [
        {
            "node_id": node_id,
            "data_dir": str(directory if is_lone else directory / f"{NODE_PREFIX}{node_id}"),
            "address": str(Address(broker.host, broker.port)),
        }
        for node_id, broker in sorted(image.brokers.items())
    ]
    plan = added_replicas(image)
    partitions = [
        {"topic": topic, "partition": index, "replicas": plan[topic, index]} for topic, index in plan
    ]
    return {
        "cluster_id": image.cluster_id,
        "position": image.position,
        "store": url,
        "brokers": brokers,
        "new_node_ids": new_node_ids(image),
        "topics_short_of_replicas": sorted({topic for topic, _ in plan}),
        "reassignment": {"version": 1, "partitions": partitions},
        "reassignment_file": str(directory / PLAN_FILE) if plan else None,
    }


def _advice(result: dict[str, Any]) -> str:
    def serve(node_id: int, data_dir: str, address: str) -> str:
        return _command(
            f"klamm serve --node-id {node_id} --data-dir", data_dir, "--listen", address, "--store", url
        )

    url, brokers, topics = result["store"], result["brokers"], result["topics_short_of_replicas"]
    lines = [
        f"Copied cluster {result['cluster_id']} to {url}, at position {result['position']}.",
        "",
        f"Start the {'broker' if len(brokers) == 1 else 'brokers'} with your usual settings, and --store:",
        *(serve(**broker) for broker in brokers),
    ]
    if result["new_node_ids"]:
        lines += [
            "",
            "Make it three brokers, each with an empty directory and an address that the others can reach:",
            *(serve(node_id, "DIR", "HOST:PORT") for node_id in result["new_node_ids"]),
        ]
    if topics:
        arguments = (brokers[0]["address"], "--reassignment-json-file", result["reassignment_file"])
        lines += [
            "",
            f"These topics have fewer than three replicas: {', '.join(topics)}",
            "Once all brokers run, give them three:",
            _command("klamm reassign execute -b", *arguments),
        ]
    return "\n".join(lines)


def _command(start: str, *arguments: str) -> str:
    return f"  {start} {shell_line(arguments)}"
