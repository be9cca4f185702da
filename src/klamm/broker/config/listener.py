"""One address that a broker serves on, and how its clients are secured. Plain data, so it can be pickled."""

from msgspec import Struct

from klamm.net.address import Address
from klamm.net.sasl import Credentials


class _HoldingSecrets(Struct, frozen=True, kw_only=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Tls(_HoldingSecrets, frozen=True, kw_only=True):
    # The key and its certificates are in one file, or else in two texts.
    keystore_file: str | None = None
    key_pem: str | None = None
    chain_pem: str | None = None
    key_password: str | None = None
    # With neither, the system's CAs are trusted.
    truststore_file: str | None = None
    trusted_pem: str | None = None
    client_auth: str = "none"
    protocols: tuple[str, ...] = ("TLSv1.2", "TLSv1.3")
    # Of the other brokers, when this one connects to them.
    checks_host_name: bool = True
    principal_rules: str = "DEFAULT"


class Sasl(_HoldingSecrets, frozen=True, kw_only=True):
    # With the milliseconds that a login by each lasts, or 0 for no end.
    mechanisms: dict[str, int]
    plain_passwords: dict[str, str] = {}
    # The broker's own name and password, by mechanism.
    logins: dict[str, Credentials] = {}
    max_receive_bytes: int = 512 * 1024


class ListenerConfig(Struct, frozen=True):
    name: str
    address: Address
    # None stands for the address that was bound.
    advertised: Address | None = None
    tls: Tls | None = None
    sasl: Sasl | None = None
    max_connections: int | None = None

    @property
    def authenticates(self) -> bool:
        return self.sasl is not None or (self.tls is not None and self.tls.client_auth == "required")
