"""The members of a classic group, and what they have in common."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from klamm.errors import FencedInstanceId, ProtocolError, UnknownMemberId
from klamm.protocol.codec import decode
from klamm.protocol.messages.consumer_offsets import MemberMetadata
from klamm.protocol.messages.consumer_protocol import ConsumerProtocolSubscription

CONSUMER_PROTOCOL_TYPE: Final = "consumer"


class Profile(Struct, frozen=True, gc=False):
    """What a client says about itself when it joins."""

    # A static member's own name, which outlasts its restarts (KIP-345).
    instance_id: str | None
    client_id: str
    client_host: str
    session_timeout_ms: int
    rebalance_timeout_ms: int
    # The protocols (for consumers: assignors) that it supports, favourite first, each with its metadata.
    protocols: dict[str, bytes]

    def has_protocols_of(self, other: "Profile") -> bool:
        return list(self.protocols.items()) == list(other.protocols.items())


class Member(Struct, gc=False):
    id: str
    profile: Profile
    assignment: bytes = b""
    expires_at: float = math.inf
    # From the end of the join phase until its SyncGroup arrives.
    owes_sync: bool = False

    @classmethod
    def from_stored(cls, stored: MemberMetadata, protocol: str) -> "Member":
        session_ms, rebalance_ms = stored.session_timeout, stored.rebalance_timeout
        profile = Profile(
            instance_id=stored.group_instance_id,
            client_id=stored.client_id,
            client_host=stored.client_host,
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=session_ms if rebalance_ms == -1 else rebalance_ms,
            protocols={protocol: stored.subscription},
        )
        return cls(stored.member_id, profile)

    def to_stored(self, protocol: str, assignment: bytes) -> MemberMetadata:
        profile = self.profile
        return MemberMetadata(
            member_id=self.id,
            group_instance_id=profile.instance_id,
            client_id=profile.client_id,
            client_host=profile.client_host,
            rebalance_timeout=profile.rebalance_timeout_ms,
            session_timeout=profile.session_timeout_ms,
            subscription=profile.protocols[protocol],
            assignment=assignment,
        )


class Members:
    """In order of arrival. Indexed so that one member's request does not have to visit the others."""

    __slots__ = ("_by_id", "_by_instance", "_supporters")

    def __init__(self) -> None:
        self._by_id: dict[str, Member] = {}
        self._by_instance: dict[str, Member] = {}
        self._supporters: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._by_id)

    def __iter__(self) -> Iterator[Member]:
        return iter(self._by_id.values())

    def get(self, member_id: str) -> Member | None:
        return self._by_id.get(member_id)

    def of_instance(self, instance_id: str | None) -> Member | None:
        return None if instance_id is None else self._by_instance.get(instance_id)

    def require(self, member_id: str, instance_id: str | None = None) -> Member:
        member = self.get(member_id) if instance_id is None else self.of_instance(instance_id)
        if member is None:
            raise UnknownMemberId(f"The group has no member {instance_id or member_id!r}. Join it again.")
        if member.id != member_id:
            raise FencedInstanceId(f"Another client has joined with group.instance.id {instance_id!r}.")
        return member

    def add(self, member: Member) -> None:
        self._by_id[member.id] = member
        if member.profile.instance_id is not None:
            self._by_instance[member.profile.instance_id] = member
        self._supporters.update(member.profile.protocols.keys())

    def remove(self, member: Member) -> None:
        del self._by_id[member.id]
        if member.profile.instance_id is not None:
            self._by_instance.pop(member.profile.instance_id, None)
        self._supporters -= Counter(member.profile.protocols.keys())

    def update(self, member: Member, profile: Profile) -> None:
        assert profile.instance_id == member.profile.instance_id, "a member keeps its instance id"
        self._supporters -= Counter(member.profile.protocols.keys())
        self._supporters.update(profile.protocols.keys())
        member.profile = profile

    def favourite_shared_protocol(self, profile: Profile) -> str | None:
        """The first of a client's protocols that every member supports."""
        return next((name for name in profile.protocols if self._supporters[name] == len(self)), None)

    def vote(self) -> str:
        """The protocol that most members prefer, of those that all support."""
        [(winner, _)] = Counter(self.favourite_shared_protocol(m.profile) for m in self).most_common(1)
        assert winner is not None, "nobody joins without a protocol that all support"
        return winner

    def rebalance_timeout(self) -> float:
        return max((member.profile.rebalance_timeout_ms for member in self), default=0) / 1000

    def subscribed_topics(self) -> set[str] | None:
        """What consumers read, or None if that cannot be told from their metadata."""
        topics: set[str] = set()
        for member in self:
            for metadata in member.profile.protocols.values():
                try:
                    # Every version starts like the first, so this reads those of future clients too.
                    topics.update(decode(ConsumerProtocolSubscription, 0, metadata, 2).topics)
                except ProtocolError:
                    return None
        return topics
