"""All the connections that a broker has accepted: it admits them, shakes hands, and closes the idle."""

import asyncio
import logging
import resource
import secrets
import ssl
from typing import Final

from klamm.broker.api.context import ANONYMOUS, Services
from klamm.broker.api.dispatch import Dispatcher, Shared
from klamm.broker.api.routes import Routes
from klamm.broker.api.throttling import SlowLane
from klamm.broker.config.listener import ListenerConfig, Tls
from klamm.broker.config.values import INT64_MAX
from klamm.broker.security.admission import Admission
from klamm.broker.security.contexts import Context
from klamm.broker.security.notices import Notices
from klamm.broker.security.quotas import Quotas
from klamm.broker.tasks import Tasks
from klamm.errors import ProtocolError
from klamm.net import tls
from klamm.net.budget import Budget
from klamm.net.network import Stream
from klamm.net.principals import distinguished_name, map_name, parse_rules

logger = logging.getLogger(__name__)

# A connection is closed when this many checks, spread over connections.max.idle.ms, have found it idle.
IDLE_CHECKS: Final = 4


class Clients:
    """Raises InvalidConfig if a listener's certificates cannot be loaded."""

    def __init__(self, services: Services, routes: Routes) -> None:
        self._config = config = services.config
        self._contexts = {
            listener.name: Context(listener.name, listener.tls, accepts=True)
            for listener in config.listeners
            if listener.tls is not None
        }
        self._loop = asyncio.get_running_loop()
        # With the number of checks in a row that found each idle.
        self._connected: dict[Dispatcher, int] = {}
        self._login_timers: dict[Dispatcher, asyncio.TimerHandle] = {}
        # A request that fails takes its own connection down, and its dispatcher reports it.
        self._requests = Tasks(on_failure=lambda error: None)
        self._handshakes = Tasks(lambda error: logger.error("A handshake failed by a bug.", exc_info=error))
        self._notices = Notices(logger)
        max_descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._admission = Admission(config, max_descriptors)
        # A request of the largest size must fit, and its answer beside it.
        max_bytes = max(config.queued_max_request_bytes, 2 * config.socket_request_max_bytes)
        budget = Budget(INT64_MAX if config.queued_max_request_bytes <= 0 else max_bytes)
        quotas = Quotas(config)
        services.metadata.subscribe(lambda delta: quotas.follow(delta.before, delta.after))
        self._shared = Shared(
            services, routes, budget, quotas, SlowLane(), secrets.token_bytes(32), self._requests.start
        )

    def accept(self, listener: ListenerConfig, stream: Stream) -> None:
        if refusal := self._admission.admit(listener, stream.peer_host):
            self._notices.log(logging.WARNING, "Refused a connection from %s: %s.", stream.peer_host, refusal)
            stream.close()
            return
        deadline = self._loop.time() + self._config.connections_max_authentication_ms / 1000
        if listener.tls is None:
            self._serve(listener, stream, ANONYMOUS, deadline)
            return

        def finish(handshake: "asyncio.Task[None]") -> None:
            # Also for one that was cancelled before it began.
            if handshake.cancelled() or handshake.exception():
                stream.close()
                self._admission.release(listener, stream.peer_host)

        self._handshakes.start(self._secure(listener, listener.tls, stream, deadline)).add_done_callback(
            finish
        )

    async def close_idle(self) -> None:
        max_idle_ms = self._config.connections_max_idle_ms
        while 0 <= max_idle_ms < 2**40:
            await asyncio.sleep(max(1, max_idle_ms) / 1000 / IDLE_CHECKS)
            for client, checks in list(self._connected.items()):
                is_active = client.connection.was_active or client.is_waiting
                client.connection.was_active = False
                self._connected[client] = 0 if is_active else checks + 1
                if self._connected[client] >= IDLE_CHECKS:
                    client.connection.close()

    async def close(self) -> None:
        await self._handshakes.cancel()
        for client in list(self._connected):
            client.connection.close()
        await self._requests.cancel()

    async def _secure(self, listener: ListenerConfig, settings: Tls, stream: Stream, deadline: float) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                secured = await tls.accept(stream, self._contexts[listener.name].current())
            principal = ANONYMOUS if listener.sasl else _principal(settings, secured.peer_certificate())
        except (OSError, ValueError) as error:
            # A load balancer's health check connects and hangs up, all day long.
            if not isinstance(error, ConnectionError):
                self._log_closing(listener, stream.peer_host, _explain(error))
            stream.close()
            self._admission.release(listener, stream.peer_host)
        else:
            self._serve(listener, secured, principal, deadline)

    def _serve(self, listener: ListenerConfig, stream: Stream, principal: str, deadline: float) -> None:
        client = Dispatcher(self._shared, listener, stream, principal, self._forget)
        self._connected[client] = 0
        if client.lacks_login:
            self._login_timers[client] = self._loop.call_at(deadline, self._check_login, client)

    def _check_login(self, client: Dispatcher) -> None:
        del self._login_timers[client]
        if client.lacks_login:
            client.connection.close(ProtocolError(_explain(TimeoutError())))

    def _forget(self, client: Dispatcher, error: Exception | None) -> None:
        del self._connected[client]
        if timer := self._login_timers.pop(client, None):
            timer.cancel()
        self._admission.release(client.listener, client.host)
        if isinstance(error, ProtocolError):
            self._log_closing(client.listener, client.host, str(error))

    def _log_closing(self, listener: ListenerConfig, host: str, reason: str) -> None:
        self._notices.log(
            logging.INFO, "Closed the connection from %s to %s: %s", host, listener.name, reason
        )


def _principal(settings: Tls, certificate: bytes | None) -> str:
    if certificate is None:
        return ANONYMOUS
    name = distinguished_name(certificate)
    user = map_name(parse_rules(settings.principal_rules), name)
    if user is None:
        raise ValueError(f"None of ssl.principal.mapping.rules matches its certificate, {name!r}.")
    return f"User:{user}"


def _explain(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "It did not authenticate within connections.max.authentication.ms."
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"Its certificate is not accepted: {error.verify_message}."
    if isinstance(error, ssl.SSLError):
        reason = str(error.reason).lower().replace("_", " ")
        return f"The TLS handshake failed: {reason}. Check the client's security.protocol and certificates."
    return str(error)
