"""Opens a channel to a broker: connects, shakes hands over TLS, and logs in by SASL."""

import ssl
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Final

from klamm.errors import (
    IllegalSaslState,
    NetworkError,
    SaslAuthenticationFailed,
    SslAuthenticationFailed,
    UnsupportedSaslMechanism,
    WrongSecurityProtocol,
)
from klamm.net import tls
from klamm.net.address import Address
from klamm.net.channel import Ask, Channel
from klamm.net.network import Network
from klamm.net.sasl import Credentials as Credentials
from klamm.net.sasl import converse
from klamm.protocol.messages import api_versions, sasl_authenticate, sasl_handshake

# What `dial` raises when trying again will not help.
REFUSALS: Final = (
    SaslAuthenticationFailed,
    SslAuthenticationFailed,
    UnsupportedSaslMechanism,
    WrongSecurityProtocol,
)


@dataclass(frozen=True)
class Security:
    tls: ssl.SSLContext | None = None
    credentials: Credentials | None = None

    @property
    def protocol(self) -> str:
        return protocol_name(tls=self.tls is not None, sasl=self.credentials is not None)


def protocol_name(*, tls: bool, sasl: bool) -> str:
    return ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT")


async def dial(network: Network, address: Address, client_id: str, security: Security) -> Channel:
    """Raises OSError, NetworkError or one of REFUSALS. The caller sets the time limit."""
    stream = await network.connect(address)
    if security.tls is not None:
        try:
            stream = await tls.connect(stream, security.tls, address.host)
        except ssl.SSLError as error:
            check_tls(error, address)
            raise
    channel = Channel(stream, client_id)
    if security.tls is None and security.credentials is None:
        return channel
    with ExitStack() as on_failure:
        on_failure.callback(channel.close)
        try:
            # Under TLS 1.3 a server's verdict on the client's certificate comes in place of the first answer.
            versions = await channel.send(api_versions.API, 0, api_versions.ApiVersionsRequest())
        except NetworkError:
            check_tls(channel.error, address)
            raise
        if security.credentials is not None:
            newest = {api.api_key: api.max_version for api in versions.api_keys}.get(
                sasl_authenticate.API.key
            )
            if newest is None:
                raise _takes_no_login(address, security)
            version = min(newest, sasl_authenticate.API.versions[-1])
            await channel.log_in(partial(_log_in, address, security, version))
        on_failure.pop_all()
    return channel


async def _log_in(address: Address, security: Security, version: int, ask: Ask) -> float | None:
    credentials = security.credentials
    assert credentials is not None
    offer = await ask(sasl_handshake.API, 1, sasl_handshake.SaslHandshakeRequest(credentials.mechanism))
    if offer.error_code == IllegalSaslState.code:
        raise _takes_no_login(address, security)
    if offer.error_code:
        raise UnsupportedSaslMechanism(
            f"The broker at {address} has not enabled the SASL mechanism {credentials.mechanism}. "
            f"It offers {', '.join(offer.mechanisms) or 'none'}."
        )
    conversation = converse(credentials)
    message = next(conversation)
    try:
        with suppress(StopIteration):
            while True:
                answer = await ask(
                    sasl_authenticate.API, version, sasl_authenticate.SaslAuthenticateRequest(message)
                )
                if answer.error_code:
                    reason = (answer.error_message or f"Error code {answer.error_code}").rstrip(".")
                    raise SaslAuthenticationFailed(
                        f"Check the user name and password. The broker says: {reason}."
                    )
                message = conversation.send(answer.auth_bytes)
    except SaslAuthenticationFailed as error:
        raise SaslAuthenticationFailed(
            f"Cannot log in to {address} as {credentials.username!r} by {credentials.mechanism}. {error}"
        ) from None
    return answer.session_lifetime_ms / 1000 if answer.session_lifetime_ms > 0 else None


def _takes_no_login(address: Address, security: Security) -> WrongSecurityProtocol:
    return WrongSecurityProtocol(
        f"The listener at {address} does not use SASL, but the security protocol is {security.protocol}. "
        f"Set it to {security.protocol.removeprefix('SASL_')}, or use another listener's port."
    )


# By OpenSSL's X509_V_ERR numbers.
_UNKNOWN_ISSUER: Final = (2, 18, 19, 20, 21)
_OUT_OF_DATE: Final = (9, 10)
_WRONG_NAME: Final = (62, 64)


def check_tls(error: Exception | None, address: Address) -> None:
    """Raise SslAuthenticationFailed if one end has refused the other. A broken connection is no refusal."""
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = ""
        if error.verify_code in _UNKNOWN_ISSUER:
            remedy = " No trusted CA signed it. Give the CA as ssl_cafile (ssl.truststore.location)."
        elif error.verify_code in _OUT_OF_DATE:
            remedy = " Renew it, or check this machine's clock."
        elif error.verify_code in _WRONG_NAME:
            remedy = " Connect by a name that the certificate has, and advertise such a name."
        reason = error.verify_message.rstrip(".")
        raise SslAuthenticationFailed(
            f"The certificate of the broker at {address} is not accepted: {reason}.{remedy}"
        ) from None
    _, is_alert, alert = str(getattr(error, "reason", "")).partition("_ALERT_")
    if isinstance(error, ssl.SSLError) and is_alert and alert != "INTERNAL_ERROR":
        if alert == "PROTOCOL_VERSION":
            remedy = "The two have no version of TLS in common."
        elif alert == "HANDSHAKE_FAILURE":
            remedy = "It may demand a client certificate, or share no cipher with this client."
        else:
            remedy = (
                "It demands a client certificate that is in date and signed by a CA that it trusts: "
                "check ssl_certfile (ssl.keystore.location)."
            )
        raise SslAuthenticationFailed(
            f"The broker at {address} refused the TLS connection: {alert.lower().replace('_', ' ')}. {remedy}"
        ) from None
