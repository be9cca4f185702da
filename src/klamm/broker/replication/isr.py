"""What a leader knows of its followers, and what follows from it: the high watermark and the ISR it wants.

A record is committed once every in-sync replica has it. The ISR is kept in the metadata log, so a leader can
only propose a change. Until it learns the outcome it waits for the old set and the new one together, since
either may be the one that the next leader is chosen from (KIP-497).
"""

from collections.abc import Callable

from klamm.broker.metadata.image import Image, PartitionState


class Follower:
    def __init__(self, now: float | None) -> None:
        self.end_offset = -1
        self.start_offset = -1
        # The run of the broker that the offsets came from. A later run may have less (KIP-903).
        self.broker_epoch = -1
        # When it last had all that the leader had. None if it never had, in this term.
        self.caught_up_at = now
        # Whether its latest fetch still asks for this partition.
        self.is_fetching = False
        self._fetched_at = 0.0
        self._leader_end_then: int | None = None

    def fetched(self, offset: int, leader_end: int, now: float) -> None:
        if offset >= leader_end:
            self.caught_up_at = now
        elif self._leader_end_then is not None and offset >= self._leader_end_then:
            # Under steady load a follower is never level, but it reaches where the leader was a fetch ago.
            self.caught_up_at = max(self._fetched_at, self.caught_up_at or 0.0)
        self.end_offset = offset
        self.is_fetching = True
        self._fetched_at = now
        self._leader_end_then = leader_end

    def forget_progress(self) -> None:
        self.end_offset = -1
        self.caught_up_at = self._leader_end_then = None


class Isr:
    def __init__(self, state: PartitionState, epoch_start_offset: int, max_lag: float, now: float) -> None:
        self.followers: dict[int, Follower] = {}
        self.proposed: tuple[int, ...] | None = None
        self._epoch_start_offset = epoch_start_offset
        self._max_lag = max_lag
        self._state = state
        self.update(state, now)

    def update(self, state: PartitionState, now: float) -> bool:
        """Returns whether a follower has left the ISR, and so has to show anew how far it is."""
        left = [f for node, f in self.in_sync_followers() if node not in state.isr]
        for follower in left:
            # If it withdrew, its last fetch would bring it straight back, and hold up the watermark.
            follower.forget_progress()
        self._state = state
        self.followers = {
            node: self.followers.get(node) or Follower(now if node in state.isr else None)
            for node in state.replicas
            if node != state.leader
        }
        return bool(left)

    def appending(self, leader_end: int, now: float) -> None:
        """Note an append at `leader_end`. Followers that were level start to lag only now."""
        for follower in self.followers.values():
            if follower.end_offset >= leader_end:
                follower.caught_up_at = now

    def replicated_offset(self, written_offset: int, is_active: Callable[[int], bool], now: float) -> int:
        """How far the high watermark may go."""
        offset = written_offset
        for node, follower in self.followers.items():
            if follower.end_offset < offset and (
                node in self._state.isr
                or node in (self.proposed or ())
                # One that is about to join must reach the watermark, which it never would if that ran ahead.
                or (self._is_recent(follower, now) and is_active(node))
            ):
                offset = follower.end_offset
        return offset

    def wanted(self, high_watermark: int, leader_end: int, image: Image, now: float) -> tuple[int, ...]:
        """The ISR as it should be."""
        kept = [node for node in self._state.isr if self._keeps_up(node, leader_end, now)]
        joining = [
            node
            for node, follower in self.followers.items()
            if node not in self._state.isr
            # The watermark that a new leader inherits may be stale; all before its epoch may be committed.
            and follower.end_offset >= max(high_watermark, self._epoch_start_offset)
            and self._keeps_up(node, leader_end, now)
            and image.is_active(node)
            and image.brokers[node].epoch == follower.broker_epoch
        ]
        return (*kept, *joining)

    def in_sync_followers(self) -> list[tuple[int, Follower]]:
        return [(node, follower) for node, follower in self.followers.items() if node in self._state.isr]

    def possible_successors(self) -> list[tuple[int, Follower]]:
        trusted = (*self._state.isr, *self._state.elr)
        return [(node, follower) for node, follower in self.followers.items() if node in trusted]

    def _keeps_up(self, node: int, leader_end: int, now: float) -> bool:
        follower = self.followers.get(node)
        return follower is None or follower.end_offset >= leader_end or self._is_recent(follower, now)

    def _is_recent(self, follower: Follower, now: float) -> bool:
        return follower.caught_up_at is not None and now - follower.caught_up_at <= self._max_lag
