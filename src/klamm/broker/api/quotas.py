"""DescribeClientQuotas and AlterClientQuotas."""

from collections.abc import Mapping
from typing import Final

from klamm.broker.api.admin import carry_out, error_of
from klamm.broker.api.context import Call, Services
from klamm.broker.metadata.changes import QuotaSet
from klamm.broker.metadata.image import Image, quoted
from klamm.broker.metadata.outcomes import Outcome, decide_each, repeated
from klamm.broker.metadata.quotas import CLIENT_ID, USER, alter_quota, entity_of, parts_of
from klamm.errors import InvalidRequest, KafkaError, UnsupportedVersion
from klamm.protocol.messages import alter_client_quotas
from klamm.protocol.messages.alter_client_quotas import (
    AlterClientQuotasRequest,
    AlterClientQuotasResponse,
    EntryDataResult,
)
from klamm.protocol.messages.describe_client_quotas import (
    ComponentData,
    DescribeClientQuotasRequest,
    DescribeClientQuotasResponse,
    EntityData,
    EntryData,
    ValueData,
)

# Tools may ask for the quotas of addresses, and are told that there are none.
IP: Final = "ip"
MATCH_NAME: Final = 0
MATCH_DEFAULT: Final = 1
MATCH_ANY: Final = 2


def handle_describe_client_quotas(
    broker: Services, request: DescribeClientQuotasRequest, call: Call
) -> DescribeClientQuotasResponse:
    try:
        _check_filter(request.components)
    except KafkaError as error:
        return DescribeClientQuotasResponse(0, error.code, error.message, None)
    entries = [
        EntryData([EntityData(*part) for part in parts], [ValueData(*pair) for pair in quota.values.items()])
        for quota in broker.metadata.image.quotas
        if _matches(request, dict(parts := parts_of(quota.entity)))
    ]
    return DescribeClientQuotasResponse(0, 0, None, entries)


def _check_filter(components: list[ComponentData]) -> None:
    kinds = [component.entity_type for component in components]
    if "" in kinds or repeated(kinds):
        raise InvalidRequest("Each part of the filter needs an entity type of its own.")
    for component in components:
        if component.entity_type not in (USER, CLIENT_ID, IP):
            raise UnsupportedVersion(f"There are no quotas for {quoted(component.entity_type)}.")
        if component.match_type not in (MATCH_NAME, MATCH_DEFAULT, MATCH_ANY):
            raise InvalidRequest(f"There is no match type {component.match_type}.")
        if (component.match is None) == (component.match_type == MATCH_NAME):
            raise InvalidRequest("Give a name with an exact match, and with no other.")
    if IP in kinds and len(kinds) > 1:
        raise InvalidRequest("An address cannot be combined with a user or a client id.")


def _matches(request: DescribeClientQuotasRequest, names: Mapping[str, str | None]) -> bool:
    return (not request.strict or len(names) == len(request.components)) and all(
        each.entity_type in names and (each.match_type == MATCH_ANY or names[each.entity_type] == each.match)
        for each in request.components
    )


async def handle_alter_client_quotas(
    broker: Services, request: AlterClientQuotasRequest, call: Call
) -> AlterClientQuotasResponse:
    twice = repeated(map(_identity, request.entries))
    wanted = list({_identity(entry): entry for entry in request.entries}.values())

    def decide(image: Image) -> list[Outcome]:
        known = {quota.entity: quota.values for quota in image.quotas}

        def alter(entry: alter_client_quotas.EntryData) -> list[QuotaSet]:
            if _identity(entry) in twice:
                raise InvalidRequest("The request names this entity more than once.")
            entity = entity_of([(part.entity_type, part.entity_name) for part in entry.entity])
            edits = [(op.key, None if op.remove else op.value) for op in entry.ops]
            return alter_quota(entity, known.get(entity, {}), edits)

        return decide_each(wanted, alter)

    outcomes = await carry_out(broker, decide, items=len(wanted), validate_only=request.validate_only)
    results = [
        EntryDataResult(*error_of(outcome), entry.entity)
        for entry, outcome in zip(wanted, outcomes, strict=True)
    ]
    return AlterClientQuotasResponse(0, results)


def _identity(entry: alter_client_quotas.EntryData) -> frozenset[tuple[str, str | None]]:
    return frozenset((part.entity_type, part.entity_name) for part in entry.entity)
