"""Whether a group is catching up: watches its commits and its partitions' ends for a while."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from klamm import Admin, MemberDescription, TopicPartition
from klamm.ops.gaps import PATIENCE_SECONDS, Gaps
from klamm.ops.lag import GroupLag, PartitionLag, committed_offsets

_LOOK_EVERY_SECONDS: Final = 0.25


@dataclass(frozen=True)
class Share:
    """The partitions of one member, or those of none. Rates are in records a second."""

    owner: MemberDescription | None
    partitions: list[PartitionLag]
    consumed: float
    produced: float

    @property
    def records(self) -> int:
        return sum(p.records or 0 for p in self.partitions)

    @property
    def oldest(self) -> PartitionLag:
        return max(self.partitions, key=lambda p: p.seconds or 0)

    @property
    def seconds(self) -> float:
        return self.oldest.seconds or 0

    @property
    def catch_up_seconds(self) -> float:
        gain = self.consumed - self.produced
        return self.records / gain if gain > 0 else math.inf


class Commits:
    """One partition's committed offset over time."""

    def __init__(self, now: float, offset: int) -> None:
        self._start = self._first_step = self._last_step = (now, offset)

    def see(self, now: float, offset: int) -> None:
        if offset != self._last_step[1]:
            self._last_step = (now, offset)
            if self._first_step == self._start:
                self._first_step = self._last_step

    def rate(self, now: float) -> float:
        began, first_offset = self._start
        (first_at, first), (last_at, last) = self._first_step, self._last_step
        # Commits come in steps. Twelve seconds hold two or three of five, so count from step to step.
        if last_at - first_at >= (now - began) / 3:
            return max(last - first, 0) / (last_at - first_at)
        return max(last - first_offset, 0) / (now - began)


def watch(
    admin: Admin, lags: Sequence[GroupLag], seconds: float, gaps: Gaps, on_progress: Callable[[float], None]
) -> dict[str, list[Share]]:
    """Each group's shares, by its id. A group whose offsets cannot be followed is left out."""
    commits = {
        lag.group.group_id: {
            p.partition: Commits(lag.measured_at, p.committed)
            for p in lag.partitions
            if p.committed is not None and p.extent is not None
        }
        for lag in lags
    }
    began = time.monotonic()
    while commits and (elapsed := time.monotonic() - began) < seconds:
        on_progress(elapsed)
        time.sleep(min(_LOOK_EVERY_SECONDS, seconds - elapsed))
        for group_id, followed in list(commits.items()):
            if not (offsets := committed_offsets(admin, group_id, gaps)):
                del commits[group_id]
            for partition in followed.keys() & offsets.keys():
                followed[partition].see(time.monotonic(), offsets[partition])
    partitions = {partition for followed in commits.values() for partition in followed}
    ends = gaps.answers("offsets", lambda: admin.list_offsets(partitions, timeout=PATIENCE_SECONDS))
    return {
        lag.group.group_id: _shares(lag, commits[lag.group.group_id], ends, time.monotonic())
        for lag in lags
        if lag.group.group_id in commits
    }


def _shares(
    lag: GroupLag, commits: dict[TopicPartition, Commits], ends: dict[TopicPartition, int], now: float
) -> list[Share]:
    by_owner: dict[str | None, list[PartitionLag]] = {}
    growth = {}
    for p in lag.partitions:
        if p.partition in commits and p.partition in ends and p.extent is not None:
            by_owner.setdefault(p.owner.member_id if p.owner else None, []).append(p)
            growth[p.partition] = max(ends[p.partition] - p.extent.end, 0)
    return [
        Share(
            owned[0].owner,
            owned,
            consumed=sum(commits[p.partition].rate(now) for p in owned),
            produced=sum(growth[p.partition] for p in owned) / (now - lag.measured_at),
        )
        for owned in by_owner.values()
    ]


def catch_up_seconds(shares: Sequence[Share], behind_after: float) -> float | None:
    """A group has caught up when its slowest member has. Infinite if one is not gaining.

    A member that keeps up gains nothing either, so it counts only if no other is behind.
    """
    lagging = [share for share in shares if share.records]
    behind = [share for share in lagging if share.seconds > behind_after] or lagging
    return max((share.catch_up_seconds for share in behind), default=0 if shares else None)
