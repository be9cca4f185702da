"""SASL requests where none belong: on a listener without SASL, or outside a login."""

from klamm.broker.api.context import Call, Services
from klamm.errors import IllegalSaslState
from klamm.protocol.messages.sasl_authenticate import SaslAuthenticateRequest, SaslAuthenticateResponse
from klamm.protocol.messages.sasl_handshake import SaslHandshakeRequest, SaslHandshakeResponse


def handle_sasl_handshake(
    broker: Services, request: SaslHandshakeRequest, call: Call
) -> SaslHandshakeResponse:
    return SaslHandshakeResponse(IllegalSaslState.code)


def handle_sasl_authenticate(
    broker: Services, request: SaslAuthenticateRequest, call: Call
) -> SaslAuthenticateResponse:
    return SaslAuthenticateResponse(IllegalSaslState.code, "No login is under way on this connection.")
