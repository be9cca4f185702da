"""Counts connections: in all, on each listener and from each address."""

from collections import Counter

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.config.listener import ListenerConfig
from klamm.broker.config.values import INT64_MAX


class Admission:
    def __init__(self, config: BrokerConfig, max_descriptors: int) -> None:
        self._config = config
        # The logs must always be able to open their files. Linux says -1 for no limit.
        self._max_sockets = (INT64_MAX if max_descriptors < 0 else max_descriptors) // 2
        self._per_host = {
            host.strip("[]"): int(count)
            for host, _, count in (each.rpartition(":") for each in config.max_connections_per_ip_overrides)
        }
        self._total = 0
        self._by_listener: Counter[str] = Counter()
        self._by_host: Counter[str] = Counter()

    def admit(self, listener: ListenerConfig, host: str) -> str | None:
        """Count the connection, or else return why there is no room for it."""
        config = self._config
        if self._by_host[host] >= self._per_host.get(host, config.max_connections_per_ip):
            return f"it has {self._by_host[host]:,} already (max.connections.per.ip)"
        on_listener = self._by_listener[listener.name]
        if listener.max_connections is not None and on_listener >= listener.max_connections:
            return f"the listener {listener.name} has {on_listener:,} already (its max.connections)"
        # Clients must not be able to crowd out replication, where it has a listener to itself.
        is_for_brokers = len(config.listeners) > 1 and listener.name == config.inter_broker_listener
        counted = on_listener if is_for_brokers else self._total
        if counted >= config.max_connections:
            return f"there are {counted:,} already (max.connections)"
        if self._total >= self._max_sockets + (self._max_sockets // 8 if is_for_brokers else 0):
            return f"there are {self._total:,} already, half of the limit on open files (ulimit -n)"
        self._total += 1
        self._by_listener[listener.name] += 1
        self._by_host[host] += 1
        return None

    def release(self, listener: ListenerConfig, host: str) -> None:
        self._total -= 1
        self._by_listener[listener.name] -= 1
        self._by_host[host] -= 1
        if not self._by_host[host]:
            del self._by_host[host]
