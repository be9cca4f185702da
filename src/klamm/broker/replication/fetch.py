"""One fetch, from a consumer or a follower: it waits until there is enough to send, and then reads it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Final, final

from klamm.broker.log.failures import NotInCache
from klamm.broker.log.transactions import Ended
from klamm.broker.replication.fetch_sessions import CONSUMER, FetchEntry, FetchSession
from klamm.broker.replication.leader import Leader
from klamm.broker.replication.replicas import Replicas
from klamm.errors import KafkaError, OffsetOutOfRange
from klamm.protocol.payload import EMPTY, Region, Span

# Each region holds a file open until it is sent. Further partitions of a response are copied.
MAX_REGIONS: Final = 32
# A follower cannot add a partition to its session while its fetch is parked.
HURRIED_WAIT_SECONDS: Final = 0.02
# A read can find one thing after another outside the page cache: index, records, and each segment's aborts.
# After this many it waits on the loop, since the cache may be too small ever to hold them all.
MOST_WARMINGS: Final = 8


@final
class Fetched:
    """What there is to say about one partition."""

    def __init__(self, entry: FetchEntry, error_code: int = 0, log_start_offset: int = -1) -> None:
        self.entry: Final = entry
        self.error_code = error_code
        self.log_start_offset = log_start_offset
        self.high_watermark = -1
        # It moves only when one of the other two offsets does, so a session need not remember it.
        self.last_stable_offset = -1
        # The last epoch that the fetcher shares with the leader, and where the leader's copy of it ends.
        self.diverging_epoch: tuple[int, int] | None = None
        self.records: Span | Region = EMPTY
        self.aborted: Sequence[Ended] = ()
        # For a follower that is behind the tombstones and markers that compaction has removed.
        self.snapshot: tuple[int, int] | None = None


def _offsets_of(leader: Leader, entry: FetchEntry, diverging_epoch: tuple[int, int] | None) -> Fetched:
    high_watermark, log = leader.partition.high_watermark, leader.partition.log
    result = Fetched(entry, 0, log.start_offset)
    result.high_watermark = high_watermark
    result.last_stable_offset = log.stable_offset(high_watermark)
    result.diverging_epoch = diverging_epoch
    return result


class Fetch:
    """Calls `on_done` once, perhaps before `start` returns."""

    def __init__(
        self,
        replicas: Replicas,
        session: FetchSession,
        *,
        broker_epoch: int,
        min_bytes: int,
        max_bytes: int,
        read_committed: bool,
        on_done: Callable[[list[Fetched]], None],
    ) -> None:
        self._replicas = replicas
        self._session = session
        self._is_follower = session.replica_id != CONSUMER
        self._broker_epoch = broker_epoch
        self._min_bytes = min_bytes
        self._max_bytes = max_bytes
        self._read_committed = read_committed and not self._is_follower
        self._on_done: Callable[[list[Fetched]], None] | None = on_done
        self._loop = asyncio.get_running_loop()
        self._warmings = 0
        self._timer: asyncio.Handle | None = None
        self._look: asyncio.Handle | None = None

    def start(self, max_wait: float) -> None:
        if self._is_follower:
            self._replicas.note_fetch_from(self._session.replica_id)
        results, is_enough = self._survey()
        if is_enough or max_wait <= 0:
            self._read(results, wait=False)
        else:
            if self._replicas.awaits_fetch_from(self._session.replica_id):
                max_wait = min(max_wait, HURRIED_WAIT_SECONDS)
            self._timer = self._loop.call_later(max_wait, self._look_again, True)
            self._session.on_change = self._on_change

    def cancel(self) -> None:
        self._on_done = None
        self._stop_waiting()

    def _stop_waiting(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            if self._look is not None:
                self._look.cancel()
            if self._session.on_change == self._on_change:
                self._session.on_change = None
            self._timer = self._look = None

    def _on_change(self) -> None:
        # Not at once: the other requests of the producer's write may have more for us.
        if self._look is None:
            self._look = self._loop.call_soon(self._look_again, False)

    def _look_again(self, is_time_up: bool) -> None:
        if not is_time_up:
            self._look = None
        results, is_enough = self._survey()
        if is_enough or is_time_up or self._replicas.awaits_fetch_from(self._session.replica_id):
            self._stop_waiting()
            self._read(results, wait=False)

    def _survey(self) -> tuple[list[Fetched], bool]:
        """The partitions that have news, and whether that is enough to stop waiting."""
        results = []
        available = 0
        is_urgent = not self._session.entries
        changed = self._session.changed
        for entry in list(changed):
            try:
                leader = self._leader_of(entry)
                result = self._check(entry, leader)
            except KafkaError as error:
                results.append(Fetched(entry, error.code))
                is_urgent = True
                continue
            log = leader.partition.log
            until = self._readable_end(leader, result)
            (leader.followers if self._is_follower else leader.consumers)[entry] = None
            if result.error_code or result.diverging_epoch:
                is_urgent = True
            elif entry.fetch_offset < until:
                size = log.bytes_between(entry.fetch_offset, until) if self._min_bytes > 1 else 1
                available += min(size, max(1, entry.max_bytes)) if self._allowance(leader) > 0 else 0
            elif result.log_start_offset != entry.sent_log_start_offset:
                # DeleteRecords is waiting for followers to hear of this.
                is_urgent = is_urgent or self._is_follower
            elif entry.sent_high_watermark == result.high_watermark <= entry.fetch_offset:
                del changed[entry]
                continue
            results.append(result)
        return results, is_urgent or available >= self._min_bytes

    def _leader_of(self, entry: FetchEntry) -> Leader:
        leader = self._replicas.leader(
            entry.topic, entry.index, entry.current_leader_epoch, for_follower=self._is_follower
        )
        if entry.leader is not leader:
            entry.leave()
            entry.leader = leader
        return leader

    def _check(self, entry: FetchEntry, leader: Leader) -> Fetched:
        log = leader.partition.log
        in_range = log.start_offset <= entry.fetch_offset <= log.end_offset
        if entry.last_fetched_epoch >= 0 and entry.fetch_offset >= log.start_offset:
            epoch, end_offset = log.end_of_epoch(entry.last_fetched_epoch)
            if end_offset < 0:
                in_range = False
            elif epoch < entry.last_fetched_epoch or end_offset < entry.fetch_offset:
                # Its offset says nothing about what it shares with us, so it must not count as progress.
                return _offsets_of(leader, entry, (epoch, end_offset))
        if not in_range:
            # A follower starts over from the leader's first offset, so it is told which that is.
            return Fetched(entry, OffsetOutOfRange.code, log.start_offset if self._is_follower else -1)
        if self._is_follower:
            leader.follower_fetched(
                self._session.replica_id, self._broker_epoch, entry.fetch_offset, entry.log_start_offset
            )
            if entry.fetch_offset < log.contents.compaction.purged_offset:
                result = _offsets_of(leader, entry, None)
                result.snapshot = leader.snapshot_for(self._session.replica_id)
                return result
        return _offsets_of(leader, entry, None)

    def _readable_end(self, leader: Leader, result: Fetched) -> int:
        if self._is_follower:
            return leader.partition.log.end_offset
        return result.last_stable_offset if self._read_committed else result.high_watermark

    def _is_throttled(self, leader: Leader) -> bool:
        partition = leader.partition
        return (
            self._is_follower
            and self._session.replica_id not in partition.state.isr
            and self._replicas.leader_throttle.applies(
                partition.config.leader_replication_throttled_replicas,
                partition.index,
                partition.state.leader,
            )
        )

    def _allowance(self, leader: Leader) -> int:
        return (
            self._replicas.leader_throttle.allowance(self._loop.time())
            if self._is_throttled(leader)
            else 2**31
        )

    def _read(self, results: list[Fetched], *, wait: bool) -> None:
        room = self._max_bytes
        regions = throttled_bytes = 0
        warming = []
        for result in results:
            entry, leader = result.entry, result.entry.leader
            if result.error_code or result.diverging_epoch or leader is None:
                continue
            log, until = leader.partition.log, self._readable_end(leader, result)
            limit = min(room, entry.max_bytes, self._allowance(leader))
            # The first partition with data gives a whole batch whatever the limits, or it would be stuck.
            is_first = room == self._max_bytes and self._allowance(leader) > 0
            if entry.fetch_offset >= until or not (limit > 0 or is_first):
                continue
            offset = entry.fetch_offset
            if not self._is_follower:
                offset = log.skip_emptied(offset, until=until)
            try:
                result.records = log.read(
                    offset,
                    until=until,
                    max_bytes=max(0, limit),
                    at_least_one=is_first,
                    copy=regions >= MAX_REGIONS,
                    wait=wait,
                )
                if self._read_committed and result.records.size:
                    result.aborted = log.aborted_in_read(offset, result.records.size, until=until, wait=wait)
            except NotInCache as cold:
                warming.append(cold.ready)
                room -= max(1, limit)
            except KafkaError as error:
                result.error_code, result.high_watermark, result.log_start_offset = error.code, -1, -1
                result.records, result.last_stable_offset = EMPTY, -1
            else:
                room -= result.records.size
                regions += not isinstance(result.records, Span)
                if self._is_throttled(leader):
                    self._replicas.leader_throttle.spend(result.records.size)
                    throttled_bytes += result.records.size
        if warming:
            # They will be read, and paid for, again.
            self._replicas.leader_throttle.spend(-throttled_bytes)
            asyncio.gather(*warming, return_exceptions=True).add_done_callback(self._read_warmed)
        else:
            self._finish(results)

    def _read_warmed(self, _: object) -> None:
        if self._on_done is not None:
            self._warmings += 1
            self._read(self._survey()[0], wait=self._warmings >= MOST_WARMINGS)

    def _finish(self, results: list[Fetched]) -> None:
        """Note what the fetcher will know, and pass on only what is new to it."""
        changed = self._session.changed
        news = []
        for result in results:
            entry = result.entry
            if result.records.size and entry in changed:
                # To the back of the queue, so that partitions which got no room are first next time.
                del changed[entry]
                changed[entry] = None
            if (
                result.records.size
                or result.error_code
                or result.diverging_epoch
                or result.high_watermark != entry.sent_high_watermark
                or result.log_start_offset != entry.sent_log_start_offset
            ):
                news.append(result)
            # A follower must not adopt the watermark that comes with a divergence, so it is told again.
            entry.sent_high_watermark = -1 if result.diverging_epoch else result.high_watermark
            entry.sent_log_start_offset = result.log_start_offset
        on_done, self._on_done = self._on_done, None
        if on_done is not None:
            on_done(news)
