"""Keeps a group's epoch and target assignment up with its members and their topics."""

import hashlib
import math
from collections.abc import Callable

from msgspec import Struct

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.consumer.assignors import ASSIGNORS, Subscriber
from klamm.broker.groups.consumer.holding import Partition, by_topic
from klamm.broker.groups.consumer.patterns import matching
from klamm.broker.groups.consumer.state import GroupState
from klamm.broker.metadata.image import Image
from klamm.protocol.messages.consumer_group_log import (
    ConsumerGroupMetadataKey,
    ConsumerGroupMetadataValue,
    ConsumerGroupRegularExpressionKey,
    ConsumerGroupRegularExpressionValue,
    ConsumerGroupTargetAssignmentMemberKey,
    ConsumerGroupTargetAssignmentMemberValue,
    ConsumerGroupTargetAssignmentMetadataKey,
    ConsumerGroupTargetAssignmentMetadataValue,
    TopicPartition,
)


class Moment(Struct, frozen=True, gc=False):
    """All that a step knows of the world."""

    now: float
    wall_ms: int
    image: Image


class Planner:
    """It looks at the topics when a member calls, so a change of metadata costs idle groups nothing."""

    def __init__(self, state: GroupState, config: BrokerConfig) -> None:
        self._state = state
        self._config = config
        # Under an authorizer: by pattern, the topics that its last caller may know of.
        self._sights: dict[str, Callable[[str], bool]] = {}
        self.forget()

    def forget(self) -> None:
        """Take nothing for done but what the records say."""
        self._seen = Image()
        self._matched_all = False
        self._assigned_at = -math.inf
        self._sights.clear()

    def match_as(self, pattern: str, may_see: Callable[[str], bool]) -> None:
        if pattern not in self._sights:
            self._matched_all = False
        self._sights[pattern] = may_see

    @property
    def assignor(self) -> str:
        """The one that most members ask for. A tie goes to the earlier in group.consumer.assignors."""
        return max(self._config.group_consumer_assignors, key=self._state.assignors.__getitem__)

    def review(self, at: Moment, *, has_changed: bool) -> None:
        """Raise the epoch if the members have changed, or else if their topics have."""
        state = self._state
        if self._sights and at.image.acls is not self._seen.acls:
            self._matched_all = False
        if (
            has_changed
            or at.image.topics is not self._seen.topics
            or (self._sights and not self._matched_all)
        ):
            has_changed |= self._match_patterns(at)
            topics_hash = _hash_topics(state.subscribed_topics(), at.image)
            if has_changed or topics_hash != state.topics_hash:
                self.set_epoch(state.epoch + 1, topics_hash)
            self._seen, self._matched_all = at.image, True

    def assign_if_due(self, at: Moment) -> None:
        state = self._state
        # Members that start together would otherwise cost one run of the assignor each (KIP-1263).
        due_at = self._assigned_at + self._config.group_consumer_assignment_interval_ms / 1000
        if state.target_epoch >= state.epoch or (state.members and at.now < due_at):
            return
        for member_id, partitions in ASSIGNORS[self.assignor](self._subscribers(), at.image.topics).items():
            if sorted(partitions) != state.targets.get(member_id):
                self.set_target(member_id, partitions)
        self.set_target_epoch(at)
        self._assigned_at = at.now if state.members else -math.inf

    def set_epoch(self, epoch: int, topics_hash: int) -> None:
        self._state.put(
            ConsumerGroupMetadataKey(self._state.id), ConsumerGroupMetadataValue(epoch, topics_hash)
        )

    def set_target(self, member_id: str, partitions: list[Partition]) -> None:
        topics = [TopicPartition(*topic) for topic in by_topic(partitions)]
        self._state.put(
            ConsumerGroupTargetAssignmentMemberKey(self._state.id, member_id),
            ConsumerGroupTargetAssignmentMemberValue(topics),
        )

    def set_target_epoch(self, at: Moment) -> None:
        self._state.put(
            ConsumerGroupTargetAssignmentMetadataKey(self._state.id),
            ConsumerGroupTargetAssignmentMetadataValue(self._state.epoch, at.wall_ms),
        )

    def _subscribers(self) -> list[Subscriber]:
        state, subscribers = self._state, []
        # Members that subscribe alike share one set, which is then built, hashed and compared only once.
        alike: dict[tuple[str | None, ...], frozenset[str]] = {}
        # The order of arrival does not outlast compaction, and the result should not depend on that.
        for member_id, member in sorted(state.members.items()):
            subscription = (member.subscribed_topic_regex, *member.subscribed_topic_names)
            topics = alike.get(subscription)
            if topics is None:
                topics = alike[subscription] = state.topics_of(member)
            subscribers.append(
                Subscriber(member_id, topics, member.instance_id, state.targets.get(member_id, ()))
            )
        return subscribers

    def _match_patterns(self, at: Moment) -> bool:
        """Returns whether any pattern now matches other topics."""
        state, topics = self._state, at.image.topics
        for unused in sorted(state.matches.keys() - state.patterns.keys()):
            state.put(ConsumerGroupRegularExpressionKey(state.id, unused), None)
        self._sights = {
            pattern: sight for pattern, sight in self._sights.items() if pattern in state.patterns
        }
        has_changed = False
        for pattern in state.patterns:
            known, may_see = state.matches.get(pattern), self._sights.get(pattern)
            if may_see is None and self._config.authorizer_class_name:
                # The log does not say whose pattern it is. Its member's next heartbeat will.
                continue
            if known is None or not self._matched_all:
                found = frozenset(filter(may_see, matching(pattern, topics)))
            elif at.image.topic_names is not self._seen.topic_names:
                found = known.intersection(topics).union(
                    filter(may_see, matching(pattern, topics.keys() - self._seen.topics.keys()))
                )
            else:
                continue
            if found != known:
                has_changed = True
                value = ConsumerGroupRegularExpressionValue(sorted(found), at.image.position, at.wall_ms)
                state.put(ConsumerGroupRegularExpressionKey(state.id, pattern), value)
        return has_changed


def _hash_topics(names: set[str], image: Image) -> int:
    topics = [image.topics[name] for name in sorted(image.topics.keys() & names)]
    shapes = b"".join([topic.id + len(topic.partitions).to_bytes(4) for topic in topics])
    return int.from_bytes(hashlib.blake2b(shapes, digest_size=8).digest(), signed=True) if topics else 0
