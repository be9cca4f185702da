"""A consumer's half of a fetch session (KIP-227): after the first, a request lists only what changed."""

from collections.abc import Mapping
from typing import Final

from klamm.client.types import TopicPartition
from klamm.protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic, ForgottenTopic

_LAST_EPOCH: Final = 2**31 - 1

# By partition and topic id, so that a recreated topic is forgotten under its old id.
Wanted = Mapping[tuple[TopicPartition, bytes], FetchPartition]


class FetchSession:
    def __init__(self) -> None:
        self._id = 0
        self._epoch = 0
        self._known: Wanted = {}
        self._sent: Wanted = {}
        self._uses_ids = False

    def fill(self, request: FetchRequest, wanted: Wanted, *, uses_ids: bool) -> None:
        """Until `accept` is called it is unknown what the broker saw, so the next would start afresh."""
        if uses_ids != self._uses_ids or not self._known:
            # Epoch 0 with the old id closes that session as it opens a new one.
            self._epoch, self._known, self._uses_ids = 0, {}, uses_ids
        request.session_id, request.session_epoch = self._id, self._epoch
        topics: dict[tuple[str, bytes], list[FetchPartition]] = {}
        for key, entry in wanted.items():
            if self._known.get(key) != entry:
                topics.setdefault((key[0].topic, key[1]), []).append(entry)
        forgotten: dict[tuple[str, bytes], list[int]] = {}
        for partition, topic_id in self._known:
            if (partition, topic_id) not in wanted:
                forgotten.setdefault((partition.topic, topic_id), []).append(partition.partition)
        request.topics = [FetchTopic(*topic, entries) for topic, entries in topics.items()]
        request.forgotten_topics_data = [
            ForgottenTopic(*topic, numbers) for topic, numbers in forgotten.items()
        ]
        self._sent, self._known = wanted, {}

    def accept(self, session_id: int) -> None:
        """Call it for a response without an error. An id of 0 means that the broker keeps no session."""
        self._id = session_id
        if session_id:
            self._known = self._sent
            self._epoch = self._epoch % _LAST_EPOCH + 1
