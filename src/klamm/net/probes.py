"""Finds out why a listener hangs up without a word.

A broker that is stopping does that, and so does one that expects another security protocol. Only the second
answers when it is addressed in its own way. No probe carries credentials, and none leads to a fallback.
"""

import asyncio
from contextlib import closing, suppress
from typing import Final

from klamm.errors import NetworkError, UnsupportedSaslMechanism, WrongSecurityProtocol
from klamm.net.address import Address
from klamm.net.dial import Security, dial, protocol_name
from klamm.net.network import Network
from klamm.protocol.messages import api_versions, sasl_handshake

# A ClientHello with nothing in it, to which a TLS server answers with an alert.
_EMPTY_HELLO: Final = bytes.fromhex("16 0301 0004 01 000000")
_ALERT: Final = bytes.fromhex("15 03")


async def check_tls_is_as_expected(
    network: Network, address: Address, client_id: str, ours: Security
) -> None:
    """Raises WrongSecurityProtocol. The caller sets the time limit."""
    uses_sasl = ours.credentials is not None
    with suppress(OSError, NetworkError):
        if ours.tls is None:
            if await _speaks_tls(network, address):
                raise WrongSecurityProtocol(
                    f"The listener at {address} uses TLS, but the security protocol is {ours.protocol}. "
                    f"Set it to {'SASL_SSL' if uses_sasl else 'SSL or SASL_SSL'}."
                )
            return
        with closing(await dial(network, address, client_id, Security())) as channel:
            await channel.send(api_versions.API, 0, api_versions.ApiVersionsRequest())
        raise WrongSecurityProtocol(
            f"The listener at {address} does not use TLS, but the security protocol is {ours.protocol}. "
            f"Use the port of a listener that does, or {protocol_name(tls=False, sasl=uses_sasl)}."
        )


async def check_no_login_is_needed(
    network: Network, address: Address, client_id: str, ours: Security
) -> None:
    """For a client without credentials. Raises as `check_tls_is_as_expected` does."""
    with suppress(OSError, NetworkError), closing(await dial(network, address, client_id, ours)) as channel:
        offer = await channel.send(sasl_handshake.API, 1, sasl_handshake.SaslHandshakeRequest(""))
        if offer.error_code == UnsupportedSaslMechanism.code and offer.mechanisms:
            raise WrongSecurityProtocol(
                f"The listener at {address} demands a login, but the security protocol is {ours.protocol}. "
                f"Set it to {protocol_name(tls=ours.tls is not None, sasl=True)}, with a user name, a "
                f"password and one of the mechanisms {', '.join(offer.mechanisms)}."
            )


async def _speaks_tls(network: Network, address: Address) -> bool:
    with closing(await network.connect(address)) as stream:
        is_readable = asyncio.Event()
        stream.send([_EMPTY_HELLO], False)
        stream.watch_readable(is_readable.set)
        await is_readable.wait()
        return stream.receive(len(_ALERT)) == _ALERT
