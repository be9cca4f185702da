"""A broker's side of the SASL mechanisms PLAIN (RFC 4616) and SCRAM (RFC 5802), without I/O.

An unknown user fails as a wrong password does, at the same step and in the same words.
"""

import binascii
import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Generator, Mapping
from typing import Final, TypeAlias

from klamm.broker.metadata.image import ScramCredential
from klamm.errors import SaslAuthenticationFailed
from klamm.net.sasl import MIN_ITERATIONS, SCRAM_HASHES

# Is sent each of the client's messages, and yields the answers but the last. It returns that, and the user.
Verification: TypeAlias = Generator[bytes, bytes, tuple[bytes, str]]

# A login keeps the first SCRAM message three times over until the second comes, for a peer that is unknown.
MAX_GREETING_BYTES: Final = 4096

_NAME: Final = rb"(?:[^\0=,]|=2C|=3D)+"
_GREETING: Final = re.compile(
    rb"(?P<header>[ny],(?:a=(?P<acting_as>%s))?,)" % _NAME
    + rb"(?P<bare>n=(?P<name>%s),r=(?P<nonce>[!-+\--~]+)(?P<extensions>(?:,[a-zA-Z]+=[^,]+)*))" % _NAME
)
_PROOF: Final = re.compile(
    rb"(?P<bare>c=(?P<header>[^,]+),r=(?P<nonce>[^,]+)(?:,[a-zA-Z]+=[^,]+)*),p=(?P<proof>[^,]+)"
)


class LoginRefused(SaslAuthenticationFailed):
    """The message is for the client. Who it claimed to be is for the log."""

    def __init__(self, message: str, user: str | None = None) -> None:
        super().__init__(message)
        self.user = user


def _wrong(user: str) -> LoginRefused:
    return LoginRefused("Authentication failed: the user name or the password is wrong", user)


def _acting_as_another(user: str) -> LoginRefused:
    return LoginRefused("Authentication failed: a user cannot act as another", user)


def plain(passwords: Mapping[str, str]) -> Verification:
    parts = (yield b"").split(b"\0")
    if len(parts) != 3 or not (parts[1] and parts[2]):
        raise LoginRefused("Authentication failed: PLAIN takes a user name and a password, each after a NUL")
    acting_as, name, password = parts
    user = _text(name)
    # Digests are equally long, so the time that this takes tells nothing of a password's length.
    expected = hashlib.sha256(passwords.get(user, "").encode(errors="surrogateescape")).digest()
    if not hmac.compare_digest(hashlib.sha256(password).digest(), expected):
        raise _wrong(user)
    if acting_as not in (b"", name):
        raise _acting_as_another(user)
    return b"", user


def scram(
    mechanism: str, find: Callable[[str], ScramCredential | None], nonce: bytes, decoy_key: bytes
) -> Verification:
    """`decoy_key` makes up a salt for an unknown user, the same at every attempt."""
    algorithm = SCRAM_HASHES[mechanism]
    first = yield b""
    if len(first) > MAX_GREETING_BYTES:
        raise LoginRefused(
            f"Authentication failed: the first SCRAM message is longer than {MAX_GREETING_BYTES:,} bytes"
        )
    greeting = _GREETING.fullmatch(first)
    if greeting is None:
        raise LoginRefused("Authentication failed: the first SCRAM message is malformed")
    user = _text(greeting["name"].replace(b"=2C", b",").replace(b"=3D", b"="))
    if greeting["acting_as"] not in (None, greeting["name"]):
        raise _acting_as_another(user)
    if b"tokenauth=true" in greeting["extensions"].split(b","):
        raise LoginRefused("Authentication failed: Klamm has no delegation tokens", user)

    decoy = hmac.digest(decoy_key, mechanism.encode() + greeting["name"], "sha256")
    stored = find(user) or ScramCredential(decoy, b"", b"", MIN_ITERATIONS)
    shared_nonce = greeting["nonce"] + nonce
    challenge = b"r=%s,s=%s,i=%d" % (shared_nonce, b64encode(stored.salt), stored.iterations)
    answer = _PROOF.fullmatch((yield challenge))
    # librdkafka before 2.6.1 puts its own nonce in front once more.
    if answer is None or not answer["nonce"].endswith(shared_nonce):
        raise LoginRefused("Authentication failed: the last SCRAM message does not answer this login", user)
    if answer["header"] != b64encode(greeting["header"]):
        raise LoginRefused("Authentication failed: the two SCRAM messages differ on channel binding", user)

    transcript = b",".join([greeting["bare"], challenge, answer["bare"]])
    signature = hmac.digest(stored.stored_key, transcript, algorithm)
    try:
        proof = b64decode(answer["proof"], validate=True)
        client_key = bytes(a ^ b for a, b in zip(proof, signature, strict=True))
    except (binascii.Error, ValueError):
        raise _wrong(user) from None
    if not hmac.compare_digest(hashlib.new(algorithm, client_key).digest(), stored.stored_key):
        raise _wrong(user)
    # The password may have been changed, or the user deleted, since the first message.
    if find(user) != stored:
        raise _wrong(user)
    return b"v=" + b64encode(hmac.digest(stored.server_key, transcript, algorithm)), user


def _text(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise LoginRefused("Authentication failed: the user name is not UTF-8") from None
