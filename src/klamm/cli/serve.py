"""`klamm serve`: runs a broker in this process, or several beneath it."""

import gc
import logging
import os
from typing import Final

from click import IntRange, command, option

from klamm.cli.arguments import ANY_PATH
from klamm.cli.status import WRONG_USAGE, fail

# Catches a slip of the finger before it fills the machine with processes.
MAX_BROKERS: Final = 64


@command()
@option("--data-dir", metavar="DIR", type=ANY_PATH, help="Where the data is kept. Default: ./klamm-data")
@option("--listen", metavar="HOST:PORT", help="Port 0 picks a free one. Default: 127.0.0.1:9092")
@option("--advertise", metavar="HOST:PORT", help="Where clients are sent. Default: the listening address")
@option("--node-id", metavar="N", help="This broker's id. Default: 1")
@option("--rack", metavar="NAME", help="This broker's rack.")
@option(
    "--store",
    metavar="URL",
    help="Join the cluster at etcd://HOST:PORT[,...]/PREFIX or zookeeper://HOST:PORT[,...]/CHROOT.",
)
@option(
    "--brokers",
    metavar="N",
    type=IntRange(1, MAX_BROKERS),
    help="Run a cluster of N processes, on consecutive ports.",
)
@option("--fsync", is_flag=True, help="Acknowledge records only once they are on disk.")
@option("--metrics", metavar="HOST:PORT", help="Serve /metrics, /livez and /readyz over HTTP.")
@option("--config", metavar="FILE", type=ANY_PATH, help="A Kafka server.properties file.")
@option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="A Kafka broker setting. Repeatable.")
def serve(
    data_dir: str | None,
    listen: str | None,
    advertise: str | None,
    node_id: str | None,
    rack: str | None,
    store: str | None,
    brokers: int | None,
    fsync: bool,
    metrics: str | None,
    config: str | None,
    settings: tuple[str, ...],
) -> None:
    """Run a broker until SIGTERM or Ctrl-C.

    Flags win over --set, then KLAMM_CFG_* variables, then --config.

    \b
    Examples:
      klamm serve
      klamm serve --brokers 3 --set num.partitions=6
      klamm serve --listen 0.0.0.0:9092 --advertise kafka-1:9092 --store etcd://etcd-1:2379/shop
    """
    # Imports make much and drop little, so collections among them would only delay the start.
    gc.disable()
    from klamm.broker.config.loading import Flags, load
    from klamm.errors import InvalidConfig

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    flags = Flags(data_dir, listen, advertise, node_id, rack, fsync, store, brokers, metrics)
    try:
        broker_config = load(flags, settings, os.environ, config)
    except InvalidConfig as error:
        fail(error, WRONG_USAGE)

    if brokers is None:
        from klamm.broker.process import serve as run
    else:
        from klamm.broker.supervisor import serve as run

    gc.freeze()
    gc.enable()
    run(broker_config, lambda address: print(f"Klamm is ready on {address}", flush=True))
