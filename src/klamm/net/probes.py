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


async def check_protocol(network: Network, address: Address, client_id: str, ours: Security) -> None:
    """Raises WrongSecurityProtocol, or another of dial's refusals. The caller sets the time limit."""
    uses_tls, uses_sasl = ours.tls is not None, ours.credentials is not None

    def refusal(finding: str, remedy: str) -> WrongSecurityProtocol:
        return WrongSecurityProtocol(
            f"The listener at {address} {finding}, but the security protocol is {ours.protocol}. {remedy}."
        )

    with suppress(OSError, NetworkError):
        if not uses_tls and await _speaks_tls(network, address):
            raise refusal("uses TLS", f"Set it to {'SASL_SSL' if uses_sasl else 'SSL or SASL_SSL'}")
    with suppress(OSError, NetworkError):
        if uses_tls:
            with closing(await dial(network, address, client_id, Security())) as channel:
                await channel.send(api_versions.API, 0, api_versions.ApiVersionsRequest())
            plain = protocol_name(tls=False, sasl=uses_sasl)
            raise refusal("does not use TLS", f"Use the port of a listener that does, or {plain}")
    with suppress(OSError, NetworkError):
        if not uses_sasl and (mechanisms := await _mechanisms(network, address, client_id, ours)):
            raise refusal(
                "demands a login",
                f"Set it to {protocol_name(tls=uses_tls, sasl=True)}, with a user name, a password and one "
                f"of the mechanisms {', '.join(mechanisms)}",
            )


async def _mechanisms(network: Network, address: Address, client_id: str, ours: Security) -> list[str]:
    with closing(await dial(network, address, client_id, ours)) as channel:
        offer = await channel.send(sasl_handshake.API, 1, sasl_handshake.SaslHandshakeRequest(""))
    return offer.mechanisms if offer.error_code == UnsupportedSaslMechanism.code else []


async def _speaks_tls(network: Network, address: Address) -> bool:
    with closing(await network.connect(address)) as stream:
        is_readable = asyncio.Event()
        stream.send([_EMPTY_HELLO], False)
        stream.watch_readable(is_readable.set)
        await is_readable.wait()
        return stream.receive(len(_ALERT)) == _ALERT
