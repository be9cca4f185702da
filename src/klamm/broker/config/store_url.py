"""Where an external metadata store is: `etcd://HOST:PORT[,HOST:PORT]/PREFIX`, or `zookeeper://` likewise."""

import re
from typing import Final, NamedTuple

from klamm.errors import InvalidConfig
from klamm.net.address import Address

DEFAULT_PORTS: Final = {"etcd": 2379, "zookeeper": 2181}
DEFAULT_PREFIX: Final = "/klamm"


class StoreUrl(NamedTuple):
    scheme: str
    endpoints: tuple[Address, ...]
    # Begins with a slash, and does not end in one.
    prefix: str

    @classmethod
    def parse(cls, text: str) -> "StoreUrl":
        """Raises InvalidConfig."""
        # The URL is logged and stored, and the errors below quote it.
        if re.search(r"[@?=]", text):
            raise InvalidConfig(
                "A store's URL takes no user, password or options. Set etcd.username and etcd.password, "
                "or zookeeper.username and zookeeper.password."
            )
        match = re.fullmatch(r"(etcd|zookeeper)://([^/]+)(/.*)?", text.strip())
        if match is None:
            raise InvalidConfig(
                f"{text!r} is not a store. Write etcd://HOST:PORT[,HOST:PORT]/PREFIX, "
                "or zookeeper://HOST:PORT[,HOST:PORT]/CHROOT."
            )
        prefix = (match[3] or "").rstrip("/") or DEFAULT_PREFIX
        if not re.fullmatch(r"(/[A-Za-z0-9_-][A-Za-z0-9._-]*)+", prefix):
            raise InvalidConfig(f"A store's path takes letters, digits, '.', '_' and '-', not {prefix!r}.")
        endpoints = (_endpoint(part.strip(), DEFAULT_PORTS[match[1]]) for part in match[2].split(","))
        return cls(match[1], tuple(dict.fromkeys(endpoints)), prefix)

    def __str__(self) -> str:
        return f"{self.scheme}://{','.join(map(str, self.endpoints))}{self.prefix}"


def _endpoint(text: str, default_port: int) -> Address:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+))(?::([0-9]{1,5}))?", text)
    if match is None or not 0 < int(match[3] or default_port) < 2**16:
        raise InvalidConfig(f"A store's endpoint is HOST:PORT, not {text!r}.")
    return Address(match[1] or match[2], int(match[3] or default_port))
