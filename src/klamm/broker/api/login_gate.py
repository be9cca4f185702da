"""Stands before the routes on a SASL listener: it carries a login, and lets nothing by without one."""

import asyncio
import struct
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.listener import Sasl
from klamm.broker.security.login import MAX_LOGGED, Login
from klamm.broker.security.mechanisms import LoginRefused
from klamm.errors import KafkaError, ProtocolError
from klamm.net.connection import Connection
from klamm.protocol.codec import Chunk, Reader
from klamm.protocol.frames import API_VERSIONS_KEY, RequestHeader, exchange_for
from klamm.protocol.messages import sasl_authenticate, sasl_handshake
from klamm.protocol.messages.sasl_authenticate import SaslAuthenticateResponse
from klamm.protocol.messages.sasl_handshake import SaslHandshakeResponse

HANDSHAKE_KEY: Final = sasl_handshake.API.key
AUTHENTICATE_KEY: Final = sasl_authenticate.API.key


class LoginGate:
    def __init__(self, config: BrokerConfig, sasl: Sasl, login: Login, connection: Connection) -> None:
        # After version 0 of the handshake, a mechanism's messages come bare, without a request around them.
        self.expects_bare_message = False
        self.is_refusing = False
        self.login = login
        self._config = config
        self._sasl = sasl
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        connection.max_frame_bytes = min(sasl.max_receive_bytes, config.socket_request_max_bytes)

    def lets_by(self, key: int) -> bool:
        """False for a request that is the gate's own. Raises ProtocolError for one that may not be made."""
        login = self.login
        if key == HANDSHAKE_KEY or (key == AUTHENTICATE_KEY and (login.is_under_way or login.user is None)):
            return False
        if login.is_under_way:
            raise ProtocolError(f"It sent a request of API {key} in the middle of its login.")
        if login.user is None:
            if key != API_VERSIONS_KEY:
                raise ProtocolError(
                    f"It sent a request of API {key} without logging in. Set its security.protocol and "
                    "sasl.mechanism."
                )
        elif self._loop.time() >= login.expires_at:
            raise ProtocolError("Its login has expired (connections.max.reauth.ms), and was not renewed.")
        return True

    def take(self, header: RequestHeader, reader: Reader) -> None:
        is_handshake = header.api_key == HANDSHAKE_KEY
        exchange = exchange_for((sasl_handshake if is_handshake else sasl_authenticate).API, header.version)
        request = exchange.read_request(reader)
        offered = list(self._sasl.mechanisms)
        response: SaslHandshakeResponse | SaslAuthenticateResponse
        try:
            if is_handshake:
                self.login.begin(request.mechanism)
                self.expects_bare_message = header.version == 0
                response = SaslHandshakeResponse(0, offered)
            else:
                answer = self._step(request.auth_bytes)
                lifetime_ms = 0 if self.login.is_under_way else self.login.lifetime_ms
                response = SaslAuthenticateResponse(0, "", answer, lifetime_ms)
        except KafkaError as error:
            if is_handshake:
                response = SaslHandshakeResponse(error.code, offered)
            else:
                response = SaslAuthenticateResponse(error.code, str(error))
            self._refuse(error, exchange.write_response(response, header.correlation_id))
        else:
            self._connection.send(exchange.write_response(response, header.correlation_id))

    def take_bare(self, message: bytes) -> None:
        try:
            answer = self._step(message)
        except KafkaError as error:
            self._refuse(error, [])
        else:
            self.expects_bare_message = self.login.is_under_way
            self._connection.send([struct.pack(">i", len(answer)) + answer])

    def _step(self, message: bytes) -> bytes:
        answer = self.login.step(message, self._loop.time())
        if self.login.user is not None:
            self._connection.max_frame_bytes = self._config.socket_request_max_bytes
        return answer

    def _refuse(self, error: KafkaError, frame: list[Chunk]) -> None:
        """After a delay, which slows down a client that tries again and again."""

        def answer_and_close() -> None:
            self._connection.send(frame)
            self._connection.resume()
            self._connection.close(ProtocolError(f"{str(error).rstrip('.')}{claim}."))

        user = error.user if isinstance(error, LoginRefused) else None
        claim = "" if user is None else f" (as {user[:MAX_LOGGED]!r})"
        self.is_refusing = True
        self._loop.call_later(self._config.connection_failed_authentication_delay_ms / 1000, answer_and_close)
