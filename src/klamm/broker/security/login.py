"""Who is at the other end of one SASL connection, and until when (KIP-152, KIP-368). It takes the time."""

import secrets
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Final

from klamm.broker.config.listener import Sasl
from klamm.broker.metadata.image import Image, ScramCredential
from klamm.broker.security import mechanisms
from klamm.broker.security.mechanisms import LoginRefused, Verification
from klamm.errors import IllegalSaslState, UnsupportedSaslMechanism

# Of a name that a client chose.
MAX_LOGGED: Final = 100


class Login:
    def __init__(self, sasl: Sasl, image: Callable[[], Image], decoy_key: bytes) -> None:
        # None until the first login has succeeded. No later one may change it.
        self.user: str | None = None
        self.expires_at = -inf
        self._sasl = sasl
        self._image = image
        self._decoy_key = decoy_key
        self._mechanism = ""
        self._verification: Verification | None = None

    @property
    def is_under_way(self) -> bool:
        return self._verification is not None

    @property
    def lifetime_ms(self) -> int:
        return self._sasl.mechanisms[self._mechanism]

    def begin(self, mechanism: str) -> None:
        """Raises the KafkaError to answer with, as `step` does. The connection must then be closed."""
        if self.is_under_way:
            raise IllegalSaslState("A login is under way already.")
        if mechanism not in self._sasl.mechanisms:
            raise UnsupportedSaslMechanism(f"The mechanism {mechanism[:MAX_LOGGED]!r} is not enabled.")
        if self.user is not None and mechanism != self._mechanism:
            raise UnsupportedSaslMechanism("A connection cannot change its mechanism.")
        self._mechanism = mechanism
        if mechanism == "PLAIN":
            self._verification = mechanisms.plain(self._sasl.plain_passwords)
        else:
            nonce = secrets.token_hex(24).encode()
            find = partial(self._credential, mechanism)
            self._verification = mechanisms.scram(mechanism, find, nonce, self._decoy_key)
        next(self._verification)

    def step(self, message: bytes, now: float) -> bytes:
        if self._verification is None:
            raise IllegalSaslState("SaslAuthenticate must follow a SaslHandshake.")
        try:
            return self._verification.send(message)
        except StopIteration as end:
            outcome: tuple[bytes, str] = end.value
        answer, user = outcome
        if self.user not in (None, user):
            raise LoginRefused("Authentication failed: a connection cannot change its user", user)
        self.user, self._verification = user, None
        self.expires_at = now + self.lifetime_ms / 1000 if self.lifetime_ms else inf
        return answer

    def _credential(self, mechanism: str, user: str) -> ScramCredential | None:
        return self._image().scram_credentials.get(user, {}).get(mechanism)
