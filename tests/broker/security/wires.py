"""Bare connections that shake hands and log in, step by step."""

import ssl

from klamm.net.sasl import Credentials, converse
from klamm.protocol.messages import describe_acls, metadata, sasl_authenticate, sasl_handshake
from tests.support.process import LOOPBACK
from tests.support.wire import Wire

ANY = 1


def connect(secured, listener, identity=None, version=ssl.TLSVersion.TLSv1_3):
    wire = Wire((LOOPBACK, secured.ports[listener]))
    if listener.endswith("SSL"):
        context = ssl.create_default_context(cafile=secured.certificates.ca)
        context.maximum_version = version
        if identity:
            context.load_cert_chain(identity.keystore)
        wire.socket = context.wrap_socket(wire.socket, server_hostname=LOOPBACK)
    return wire


def shake(wire, mechanism, version=1):
    return wire.call(sasl_handshake.API, version, sasl_handshake.SaslHandshakeRequest(mechanism))


def authenticate(wire, message):
    return wire.call(sasl_authenticate.API, 2, sasl_authenticate.SaslAuthenticateRequest(message))


def log_in(wire, mechanism, user, password):
    """Returns the last answer."""
    assert shake(wire, mechanism).error_code == 0
    conversation = converse(Credentials(mechanism, user, password))
    answer = authenticate(wire, next(conversation))
    while not answer.error_code:
        try:
            answer = authenticate(wire, conversation.send(answer.auth_bytes))
        except StopIteration:
            break
    return answer


def brokers(wire):
    return wire.call(metadata.API, 12, metadata.MetadataRequest([], False)).brokers


def is_super_user(wire):
    request = describe_acls.DescribeAclsRequest(ANY, None, ANY, None, None, ANY, ANY)
    return wire.call(describe_acls.API, 3, request).error_code == 0
