"""Turns what an operator means, such as "a consumer of this topic", into ACLs, and finds those that apply."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Final, TypeAlias

from klamm.client.admin.results import Acl, Operation, ResourceType
from klamm.errors import ConfigError

Resource: TypeAlias = tuple[ResourceType, str]
_Rights: TypeAlias = Mapping[ResourceType, tuple[Operation, ...]]

_CLUSTER_NAME: Final = "kafka-cluster"
_CONFIGS: Final[tuple[Operation, ...]] = ("describe_configs", "alter_configs")
# A broker stores any pair of the two, but asks only about these.
_MEANINGFUL: Final[_Rights] = {
    "topic": ("all", "read", "write", "create", "delete", "alter", "describe", *_CONFIGS),
    "group": ("all", "read", "delete", "describe", *_CONFIGS),
    "transactional_id": ("all", "write", "describe", "two_phase_commit"),
    "cluster": ("all", "create", "alter", "describe", "cluster_action", "idempotent_write", *_CONFIGS),
}
_PRODUCER: Final[_Rights] = {
    "topic": ("write", "describe", "create"),
    "transactional_id": ("write", "describe"),
}
_CONSUMER: Final[_Rights] = {"topic": ("read", "describe"), "group": ("read",)}


def resources(
    topics: Sequence[str], groups: Sequence[str], transactional_ids: Sequence[str], cluster: bool
) -> list[Resource]:
    named: dict[ResourceType, Sequence[str]] = {
        "topic": topics,
        "group": groups,
        "transactional_id": transactional_ids,
        "cluster": [_CLUSTER_NAME] if cluster else [],
    }
    return [(kind, name) for kind, names in named.items() for name in names]


def principal_of(name: str) -> str:
    return name if ":" in name else f"User:{name}"


def applies(acl: Acl, principal: str | None, among: list[Resource]) -> bool:
    """Whether the rule bears on the principal and on one of the resources. None and no resources mean any."""
    if principal is not None and acl.principal not in (principal_of(principal), "User:*"):
        return False
    names = [name for kind, name in among if kind == acl.resource_type]
    if acl.pattern_type == "prefixed":
        return not among or any(name.startswith(acl.resource_name) for name in names)
    return not among or any(acl.resource_name in (name, "*") for name in names)


@dataclass(frozen=True)
class Selection:
    """The arguments of `klamm acl add` and `remove`. Those that make no sense raise ConfigError."""

    principal: str
    resources: list[Resource]
    operations: Sequence[str]
    is_producer: bool
    is_consumer: bool
    is_prefixed: bool
    is_denied: bool
    host: str | None

    def rules(self) -> list[Acl]:
        """Those to add."""
        if not self.resources:
            raise ConfigError("Name a resource: --topic, --group, --transactional-id or --cluster.")
        if not self._names_operations:
            raise ConfigError("Say what the rule is about: --operation, --producer or --consumer.")
        self._check_additions()
        rules = []
        for kind, name in self.resources:
            if not (operations := self._operations_on(kind)):
                raise ConfigError(f"That says nothing about the {kind} {name!r}. Add an --operation for it.")
            rules += [
                Acl(
                    principal_of(self.principal),
                    operation,
                    kind,
                    name,
                    "prefixed" if self.is_prefixed and kind != "cluster" else "literal",
                    "deny" if self.is_denied else "allow",
                    self.host or "*",
                )
                for operation in operations
            ]
        return sorted(set(rules))

    def among(self, existing: Iterable[Acl]) -> list[Acl]:
        """Those to remove. What was left unsaid matches anything, but for the permission."""
        return [
            acl
            for acl in existing
            if acl.principal == principal_of(self.principal)
            and (acl.permission == "deny") == self.is_denied
            and self.host in (None, acl.host)
            and self._names_resource_of(acl)
            and (
                not self._names_operations
                or _plain(acl.operation)
                in map(_plain, [*self.operations, *self._roles_on(acl.resource_type)])
            )
        ]

    @property
    def _names_operations(self) -> bool:
        return bool(self.operations) or self.is_producer or self.is_consumer

    def _names_resource_of(self, acl: Acl) -> bool:
        is_prefixed = acl.pattern_type == "prefixed"
        if not self.resources:
            return is_prefixed or not self.is_prefixed
        is_alike = is_prefixed == self.is_prefixed or acl.resource_type == "cluster"
        return is_alike and (acl.resource_type, acl.resource_name) in self.resources

    def _roles_on(self, kind: ResourceType) -> list[Operation]:
        roles = [_PRODUCER] * self.is_producer + [_CONSUMER] * self.is_consumer
        return [operation for role in roles for operation in role.get(kind, ())]

    def _operations_on(self, kind: ResourceType) -> list[Operation]:
        meaningful = {_plain(operation): operation for operation in _MEANINGFUL[kind]}
        for operation in self.operations:
            if _plain(operation) not in meaningful:
                raise ConfigError(
                    f"A {kind} has no operation {operation!r}. It has {', '.join(_MEANINGFUL[kind])}."
                )
        return [meaningful[_plain(operation)] for operation in self.operations] + self._roles_on(kind)

    def _check_additions(self) -> None:
        """A broker would store each of these, and the rule would not do what was meant."""
        if principal_of(self.principal).endswith(":") or self.principal.startswith(("user:", "USER:")):
            raise ConfigError(f"{self.principal!r} would match nobody. Write NAME or User:NAME.")
        for kind, name in self.resources:
            if name.endswith("*") and (name != "*" or self.is_prefixed):
                raise ConfigError(
                    f"In the {kind} {name!r} the star is no wildcard. Give '*' alone for all, or the start "
                    "of the names with --prefixed."
                )
        if self.host not in (None, "*"):
            try:
                ip_address(self.host)
            except ValueError:
                raise ConfigError(f"--host takes an IP address, not {self.host!r}.") from None


def _plain(operation: str) -> str:
    """Kafka's tool writes DescribeConfigs."""
    return operation.lower().replace("_", "").replace("-", "")
