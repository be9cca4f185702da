"""ApiVersions, the first request on a connection."""

import re
from collections.abc import Iterable
from typing import Any, Final

from klamm.broker.api.context import Call, Services
from klamm.errors import InvalidRequest, RebootstrapRequired, UnsupportedVersion
from klamm.protocol.messages import api_versions, produce
from klamm.protocol.messages.api_versions import (
    ApiVersion,
    ApiVersionsRequest,
    ApiVersionsResponse,
    FinalizedFeatureKey,
    SupportedFeatureKey,
)
from klamm.protocol.schema import Api

SOFTWARE_SINCE: Final = 3
# Clients choose their protocol by these: KIP-848 groups, and the transactions of KIP-890. They are fixed.
FEATURES: Final = {"group.version": 1, "transaction.version": 2}
_SOFTWARE: Final = r"[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?"


def advertised(apis: Iterable[Api[Any, Any]]) -> list[ApiVersion]:
    # Produce below version 3 is refused, as in Kafka 4. It is advertised because librdkafka before 2.11.1
    # otherwise sends every batch uncompressed (KAFKA-18659).
    return [
        ApiVersion(api.key, 0 if api is produce.API else api.versions[0], api.versions[-1])
        for api in sorted(apis, key=lambda api: api.key)
    ]


def handle_api_versions(
    served: list[ApiVersion], broker: Services, request: ApiVersionsRequest, call: Call
) -> ApiVersionsResponse:
    software = (request.client_software_name, request.client_software_version)
    if call.version >= SOFTWARE_SINCE and not all(re.fullmatch(_SOFTWARE, word) for word in software):
        return ApiVersionsResponse(InvalidRequest.code)
    # A client may say whom it means to reach, in case the address has passed to another broker (KIP-1242).
    if (request.cluster_id is None) != (request.node_id == -1):
        return ApiVersionsResponse(InvalidRequest.code)
    ours = (broker.metadata.image.cluster_id, broker.config.node_id)
    if request.cluster_id is not None and (request.cluster_id, request.node_id) != ours:
        return ApiVersionsResponse(RebootstrapRequired.code)
    return ApiVersionsResponse(
        api_keys=served,
        supported_features=[SupportedFeatureKey(name, level, level) for name, level in FEATURES.items()],
        finalized_features_epoch=0,
        finalized_features=[FinalizedFeatureKey(name, level, level) for name, level in FEATURES.items()],
    )


def refuse_version() -> ApiVersionsResponse:
    """Sent as version 0, which every client reads, so that it can ask again in one we know (KIP-511)."""
    return ApiVersionsResponse(UnsupportedVersion.code, advertised([api_versions.API]))
