"""The words that ACLs are made of, which ACLs are valid, and which of them a filter means."""

from enum import IntEnum
from ipaddress import ip_network
from typing import Final, NamedTuple

from klamm.broker.metadata.image import Acl, quoted
from klamm.errors import InvalidRequest

# In a filter, for any of the four kinds of number below.
ANY: Final = 1
# In a filter: every pattern that covers the resource of that name.
MATCH: Final = 2
WILDCARD: Final = "*"
CLUSTER_NAME: Final = "kafka-cluster"


class Resource(IntEnum):
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class Pattern(IntEnum):
    LITERAL = 3
    PREFIXED = 4


class Operation(IntEnum):
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


class Permission(IntEnum):
    DENY = 2
    ALLOW = 3


class AclFilter(NamedTuple):
    """The fields of an Acl, of which None or ANY leaves one open."""

    resource_type: int
    resource_name: str | None
    pattern_type: int
    principal: str | None
    host: str | None
    operation: int
    permission_type: int

    def check(self) -> None:
        _check_number(Resource, self.resource_type, ANY)
        _check_number(Pattern, self.pattern_type, ANY, MATCH)
        _check_number(Operation, self.operation, ANY)
        _check_number(Permission, self.permission_type, ANY)

    def matches(self, acl: Acl) -> bool:
        return (
            self.resource_type in (ANY, acl.resource_type)
            and self.pattern_type in (ANY, MATCH, acl.pattern_type)
            and self.principal in (None, acl.principal)
            and self.host in (None, acl.host)
            and self.operation in (ANY, acl.operation)
            and self.permission_type in (ANY, acl.permission_type)
            and self._matches_name(acl)
        )

    def _matches_name(self, acl: Acl) -> bool:
        if self.resource_name is None or self.pattern_type != MATCH:
            return self.resource_name in (None, acl.resource_name)
        if acl.pattern_type == Pattern.PREFIXED:
            return self.resource_name.startswith(acl.resource_name)
        return acl.resource_name in (self.resource_name, WILDCARD)


def check_acl(acl: Acl) -> None:
    _check_number(Resource, acl.resource_type)
    _check_number(Pattern, acl.pattern_type)
    _check_number(Operation, acl.operation)
    _check_number(Permission, acl.permission_type)
    if not acl.resource_name:
        raise InvalidRequest(f"The resource's name is empty. Use {WILDCARD} for all of a type.")
    if acl.resource_type == Resource.CLUSTER and acl.resource_name != CLUSTER_NAME:
        raise InvalidRequest(f"The cluster is called {CLUSTER_NAME}, not {quoted(acl.resource_name)}.")
    if ":" not in acl.principal:
        raise InvalidRequest(f"Write the principal as User:NAME, not as {quoted(acl.principal)}.")
    if not acl.host or ("/" in acl.host and not _is_range(acl.host)):
        raise InvalidRequest(
            f"A host is an IP address, a range like 10.0.0.0/8, or {WILDCARD}, not {quoted(acl.host)}."
        )


def _is_range(host: str) -> bool:
    try:
        ip_network(host, strict=False)
    except ValueError:
        return False
    return host.partition("/")[2].isdecimal()


def _check_number(kind: type[IntEnum], number: int, *others: int) -> None:
    if number not in (*kind, *others):
        raise InvalidRequest(f"{number} is no {kind.__name__.lower()} that an ACL can have.")
