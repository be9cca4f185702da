"""Refusals of a connection that have no code on the wire. They take the code of a failed login."""

from klamm.errors._base import KafkaError
from klamm.errors._codes import SaslAuthenticationFailed


class _Refusal(KafkaError):
    code = SaslAuthenticationFailed.code


class SslAuthenticationFailed(_Refusal):
    """The client does not accept the broker's certificate, or the broker the client's."""

    name = "SSL_AUTHENTICATION_FAILED"


class WrongSecurityProtocol(_Refusal):
    """The listener and the client disagree on whether to use TLS, or SASL."""

    name = "WRONG_SECURITY_PROTOCOL"
