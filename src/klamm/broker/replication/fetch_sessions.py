"""Fetch sessions (KIP-227): the broker remembers what a client reads, so each fetch names only what changed.

A session also remembers which of its partitions have news. The others are watching their leader, and cost a
fetch nothing. A fetch without a session uses one that is not kept.
"""

from collections.abc import Callable
from random import Random
from typing import Final

from klamm.broker.replication.leader import Leader
from klamm.errors import FetchSessionIdNotFound, InvalidFetchSessionEpoch

CONSUMER: Final = -1
NO_SESSION: Final = 0
# A session must have gone unused for this long before another consumer may have its place.
EVICTION_SECONDS: Final = 120.0
# Over all kept sessions. The number of sessions alone would not bound their memory.
MAX_KEPT_PARTITIONS: Final = 1_000_000
MAX_FOLLOWERS: Final = 1000

# A topic's name or id, and a partition's index.
PartitionKey = tuple[str | bytes, int]


class FetchEntry:
    """One partition of a session."""

    __slots__ = (
        "current_leader_epoch",
        "fetch_offset",
        "index",
        "last_fetched_epoch",
        "leader",
        "log_start_offset",
        "max_bytes",
        "sent_high_watermark",
        "sent_log_start_offset",
        "session",
        "topic",
    )

    def __init__(self, session: "FetchSession", topic: str | bytes, index: int) -> None:
        self.session = session
        self.topic = topic
        self.index = index
        self.fetch_offset = 0
        self.max_bytes = 0
        self.current_leader_epoch = -1
        self.last_fetched_epoch = -1
        self.log_start_offset = -1
        self.leader: Leader | None = None
        self.sent_high_watermark = -1
        self.sent_log_start_offset = -1

    def notify(self, *, urgent: bool) -> None:
        session = self.session
        session.changed[self] = None
        if urgent and session.on_change is not None:
            session.on_change()

    def leave(self) -> None:
        if self.leader is not None:
            self.leader.consumers.pop(self, None)
            self.leader.followers.pop(self, None)
            follower = self.leader.isr.followers.get(self.session.replica_id)
            if follower is not None:
                follower.is_fetching = False
            self.leader = None


class FetchSession:
    def __init__(self, replica_id: int, *, uses_topic_ids: bool) -> None:
        self.id = NO_SESSION
        self.next_epoch = 1
        self.replica_id = replica_id
        self.uses_topic_ids = uses_topic_ids
        self.used_at = 0.0
        self.entries: dict[PartitionKey, FetchEntry] = {}
        # Those that a fetch must look at, in the order in which to serve them.
        self.changed: dict[FetchEntry, None] = {}
        self.on_change: Callable[[], None] | None = None

    def entry(self, topic: str | bytes, index: int) -> FetchEntry:
        """The entry to update from a request that names this partition."""
        entry = self.entries.get((topic, index))
        if entry is None:
            entry = self.entries[topic, index] = FetchEntry(self, topic, index)
        self.changed[entry] = None
        return entry

    def forget(self, topic: str | bytes, index: int) -> None:
        entry = self.entries.pop((topic, index), None)
        if entry is not None:
            self.changed.pop(entry, None)
            entry.leave()

    def close(self) -> None:
        for entry in self.entries.values():
            entry.leave()
        self.entries.clear()
        self.changed.clear()


class FetchSessions:
    def __init__(self, slots: int, random: Random) -> None:
        self._slots = slots
        self._random = random
        # Least recently used first, with the number of partitions that each is counted as.
        self._sessions: dict[int, tuple[FetchSession, int]] = {}
        self._kept_partitions = 0
        # A follower has one session, outside the slots: replication must not depend on what consumers do.
        self._of_followers: dict[int, FetchSession] = {}

    def resume(self, session_id: int, epoch: int) -> FetchSession:
        if session_id not in self._sessions:
            raise FetchSessionIdNotFound
        session, _ = self._sessions[session_id]
        if epoch != session.next_epoch:
            raise InvalidFetchSessionEpoch
        session.next_epoch = epoch % (2**31 - 1) + 1
        return session

    def keep(self, session: FetchSession, now: float) -> None:
        """Keep a new or just updated session, under its id. Without room for it, its id is NO_SESSION."""
        self._uncount(session.id)
        is_follower = session.replica_id != CONSUMER
        previous = self._of_followers.pop(session.replica_id, None)
        if previous is not None and previous is not session:
            self.close(previous.id)
        has_own_slot = is_follower and len(self._of_followers) < MAX_FOLLOWERS
        if not (session.entries and self._make_room(len(session.entries), now, needs_slot=not has_own_slot)):
            session.id = NO_SESSION
            return
        if has_own_slot:
            self._of_followers[session.replica_id] = session
        while session.id == NO_SESSION or session.id in self._sessions:
            session.id = self._random.getrandbits(31)
        session.used_at = now
        self._sessions[session.id] = (session, len(session.entries))
        self._kept_partitions += len(session.entries)

    def close(self, session_id: int) -> None:
        session = self._uncount(session_id)
        if session is not None:
            if self._of_followers.get(session.replica_id) is session:
                del self._of_followers[session.replica_id]
            session.close()

    def of_follower(self, node_id: int) -> FetchSession | None:
        return self._of_followers.get(node_id)

    def _uncount(self, session_id: int) -> FetchSession | None:
        session, partitions = self._sessions.pop(session_id, (None, 0))
        self._kept_partitions -= partitions
        return session

    def _make_room(self, partitions: int, now: float, *, needs_slot: bool) -> bool:
        while (
            needs_slot and len(self._sessions) - len(self._of_followers) >= self._slots
        ) or self._kept_partitions + partitions > MAX_KEPT_PARTITIONS:
            oldest, _ = next(iter(self._sessions.values()), (None, 0))
            if oldest is None or now - oldest.used_at < EVICTION_SECONDS:
                return False
            self.close(oldest.id)
        return True
