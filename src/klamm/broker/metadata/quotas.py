"""Decisions on the quotas of clients."""

from collections.abc import Mapping, Sequence
from typing import Final

from klamm.broker.metadata.changes import QuotaSet
from klamm.broker.metadata.image import DEFAULT_ENTITY, Quota, QuotaEntity, quoted
from klamm.broker.metadata.outcomes import repeated
from klamm.errors import InvalidRequest

USER: Final = "user"
CLIENT_ID: Final = "client-id"
PRODUCE_RATE: Final = "producer_byte_rate"
FETCH_RATE: Final = "consumer_byte_rate"
QUOTA_KEYS: Final = (PRODUCE_RATE, FETCH_RATE)

# As Kafka's protocol has an entity: pairs of a type and a name, which is None for the default.
Parts = Sequence[tuple[str, str | None]]


def entity_of(parts: Parts) -> QuotaEntity:
    if not parts or repeated(kind for kind, _ in parts):
        raise InvalidRequest("A quota is for a user, for a client id, or for one of each.")
    for kind, name in parts:
        if kind not in (USER, CLIENT_ID):
            raise InvalidRequest(f"Klamm has quotas for a {USER} and a {CLIENT_ID}, not for {quoted(kind)}.")
        if name == "":
            raise InvalidRequest(f"The name of the {kind} is empty. Send null for the default.")
    stored = {kind: DEFAULT_ENTITY if name is None else f"={name}" for kind, name in parts}
    return QuotaEntity(stored.get(USER, ""), stored.get(CLIENT_ID, ""))


def parts_of(entity: QuotaEntity) -> Parts:
    stored = ((USER, entity.user), (CLIENT_ID, entity.client_id))
    return [(kind, None if part == DEFAULT_ENTITY else part[1:]) for kind, part in stored if part]


def alter_quota(
    entity: QuotaEntity, before: Mapping[str, float], edits: Sequence[tuple[str, float | None]]
) -> list[QuotaSet]:
    """An edit with None removes its key."""
    if repeated(key for key, _ in edits):
        raise InvalidRequest("The request changes a quota more than once.")
    values = dict(before)
    for key, value in edits:
        if value is None:
            values.pop(key, None)
        elif key not in QUOTA_KEYS:
            raise InvalidRequest(f"Klamm enforces {' and '.join(QUOTA_KEYS)}, not {quoted(key)}.")
        elif not (0 < value <= 2**63 and value == int(value)):
            raise InvalidRequest(f"{key} is a whole number of bytes a second, above 0, not {value}.")
        else:
            values[key] = value
    return [] if values == before else [QuotaSet(Quota(entity, values))]
