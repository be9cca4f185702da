"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs, for topics and brokers."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from klamm.broker.api.admin import carry_out, error_of, warn_of_caveats
from klamm.broker.api.context import Call, Services
from klamm.broker.config.broker import BROKER_SETTINGS
from klamm.broker.config.topic import TOPIC_SETTINGS
from klamm.broker.metadata import configs
from klamm.broker.metadata.changes import Change, apply
from klamm.broker.metadata.config_edits import Edit, Operation, alter_broker, alter_topic
from klamm.broker.metadata.image import ALL_BROKERS, Image
from klamm.broker.metadata.outcomes import Outcome, decide_each, repeated
from klamm.broker.metadata.topics import check_name
from klamm.errors import InvalidRequest, KafkaError
from klamm.protocol.messages import alter_configs, incremental_alter_configs
from klamm.protocol.messages.alter_configs import AlterConfigsRequest, AlterConfigsResponse
from klamm.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
    DescribeConfigsResourceResult,
    DescribeConfigsResponse,
    DescribeConfigsResult,
    DescribeConfigsSynonym,
)
from klamm.protocol.messages.incremental_alter_configs import (
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
)

TOPIC: Final = 2
BROKER: Final = 4
GROUP: Final = 32
# Of one resource. Kafka answers every repeat, by which a short request could ask for a huge response.
MAX_DESCRIPTIONS: Final = 2


class _Alteration(NamedTuple):
    resource_type: int
    name: str
    # Each is a key, its value and the number of an operation.
    entries: Sequence[tuple[str, str | None, int]]


def handle_describe_configs(
    broker: Services, request: DescribeConfigsRequest, call: Call
) -> DescribeConfigsResponse:
    results = []
    answered: Counter[tuple[int, str | bool]] = Counter()
    for resource in request.resources:
        result = DescribeConfigsResult(0, None, resource.resource_type, resource.resource_name)
        # A broker's id has many spellings, but only this broker and all brokers can be meant.
        kind, name = resource.resource_type, resource.resource_name
        identity = (kind, name == ALL_BROKERS if kind == BROKER else name)
        try:
            if answered[identity] == MAX_DESCRIPTIONS:
                raise InvalidRequest("The request names this resource too often. Name it once.")
            keys = frozenset(resource.configuration_keys or ())
            described = _describe(broker, resource)
            answered[identity] += 1
            result.configs = [_entry(d, request) for d in described if not keys or d.setting.name in keys]
        except KafkaError as error:
            result.error_code, result.error_message = error_of(error)
        results.append(result)
    return DescribeConfigsResponse(results=results)


def _describe(broker: Services, resource: DescribeConfigsResource) -> list[configs.Described]:
    image, name = broker.metadata.image, resource.resource_name
    if resource.resource_type == TOPIC:
        check_name(name)
        return configs.describe_topic(broker.config, image, image.topic(name))
    if resource.resource_type == GROUP:
        # All groups have the broker's settings. None has its own.
        return []
    if _broker_name(broker, resource.resource_type, name) == ALL_BROKERS:
        return configs.describe_all_brokers(image)
    return configs.describe_broker(broker.config, image)


def _entry(described: configs.Described, request: DescribeConfigsRequest) -> DescribeConfigsResourceResult:
    setting = described.setting
    synonyms = described.synonyms if request.include_synonyms else ()
    return DescribeConfigsResourceResult(
        name=setting.name,
        value=described.value,
        read_only=described.read_only,
        config_source=described.source.value,
        synonyms=[DescribeConfigsSynonym(name, value, source.value) for name, value, source in synonyms],
        config_type=setting.kind.type.value,
        documentation=setting.caveat.text if setting.caveat and request.include_documentation else None,
    )


async def handle_alter_configs(
    broker: Services, request: AlterConfigsRequest, call: Call
) -> AlterConfigsResponse:
    wanted = [
        _Alteration(r.resource_type, r.resource_name, [(c.name, c.value, Operation.SET) for c in r.configs])
        for r in request.resources
    ]
    results = await _alter(broker, wanted, from_scratch=True, validate_only=request.validate_only)
    return AlterConfigsResponse(responses=[alter_configs.AlterConfigsResourceResponse(*r) for r in results])


async def handle_incremental_alter_configs(
    broker: Services, request: IncrementalAlterConfigsRequest, call: Call
) -> IncrementalAlterConfigsResponse:
    wanted = [
        _Alteration(
            r.resource_type, r.resource_name, [(c.name, c.value, c.config_operation) for c in r.configs]
        )
        for r in request.resources
    ]
    results = await _alter(broker, wanted, from_scratch=False, validate_only=request.validate_only)
    responses = [incremental_alter_configs.AlterConfigsResourceResponse(*result) for result in results]
    return IncrementalAlterConfigsResponse(responses=responses)


async def _alter(
    broker: Services, wanted: Sequence[_Alteration], *, from_scratch: bool, validate_only: bool
) -> list[tuple[int, str | None, int, str]]:
    twice = repeated((item.resource_type, item.name) for item in wanted)

    def decide(image: Image) -> list[Outcome]:
        def alter(item: _Alteration) -> list[Change]:
            nonlocal image
            if (item.resource_type, item.name) in twice:
                raise InvalidRequest("The request names this resource more than once.")
            edits = _edits(item)
            if item.resource_type == TOPIC:
                if not item.name:
                    raise InvalidRequest("Name a topic. The defaults for all topics are set on brokers.")
                check_name(item.name)
                changes = alter_topic(broker.config, image, item.name, edits, from_scratch=from_scratch)
            else:
                name = _broker_name(broker, item.resource_type, item.name)
                changes = alter_broker(broker.config, image, name, edits, from_scratch=from_scratch)
            # Topics inherit from brokers, so each item is judged on top of those before it.
            image = apply(image, changes)
            return changes

        return decide_each(wanted, alter)

    outcomes = await carry_out(broker, decide, items=len(wanted), validate_only=validate_only)
    results = []
    for (resource_type, name, entries), outcome in zip(wanted, outcomes, strict=True):
        if not validate_only and not isinstance(outcome, KafkaError):
            given = [(key, text) for key, text, how in entries if how in (Operation.SET, Operation.APPEND)]
            if resource_type == TOPIC:
                warn_of_caveats(f"topic {name!r}", TOPIC_SETTINGS, given)
            else:
                warn_of_caveats(f"broker {name}" if name else "all brokers", BROKER_SETTINGS, given)
        results.append((*error_of(outcome), resource_type, name))
    return results


def _edits(item: _Alteration) -> list[Edit]:
    if twice := repeated(key for key, _, _ in item.entries):
        raise InvalidRequest(f"The request changes {sorted(twice)} more than once.")
    edits = []
    for key, text, operation in item.entries:
        if operation not in tuple(Operation):
            raise InvalidRequest(f"There is no operation {operation} on a setting.")
        if text is None and operation != Operation.DELETE:
            raise InvalidRequest(f"The setting {key!r} needs a value.")
        edits.append(Edit(key, text or "", Operation(operation)))
    return edits


def _broker_name(broker: Services, resource_type: int, name: str) -> str:
    """The name under which the image keeps the settings of a resource that is not a topic."""
    if resource_type != BROKER:
        raise InvalidRequest(f"Only topics and brokers have settings, not resources of type {resource_type}.")
    node_id = broker.config.node_id
    if name == ALL_BROKERS:
        return name
    if not re.fullmatch(rf"0*{node_id}", name):
        raise InvalidRequest(f"This is broker {node_id}, not {name!r}. Ask a broker itself for its settings.")
    return str(node_id)
