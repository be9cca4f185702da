"""How a broker encrypts its traffic to etcd or ZooKeeper, and who it is there.

ZooKeeper's keys are the ones that Kafka 3 had, and a user and a password. etcd's follow their pattern. None
of them is among a broker's described settings.
"""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Final, NamedTuple

from klamm.broker.config.store_url import StoreUrl
from klamm.errors import InvalidConfig

if TYPE_CHECKING:
    import ssl

logger = logging.getLogger(__name__)

_OF_BOTH: Final = (
    "username",
    "password",
    "ssl.client.enable",
    "ssl.keystore.location",
    "ssl.keystore.type",
    "ssl.truststore.location",
    "ssl.truststore.type",
)
# gRPC, which speaks to etcd, takes no encrypted key and always checks the host's name.
_OF_ZOOKEEPER: Final = (
    "ssl.keystore.password",
    "ssl.endpoint.identification.algorithm",
    "set.acl",
)
STORE_KEYS: Final = (
    *(f"etcd.{name}" for name in _OF_BOTH),
    *(f"zookeeper.{name}" for name in (*_OF_BOTH, *_OF_ZOOKEEPER)),
)
_SWITCHES: Final = ("ssl.client.enable", "set.acl")
# As in ZooKeeper, a store without a type is known by its file's name.
_JAVA_STORES: Final = {"jks": "JKS", "p12": "PKCS12", "pfx": "PKCS12"}


class StoreTls(NamedTuple):
    """Paths, so that each new connection takes the certificates that are there by then."""

    # None stands for the system's certificate authorities.
    truststore: str | None = None
    keystore: str | None = None
    keystore_password: str | None = None
    checks_host_name: bool = True

    def context(self) -> "ssl.SSLContext":
        """Raises ValueError."""
        import ssl

        from klamm.net import tls

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.checks_host_name
        if self.truststore is None:
            context.load_default_certs()
        else:
            tls.load_trusted(context, file=self.truststore)
        if self.keystore is not None:
            tls.load_identity(context, certificate_file=self.keystore, password=self.keystore_password)
        return context

    def __repr__(self) -> str:
        return f"StoreTls(truststore={self.truststore!r}, keystore={self.keystore!r})"


class Login(NamedTuple):
    username: str
    password: str

    def __repr__(self) -> str:
        return f"Login(username={self.username!r})"


class StoreAccess(NamedTuple):
    tls: StoreTls | None = None
    login: Login | None = None
    # Whether our nodes in ZooKeeper are closed to everyone else.
    sets_acl: bool = False


OPEN_ACCESS: Final = StoreAccess()


def store_access(given: Mapping[str, str], store: StoreUrl | None) -> StoreAccess:
    """Raises InvalidConfig, which quotes no value but a path."""
    values = {}
    for key in STORE_KEYS:
        scheme, _, name = key.partition(".")
        if key not in given:
            continue
        if store is not None and scheme == store.scheme:
            values[name] = given[key]
        elif given[key] and not (name in _SWITCHES and given[key].lower() == "false"):
            raise InvalidConfig(
                f"{key} is set, but the store is not {scheme}. Check --store, or remove that key."
            )
    if store is None:
        return OPEN_ACCESS

    scheme = store.scheme
    tls, login = _tls(scheme, values), _login(scheme, values)
    sets_acl = scheme == "zookeeper" and _switch(scheme, values, "set.acl", default=login is not None)
    if sets_acl and login is None and (tls is None or tls.keystore is None):
        raise InvalidConfig(
            "zookeeper.set.acl needs someone to give the rights to. Set zookeeper.username and "
            "zookeeper.password, or zookeeper.ssl.keystore.location."
        )
    if login is not None and tls is None:
        logger.warning("%s.password is sent unencrypted. Set %s.ssl.client.enable=true.", scheme, scheme)
    return StoreAccess(tls, login, sets_acl)


def _switch(scheme: str, values: Mapping[str, str], name: str, *, default: bool) -> bool:
    text = values.get(name, "").lower()
    if text not in ("", "true", "false"):
        raise InvalidConfig(f"{scheme}.{name} must be true or false.")
    return text == "true" if text else default


def _login(scheme: str, values: Mapping[str, str]) -> Login | None:
    username, password = values.get("username", ""), values.get("password", "")
    if not (username or password):
        return None
    if not (username and password):
        raise InvalidConfig(f"Set both {scheme}.username and {scheme}.password, or neither.")
    if ":" in username or not (username + password).isprintable():
        raise InvalidConfig(
            f"{scheme}.username and {scheme}.password must be printable text, with no colon in the name."
        )
    return Login(username, password)


def _tls(scheme: str, values: Mapping[str, str]) -> StoreTls | None:
    if not _switch(scheme, values, "ssl.client.enable", default=False):
        unused = [name for name, text in values.items() if name.startswith("ssl.") and text]
        if unused and not values.get("ssl.client.enable"):
            raise InvalidConfig(f"{scheme}.{unused[0]} does nothing without {scheme}.ssl.client.enable=true.")
        return None
    algorithm = values.get("ssl.endpoint.identification.algorithm", "https").lower()
    if algorithm not in ("https", ""):
        raise InvalidConfig(
            f"{scheme}.ssl.endpoint.identification.algorithm must be HTTPS, or empty to accept any host name."
        )
    try:
        tls = StoreTls(
            _pem_file(values, "truststore"),
            _pem_file(values, "keystore"),
            values.get("ssl.keystore.password"),
            checks_host_name=bool(algorithm),
        )
        tls.context()
    except ValueError as error:
        hint = (
            " For etcd the key cannot be encrypted." if scheme == "etcd" and "encrypted" in str(error) else ""
        )
        raise InvalidConfig(f"In {scheme}.ssl.*: {error}{hint}") from None
    return tls


def _pem_file(values: Mapping[str, str], store: str) -> str | None:
    from klamm.net.tls import refuse_store

    path = values.get(f"ssl.{store}.location")
    if not path:
        return None
    kind = values.get(f"ssl.{store}.type") or _JAVA_STORES.get(path.rpartition(".")[2].lower(), "PEM")
    if kind.upper() != "PEM":
        refuse_store(kind, path, has_key=store == "keystore")
    return path
