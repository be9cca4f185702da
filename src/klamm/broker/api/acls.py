"""CreateAcls, DescribeAcls and DeleteAcls. All are refused while there is no authorizer."""

from typing import Final

from msgspec.structs import astuple

from klamm.broker.api.admin import carry_out, error_of
from klamm.broker.api.context import Call, Services
from klamm.broker.metadata.acls import AclFilter, check_acl
from klamm.broker.metadata.changes import AclsChanged
from klamm.broker.metadata.image import Acl, Image
from klamm.broker.metadata.outcomes import Outcome, decide_each
from klamm.errors import InvalidRequest, KafkaError, SecurityDisabled
from klamm.protocol.messages.create_acls import AclCreationResult, CreateAclsRequest, CreateAclsResponse
from klamm.protocol.messages.delete_acls import (
    DeleteAclsFilterResult,
    DeleteAclsMatchingAcl,
    DeleteAclsRequest,
    DeleteAclsResponse,
)
from klamm.protocol.messages.describe_acls import (
    AclDescription,
    DescribeAclsRequest,
    DescribeAclsResource,
    DescribeAclsResponse,
)

# Over all filters of a request, each of which is told its matches.
MAX_DELETIONS: Final = 10_000
_DISABLED: Final = (
    SecurityDisabled.code,
    "The broker has no authorizer. Start it with "
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer.",
)


def handle_describe_acls(broker: Services, request: DescribeAclsRequest, call: Call) -> DescribeAclsResponse:
    if not broker.authorizer.is_enabled:
        return DescribeAclsResponse(0, *_DISABLED)
    wanted = AclFilter(*astuple(request))
    try:
        wanted.check()
    except KafkaError as error:
        return DescribeAclsResponse(0, error.code, error.message)
    by_resource: dict[tuple[int, str, int], list[AclDescription]] = {}
    for acl in filter(wanted.matches, broker.metadata.image.acls):
        entries = by_resource.setdefault((acl.resource_type, acl.resource_name, acl.pattern_type), [])
        entries.append(AclDescription(acl.principal, acl.host, acl.operation, acl.permission_type))
    resources = [DescribeAclsResource(*resource, entries) for resource, entries in by_resource.items()]
    return DescribeAclsResponse(0, 0, None, resources)


async def handle_create_acls(broker: Services, request: CreateAclsRequest, call: Call) -> CreateAclsResponse:
    if not broker.authorizer.is_enabled:
        return CreateAclsResponse(0, [AclCreationResult(*_DISABLED) for _ in request.creations])
    wanted = [Acl(*astuple(creation)) for creation in request.creations]
    verdicts = decide_each(wanted, _checked)
    valid = [
        acl for acl, verdict in zip(wanted, verdicts, strict=True) if not isinstance(verdict, KafkaError)
    ]

    # One change for all, since each change copies every ACL of the cluster.
    def decide(image: Image) -> list[Outcome]:
        known = frozenset(image.acls)
        new = tuple(acl for acl in dict.fromkeys(valid) if acl not in known)
        return [[AclsChanged(added=new, removed=())] if new else []]

    [outcome] = await carry_out(broker, decide, items=1)
    results = [AclCreationResult(*error_of(v if isinstance(v, KafkaError) else outcome)) for v in verdicts]
    return CreateAclsResponse(0, results)


def _checked(acl: Acl) -> list[AclsChanged]:
    check_acl(acl)
    return []


async def handle_delete_acls(broker: Services, request: DeleteAclsRequest, call: Call) -> DeleteAclsResponse:
    if not broker.authorizer.is_enabled:
        return DeleteAclsResponse(0, [DeleteAclsFilterResult(*_DISABLED) for _ in request.filters])
    filters = [AclFilter(*astuple(each)) for each in request.filters]

    def decide(image: Image) -> list[Outcome]:
        room = MAX_DELETIONS

        def delete(wanted: AclFilter) -> list[AclsChanged]:
            nonlocal room
            wanted.check()
            found = tuple(filter(wanted.matches, image.acls))
            if len(found) > room:
                raise InvalidRequest(f"A request may delete {MAX_DELETIONS:,} ACLs. Use narrower filters.")
            room -= len(found)
            return [AclsChanged(added=(), removed=found)] if found else []

        return decide_each(filters, delete)

    response = DeleteAclsResponse()
    for outcome in await carry_out(broker, decide, items=len(filters)):
        result = DeleteAclsFilterResult(*error_of(outcome))
        match outcome:
            case [AclsChanged(removed=removed)]:
                result.matching_acls = [DeleteAclsMatchingAcl(0, None, *astuple(acl)) for acl in removed]
        response.filter_results.append(result)
    return response
