"""A client's side of the SASL mechanisms PLAIN (RFC 4616) and SCRAM (RFC 5802), without I/O.

Kafka takes names and passwords as they are, where the RFC normalizes them with SASLprep. A library that
follows the RFC cannot log in with a password such as "m²", so SCRAM is spelt out here.
"""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from klamm.errors import SaslAuthenticationFailed

SCRAM_HASHES: Final = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
# As the requests that manage users number them.
SCRAM_BY_NUMBER: Final = dict(enumerate(SCRAM_HASHES, start=1))
MECHANISMS: Final = ("PLAIN", *SCRAM_HASHES)
# With fewer, an impostor would get a proof that makes guessing the password cheap.
MIN_ITERATIONS: Final = 4096
MAX_STORED_ITERATIONS: Final = 16_384
# Four times what Kafka's API stores. The event loop waits for them, some tens of milliseconds at this count.
MAX_ITERATIONS: Final = 65_536

# Yields each message to the server, and is sent its answer.
Conversation: TypeAlias = Generator[bytes, bytes, None]

_NO_CHANNEL_BINDING: Final = b"n,,"
_BASE64: Final = rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_CHALLENGE: Final = re.compile(
    rb"r=(?P<nonce>[^,]+),s=(?P<salt>%s),i=(?P<iterations>\d{1,10})(,.*)?" % _BASE64
)


@dataclass(frozen=True)
class Credentials:
    mechanism: str
    username: str
    password: str = field(repr=False)


def converse(credentials: Credentials) -> Conversation:
    """Raises SaslAuthenticationFailed if the server's answers are not to be trusted."""
    if credentials.mechanism == "PLAIN":
        yield f"\0{credentials.username}\0{credentials.password}".encode()
    else:
        yield from scram(credentials, secrets.token_hex(24).encode())


def salt_password(mechanism: str, password: str, salt: bytes, iterations: int) -> bytes:
    return hashlib.pbkdf2_hmac(SCRAM_HASHES[mechanism], password.encode(), salt, iterations)


def scram(credentials: Credentials, nonce: bytes) -> Conversation:
    algorithm = SCRAM_HASHES[credentials.mechanism]
    name = credentials.username.replace("=", "=3D").replace(",", "=2C")
    greeting = b"n=%s,r=%s" % (name.encode(), nonce)
    challenge = yield _NO_CHANNEL_BINDING + greeting

    shared_nonce, salt, iterations = _read_challenge(challenge, nonce)
    salted = salt_password(credentials.mechanism, credentials.password, salt, iterations)
    answer = b"c=%s,r=%s" % (b64encode(_NO_CHANNEL_BINDING), shared_nonce)
    transcript = b",".join([greeting, challenge, answer])
    client_key = hmac.digest(salted, b"Client Key", algorithm)
    signature = hmac.digest(hashlib.new(algorithm, client_key).digest(), transcript, algorithm)
    proof = bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
    verdict = yield b"%s,p=%s" % (answer, b64encode(proof))

    expected = hmac.digest(hmac.digest(salted, b"Server Key", algorithm), transcript, algorithm)
    if not hmac.compare_digest(verdict.partition(b",")[0], b"v=" + b64encode(expected)):
        raise SaslAuthenticationFailed("The broker did not prove that it knows the password.")


def _read_challenge(challenge: bytes, nonce: bytes) -> tuple[bytes, bytes, int]:
    parts = _CHALLENGE.fullmatch(challenge)
    if parts is None:
        raise SaslAuthenticationFailed("The broker's SCRAM challenge is malformed.")
    if not parts["nonce"].startswith(nonce) or parts["nonce"] == nonce:
        raise SaslAuthenticationFailed("The broker's SCRAM challenge does not extend this login's nonce.")
    iterations = int(parts["iterations"])
    if not MIN_ITERATIONS <= iterations <= MAX_ITERATIONS:
        raise SaslAuthenticationFailed(
            f"The broker asks for {iterations:,} SCRAM iterations, outside {MIN_ITERATIONS:,} to "
            f"{MAX_ITERATIONS:,}. Set the user's password again, with a count in that range."
        )
    return parts["nonce"], b64decode(parts["salt"]), iterations
