"""Starts moves, follows them to their end, and hands partitions to their preferred leaders.

All that a run knows is in the cluster. The brokers go on copying if it is interrupted, and another run
finds the moves under way, waits for them, and clears up.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Final, NamedTuple, TypeVar

from klamm.client.admin.admin import Admin
from klamm.client.types import TopicPartition
from klamm.errors import KlammError, NoReassignmentInProgress, PartialFailure
from klamm.ops.gaps import Gaps
from klamm.ops.moves.layout import Layout, read_layout, replica_sizes
from klamm.ops.moves.planning import Assignment, Replicas
from klamm.ops.moves.throttles import clear_throttles, lift_throttles, set_throttles

T = TypeVar("T")

# Each request becomes one entry of the cluster's metadata, whose size is limited.
PARTITIONS_PER_REQUEST: Final = 500
FIRST_PAUSE_SECONDS: Final = 0.05
LONGEST_PAUSE_SECONDS: Final = 2.0
# For how long a broker's metadata may lag behind the controller's word that a move is over.
SETTLE_SECONDS: Final = 10.0


class Move(NamedTuple):
    partition: TopicPartition
    origin: Replicas
    target: Replicas
    # Of one replica, in bytes.
    size: int
    is_under_way: bool

    @property
    def added(self) -> list[int]:
        return [node for node in self.target if node not in self.origin]

    @property
    def removed(self) -> list[int]:
        return [node for node in self.origin if node not in self.target]


class Progress(NamedTuple):
    # From 0 to 1.
    share: float
    # Brokers that are down, and that a move may be waiting for.
    missing: list[int]


def moves_to(admin: Admin, layout: Layout, wanted: Assignment) -> list[Move]:
    """What is still to do, whether or not it has been started."""
    open_ones = [p for p in sorted(wanted) if p in layout.moves or wanted[p] != layout.target(p)]
    sizes = replica_sizes(admin, layout.up).values() if open_ones else ()
    return [
        Move(
            p,
            layout.origin(p),
            wanted[p],
            size=max((held.get(p, 0) for held in sizes), default=0),
            is_under_way=wanted[p] == layout.target(p),
        )
        for p in open_ones
    ]


def below_min_insync(admin: Admin, moves: Iterable[Move], gaps: Gaps) -> Iterator[tuple[str, int, int]]:
    """Each topic that the moves shrink below its min.insync.replicas, with its fewest replicas and that."""
    fewest: dict[str, int] = {}
    for (topic, _), origin, target, *_ in moves:
        if len(target) < len(origin):
            fewest[topic] = min(len(target), fewest.get(topic, len(target)))
    settings = gaps.answers("min.insync.replicas", lambda: admin.describe_topic_configs(fewest))
    for topic, config in settings.items():
        if fewest[topic] < (minimum := int(config["min.insync.replicas"].value or 1)):
            yield topic, fewest[topic], minimum


def start(admin: Admin, planned_on: Layout, moves: Collection[Move], rate: int | None) -> None:
    """`rate` is in bytes a second for each broker. It applies to the moves that are under way too."""
    layout = read_layout(admin)
    # The plan may have waited long for a yes.
    for partition, *_ in moves:
        if partition not in layout.partitions or layout.target(partition) != planned_on.target(partition):
            raise KlammError(f"{partition} has changed since the plan was made. Run this again.")
    topics = {move.partition.topic for move in moves}
    try:
        if rate is None:
            lift_throttles(admin, topics)
        else:
            set_throttles(admin, layout, {move.partition: move.target for move in moves}, rate)
        for batch in _batches([move for move in moves if not move.is_under_way]):
            admin.alter_partition_reassignments({move.partition: move.target for move in batch})
    except KlammError:
        with suppress(KlammError):
            clear_throttles(admin, topics)
        raise


def follow(admin: Admin, moves: Collection[Move]) -> Iterator[Progress]:
    """Reports until the moves are over. Raises if one has ended elsewhere than planned."""
    # One more for each, so that moves without data count too.
    total = sum(1 + move.size * len(move.added) for move in moves)
    for pause in _pauses():
        under_way = admin.list_partition_reassignments()
        left = [move for move in moves if move.partition in under_way]
        if not left:
            break
        up = {broker.node_id for broker in admin.describe_cluster().brokers if not broker.is_fenced}
        sizes = replica_sizes(admin, up & {node for move in left for node in move.added})
        to_copy = sum(
            max(0, move.size - sizes.get(node, {}).get(move.partition, 0))
            for move in left
            for node in move.added
        )
        needed = {node for move in left for node in move.target}
        needed.update(node for move in left if up.isdisjoint(move.origin) for node in move.origin)
        yield Progress(1 - (len(left) + to_copy) / total, sorted(needed - up))
        time.sleep(pause)
    _check_arrival(admin, moves)


def cancel(admin: Admin, partitions: list[TopicPartition]) -> list[TopicPartition]:
    """Returns those that were cancelled. The others ended first."""
    cancelled = []
    for batch in _batches(partitions):
        errors: Mapping[TopicPartition, KlammError] = {}
        try:
            admin.alter_partition_reassignments(dict.fromkeys(batch))
        except PartialFailure as failure:
            errors = failure.errors
            if not all(isinstance(error, NoReassignmentInProgress) for error in errors.values()):
                raise
        cancelled += [partition for partition in batch if partition not in errors]
    return cancelled


def elect(
    admin: Admin, layout: Layout, partitions: Iterable[TopicPartition], *, unclean: bool = False
) -> tuple[list[TopicPartition], dict[TopicPartition, KlammError]]:
    """Those that got a new leader, and why the others that need one did not."""
    elected: list[TopicPartition] = []
    errors: dict[TopicPartition, KlammError] = {}
    for batch in _batches(needing_election(layout, partitions, unclean=unclean)):
        try:
            results = admin.elect_leaders(batch, unclean=unclean)
        except PartialFailure as failure:
            results = failure.results
            errors |= failure.errors
        elected += [partition for partition, has_changed in results.items() if has_changed]
    return elected, errors


def needing_election(
    layout: Layout, partitions: Iterable[TopicPartition], *, unclean: bool
) -> list[TopicPartition]:
    states = [layout.partitions[partition] for partition in partitions if partition in layout.partitions]
    return [s.topic_partition for s in states if (s.leader is None if unclean else s.leader != s.replicas[0])]


def _check_arrival(admin: Admin, moves: Collection[Move]) -> None:
    deadline = time.monotonic() + SETTLE_SECONDS
    for pause in _pauses():
        found = read_layout(admin).partitions
        astray = [m for m in moves if m.partition in found and tuple(found[m.partition].replicas) != m.target]
        if not astray:
            return
        if time.monotonic() > deadline:
            partition, _, target, *_ = astray[0]
            raise KlammError(
                f"{partition} is on {found[partition].replicas}, not on {list(target)}: its move was "
                "cancelled or replaced from elsewhere. Run this again to take it up."
            )
        time.sleep(pause)


def _pauses() -> Iterator[float]:
    pause = FIRST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)


def _batches(items: list[T]) -> Iterator[list[T]]:
    for at in range(0, len(items), PARTITIONS_PER_REQUEST):
        yield items[at : at + PARTITIONS_PER_REQUEST]
