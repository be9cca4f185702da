"""Builds a broker's listeners from Kafka's lists of them, and finds the one for other brokers."""

import logging
import re
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.listener import ListenerConfig
from klamm.broker.config.listener_keys import PER_LISTENER, ListenerKeys
from klamm.broker.config.listener_security import jaas_key, read_sasl, read_tls
from klamm.broker.config.values import split
from klamm.errors import InvalidConfig
from klamm.net.address import Address
from klamm.net.sasl import Credentials

logger = logging.getLogger(__name__)

PROTOCOLS: Final = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
LISTENER_KEYS: Final = (
    "listeners",
    "advertised.listeners",
    "controller.listener.names",
    "listener.security.protocol.map",
    "inter.broker.listener.name",
    "security.inter.broker.protocol",
    "sasl.mechanism.inter.broker.protocol",
    *PER_LISTENER,
)


def read_listeners(
    given: Mapping[str, str], listen_flag: str | None, advertise_flag: str | None
) -> tuple[ListenerConfig, ...]:
    """The flags move the first listener and leave it its name, so a file that asks for TLS still gets it."""
    controllers = split(given.get("controller.listener.names", "CONTROLLER").upper())
    default = BrokerConfig().listeners[0]
    addresses = _named_addresses(given, "listeners", controllers) or {default.name: default.address}
    advertised = _named_addresses(given, "advertised.listeners", controllers)
    first = next(iter(addresses))
    if listen_flag is not None:
        addresses[first] = parse_address("--listen", listen_flag)
    if advertise_flag is not None:
        advertised[first] = parse_address("--advertise", advertise_flag)
    for name in advertised:
        if name not in addresses:
            raise InvalidConfig(f"advertised.listeners has {name}, but listeners has no entry of that name.")

    keys = ListenerKeys(given)
    keys.check(addresses, controllers)
    listeners = []
    for name, address in addresses.items():
        _check_reachable(address, advertised.get(name))
        protocol = _protocol(given, name)
        has_sasl = protocol.startswith("SASL")
        listeners.append(
            ListenerConfig(
                name,
                address,
                advertised.get(name),
                read_tls(keys, name, beside_sasl=has_sasl) if protocol.endswith("SSL") else None,
                read_sasl(keys, name) if has_sasl else None,
                keys.get(name, "max.connections", inherit=False),
            )
        )
    if unused := keys.unused():
        logger.warning("These settings apply to no listener, and secure nothing: %r", unused)
    return tuple(listeners)


def inter_broker_listener(given: Mapping[str, str], listeners: Sequence[ListenerConfig]) -> ListenerConfig:
    by_name = {listener.name: listener for listener in listeners}
    chosen = [
        key for key in ("inter.broker.listener.name", "security.inter.broker.protocol") if given.get(key)
    ]
    if not chosen:
        return by_name.get("PLAINTEXT", listeners[0])
    if len(chosen) > 1:
        raise InvalidConfig(f"Set only one of {' and '.join(chosen)}.")
    name = given[chosen[0]].upper()
    if name not in by_name:
        raise InvalidConfig(f"{chosen[0]} is {name!r}, but the listeners are {', '.join(by_name)}.")
    return by_name[name]


def inter_broker_login(given: Mapping[str, str], listener: ListenerConfig) -> Credentials | None:
    if listener.sasl is None:
        return None
    mechanisms = list(listener.sasl.mechanisms)
    mechanism = given.get("sasl.mechanism.inter.broker.protocol") or mechanisms[0]
    if mechanism not in mechanisms:
        raise InvalidConfig(
            f"sasl.mechanism.inter.broker.protocol is {mechanism!r}, but the listener {listener.name} has "
            f"only {', '.join(mechanisms)}."
        )
    if mechanism not in listener.sasl.logins:
        raise InvalidConfig(
            f"Brokers log in to each other on the listener {listener.name}. Give this one's username and "
            f"password in {jaas_key(listener.name, mechanism)}."
        )
    return listener.sasl.logins[mechanism]


def warn_if_exposed(listeners: Sequence[ListenerConfig]) -> None:
    for listener in listeners:
        host = listener.address.host
        if host == "localhost" or getattr(_as_ip(host), "is_loopback", False):
            continue
        if not listener.authenticates:
            logger.warning(
                "The listener %s is open on %s without authentication. Whoever reaches it can read, write "
                "and delete all that an anonymous client may. See docs/security.md.",
                listener.name,
                listener.address,
            )
        elif listener.tls is None:
            logger.warning(
                "The listener %s is open on %s without TLS. Records and logins can be read on their way.",
                listener.name,
                listener.address,
            )


def _named_addresses(given: Mapping[str, str], key: str, skipped: Sequence[str]) -> dict[str, Address]:
    found = {}
    for entry in filter(None, split(given.get(key, ""))):
        match = re.fullmatch(r"([\w-]+)://(.*)", entry, re.ASCII)
        if match is None:
            raise InvalidConfig(f"{key} takes entries like PLAINTEXT://HOST:PORT, not {entry!r}.")
        name = match[1].upper()
        if name in found:
            raise InvalidConfig(f"{key} has {name} twice. Give each listener a name of its own.")
        if name not in skipped:
            found[name] = parse_address(key, match[2])
    if given.get(key) and not found:
        raise InvalidConfig(f"{key} has only the controller's listener. Add one for clients.")
    return found


def _protocol(given: Mapping[str, str], name: str) -> str:
    pairs = (pair.partition(":") for pair in split(given.get("listener.security.protocol.map", "").upper()))
    protocol = {key.strip(): value.strip() for key, _, value in pairs}.get(name, name)
    if protocol not in PROTOCOLS:
        raise InvalidConfig(
            f"{name}, in listeners, has no security protocol. Add {name}:PROTOCOL to "
            f"listener.security.protocol.map, with one of {', '.join(PROTOCOLS)}."
        )
    return protocol


def _check_reachable(address: Address, advertised: Address | None) -> None:
    if getattr(_as_ip((advertised or address).host), "is_unspecified", False):
        raise InvalidConfig(
            f"Clients cannot connect to {advertised or address}, which stands for all interfaces. "
            "Give the address at which they reach this broker in --advertise or advertised.listeners."
        )
    if advertised and advertised.port == 0:
        raise InvalidConfig(f"Clients cannot connect to {advertised}. Advertise the port that they reach.")


def parse_address(where: str, text: str) -> Address:
    try:
        host, port = Address.parse(text)
    except ValueError as error:
        raise InvalidConfig(f"In {where}: {error}.") from None
    if not re.fullmatch(r"[A-Za-z0-9._%:-]{0,253}", host):
        raise InvalidConfig(f"In {where}: {host!r} is not a host name or an IP address.")
    # To Kafka, no host means all interfaces.
    return Address(host or "0.0.0.0", port)


def _as_ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
