"""A set of ACLs, arranged so that a check looks only at those for its resource and its principal."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Final, NamedTuple

from klamm.broker.metadata.acls import WILDCARD, Operation, Pattern, Permission, Resource
from klamm.broker.metadata.image import Acl

EVERY_USER: Final = f"User:{WILDCARD}"
# Allowing one of these allows the key too. Denying one implies nothing.
_IMPLIED_BY: Final[Mapping[int, tuple[int, ...]]] = {
    Operation.DESCRIBE: (Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER),
    Operation.DESCRIBE_CONFIGS: (Operation.ALTER_CONFIGS,),
}

_ByPrincipal = dict[str, list[Acl]]


class Need(NamedTuple):
    operation: Operation
    resource: Resource

    def __str__(self) -> str:
        """As Kafka's tools spell them: `Write on TransactionalId`."""
        return " on ".join(word.name.title().replace("_", "") for word in self)


class AclIndex:
    def __init__(self, acls: Iterable[Acl]) -> None:
        self._literal: dict[tuple[int, str], _ByPrincipal] = {}
        self._prefixed: dict[tuple[int, str], _ByPrincipal] = {}
        self._allowed: dict[tuple[int, str], list[Acl]] = {}
        for acl in acls:
            patterns = self._prefixed if acl.pattern_type == Pattern.PREFIXED else self._literal
            by_principal = patterns.setdefault((acl.resource_type, acl.resource_name), {})
            by_principal.setdefault(acl.principal, []).append(acl)
            if acl.permission_type == Permission.ALLOW:
                self._allowed.setdefault((acl.resource_type, acl.principal), []).append(acl)
        self._prefix_lengths = sorted({len(prefix) for _, prefix in self._prefixed})

    def verdict(self, principal: str, host: str, need: Need, name: str) -> bool | None:
        """None if the resource has no ACL at all, for anyone."""
        return _verdict(self._covering(need.resource, name), principal, host, need.operation)

    def allows_some(self, principal: str, host: str, need: Need) -> bool:
        """Whether an ACL allows this on a resource, and no denial covers all that that ACL does."""
        for who in (principal, EVERY_USER):
            for acl in self._allowed.get((need.resource, who), ()):
                if _applies(acl, host, need.operation):
                    name = acl.resource_name
                    is_one_name = acl.pattern_type == Pattern.LITERAL and name != WILDCARD
                    covering = self._covering(need.resource, name, literal=is_one_name)
                    if _verdict(covering, principal, host, need.operation):
                        return True
        return False

    def _covering(self, resource: int, name: str, *, literal: bool = True) -> Iterator[_ByPrincipal]:
        for exact in (WILDCARD, name) if literal else (WILDCARD,):
            if found := self._literal.get((resource, exact)):
                yield found
        for length in self._prefix_lengths:
            if length > len(name):
                break
            if found := self._prefixed.get((resource, name[:length])):
                yield found


def _verdict(covering: Iterable[_ByPrincipal], principal: str, host: str, operation: int) -> bool | None:
    verdict = None
    for by_principal in covering:
        verdict = bool(verdict)
        for who in (principal, EVERY_USER):
            for acl in by_principal.get(who, ()):
                if _applies(acl, host, operation):
                    if acl.permission_type == Permission.DENY:
                        return False
                    verdict = True
    return verdict


def _applies(acl: Acl, host: str, operation: int) -> bool:
    is_implied = acl.permission_type == Permission.ALLOW and acl.operation in _IMPLIED_BY.get(operation, ())
    return (is_implied or acl.operation in (operation, Operation.ALL)) and _covers_host(acl.host, host)


@lru_cache(maxsize=4096)
def _covers_host(allowed: str, host: str) -> bool:
    # ACLs that were written for Kafka spell IPv6 addresses in full, as Java does.
    with suppress(ValueError):
        address = ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address) in ip_network(allowed, strict=False)
    return allowed in (WILDCARD, host)
