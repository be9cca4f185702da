"""How the leader of a classic group deals partitions out to its members."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Final, NamedTuple, TypeAlias

from klamm.client.types import TopicPartition


class Member(NamedTuple):
    id: str
    topics: frozenset[str]
    instance_id: str | None = None
    # What it says that it has, and since which generation.
    owned: Sequence[TopicPartition] = ()
    generation: int = -1


# By member id.
Shares: TypeAlias = dict[str, list[TopicPartition]]
# Takes the members, and the number of partitions of each topic that exists.
Assignor: TypeAlias = Callable[[Sequence[Member], Mapping[str, int]], Shares]


def assign_ranges(members: Sequence[Member], counts: Mapping[str, int]) -> Shares:
    """A run of each topic for each member, so that topics of one size can be joined by partition."""
    shares: Shares = {member.id: [] for member in members}
    for topic, readers in _readers(members, counts).items():
        each, extra = divmod(counts[topic], len(readers))
        start = 0
        for index, member_id in enumerate(readers):
            end = start + each + (index < extra)
            shares[member_id] += (TopicPartition(topic, number) for number in range(start, end))
            start = end
    return shares


def assign_round_robin(members: Sequence[Member], counts: Mapping[str, int]) -> Shares:
    shares: Shares = {member.id: [] for member in members}
    turns = cycle(_in_order(members))
    for topic in _readers(members, counts):
        for number in range(counts[topic]):
            member = next(member for member in turns if topic in member.topics)
            shares[member.id].append(TopicPartition(topic, number))
    return shares


def assign_sticky(members: Sequence[Member], counts: Mapping[str, int]) -> Shares:
    """Leave partitions where they are, but for those that must move to even out the shares (KIP-54)."""
    readers = _readers(members, counts)
    owners = _owners(members)
    shares: Shares = {member.id: [] for member in members}
    free = []
    for topic in readers:
        candidates = set(readers[topic])
        for number in range(counts[topic]):
            partition = TopicPartition(topic, number)
            owner = owners.get(partition)
            if owner is not None and owner in candidates:
                shares[owner].append(partition)
            else:
                free.append(partition)

    def lightest(topic: str) -> str:
        return min(readers[topic], key=lambda member_id: len(shares[member_id]))

    # Those with the least choice go first, while there is still room for them.
    for partition in sorted(free, key=lambda partition: len(readers[partition.topic])):
        shares[lightest(partition.topic)].append(partition)

    def move_one() -> bool:
        least = min(map(len, shares.values()))
        for share in sorted(shares.values(), key=len, reverse=True):
            if len(share) - least < 2:
                break
            # From the end, where the partitions are that this member has not begun to read.
            for index in reversed(range(len(share))):
                taker = shares[lightest(share[index].topic)]
                if len(share) - len(taker) >= 2:
                    taker.append(share.pop(index))
                    return True
        return False

    # Each move lowers the sum of the squares of the shares' sizes, so this ends.
    while move_one():
        pass
    return {member_id: sorted(share) for member_id, share in shares.items()}


def assign_cooperatively(members: Sequence[Member], counts: Mapping[str, int]) -> Shares:
    """Sticky, for members that read on while the group rebalances (KIP-429).

    A partition that must move goes to nobody for now. Its owner gives it up and joins again, and that second
    round hands it over.
    """
    owners = _owners(members)
    return {
        member_id: [partition for partition in share if owners.get(partition, member_id) == member_id]
        for member_id, share in assign_sticky(members, counts).items()
    }


def _in_order(members: Sequence[Member]) -> list[Member]:
    """A static member's id changes when it restarts, so its instance id gives it its place."""
    return sorted(members, key=lambda member: (member.instance_id is None, member.instance_id or member.id))


def _readers(members: Sequence[Member], counts: Mapping[str, int]) -> dict[str, list[str]]:
    readers = defaultdict(list)
    for member in _in_order(members):
        for topic in member.topics & counts.keys():
            readers[topic].append(member.id)
    return dict(sorted(readers.items()))


def _owners(members: Sequence[Member]) -> dict[TopicPartition, str | None]:
    """The claim from the latest generation wins (KIP-341). None if two members tie."""
    owners: dict[TopicPartition, str | None] = {}
    generations: dict[TopicPartition, int] = {}
    for member in sorted(members, key=lambda member: member.generation):
        for partition in dict.fromkeys(member.owned):
            owners[partition] = None if generations.get(partition) == member.generation else member.id
            generations[partition] = member.generation
    return owners


STICKY: Final = "sticky"
COOPERATIVE_STICKY: Final = "cooperative-sticky"
# By their names on the wire.
ASSIGNORS: Final[Mapping[str, Assignor]] = {
    "range": assign_ranges,
    "roundrobin": assign_round_robin,
    STICKY: assign_sticky,
    COOPERATIVE_STICKY: assign_cooperatively,
}
