"""Turns Python arguments into a broker's config."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.loading import Flags, load
from klamm.errors import ConfigError, InvalidConfig, KlammError
from klamm.protocol.settings import as_texts

# Brokers that share a process with their store cannot lose it. They must outlast a stop in a debugger.
DEFAULTS: Final = {"broker.session.timeout.ms": 24 * 3600 * 1000}
_NOT_SETTINGS: Final = {
    "log.dirs": "Use Broker(data_dir=...).",
    "log.dir": "Use Broker(data_dir=...).",
    "listeners": "It listens on 127.0.0.1; use Broker(port=...).",
    "zookeeper.connect": "Run `klamm serve --store` instead.",
}
_IN_PYTHON: Final = {"In --set: ": "", "--data-dir": "data_dir", "--listen": "port", "--node-id": "node.id"}


def embedded_config(
    settings: Mapping[str, object], *, port: int = 0, brokers: int | None = None
) -> BrokerConfig:
    """All but the data directory. The environment is not read: it is the surrounding program's."""
    if not isinstance(port, int) or not 0 <= port < 2**16:
        raise ConfigError(f"port must be from 0 to 65535, not {port!r}. 0 picks a free one.")
    for key, remedy in _NOT_SETTINGS.items():
        if key in settings:
            raise ConfigError(f"An embedded broker does not take {key}. {remedy}")
    assignments = [f"{key}={text}" for key, text in (as_texts(DEFAULTS) | as_texts(settings)).items()]
    with in_python_terms():
        return load(Flags(listen=f"127.0.0.1:{port}", brokers=brokers), assignments, {}, None)


@contextmanager
def in_python_terms() -> Iterator[None]:
    """A broker's remedies name the flags of `klamm serve`, which a caller in Python has not used.

    A bad setting becomes ConfigError, as a client's bad option is. InvalidConfig is an answer on the wire.
    """
    try:
        yield
    except KlammError as error:
        message = str(error)
        for flag, argument in _IN_PYTHON.items():
            message = message.replace(flag, argument)
        if isinstance(error, InvalidConfig):
            raise ConfigError(message) from None
        error.args = (message,)
        raise
