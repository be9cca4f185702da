"""Sends group requests as they are given, and keeps a transcript that two brokers can be compared by."""

import re
from contextlib import ExitStack

import msgspec

from klamm.errors import MemberIdRequired, UnstableOffsetCommit
from klamm.protocol.messages import (
    consumer_group_describe,
    consumer_group_heartbeat,
    delete_groups,
    describe_groups,
    find_coordinator,
    heartbeat,
    join_group,
    leave_group,
    list_groups,
    offset_commit,
    offset_delete,
    offset_fetch,
    sync_group,
    txn_offset_commit,
)
from tests.broker.groups.scenario import subscription
from tests.support.waiting import wait_until
from tests.support.wire import Wire, named

UNSTABLE = "unstable"
RANDOM_PART = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")


def comparable(value):
    """Without what is random or unordered, and without messages, whose words are each broker's own."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value).items()
        return {
            name: comparable(field) for name, field in fields if name not in ("error_message", "topic_id")
        }
    if isinstance(value, list):
        return sorted(map(comparable, value), key=repr)
    return RANDOM_PART.sub("-UUID", value) if isinstance(value, str) else value


class Group(ExitStack):
    """An outsider to one group. `versions` maps modules of messages to a version other than the newest."""

    def __init__(self, address, group_id, versions=None):
        super().__init__()
        self.address = address
        self.id = group_id
        self.versions = versions or {}
        self.transcript = []
        self.wire = self.enter_context(Wire(address))
        self.wire.call(find_coordinator.API, 3, find_coordinator.FindCoordinatorRequest(group_id))
        listing = list_groups.ListGroupsRequest(["no such state"])
        wait_until(lambda: self._peek().error_code == 0, "the coordinator")
        wait_until(lambda: self.wire.call(list_groups.API, 4, listing).error_code == 0, "every coordinator")

    def version(self, module):
        return self.versions.get(module, module.API.versions[-1])

    def note(self, response):
        self.transcript.append((type(response).__name__, comparable(response)))
        return response

    def call(self, module, request):
        return self.note(self.wire.call(module.API, self.version(module), request))

    def member(self, name, **options):
        return Member(self, name, **options)

    def consumer(self, name, *topics, **fields):
        return Consumer(self, name, topics, **fields)

    def settle(self, *names, static=False, **options):
        """Members of a stable group that the first leads. Each one's assignment is its name."""
        members = [
            self.member(name, instance=f"{name}-host" if static else None, **options) for name in names
        ]
        leader, *others = members
        leader.join()
        for count, member in enumerate(others, start=2):
            member.start_join()
            self.wait_for("PreparingRebalance", count)
        if others:
            leader.join()
        for member in others:
            member.finish_join()
        for member in members:
            member.sync({each.id: each.name.encode() for each in members})
        return members

    def wait_for(self, state, member_count):
        def is_there():
            group = self._peek()
            return (group.group_state, len(group.members)) == (state, member_count)

        wait_until(is_there, f"{state} with {member_count} members")

    def describe(self, *others, operations=False):
        request = describe_groups.DescribeGroupsRequest([self.id, *others], operations)
        return self.call(describe_groups, request).groups[0]

    def describe_consumers(self, *others, operations=False):
        request = consumer_group_describe.ConsumerGroupDescribeRequest([self.id, *others], operations)
        groups = self.call(consumer_group_describe, request).groups
        return next(group for group in groups if group.group_id == self.id)

    def listed(self, states=(), types=()):
        request = list_groups.ListGroupsRequest(list(states), list(types))
        response = self.wire.call(list_groups.API, self.version(list_groups), request)
        response.groups = [group for group in response.groups if group.group_id == self.id]
        return self.note(response).groups

    def delete(self, *others):
        return self.call(delete_groups, delete_groups.DeleteGroupsRequest([self.id, *others])).results[0]

    def remove(self, *leavers):
        members = [leave_group.MemberIdentity(*leaver) for leaver in leavers]
        return self.call(leave_group, leave_group.LeaveGroupRequest(self.id, members=members))

    def commit(self, offsets, *, epoch=-1, metadata="", **fields):
        """`offsets` maps topic names or ids to mappings from partition to offset. Returns the error codes."""
        topics = [
            offset_commit.OffsetCommitRequestTopic(
                *named(topic),
                [offset_commit.OffsetCommitRequestPartition(*item, epoch, metadata) for item in each.items()],
            )
            for topic, each in offsets.items()
        ]
        response = self.call(
            offset_commit, offset_commit.OffsetCommitRequest(self.id, topics=topics, **fields)
        )
        return [partition.error_code for topic in response.topics for partition in topic.partitions]

    def commit_in_transaction(self, producer, offsets, *, metadata="", **fields):
        """Like `commit`, by a RawProducer."""
        topics = [
            txn_offset_commit.TxnOffsetCommitRequestTopic(
                *named(topic),
                [
                    txn_offset_commit.TxnOffsetCommitRequestPartition(*item, 3, metadata)
                    for item in each.items()
                ],
            )
            for topic, each in offsets.items()
        ]
        request = txn_offset_commit.TxnOffsetCommitRequest(
            producer.transactional_id, self.id, producer.id, producer.epoch, topics=topics, **fields
        )
        response = self.call(txn_offset_commit, request)
        return [partition.error_code for topic in response.topics for partition in topic.partitions]

    def fetch(self, partitions=None, *, stable=False):
        """`partitions` maps topic names or ids to lists. Returns the offsets, or UNSTABLE."""
        request = offset_fetch.OffsetFetchRequest(
            self.id, None, [offset_fetch.OffsetFetchRequestGroup(self.id, topics=None)], stable
        )
        if partitions is not None:
            asked = [(*named(topic), indexes) for topic, indexes in partitions.items()]
            request.topics = [
                offset_fetch.OffsetFetchRequestTopic(name, indexes) for name, _, indexes in asked
            ]
            request.groups[0].topics = [offset_fetch.OffsetFetchRequestTopics(*topic) for topic in asked]
        response = self.call(offset_fetch, request)
        group = response.groups[0] if response.groups else response
        assert group.error_code == 0
        return [
            UNSTABLE if partition.error_code == UnstableOffsetCommit.code else partition.committed_offset
            for topic in group.topics
            for partition in topic.partitions
        ]

    def delete_offsets(self, partitions):
        topics = [
            offset_delete.OffsetDeleteRequestTopic(
                name, [offset_delete.OffsetDeleteRequestPartition(i) for i in indexes]
            )
            for name, indexes in partitions.items()
        ]
        return self.call(offset_delete, offset_delete.OffsetDeleteRequest(self.id, topics))

    def _peek(self):
        return self.wire.call(
            describe_groups.API, 5, describe_groups.DescribeGroupsRequest([self.id])
        ).groups[0]


class Member:
    """It has its own connection, so that its requests can be parked. `join_fields` go into each JoinGroup."""

    def __init__(self, group, name, *, instance=None, protocols=None, **join_fields):
        self.group = group
        self.name = name
        self.id = ""
        self.generation = -1
        self.instance = instance
        self.protocols = {"range": subscription("orders")} if protocols is None else protocols
        self.wire = group.enter_context(Wire(group.address, client_id=name))
        defaults = {"session_timeout_ms": 30_000, "rebalance_timeout_ms": 30_000, "protocol_type": "consumer"}
        self._join_fields = defaults | join_fields

    def join(self):
        self.start_join()
        return self.finish_join()

    def start_join(self):
        """Send the JoinGroup that counts, after the one that only fetches an id."""
        if not self.id and self.instance is None and self.group.version(join_group) >= 4:
            assert self.join_once().error_code == MemberIdRequired.code
        self._send_join()

    def join_once(self):
        self._send_join()
        return self.finish_join()

    def finish_join(self):
        response = self.receive()
        if response.error_code in (0, MemberIdRequired.code):
            self.id, self.generation = response.member_id, response.generation_id
        return response

    def sync(self, assignments=None, **fields):
        self.start_sync(assignments, **fields)
        return self.receive()

    def start_sync(self, assignments=None, **fields):
        given = [sync_group.SyncGroupRequestAssignment(*item) for item in (assignments or {}).items()]
        fields = {"protocol_type": "consumer", "protocol_name": "range"} | fields
        self._send(sync_group, sync_group.SyncGroupRequest(*self._identity(), assignments=given, **fields))

    def heartbeat(self):
        self._send(heartbeat, heartbeat.HeartbeatRequest(*self._identity()))
        return self.receive().error_code

    def leave(self):
        identity = leave_group.MemberIdentity(self.id, self.instance)
        self._send(leave_group, leave_group.LeaveGroupRequest(self.group.id, self.id, [identity]))
        return self.receive()

    def commit(self, offsets):
        who = {"member_id": self.id, "group_instance_id": self.instance}
        return self.group.commit(offsets, generation_id_or_member_epoch=self.generation, **who)

    def receive(self):
        return self.group.note(self.wire.receive())

    def _identity(self):
        return self.group.id, self.generation, self.id, self.instance

    def _send_join(self):
        protocols = [join_group.JoinGroupRequestProtocol(*item) for item in self.protocols.items()]
        who = {"member_id": self.id, "group_instance_id": self.instance}
        self._send(
            join_group,
            join_group.JoinGroupRequest(self.group.id, protocols=protocols, **who, **self._join_fields),
        )

    def _send(self, module, request):
        self.wire.send(module.API, self.group.version(module), request)


class Consumer:
    """A member under the consumer protocol. It asks for range, whose result is the same on any broker."""

    def __init__(self, group, name, topics, **fields):
        self.group = group
        self.id = name
        self.epoch = 0
        self.assignment = []
        defaults = {
            "rebalance_timeout_ms": 30_000,
            "subscribed_topic_names": list(topics),
            "server_assignor": "range",
        }
        self.fields = defaults | fields

    @property
    def partitions(self):
        return sorted(index for topic in self.assignment for index in topic.partitions)

    def beat(self, **fields):
        """A heartbeat that says only what it is given. Returns the error code."""
        who = {"group_id": self.group.id, "member_id": self.id, "member_epoch": self.epoch}
        request = consumer_group_heartbeat.ConsumerGroupHeartbeatRequest(**who | fields)
        response = self.group.call(consumer_group_heartbeat, request)
        if response.error_code == 0:
            self.epoch = response.member_epoch
            if response.assignment is not None:
                self.assignment = response.assignment.topic_partitions
        return response.error_code

    def report(self, **fields):
        """A heartbeat that says everything, from a member that has done as it was told."""
        return self.beat(**self.fields | {"topic_partitions": self.assignment} | fields)

    def join(self):
        assert self.report(member_epoch=0, topic_partitions=[]) == 0
        return self

    def commit(self, offsets, epoch=None):
        epoch = self.epoch if epoch is None else epoch
        return self.group.commit(offsets, generation_id_or_member_epoch=epoch, member_id=self.id)


def agree(both, group_id, script, versions=None):
    """Run `script(group)` on Kafka and on Klamm, and check that every answer was the same."""
    transcripts = []
    for wire in (both.kafka, both.klamm):
        with Group(wire.socket.getpeername(), group_id, versions) as group:
            script(group)
            transcripts.append(group.transcript)
    theirs, ours = transcripts
    assert len(ours) == len(theirs) > 0
    for step, (our_answer, their_answer) in enumerate(zip(ours, theirs, strict=True)):
        assert our_answer == their_answer, f"answer {step}\nKlamm: {our_answer}\nKafka: {their_answer}"
