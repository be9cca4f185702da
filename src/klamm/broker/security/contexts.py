"""A listener's TLS contexts. They follow their files, so a certificate is renewed without a restart."""

import logging
import os
import ssl
from contextlib import suppress
from typing import Final

from klamm.broker.config.listener import Tls
from klamm.errors import InvalidConfig
from klamm.net.tls import load_identity, load_trusted

logger = logging.getLogger(__name__)

_VERSIONS: Final = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
_CLIENT_AUTH: Final = {"none": ssl.CERT_NONE, "requested": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}


class Context:
    """For accepting connections, or else for making them to other brokers. Raises InvalidConfig."""

    def __init__(self, listener: str, tls: Tls, *, accepts: bool) -> None:
        self._listener = listener
        self._tls = tls
        self._accepts = accepts
        self._stamps = self._stamp_files()
        self._context = self._load()

    def current(self) -> ssl.SSLContext:
        stamps = self._stamp_files()
        if stamps != self._stamps:
            self._stamps = stamps
            try:
                self._context = self._load()
                logger.info("Loaded the new certificates of the listener %s.", self._listener)
            except InvalidConfig as error:
                logger.warning("%s The certificates that were loaded before stay in use.", error)
        return self._context

    def _stamp_files(self) -> list[tuple[int, int, int]]:
        stamps = []
        for file in filter(None, (self._tls.keystore_file, self._tls.truststore_file)):
            with suppress(OSError):
                status = os.stat(file)
                stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
        return stamps

    def _load(self) -> ssl.SSLContext:
        tls = self._tls
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if self._accepts else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = _VERSIONS[min(tls.protocols)]
        context.maximum_version = _VERSIONS[max(tls.protocols)]
        context.options |= ssl.OP_NO_RENEGOTIATION
        if self._accepts:
            context.verify_mode = _CLIENT_AUTH[tls.client_auth]
            # A resumed session would not show the client's certificate again, which may have expired.
            context.options |= ssl.OP_NO_TICKET
            context.num_tickets = 0
        else:
            context.check_hostname = tls.checks_host_name
        try:
            load_identity(
                context,
                certificate_file=tls.keystore_file,
                certificate_pem=tls.chain_pem,
                key_pem=tls.key_pem,
                password=tls.key_password,
            )
            if tls.truststore_file or tls.trusted_pem:
                load_trusted(context, file=tls.truststore_file, pem=tls.trusted_pem)
            elif not self._accepts:
                context.load_default_certs()
        except ValueError as error:
            raise InvalidConfig(f"For the listener {self._listener}: {error}") from None
        return context
