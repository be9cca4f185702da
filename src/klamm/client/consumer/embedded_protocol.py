"""What the members of a classic group tell each other, in bytes that the coordinator only passes on."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, ClassVar, TypeVar

from klamm.client.consumer.assignors import COOPERATIVE_STICKY, STICKY, Member
from klamm.client.types import TopicPartition
from klamm.errors import ProtocolError
from klamm.protocol.codec import decode, encode
from klamm.protocol.messages import consumer_protocol
from klamm.protocol.messages.consumer_protocol import ConsumerProtocolAssignment, ConsumerProtocolSubscription
from klamm.protocol.schema import Int32, Message, Wire

MessageT = TypeVar("MessageT", bound=Message)


class StickyUserData(Message):
    """An eager member owns nothing when it joins, so it says here what it had. No version goes before it."""

    versions: ClassVar[range] = range(0, 2)

    previous_assignment: list[consumer_protocol.TopicPartition] = []
    generation: Annotated[Int32, Wire(since=1)] = -1


def write_subscription(
    assignor: str,
    topics: Iterable[str],
    *,
    owned: Iterable[TopicPartition],
    previous: Iterable[TopicPartition],
    generation: int,
) -> bytes:
    user_data = None
    if assignor == STICKY:
        user_data = encode(StickyUserData(_nest(previous), generation), 1)
    elif assignor == COOPERATIVE_STICKY:
        # Where leaders look that are older than the subscription's own field for it.
        user_data = generation.to_bytes(4, signed=True)
    return _write(ConsumerProtocolSubscription(sorted(topics), user_data, _nest(owned), generation))


def read_subscription(assignor: str, member_id: str, instance_id: str | None, data: bytes) -> Member:
    subscription = _read(ConsumerProtocolSubscription, data)
    owned, generation = subscription.owned_partitions, subscription.generation_id
    user_data = subscription.user_data or b""
    if assignor == STICKY:
        before = _read_sticky(user_data)
        owned, generation = before.previous_assignment, before.generation
    elif assignor == COOPERATIVE_STICKY and generation < 0:
        # Java writes the generation alone, and librdkafka what the eager assignor does.
        is_bare = len(user_data) == 4
        generation = int.from_bytes(user_data, signed=True) if is_bare else _read_sticky(user_data).generation
    return Member(member_id, frozenset(subscription.topics), instance_id, _flatten(owned), generation)


def write_assignment(partitions: Iterable[TopicPartition]) -> bytes:
    return _write(ConsumerProtocolAssignment(_nest(partitions)))


def read_assignment(data: bytes) -> list[TopicPartition]:
    # A member that the leader left out gets no bytes at all.
    return _flatten(_read(ConsumerProtocolAssignment, data).assigned_partitions) if data else []


def _read_sticky(user_data: bytes) -> StickyUserData:
    """A history that cannot be read costs only stickiness, which is no reason to stop the group."""
    for version in reversed(StickyUserData.versions):
        with suppress(ProtocolError):
            return decode(StickyUserData, version, user_data)
    return StickyUserData()


def _write(message: Message) -> bytes:
    version = message.versions[-1]
    return version.to_bytes(2) + encode(message, version)


def _read(message: type[MessageT], data: bytes) -> MessageT:
    if len(data) < 2:
        raise ProtocolError(f"A member's {message.__name__} has no version.")
    # Later versions only add fields at the end.
    return decode(message, min(int.from_bytes(data[:2]), message.versions[-1]), data, 2)


def _nest(partitions: Iterable[TopicPartition]) -> list[consumer_protocol.TopicPartition]:
    numbers: dict[str, list[int]] = {}
    for topic, number in sorted(partitions):
        numbers.setdefault(topic, []).append(number)
    return [consumer_protocol.TopicPartition(*entry) for entry in numbers.items()]


def _flatten(topics: list[consumer_protocol.TopicPartition]) -> list[TopicPartition]:
    return [TopicPartition(topic.topic, number) for topic in topics for number in topic.partitions]
