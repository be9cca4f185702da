"""Finds where a feed starts, and checks after each change of leader that its place still exists."""

import asyncio
from typing import Final

from klamm.client.brokers import Brokers
from klamm.client.consumer.feed import EARLIEST, UNKNOWN, Feed
from klamm.client.consumer.offsets import by_topic, fetch_committed, look_up
from klamm.client.consumer.state import State
from klamm.client.consumer.topics import Topics
from klamm.client.retry import error_for
from klamm.client.types import TopicPartition
from klamm.errors import LogTruncated, NoOffsetForPartition, OffsetOutOfRange, UnknownTopicOrPartition
from klamm.protocol.messages import offset_for_leader_epoch as epochs

# The first version that an ordinary client is allowed to send.
_EPOCHS_FOR_CONSUMERS_SINCE: Final = 3


class Positions:
    def __init__(self, state: State, brokers: Brokers, topics: Topics) -> None:
        self._state = state
        self._brokers = brokers
        self._topics = topics

    async def from_committed(self, feeds: list[Feed]) -> None:
        group_id, reset_to = self._state.options["group_id"], self._state.reset_to
        partitions = [feed.partition for feed in feeds]
        committed = (
            dict.fromkeys(partitions)
            if group_id is None
            else await fetch_committed(self._brokers, group_id, partitions)
        )
        for feed in feeds:
            if feed.partition not in committed:
                self.put_off(feed)
            elif feed.sought == EARLIEST:
                feed.start = EARLIEST
            elif (found := committed[feed.partition]) and found.offset <= feed.sought:
                feed.begin(found.offset, found.leader_epoch)
            elif found:
                feed.begin(feed.sought, UNKNOWN)
            elif feed.origin != UNKNOWN:
                feed.begin(min(feed.origin, feed.sought), UNKNOWN)
            elif reset_to is not None:
                feed.start = reset_to
            else:
                text = (
                    f"{feed.partition} has no committed offset, and auto_offset_reset is 'none'. Seek first."
                )
                self._state.fail(feed, NoOffsetForPartition(text, feed.partition))

    async def from_log(self, node_id: int, feeds: list[Feed]) -> None:
        answers = await look_up(
            self._brokers,
            node_id,
            {feed.partition: feed.start for feed in feeds},
            read_committed=self._state.options["isolation_level"] == "read_committed",
        )
        for feed in feeds:
            answer = answers.get(feed.partition)
            if answer is None or answer.error_code or answer.offset < 0:
                self.refused(feed, (answer and answer.error_code) or UnknownTopicOrPartition.code)
            else:
                if feed.sought == EARLIEST:
                    feed.sought = answer.offset
                # The answer's epoch is that of the record to come, which another leader may yet write.
                feed.begin(answer.offset, UNKNOWN)

    async def check(self, node_id: int, feeds: list[tuple[Feed, int]]) -> None:
        """Ask a new leader, with its epoch, where the epoch of the last fetched record ends (KIP-320)."""
        asked = {feed.partition: (feed, epoch) for feed, epoch in feeds}
        link = await self._brokers.link(node_id)
        if not link.supports(epochs.API, _EPOCHS_FOR_CONSUMERS_SINCE):
            for feed, epoch in feeds:
                feed.checked_epoch = epoch
            return

        def entry(partition: TopicPartition) -> epochs.OffsetForLeaderPartition:
            feed, epoch = asked[partition]
            return epochs.OffsetForLeaderPartition(partition.partition, epoch, feed.fetched_epoch)

        topics = [epochs.OffsetForLeaderTopic(*topic) for topic in by_topic(asked, entry)]
        response = await link.send(
            epochs.API, link.version(epochs.API), epochs.OffsetForLeaderEpochRequest(-1, topics)
        )
        answers = {(topic.topic, end.partition): end for topic in response.topics for end in topic.partitions}
        for partition, (feed, epoch) in asked.items():
            end, fetched = answers.get(partition), feed.fetched
            if end is None or end.error_code:
                self.refused(feed, UnknownTopicOrPartition.code if end is None else end.error_code)
            elif end.end_offset < 0:
                text = (
                    f"The leader of {partition} knows nothing of the epoch that led up to offset {fetched}."
                )
                self._state.fail(feed, OffsetOutOfRange(text))
            elif end.end_offset < fetched:
                feed.diverges_at = end.end_offset
                text = f"A new leader of {partition} lacks what was read from offset {end.end_offset} on."
                self._state.fail(feed, LogTruncated(text, partition, end.end_offset))
            else:
                feed.checked_epoch = epoch

    def refused(self, feed: Feed, code: int) -> None:
        """What may pass is tried again with fresh metadata. The rest is for the application."""
        error = error_for(code, f"Reading {feed.partition}")
        if error.retriable:
            self._topics.doubt()
            self.put_off(feed)
        else:
            self._state.fail(feed, error)

    def put_off(self, feed: Feed) -> None:
        feed.failures_in_a_row += 1
        feed.retry_at = asyncio.get_running_loop().time() + self._brokers.backoff.after(
            feed.failures_in_a_row
        )
