"""What must hold of a classic group whatever its clients do."""

from contextlib import suppress
from random import Random

import pytest

from klamm.broker.groups.classic import NEW_MEMBER_JOIN_SECONDS, State
from klamm.errors import KafkaError
from tests.broker.groups.scenario import Scenario


def act(s, random, fresh_name):
    name = random.choice([*s.names, *list(s.answers)[-2:], "stranger"])
    member = s.group.members.get(name)
    options = {
        "protocols": random.choice([{"a": b""}, {"a": b"", "b": b""}, {"b": b"x", "a": b""}, {"b": b""}]),
        "session": random.choice([5, 100]),
    }
    own_instance = member and member.profile.instance_id
    random.choice(
        [
            lambda: s.arrive(fresh_name, can_retry_with_id=random.random() < 0.5, **options),
            lambda: s.arrive(fresh_name, instance=random.choice("xy"), **options),
            *[lambda: s.rejoin(name, instance=own_instance, **options)] * 4,
            *[lambda: s.sync(name, {each: each.encode() for each in s.names})] * 4,
            lambda: s.leave(name),
            lambda: s.wait(random.choice([1, 6, 61]), heartbeats=[name]),
        ]
    )()


@pytest.mark.parametrize(("delay_ms", "max_size"), [(0, 100), (3000, 100), (0, 2)])
def test_every_request_is_answered_once_and_an_abandoned_group_ends_empty(delay_ms, max_size):
    states = set()
    for seed in range(100):
        random = Random(seed)
        s = Scenario(group_initial_rebalance_delay_ms=delay_ms, group_max_size=max_size)
        for step in range(100):
            with suppress(KafkaError):
                act(s, random, f"m{step}")
            states.add(s.group.state)
            assert set(s.group.parked()) == s.unanswered, seed
            if s.group.state is State.STABLE:
                assert s.names == [member.member_id for member in s.records[-1].members], seed
                assert s.group.leader in s.names, seed
        s.wait(int(2 * NEW_MEMBER_JOIN_SECONDS))
        assert (s.group.is_idle, s.unanswered) == (True, set()), seed
        assert not s.records or not s.records[-1].members, seed
    assert states == set(State)
