"""Decisions on the SCRAM credentials of users. A password never reaches a broker, only its salted hash."""

import hashlib
import hmac
from typing import Final

from klamm.broker.metadata.changes import ScramCredentialsSet
from klamm.broker.metadata.image import Image, ScramCredential, quoted
from klamm.errors import ResourceNotFound, UnacceptableCredential, UnsupportedSaslMechanism
from klamm.net.sasl import MAX_STORED_ITERATIONS, MIN_ITERATIONS, SCRAM_BY_NUMBER, SCRAM_HASHES

ITERATIONS: Final = range(MIN_ITERATIONS, MAX_STORED_ITERATIONS + 1)


def set_credential(
    image: Image, user: str, number: int, *, salt: bytes, salted_password: bytes, iterations: int
) -> list[ScramCredentialsSet]:
    name = _mechanism(user, number)
    digest = SCRAM_HASHES[name]
    if iterations not in ITERATIONS:
        raise UnacceptableCredential(f"Use {ITERATIONS[0]} to {ITERATIONS[-1]} iterations, not {iterations}.")
    size = hashlib.new(digest).digest_size
    if not salt or len(salted_password) != size:
        raise UnacceptableCredential(f"{name} needs a salt, and a salted password of {size} bytes.")
    stored_key = hashlib.new(digest, hmac.digest(salted_password, b"Client Key", digest)).digest()
    server_key = hmac.digest(salted_password, b"Server Key", digest)
    credential = ScramCredential(salt, stored_key, server_key, iterations)
    return [ScramCredentialsSet(user, image.scram_credentials.get(user, {}) | {name: credential})]


def delete_credential(image: Image, user: str, number: int) -> list[ScramCredentialsSet]:
    name = _mechanism(user, number)
    credentials = dict(image.scram_credentials.get(user, {}))
    if credentials.pop(name, None) is None:
        raise ResourceNotFound(f"User {quoted(user)} has no credential for {name}.")
    return [ScramCredentialsSet(user, credentials)]


def _mechanism(user: str, number: int) -> str:
    if not user:
        raise UnacceptableCredential("The user's name is empty.")
    if number not in SCRAM_BY_NUMBER:
        raise UnsupportedSaslMechanism(f"Use SCRAM-SHA-256 (1) or SCRAM-SHA-512 (2), not mechanism {number}.")
    return SCRAM_BY_NUMBER[number]
