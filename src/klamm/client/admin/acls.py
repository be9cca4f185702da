"""Who may do what."""

from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal, get_args

from klamm.client.admin.core import AdminCore, Outcomes
from klamm.client.admin.results import Acl, Operation, ResourceType
from klamm.client.brokers import ANY
from klamm.client.retry import check
from klamm.protocol.messages import create_acls, delete_acls, describe_acls

# On the wire 0 is unknown, and 1 in a filter is any. The types list their words in the order of the codes.
_ANY: Final = 1
_WORDS: Final[Mapping[str, Mapping[int, str]]] = {
    "resource_type": dict(enumerate(get_args(ResourceType), start=2)),
    "operation": dict(enumerate(get_args(Operation), start=2)),
    "pattern_type": {2: "match", 3: "literal", 4: "prefixed"},
    "permission": {2: "deny", 3: "allow"},
}


class AclCalls(AdminCore):
    async def list_acls(
        self,
        *,
        principal: str | None = None,
        operation: Operation | None = None,
        resource_type: ResourceType | None = None,
        resource_name: str | None = None,
        pattern_type: Literal["literal", "prefixed", "match"] | None = None,
        permission: Literal["allow", "deny"] | None = None,
        host: str | None = None,
        timeout: float | None = None,
    ) -> list[Acl]:
        """The rules that have the given values. "match" finds all that cover the name, such as prefixes."""
        request = describe_acls.DescribeAclsRequest(
            _code("resource_type", resource_type),
            resource_name,
            _code("pattern_type", pattern_type),
            principal,
            host,
            _code("operation", operation),
            _code("permission", permission),
        )
        return await self._retry("listing ACLs", self._deadline(timeout), lambda: self._acls(ANY, request))

    async def create_acls(self, acls: Iterable[Acl], *, timeout: float | None = None) -> None:
        """Add rules, and wait until every broker has them. To add one again changes nothing."""
        deadline, wanted = self._deadline(timeout), _checked(acls)
        outcomes = Outcomes[Acl, None](wanted)

        async def ask(pending: list[Acl]) -> None:
            request = create_acls.CreateAclsRequest([create_acls.AclCreation(*_fields(a)) for a in pending])
            response = await self._ask_controller(create_acls.API, request)
            for acl, result in zip(pending, response.results, strict=False):
                outcomes.settle(acl, None, result.error_code, result.error_message)

        (await self._collect("creating ACLs", deadline, outcomes, ask)).all()
        await self._await_acls(wanted, deadline, exists=True)

    async def delete_acls(self, acls: Iterable[Acl], *, timeout: float | None = None) -> None:
        """Remove exactly these rules, and wait until no broker has them. A missing one is no error."""
        deadline, unwanted = self._deadline(timeout), _checked(acls)
        outcomes = Outcomes[Acl, None](unwanted)

        async def ask(pending: list[Acl]) -> None:
            filters = [delete_acls.DeleteAclsFilter(*_fields(acl)) for acl in pending]
            response = await self._ask_controller(delete_acls.API, delete_acls.DeleteAclsRequest(filters))
            for acl, result in zip(pending, response.filter_results, strict=False):
                verdict = next((match for match in result.matching_acls if match.error_code), result)
                outcomes.settle(acl, None, verdict.error_code, verdict.error_message)

        (await self._collect("deleting ACLs", deadline, outcomes, ask)).all()
        await self._await_acls(unwanted, deadline, exists=False)

    async def _await_acls(self, acls: list[Acl], deadline: float | None, *, exists: bool) -> None:
        principals = {acl.principal for acl in acls}
        principal = principals.pop() if len(principals) == 1 else None
        request = describe_acls.DescribeAclsRequest(_ANY, None, _ANY, principal, None, _ANY, _ANY)

        async def is_current(node_id: int) -> bool:
            held = set(await self._acls(node_id, request))
            return all((acl in held) == exists for acl in acls)

        if acls:
            await self._await_everywhere(deadline, is_current)

    async def _acls(self, node_id: int, request: describe_acls.DescribeAclsRequest) -> list[Acl]:
        response = await self._brokers.ask(node_id, describe_acls.API, request)
        check(response.error_code, "Listing ACLs", response.error_message)
        return sorted(
            Acl(
                entry.principal,
                _word("operation", entry.operation),
                _word("resource_type", resource.resource_type),
                resource.resource_name,
                _word("pattern_type", resource.pattern_type),
                _word("permission", entry.permission_type),
                entry.host,
            )
            for resource in response.resources
            for entry in resource.acls
        )


def _checked(acls: Iterable[Acl]) -> list[Acl]:
    """As a filter, a rule with a hole in it would delete more than itself."""
    given = [] if isinstance(acls, Acl) else list(acls)
    if isinstance(acls, Acl) or not all(isinstance(acl, Acl) for acl in given):
        raise TypeError("Pass a list of klamm.Acl.")
    for acl in given:
        if not all(isinstance(getattr(acl, name), str) for name in Acl.__match_args__):
            raise TypeError(f"Every field must be a string in {acl!r}.")
        if _word("pattern_type", _fields(acl)[2]) == "match":
            raise ValueError("A rule's pattern_type is 'literal' or 'prefixed'. 'match' is for list_acls.")
    return given


def _fields(acl: Acl) -> tuple[int, str, int, str, str, int, int]:
    """In the order that a creation and a filter share."""
    return (
        _code("resource_type", acl.resource_type),
        acl.resource_name,
        _code("pattern_type", acl.pattern_type),
        acl.principal,
        acl.host,
        _code("operation", acl.operation),
        _code("permission", acl.permission),
    )


def _code(field: str, word: str | None) -> int:
    codes = {None: _ANY} | {name: code for code, name in _WORDS[field].items()}
    if word not in codes:
        raise ValueError(f"{field} must be one of {', '.join(_WORDS[field].values())}, not {word!r}.")
    return codes[word]


def _word(field: str, code: int) -> Any:
    return _WORDS[field].get(code, "unknown")
