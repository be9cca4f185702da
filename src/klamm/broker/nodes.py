"""The settings of each broker, where one config starts several."""

from pathlib import Path

from msgspec.structs import replace

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.log.directory import NODE_PREFIX
from klamm.net.address import Address


def node_config(config: BrokerConfig, number: int) -> BrokerConfig:
    def shifted(address: Address) -> Address:
        return address._replace(port=address.port and address.port + number)

    node_id = config.node_id + number
    return replace(
        config,
        node_id=node_id,
        data_dir=str(Path(config.data_dir, f"{NODE_PREFIX}{node_id}")),
        listeners=tuple(
            replace(
                each, address=shifted(each.address), advertised=each.advertised and shifted(each.advertised)
            )
            for each in config.listeners
        ),
        metrics=config.metrics and shifted(config.metrics),
        static=config.static | {"node.id": str(node_id)},
    )
