"""A ledger with one group, "g", of either protocol: a list is its log, and time moves when a test says so."""

from itertools import groupby

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.consumer.classic_members import read_assignment
from klamm.broker.groups.consumer.group import ConsumerGroup, Heartbeat
from klamm.broker.groups.consumer_groups import ConsumerGroups
from klamm.broker.groups.effects import Sync
from klamm.broker.groups.ledger import Commit, Ledger
from klamm.broker.groups.offsets import Committer
from klamm.broker.groups.records import decode_record
from klamm.broker.metadata.changes import TopicCreated, TopicDeleted, apply
from klamm.broker.metadata.image import Image
from klamm.protocol.codec import encode
from klamm.protocol.messages.consumer_protocol import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
    TopicPartition,
)
from tests.broker.groups.scenario import REBALANCE, SESSION, Scenario, SetClock, joining, new_topic

DAY = 24 * 3600


def compacted(log, random):
    """Without some of the records that a later one of their key has replaced."""
    last = {key: at for at, (key, _) in enumerate(log)}
    share = random.choice([0.1, 0.5, 0.9, 1])
    return [record for at, record in enumerate(log) if last[record[0]] == at or random.random() >= share]


def listed(partitions):
    """Tests write a partition as "a0", and the classic protocol by topic name and index."""
    topics = groupby(sorted(partitions), key=lambda each: each[:-1])
    return [TopicPartition(name, [int(each[-1]) for each in found]) for name, found in topics]


def classic_subscription(topics="a", owned=()):
    return b"\0\1" + encode(ConsumerProtocolSubscription(list(topics), None, listed(owned)), 1)


def classic_assignment(*partitions, user_data=None):
    return b"\0\1" + encode(ConsumerProtocolAssignment(listed(partitions), user_data), 1)


class World:
    """Topics have names of one letter. It starts with "a", which has four partitions."""

    def __init__(self, **config):
        defaults = {
            "group_consumer_assignment_interval_ms": 0,
            "group_consumer_session_timeout_ms": SESSION * 1000,
        }
        self.config = BrokerConfig(**defaults | config)
        self.clock = SetClock()
        self.now = 0
        self.image = Image()
        self.log = []
        self.batches = []
        self.failure = None
        self._created = 0
        self.create("a", 4)
        self.reload()

    def create(self, name, partitions):
        """Make a topic, in place of any that has the name."""
        if name in self.image.topics:
            self.delete(name)
        self._created += 1
        self.image = apply(self.image, [TopicCreated(new_topic(name, partitions, incarnation=self._created))])

    def grow(self, name, partitions):
        topic = self.image.topics[name]
        grown = type(topic)(name, topic.id, topic.partitions[:1] * partitions)
        self.image = Image(topics=self.image.topics | {name: grown}, topic_names=self.image.topic_names)

    def delete(self, name):
        self.image = apply(self.image, [TopicDeleted(name)])

    def reload(self, log=None):
        """Fail over to a new coordinator."""
        self.log = self.log if log is None else log
        self.ledger = Ledger(self.config, self.clock, lambda: self.image, self._write)
        self.groups = ConsumerGroups(self.ledger, self.config)
        for record in self.log:
            self.ledger.apply(*decode_record(*record), self.now)
        if isinstance(self.group, ConsumerGroup):
            self.group.resume(self.now)
        elif self.group:
            self.ledger.groups["g"] = self.group.reloaded(self.now)

    @property
    def group(self):
        return self.ledger.groups.get("g")

    @property
    def members(self):
        return sorted(self.group.state.members)

    def wait(self, seconds, *, beating=()):
        """Let time pass, waking the group only at the deadlines that it names."""
        for _ in range(seconds):
            self.now += 1
            while isinstance(self.group, ConsumerGroup) and self.group.deadline <= self.now:
                self.groups.tick(self.group, self.now)
            for member in beating:
                member.beat()

    def names(self, partitions):
        return {f"{self.image.topic_names.get(topic_id, '?')}{index}" for topic_id, index in partitions}

    def ids(self, names):
        return frozenset((self.image.topics[name[:-1]].id, int(name[-1])) for name in names)

    def join(self, name, topics="a", **options):
        member = Consumer(self, name, topics, **options)
        member.join()
        return member

    def settle(self, *members):
        for _ in range(4):
            for member in members:
                member.follow()
        return members

    def classic(self):
        """Drives the group while it is a classic one."""
        scenario = Scenario(self.ledger.ensure("g"), lambda *record: self.ledger.store_group("g", *record))
        scenario.now = self.now
        return scenario

    def commit(self, who, **offsets):
        commits = [Commit(self.image.topics[name[:-1]], int(name[-1]), at) for name, at in offsets.items()]
        self.ledger.commit("g", who, commits, self.now)

    def offsets(self):
        return {f"{name}{index}": at.offset for (name, index), at in self.ledger.fetch("g", None).items()}

    def expire_after(self, seconds):
        self.clock.now_ms += seconds * 1000
        self.ledger.expire("g", self.now)

    def _write(self, records, producer=None):
        if self.failure:
            raise self.failure
        self.log += records
        self.batches.append(records)


class Consumer:
    """A member under the consumer protocol. `told` is its last assignment, and `owned` what it reads."""

    def __init__(self, world, name, topics="a", *, instance=None, pattern=None, assignor=None):
        self.world = world
        self.name = name
        self.instance = instance
        self.subscription = {"topic_names": list(topics), "pattern": pattern, "assignor": assignor}
        self.epoch = 0
        self.told = self.owned = frozenset()

    @property
    def has(self):
        return self.world.names(self.owned)

    @property
    def committer(self):
        return Committer(self.name, self.instance, self.epoch)

    def send(self, **fields):
        """Returns the reply, of which the member takes no notice."""
        beat = Heartbeat(
            **{"member_id": self.name, "epoch": self.epoch, "instance_id": self.instance} | fields
        )
        return self.world.groups.heartbeat("g", beat, self.world.now)

    def beat(self, **fields):
        reply = self.send(**fields)
        self.epoch = reply.epoch
        if reply.assignment is not None:
            self.told = frozenset(reply.assignment)
            # Taking partitions is quick. Giving them up waits for `let_go`.
            self.owned |= self.told
        return reply

    def everything(self):
        return {"rebalance_timeout_ms": REBALANCE * 1000, "owned": self.owned, **self.subscription}

    def let_go(self):
        self.owned = self.told

    def follow(self):
        self.let_go()
        return self.beat(**self.everything())

    def join(self):
        self.epoch, self.told = 0, frozenset()
        return self.follow()


class ClassicConsumer:
    """A member that speaks the classic protocol, in a consumer group."""

    def __init__(self, world, name, topics="a", *, instance=None, is_eager=False):
        self.world = world
        self.name = name
        self.topics = topics
        self.instance = instance
        self.is_eager = is_eager
        self.epoch = None
        self.has = set()

    def join(self, protocol="range"):
        if self.is_eager:
            self.has = set()
        protocols = {protocol: classic_subscription(self.topics, self.has)}
        join = joining("" if self.epoch is None else self.name, protocols=protocols, instance=self.instance)
        self.epoch = self.world.groups.join(
            self.world.group, join, self.world.now, fresh_id=self.name
        ).generation

    def sync(self):
        synced = self.world.groups.sync(
            self.world.group, Sync(self.name, self.instance, self.epoch), self.world.now
        )
        topics = read_assignment(synced.assignment).assigned_partitions
        self.has = {f"{each.topic}{index}" for each in topics for index in each.partitions}

    def beat(self):
        self.world.groups.classic_heartbeat(
            self.world.group, self.name, self.instance, self.epoch, self.world.now
        )

    def follow(self):
        self.join()
        self.sync()
