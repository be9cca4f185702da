"""A consumer's fetch session under an authorizer.

A partition that the consumer may not read stays in the session, since the consumer will not name it again.
It is kept out of the fetch's sight, and refused in every answer until it is allowed or forgotten.
"""

from collections.abc import Callable

from klamm.broker.metadata.image import Acl, Image
from klamm.broker.replication.fetch import Fetched
from klamm.broker.replication.fetch_sessions import CONSUMER, FetchEntry, FetchSession
from klamm.errors import TopicAuthorizationFailed, UnknownTopicId


class ScreenedSession(FetchSession):
    def __init__(self, owner: tuple[str, str], *, uses_topic_ids: bool) -> None:
        super().__init__(CONSUMER, uses_topic_ids=uses_topic_ids)
        # The principal and its host. For anyone else the session does not exist.
        self.owner = owner
        self._screened_by: tuple[Acl, ...] = ()
        self._withheld: dict[FetchEntry, None] = {}

    def forget(self, topic: str | bytes, index: int) -> None:
        if entry := self.entries.get((topic, index)):
            self._withheld.pop(entry, None)
        super().forget(topic, index)

    def screen(self, image: Image, may_read: Callable[[str], bool]) -> list[Fetched]:
        """The refusals. An idle partition that was allowed is only looked at again when the ACLs change."""
        if image.acls is not self._screened_by:
            self._screened_by = image.acls
            self.changed.update(dict.fromkeys(self.entries.values()))
        self.changed.update(self._withheld)
        codes = {
            topic: _code(image, topic, may_read) for topic in {entry.topic: None for entry in self.changed}
        }
        self._withheld = {entry: None for entry in self.changed if codes[entry.topic]}
        for entry in self._withheld:
            del self.changed[entry]
            entry.leave()
            entry.sent_high_watermark = entry.sent_log_start_offset = -1
        return [Fetched(entry, codes[entry.topic]) for entry in self._withheld]


def _code(image: Image, topic: str | bytes, may_read: Callable[[str], bool]) -> int:
    name = topic if isinstance(topic, str) else image.topic_names.get(topic)
    if name is None:
        return UnknownTopicId.code
    return 0 if may_read(name) else TopicAuthorizationFailed.code
