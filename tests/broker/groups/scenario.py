"""Drives groups and their ledger as a shard would, with time as an argument and a list for the log."""

import itertools
from contextlib import suppress

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import ClassicGroup
from klamm.broker.groups.effects import Join, Sync
from klamm.broker.groups.members import Profile
from klamm.broker.metadata.image import PartitionState, Topic
from klamm.errors import RebalanceInProgress
from klamm.protocol.codec import encode
from klamm.protocol.messages.consumer_protocol import ConsumerProtocolSubscription

SESSION = 10
REBALANCE = 60


class SetClock:
    def __init__(self):
        self.now_ms = 1_700_000_000_000

    def span_ms(self, age_ms, now_ms):
        return age_ms

    def wall_ms(self):
        return self.now_ms


def new_topic(name, partitions=2, *, incarnation=0):
    topic_id = f"{incarnation}{name}".encode().ljust(16)[:16]
    return Topic(name, topic_id, (PartitionState((1,), (1,), 1),) * partitions)


def subscription(*topics):
    return b"\0\0" + encode(ConsumerProtocolSubscription(list(topics)), 0)


def joining(
    member_id="", *, protocols=None, instance=None, protocol_type="consumer", session=SESSION, **abilities
):
    protocols = {"range": subscription("orders")} if protocols is None else protocols
    profile = Profile(instance, "client", "/127.0.0.1", int(session * 1000), REBALANCE * 1000, protocols)
    return Join(member_id, protocol_type, profile, **{"can_retry_with_id": False, **abilities})


class Scenario:
    """One group. Members are known by their names, and `answers` holds each one's latest answer."""

    def __init__(self, group=None, store=None, **config):
        self.group = group or ClassicGroup(BrokerConfig(**config))
        self.now = 0
        self.answers = {}
        self.unanswered = set()
        self.records = []
        self._store = store or self.group.apply
        self._tickets = itertools.count()

    def arrive(self, name, **options):
        """Join without an id, and be given `name` for one."""
        return self._ask(name, lambda t: self.group.join(joining(**options), t, self.now, fresh_id=name))

    def rejoin(self, name, **options):
        return self._ask(name, lambda t: self.group.join(joining(name, **options), t, self.now, fresh_id="?"))

    def sync(self, name, assignments=None, *, instance=None, **options):
        sync = Sync(name, instance, self.group.generation, assignments or {}, **options)
        return self._ask(name, lambda ticket: self.group.sync(sync, ticket, self.now))

    def heartbeat(self, name, instance=None):
        self.group.heartbeat(name, instance, self.group.generation, self.now)

    def leave(self, *leavers):
        effects, verdicts = self.group.leave(
            [(each, None) if isinstance(each, str) else each for each in leavers], self.now
        )
        self._carry_out(effects)
        return [verdict and type(verdict) for verdict in verdicts]

    def settle(self, *names, static=False, **options):
        """Make a stable group, led by the first. Each member's assignment is its name."""
        leader, *others = names

        def own(name):
            return {"instance": f"{name}-host" if static else None, **options}

        for name in names:
            self.arrive(name, **own(name))
        if others:
            self.rejoin(leader, **own(leader))
        for name in names:
            self.sync(name, {each: each.encode() for each in names})
        return self

    def wait(self, seconds, *, heartbeats=()):
        """Let time pass, waking the group only at the deadlines that it names."""
        for _ in range(seconds):
            self.now += 1
            while self.group.deadline <= self.now:
                self._carry_out(self.group.tick(self.now))
            for name in heartbeats:
                if self.group.members.get(name):
                    self._heartbeat_through_rebalance(name)

    @property
    def names(self):
        return [member.id for member in self.group.members]

    def _heartbeat_through_rebalance(self, name):
        with suppress(RebalanceInProgress):
            self.heartbeat(name)

    def _ask(self, name, step):
        """The answer, or None while the request is parked."""
        self.answers.pop(name, None)
        ticket = name, next(self._tickets)
        effects = step(ticket)
        self.unanswered.add(ticket)
        self._carry_out(effects)
        return self.answers.get(name)

    def _carry_out(self, effects):
        if effects.record is not None:
            self.records.append(effects.record)
            self._store(effects.record, self.now)
        for ticket, answer in effects.answers.items():
            self.unanswered.remove(ticket)
            self.answers[ticket[0]] = answer
