"""Finds the one address to listen on, and the one to advertise, among Kafka's lists of named listeners."""

import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.values import split
from klamm.errors import InvalidConfig
from klamm.net.address import Address

LISTENER_KEYS: Final = (
    "listeners",
    "advertised.listeners",
    "controller.listener.names",
    "listener.security.protocol.map",
)


def addresses(
    given: Mapping[str, str], listen_flag: str | None, advertise_flag: str | None
) -> tuple[Address, Address | None]:
    listen = _address(given, "listeners", "--listen", listen_flag) or BrokerConfig().listen
    advertise = _address(given, "advertised.listeners", "--advertise", advertise_flag)
    if _is_wildcard((advertise or listen).host):
        raise InvalidConfig(
            f"Clients cannot connect to {advertise or listen}, which stands for all interfaces. "
            "Give the address at which they reach this broker in --advertise or advertised.listeners."
        )
    if advertise and advertise.port == 0:
        raise InvalidConfig(f"Clients cannot connect to {advertise}. Advertise the port that they reach.")
    return listen, advertise


def _address(given: Mapping[str, str], key: str, flag: str, flag_text: str | None) -> Address | None:
    # Read even under a flag, so that a file that asks for TLS never yields a plaintext broker.
    listed = _client_listeners(given, key)
    if flag_text is not None:
        return parse_address(flag, flag_text)
    if key not in given:
        return None
    if len(listed) != 1:
        raise InvalidConfig(
            f"Klamm serves clients on one listener, but {key} has {len(listed)} besides the controller's. "
            f"List one, or pass {flag}."
        )
    return listed[0]


def _client_listeners(given: Mapping[str, str], key: str) -> list[Address]:
    controllers = split(given.get("controller.listener.names", "CONTROLLER").upper())
    pairs = (pair.partition(":") for pair in split(given.get("listener.security.protocol.map", "").upper()))
    protocols = {name.strip(): protocol.strip() for name, _, protocol in pairs}
    found = []
    for listener in filter(None, split(given.get(key, ""))):
        match = re.fullmatch(r"([\w-]+)://(.*)", listener)
        if match is None:
            raise InvalidConfig(f"{key} takes entries like PLAINTEXT://HOST:PORT, not {listener!r}.")
        name = match[1].upper()
        if name in controllers:
            continue
        if protocols.get(name, name) != "PLAINTEXT":
            raise InvalidConfig(
                f"{listener!r} in {key} is not a PLAINTEXT listener, and Klamm has no TLS or SASL yet. "
                "Remove it, or map its name to PLAINTEXT in listener.security.protocol.map."
            )
        found.append(parse_address(key, match[2]))
    return found


def parse_address(where: str, text: str) -> Address:
    try:
        host, port = Address.parse(text)
    except ValueError as error:
        raise InvalidConfig(f"In {where}: {error}.") from None
    if not re.fullmatch(r"[A-Za-z0-9._%:-]{0,253}", host):
        raise InvalidConfig(f"In {where}: {host!r} is not a host name or an IP address.")
    # To Kafka, no host means all interfaces.
    return Address(host or "0.0.0.0", port)


def _is_wildcard(host: str) -> bool:
    try:
        return ip_address(host).is_unspecified
    except ValueError:
        return False
