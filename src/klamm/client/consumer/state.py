"""What the application's side of a consumer and the loop's side tell each other."""

import enum
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from klamm.client.consumer.assignment import Assignment
from klamm.client.consumer.feed import EARLIEST, LATEST, Feed, Piece
from klamm.client.consumer.options import ConsumerOptions
from klamm.client.consumer.reader import Reader
from klamm.client.types import OffsetAndMetadata, TopicPartition
from klamm.errors import KlammError

Offsets: TypeAlias = dict[TopicPartition, OffsetAndMetadata]
RebalanceCallback: TypeAlias = Callable[[list[TopicPartition]], object]


class Step(enum.Enum):
    ASSIGN = enum.auto()
    REVOKE = enum.auto()
    # Other members may have the partitions already, so it is too late to commit.
    LOSE = enum.auto()


@dataclass(frozen=True, eq=False)
class Subscription:
    topics: frozenset[str]
    pattern: re.Pattern[str] | None
    callbacks: dict[Step, RebalanceCallback | None]

    def covers(self, topic: str) -> bool:
        return topic in self.topics if self.pattern is None else bool(self.pattern.fullmatch(topic))


@dataclass(eq=False)
class Change:
    """A step of a rebalance, which waits for the application to take it."""

    step: Step
    # LOSE is about whatever the application has by then.
    partitions: list[TopicPartition] = field(default_factory=list)
    # To be raised once the step is taken.
    error: KlammError | None = None
    is_withdrawn: bool = False

    # The application's answer.
    finished: Offsets = field(default_factory=dict)
    is_done: bool = False


class State:
    """`ring` wakes the application if it waits. Any thread may call it."""

    def __init__(self, options: ConsumerOptions, reader: Reader, ring: Callable[[], None]) -> None:
        self.options = options
        self.reader = reader
        self.ring = ring
        self.reset_to = {"earliest": EARLIEST, "latest": LATEST}.get(options["auto_offset_reset"])
        self.auto_commits = options["enable_auto_commit"] and options["group_id"] is not None

        # From the application's side.
        self.assignment = Assignment(reader, self.reset_to, options["prefetch_bytes"])
        self.subscription: Subscription | None = None
        self.has_polled = False
        self.is_waiting = False
        # How far it had finished in partitions that `assign` took away.
        self.parting: deque[Offsets] = deque()

        # From the loop's side.
        self.changes: deque[Change] = deque()
        # The latest only: one that lasts is met again.
        self.problems: deque[BaseException] = deque(maxlen=1)

    def interrupt(self) -> None:
        """Make the application look up from its records."""
        self.reader.is_interrupted = True
        self.ring()

    def report(self, problem: BaseException) -> None:
        self.problems.append(problem)
        self.interrupt()

    def fail(self, feed: Feed, failure: KlammError) -> None:
        """End a feed. The application hears of it once it has read what came before."""
        feed.failure = failure
        self.reader.receive(Piece(feed, b"", 0, 0, []))
        self.ring()
