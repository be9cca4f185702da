"""What goes into a classic group, and what comes out of it."""

from msgspec import Struct

from klamm.broker.groups.members import Profile
from klamm.errors import KafkaError, MemberIdRequired
from klamm.protocol.messages.consumer_offsets import GroupMetadataValue

# Stands for a request that is waiting for its answer.
Ticket = int


class Join(Struct, frozen=True, gc=False):
    # Empty from a client that has none yet.
    member_id: str
    protocol_type: str
    profile: Profile
    # Whether the client knows to join again with an id that it is given (KIP-394).
    can_retry_with_id: bool = True
    # Whether it can be told that it leads, yet must not assign (KIP-814).
    can_skip_assignment: bool = True


class Sync(Struct, frozen=True, gc=False):
    member_id: str
    instance_id: str | None
    generation: int
    # Only the leader's count.
    assignments: dict[str, bytes] = {}
    protocol_type: str | None = None
    protocol: str | None = None


class Subscription(Struct, frozen=True, gc=False):
    member_id: str
    instance_id: str | None
    metadata: bytes


class Joined(Struct, frozen=True, gc=False):
    member_id: str
    generation: int
    protocol_type: str
    protocol: str
    leader: str
    # Only the leader gets these.
    subscriptions: list[Subscription] = []
    skip_assignment: bool = False


class Synced(Struct, frozen=True, gc=False):
    protocol_type: str
    protocol: str
    assignment: bytes


class JoinAgainAs(MemberIdRequired):
    def __init__(self, member_id: str) -> None:
        super().__init__(f"Join again as {member_id!r}.")
        self.member_id = member_id


Answer = Joined | Synced | KafkaError


class Effects(Struct):
    """The outcome of one step. The record must be written and applied before any answer is given."""

    record: GroupMetadataValue | None = None
    answers: dict[Ticket, Answer] = {}
