"""The rules that most APIs do with: one right for the whole request, or one for each of its items."""

from typing import Any, Final

from klamm.broker.api.guards.gate import Gate, Rule
from klamm.broker.metadata.acls import CLUSTER_NAME
from klamm.broker.security.acl_index import Need

ANYONE: Final = Rule((), Gate.proceed)


def whole(need: Need, field: str | None = None, *, unless: Need | None = None) -> Rule:
    """On the resource that the request's `field` names, or on the cluster. `unless` will do instead."""

    def apply(gate: Gate, request: Any) -> Any:
        if unless is not None and gate.allows(unless):
            return gate.proceed(request)
        error = gate.check(need, CLUSTER_NAME if field is None else getattr(request, field))
        return gate.proceed(request) if error is None else gate.refuse(request, error)

    return Rule((need, unless) if unless else (need,), apply)


def each(need: Need, field: str, name: str | None = None, *, unless: Need | None = None) -> Rule:
    """On every item of the list `field`, which is a name or has one under `name`."""

    def apply(gate: Gate, request: Any) -> Any:
        if unless is not None and gate.allows(unless):
            return gate.proceed(request)
        return gate.screen(
            request, field, lambda item: gate.check(need, getattr(item, name) if name else item)
        )

    return Rule((need, unless) if unless else (need,), apply)


def each_topic(need: Need) -> Rule:
    """On every one of the request's `topics`, which later versions name by id."""

    def apply(gate: Gate, request: Any) -> Any:
        return gate.screen(request, "topics", lambda topic: gate.check_topic(need, topic))

    return Rule((need,), apply)
