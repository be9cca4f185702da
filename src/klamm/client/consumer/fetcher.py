"""Fetches ahead of the application, with one request in flight to each leader.

No request is sent while `prefetch_bytes` are unread, so at most that much is held, plus a response from each
leader.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

from klamm.client.brokers import Brokers
from klamm.client.consumer.feed import COMMITTED, UNKNOWN, Feed, cut_piece
from klamm.client.consumer.fetch_session import FetchSession
from klamm.client.consumer.jobs import Jobs
from klamm.client.consumer.positions import Positions
from klamm.client.consumer.state import State
from klamm.client.consumer.topics import Topics
from klamm.client.metadata import Leader
from klamm.client.retry import check
from klamm.errors import (
    CorruptMessage,
    FetchSessionIdNotFound,
    InvalidFetchSessionEpoch,
    KafkaError,
    OffsetOutOfRange,
    UnsupportedForMessageFormat,
)
from klamm.net.address import Address
from klamm.protocol.messages import fetch
from klamm.protocol.payload import Span
from klamm.protocol.schema import NEVER, NO_UUID

_LAST_VERSION_WITH_NAMES: Final = 12
# How often a leader that is older than the last record read is disbelieved, before the epoch is.
_MAX_DOUBTS: Final = 30
_MAX_KEPT_BYTES: Final = 16 * 1024 * 1024


class Fetcher:
    def __init__(self, state: State, brokers: Brokers, jobs: Jobs, topics: Topics) -> None:
        self._state = state
        self._brokers = brokers
        self._jobs = jobs
        self._topics = topics
        self._positions = Positions(state, brokers, topics)
        self._sessions: dict[int, FetchSession] = defaultdict(FetchSession)
        # The feeds in a request, which must not be in another if their leader changes meanwhile.
        self._busy: set[Feed] = set()
        self._has_news = False
        # glibc gives freed memory back beyond twice the largest block that it has seen freed. This untouched
        # one keeps it from doing so with each response, only to fault the pages in again for the next.
        bytes(min(state.options["prefetch_bytes"], _MAX_KEPT_BYTES))

    def plan(self) -> float | None:
        """Start whatever each feed needs next. Returns the seconds until one that was put off is due."""
        now = asyncio.get_running_loop().time()
        waits = []
        uncommitted: list[Feed] = []
        unplaced: dict[int, list[Feed]] = defaultdict(list)
        unchecked: dict[int, list[tuple[Feed, int]]] = defaultdict(list)
        ready: dict[int, list[tuple[Feed, int]]] = defaultdict(list)
        for feed in self._state.assignment.feeds.values():
            if feed.failure is not None or feed in self._busy:
                continue
            if feed.retry_at > now:
                waits.append(feed.retry_at - now)
            elif feed.fetched == UNKNOWN and feed.start == COMMITTED:
                uncommitted.append(feed)
            elif (leader := self._leader(feed)) is None:
                self._topics.doubt()
            elif feed.fetched == UNKNOWN:
                unplaced[leader.node_id].append(feed)
            elif feed.fetched_epoch != UNKNOWN and leader.epoch > max(feed.checked_epoch, feed.fetched_epoch):
                unchecked[leader.node_id].append((feed, leader.epoch))
            elif not feed.is_held:
                ready[leader.node_id].append((feed, leader.epoch))

        if uncommitted:
            self._start(
                "committed offsets", uncommitted, partial(self._positions.from_committed, uncommitted)
            )
        for node_id, feeds in unplaced.items():
            self._start(f"offsets of {node_id}", feeds, partial(self._positions.from_log, node_id, feeds))
        for node_id, led in unchecked.items():
            self._start(
                f"epochs of {node_id}", [f for f, _ in led], partial(self._positions.check, node_id, led)
            )
        is_fetching = False
        if self._state.has_polled and self._state.reader.has_room():
            for node_id, led in ready.items():
                is_fetching |= self._start(
                    f"fetch from {node_id}", [f for f, _ in led], partial(self._fetch, node_id, led)
                )
        if not is_fetching:
            self._announce()
        return min(waits, default=None)

    def _announce(self) -> None:
        """Wake the application only once the next request has left, if there is to be one.

        From then on it holds the GIL, and the broker would stand idle until it had read everything.
        """
        if self._has_news:
            self._has_news = False
            self._state.ring()

    def _leader(self, feed: Feed) -> Leader | None:
        leader = self._brokers.metadata.leader(feed.partition)
        if leader is None:
            return None
        topic_id = self._brokers.metadata.topics[feed.partition.topic].id
        if feed.fetched != UNKNOWN and feed.topic_id not in (b"", NO_UUID, topic_id) and topic_id != NO_UUID:
            text = f"Offset {feed.fetched} of {feed.partition} is in a topic that was deleted and made again."
            self._state.fail(feed, OffsetOutOfRange(text))
            return None
        feed.topic_id = topic_id
        return leader

    def _start(self, name: str, feeds: list[Feed], request: Callable[[], Awaitable[None]]) -> bool:
        async def job() -> None:
            try:
                await request()
            except KafkaError:
                self._topics.doubt()
                raise
            finally:
                self._busy.difference_update(feeds)

        if is_started := self._jobs.start(name, job):
            self._busy.update(feeds)
        return is_started

    async def _fetch(self, node_id: int, led: list[tuple[Feed, int]]) -> None:
        options, session = self._state.options, self._sessions[node_id]
        uses_ids = all(feed.topic_id != NO_UUID for feed, _ in led)
        request = fetch.FetchRequest(
            max_wait_ms=options["fetch_max_wait_ms"],
            min_bytes=options["fetch_min_bytes"],
            max_bytes=options["fetch_max_bytes"],
            isolation_level=int(options["isolation_level"] == "read_committed"),
        )
        most = options["max_partition_fetch_bytes"]
        # Without a session a broker serves partitions in the order asked, so the longest unserved go first.
        led.sort(key=lambda entry: entry[0].served_at)
        wanted = {
            (feed.partition, feed.topic_id): fetch.FetchPartition(
                feed.partition.partition, epoch, feed.fetched, partition_max_bytes=most
            )
            for feed, epoch in led
        }
        session.fill(request, wanted, uses_ids=uses_ids)
        # An open connection writes in the loop's next turn.
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, self._announce)
        response = await self._brokers.ask(
            node_id,
            fetch.API,
            request,
            lane="fetch",
            timeout=(options["request_timeout_ms"] + options["fetch_max_wait_ms"]) / 1000,
            max_version=NEVER if uses_ids else _LAST_VERSION_WITH_NAMES,
        )
        if request.session_epoch and response.error_code in (
            FetchSessionIdNotFound.code,
            InvalidFetchSessionEpoch.code,
        ):
            return
        check(response.error_code, f"Fetching from broker {node_id}")
        session.accept(response.session_id)

        # A response names topics in one way or the other, by its version.
        asked: dict[tuple[str | bytes, int], tuple[Feed, int]] = {}
        for entry in led:
            topic, number = entry[0].partition
            asked[topic, number] = asked[entry[0].topic_id, number] = entry
        addresses = {node.node_id: Address(node.host, node.port) for node in response.node_endpoints}
        for answers in response.responses:
            for answer in answers.partitions:
                found = asked.pop((answers.topic or answers.topic_id, answer.partition_index), None)
                if found is not None and answer.error_code:
                    self._on_refusal(*found, answer, addresses)
                elif found is not None:
                    self._on_records(*found, answer)
        if response.throttle_time_ms > 0:
            self._announce()
            await asyncio.sleep(response.throttle_time_ms / 1000)

    def _on_records(self, feed: Feed, leader_epoch: int, answer: fetch.PartitionData) -> None:
        feed.failures_in_a_row = 0
        feed.checked_epoch = leader_epoch
        span = answer.records
        if not isinstance(span, Span) or not feed.is_live:
            return
        aborts = [
            (aborted.first_offset, aborted.producer_id) for aborted in answer.aborted_transactions or ()
        ]
        try:
            piece = cut_piece(feed, span.data, span.start, span.end, aborts)
        except (CorruptMessage, UnsupportedForMessageFormat) as error:
            self._state.fail(feed, error)
            return
        if piece is not None:
            feed.served_at = asyncio.get_running_loop().time()
            self._state.reader.receive(piece)
            self._has_news = True

    def _on_refusal(
        self, feed: Feed, leader_epoch: int, answer: fetch.PartitionData, addresses: dict[int, Address]
    ) -> None:
        if answer.error_code == OffsetOutOfRange.code:
            if UNKNOWN != leader_epoch < feed.fetched_epoch and feed.failures_in_a_row < _MAX_DOUBTS:
                # A leader that was deposed, and does not know it yet, lacks what its successor took in.
                self._topics.doubt()
                self._positions.put_off(feed)
            else:
                text = f"Offset {feed.fetched} is outside the log of {feed.partition}."
                self._state.fail(feed, OffsetOutOfRange(text))
        elif answer.error_code == CorruptMessage.code:
            text = f"The broker's copy of {feed.partition} is damaged at offset {feed.fetched}. Seek past it."
            self._state.fail(feed, CorruptMessage(text))
        else:
            named = answer.current_leader
            leader = (
                Leader(UNKNOWN, UNKNOWN) if named is None else Leader(named.leader_id, named.leader_epoch)
            )
            if not self._brokers.metadata.hint(feed.partition, leader, addresses.get(leader.node_id)):
                self._positions.refused(feed, answer.error_code)
