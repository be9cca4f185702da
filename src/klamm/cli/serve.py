"""`klamm serve`: runs a broker in this process, or several beneath it."""

import logging
import os
from typing import Annotated, Final

from typer import Option

from klamm.cli.arguments import new_app
from klamm.cli.status import WRONG_USAGE, fail

# Catches a slip of the finger before it fills the machine with processes.
MAX_BROKERS: Final = 64

app = new_app()


@app.command()
def serve(
    data_dir: Annotated[
        str | None, Option(metavar="DIR", help="Where the data is kept. Default: ./klamm-data")
    ] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Port 0 picks a free one. Default: 127.0.0.1:9092")
    ] = None,
    advertise: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where clients are sent. Default: the listening address")
    ] = None,
    node_id: Annotated[str | None, Option(metavar="N", help="This broker's id. Default: 1")] = None,
    rack: Annotated[str | None, Option(metavar="NAME", help="This broker's rack.")] = None,
    store: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Join the cluster at etcd://HOST:PORT[,...]/PREFIX or zookeeper://HOST:PORT[,...]/CHROOT.",
        ),
    ] = None,
    brokers: Annotated[
        int | None,
        Option(
            metavar="N", min=1, max=MAX_BROKERS, help="Run a cluster of N processes, on consecutive ports."
        ),
    ] = None,
    fsync: Annotated[bool, Option("--fsync", help="Acknowledge records only once they are on disk.")] = False,
    metrics: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve /metrics, /livez and /readyz over HTTP.")
    ] = None,
    config: Annotated[str | None, Option(metavar="FILE", help="A Kafka server.properties file.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A Kafka broker setting. Repeatable.")
    ] = None,
) -> None:
    """Run a broker until SIGTERM or Ctrl-C.

    Flags win over --set, then KLAMM_CFG_* variables, then --config.

    \b
    Examples:
      klamm serve
      klamm serve --brokers 3 --set num.partitions=6
      klamm serve --listen 0.0.0.0:9092 --advertise kafka-1:9092 --store etcd://etcd-1:2379/shop
    """
    from klamm.broker.config.loading import Flags, load
    from klamm.errors import InvalidConfig

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    flags = Flags(data_dir, listen, advertise, node_id, rack, fsync, store, brokers, metrics)
    try:
        broker_config = load(flags, settings or [], os.environ, config)
    except InvalidConfig as error:
        fail(error, WRONG_USAGE)

    if brokers is None:
        from klamm.broker.process import serve as run
    else:
        from klamm.broker.supervisor import serve as run

    run(broker_config, lambda address: print(f"Klamm is ready on {address}", flush=True))
