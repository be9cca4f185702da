"""Opens this broker's connections to the others, on the inter-broker listener."""

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.image import Registration
from klamm.broker.security.contexts import Context
from klamm.errors import NetworkError
from klamm.net.address import Address
from klamm.net.channel import Channel
from klamm.net.dial import REFUSALS, Security, dial
from klamm.net.network import Network


class Dialer:
    def __init__(self, config: BrokerConfig, network: Network) -> None:
        self._network = network
        self._listener = config.inter_broker_listener
        self._login = config.inter_broker_login
        tls = next(each.tls for each in config.listeners if each.name == self._listener)
        self._context = None if tls is None else Context(self._listener, tls, accepts=False)

    async def dial(self, peer: Registration, client_id: str) -> Channel:
        """Raises OSError or NetworkError. A refusal is one too: the other broker may yet be put right."""
        endpoint = peer.endpoint(self._listener)
        if endpoint is None:
            raise NetworkError(
                f"It has no listener named {self._listener}, this broker's inter.broker.listener.name."
            )
        security = Security(self._context.current() if self._context else None, self._login)
        try:
            return await dial(self._network, Address(endpoint.host, endpoint.port), client_id, security)
        except REFUSALS as error:
            raise NetworkError(str(error)) from None
