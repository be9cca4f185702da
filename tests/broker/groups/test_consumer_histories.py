"""What must hold of a consumer group whatever its members, its topics and its log go through."""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from klamm.broker.groups.consumer.group import Phase
from klamm.broker.groups.consumer.holding import AWAY, LEAVING
from klamm.errors import CoordinatorNotAvailable, KafkaError, RebalanceInProgress
from tests.broker.groups.scenario import SESSION
from tests.broker.groups.world import ClassicConsumer, Consumer, World, compacted


def lasting(state):
    holdings = {name: state.holding(name) for name in state.members}
    indexes = state.by_instance, state.topic_names, state.patterns, state.assignors, state.protocols
    return state.epoch, state.target_epoch, state.members, state.targets, state.matches, holdings, indexes


class History:
    """Members read what they were last told to, let go when they please, and miss some answers."""

    def __init__(self, seed, interval_ms):
        self.random = Random(seed)
        self.world = World(
            group_consumer_assignment_interval_ms=interval_ms, group_consumer_migration_policy="upgrade"
        )
        self.members = [self.world.join("first")]
        # What classic members read, by topic id. They only know names.
        self.classic_owned = {}

    def step(self, number):
        random, world = self.random, self.world
        world.failure = CoordinatorNotAvailable() if random.random() < 0.05 else None
        act = random.choices(
            [self.add, self.serve, self.change_topics, self.wait, self.reload], [3, 20, 2, 1, 1]
        )
        with suppress(KafkaError):
            act[0](f"m{number}")
        # One that the group has removed has lost its session, or has a successor, and reads no more.
        self.members = [member for member in self.members if member.name in world.group.state.members]
        owners = Counter(partition for member in self.members for partition in self.owned(member))
        assert set(owners.values()) <= {1}

    def owned(self, member):
        return member.owned if isinstance(member, Consumer) else self.classic_owned.get(member.name, ())

    def add(self, name):
        random = self.random
        options = {"instance": random.choice([None, None, "x", "y"]), "topics": self.some_topics()}
        if random.random() < 0.3:
            member = ClassicConsumer(self.world, name, is_eager=random.random() < 0.5, **options)
        else:
            options |= {"pattern": random.choice([None, "[bc]"]), "assignor": random.choice([None, "range"])}
            member = Consumer(self.world, name, **options)
        member.join()
        self.members.append(member)

    def some_topics(self):
        return self.random.sample("abc", self.random.randint(1, 3))

    def serve(self, _):
        if self.members:
            member = self.random.choice(self.members)
            (self.serve_consumer if isinstance(member, Consumer) else self.serve_classic)(member)

    def serve_consumer(self, member):
        def resubscribe():
            member.subscription["topic_names"] = self.some_topics()
            member.beat(**member.everything())

        def leave():
            self.members.remove(member)
            member.send(epoch=AWAY if member.instance else LEAVING)

        def miss_an_answer():
            member.send(owned=member.owned)
            member.beat(**member.everything())

        def report():
            member.beat(owned=member.owned)

        actions = [member.beat, report, member.follow, miss_an_answer, resubscribe, member.join, leave]
        self.random.choices(actions, [3, 3, 8, 2, 1, 1, 1])[0]()

    def serve_classic(self, member):
        action = self.random.choice([member.beat, member.join, member.sync])
        if action == member.join and member.is_eager:
            self.classic_owned[member.name] = ()
        action()
        if action == member.sync:
            self.classic_owned[member.name] = self.world.ids(member.has)

    def change_topics(self, _):
        random, world = self.random, self.world
        name = random.choice("abc")
        if name in world.image.topics and random.random() < 0.6:
            world.grow(name, min(9, len(world.image.topics[name].partitions) + 1))
            return
        # A partition of a topic that is gone cannot be read, by one member or by two.
        for member in self.members:
            if isinstance(member, ClassicConsumer):
                member.has = {each for each in member.has if each[0] != name}
                self.classic_owned[member.name] = world.ids(member.has)
        if name in world.image.topics and random.random() < 0.5:
            world.delete(name)
        else:
            world.create(name, random.randint(1, 6))

    def wait(self, _):
        self.world.wait(self.random.choice([1, 1, 4]))

    def reload(self, _):
        before = lasting(self.world.group.state)
        self.world.reload(compacted(self.world.log, self.random))
        assert lasting(self.world.group.state) == before

    def calm_down(self):
        self.world.failure = None
        for _ in range(SESSION + 5):
            for member in self.members:
                with suppress(RebalanceInProgress):
                    member.follow()
            self.world.wait(1)


@pytest.mark.parametrize("interval_ms", [0, 1000])
def test_no_partition_is_ever_read_twice_and_in_the_end_each_is_read(interval_ms):
    phases = set()
    for seed in range(60):
        print("seed", seed)
        history = History(seed, interval_ms)
        for number in range(200):
            history.step(number)
            phases.add(history.world.group.phase)
        history.calm_down()

        group, topics = history.world.group, history.world.image.topics
        assert group.phase is (Phase.STABLE if history.members else Phase.EMPTY)
        wanted = sorted(group.state.subscribed_topics() & topics.keys())
        read = sorted(partition for member in history.members for partition in member.has)
        assert read == [f"{name}{index}" for name in wanted for index in range(len(topics[name].partitions))]
    assert phases == set(Phase)
