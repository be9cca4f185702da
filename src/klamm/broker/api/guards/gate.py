"""What a rule works with: the caller's rights, and the ways to refuse a request or to pass it on."""

from collections.abc import Callable
from functools import cache
from typing import Any, Final, NamedTuple

from msgspec.structs import astuple, replace

from klamm.broker.api.authorized_operations import NOT_REQUESTED
from klamm.broker.api.context import Call, Services
from klamm.broker.api.refusals import refusal
from klamm.broker.metadata.acls import CLUSTER_NAME, Operation, Resource
from klamm.broker.security.acl_index import Need
from klamm.errors import (
    ClusterAuthorizationFailed,
    GroupAuthorizationFailed,
    KafkaError,
    TopicAuthorizationFailed,
    TransactionalIdAuthorizationFailed,
    UnknownTopicId,
)
from klamm.protocol.schema import NO_UUID, Api, Message

_ERRORS: Final[dict[Resource, type[KafkaError]]] = {
    Resource.TOPIC: TopicAuthorizationFailed,
    Resource.GROUP: GroupAuthorizationFailed,
    Resource.CLUSTER: ClusterAuthorizationFailed,
    Resource.TRANSACTIONAL_ID: TransactionalIdAuthorizationFailed,
}
UNKNOWN_ID: Final = UnknownTopicId("No topic has this id.")


class Rule(NamedTuple):
    # All that it may ask about.
    needs: tuple[Need, ...]
    # Takes a request, and answers as a handler does.
    apply: Callable[["Gate", Any], Any]


def rule(*needs: Need) -> Callable[[Callable[["Gate", Any], Any]], Rule]:
    return lambda apply: Rule(needs, apply)


@cache
def denial(need: Need) -> KafkaError:
    """It leaves out the name, which a caller who gave a topic's id may not know."""
    return _ERRORS[need.resource](f"This needs an ACL that allows {need}.")


class Gate:
    """One rule's view of one request."""

    def __init__(
        self,
        api: Api[Any, Any],
        needs: tuple[Need, ...],
        handle: Callable[[Services, Any, Call], Any],
        broker: Services,
        call: Call,
    ) -> None:
        self.broker = broker
        self.call = call
        self._api = api
        self._needs = needs
        self._handle = handle

    # The caller's rights

    def allows(self, need: Need, name: str = CLUSTER_NAME) -> bool:
        """For listings, and for a right that another can stand in for: a no is not logged."""
        assert need in self._needs, "a rule declares all that it needs"
        return self.broker.authorizer.allows(self.call.principal, self.call.client_host, need, name)

    def allows_some(self, need: Need) -> bool:
        assert need in self._needs, "a rule declares all that it needs"
        return self.broker.authorizer.allows_some(self.call.principal, self.call.client_host, need)

    def check(self, need: Need, name: str = CLUSTER_NAME) -> KafkaError | None:
        """The error to refuse with, if any."""
        if self.allows(need, name):
            return None
        self.broker.authorizer.log_denial(
            self.call.principal, self.call.client_host, need, name, self._api.name
        )
        return denial(need)

    def check_topic(self, need: Need, topic: Any) -> KafkaError | None:
        """For an item of a request, which has a topic's `name` or, in later versions, its `topic_id`."""
        if topic.topic_id == NO_UUID:
            return self.check(need, topic.name)
        name = self.broker.metadata.image.topic_names.get(topic.topic_id)
        # Passed on, the id could be known by the time that the handler looks.
        return UNKNOWN_ID if name is None else self.check(need, name)

    def narrowed(self, operations: int, resource: Resource, name: str = CLUSTER_NAME) -> int:
        """Those of a response's authorized operations that this caller has."""
        if operations == NOT_REQUESTED:
            return operations
        allows, call = self.broker.authorizer.allows, self.call
        return sum(
            1 << operation
            for operation in Operation
            if operations >> operation & 1
            and allows(call.principal, call.client_host, Need(operation, resource), name)
        )

    # Answers

    def refuse(self, request: Message, error: KafkaError) -> Any:
        return refusal(self._api, request, error)

    def proceed(self, request: Message) -> Any:
        return self._handle(self.broker, request, self.call)

    def limit_topics(self, may_use: Callable[[str], bool]) -> None:
        self.call = replace(self.call, may_use=may_use)

    def screen(self, request: Message, field: str, verdict: Callable[[Any], KafkaError | None]) -> Any:
        """Pass on the items of that list which have no error, and add the others' refusals to the answer."""
        passed = []
        refused: dict[KafkaError, list[Any]] = {}
        for item in getattr(request, field):
            if (error := verdict(item)) is None:
                passed.append(item)
            else:
                refused.setdefault(error, []).append(item)
        if not refused:
            return self.proceed(request)
        refusals = [self.refuse(replace(request, **{field: items}), e) for e, items in refused.items()]
        answer = self.proceed(replace(request, **{field: passed}))
        return _joined(answer, refusals) if isinstance(answer, Message) else _joined_later(answer, refusals)


async def settled(answer: Any) -> Any:
    """The response, whether a handler gave it at once or gives it later."""
    return answer if isinstance(answer, Message) else await answer


def _joined(response: Message, refusals: list[Message]) -> Message:
    for each in refusals:
        for items, more in zip(astuple(response), astuple(each), strict=True):
            if isinstance(items, list):
                items += more
    return response


async def _joined_later(answer: Any, refusals: list[Message]) -> Message:
    return _joined(await answer, refusals)
