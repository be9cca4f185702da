"""Creates the SCRAM users that a broker's own settings name. Without one, nobody could log in to add any."""

import secrets

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.changes import Change, apply
from klamm.broker.metadata.credentials import set_credential
from klamm.broker.metadata.image import Image
from klamm.net.sasl import MIN_ITERATIONS, SCRAM_BY_NUMBER, salt_password


def missing_users(config: BrokerConfig, image: Image) -> list[Change]:
    """A credential that exists is left alone, so a password that was changed since stays changed."""
    changes: list[Change] = []
    for sasl in filter(None, (listener.sasl for listener in config.listeners)):
        for number, mechanism in SCRAM_BY_NUMBER.items():
            login = sasl.logins.get(mechanism)
            if login is None or mechanism in image.scram_credentials.get(login.username, {}):
                continue
            salt = secrets.token_bytes(32)
            salted = salt_password(mechanism, login.password, salt, MIN_ITERATIONS)
            added = set_credential(
                image, login.username, number, salt=salt, salted_password=salted, iterations=MIN_ITERATIONS
            )
            image = apply(image, added)
            changes += added
    return changes
