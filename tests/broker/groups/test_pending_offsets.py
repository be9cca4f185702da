"""Offsets that are committed in transactions."""

from random import Random

import pytest
from msgspec.structs import replace

from klamm.broker.groups.classic import State
from klamm.broker.groups.offsets import Committer
from klamm.broker.groups.records import decode_record
from klamm.errors import FencedInstanceId, IllegalGeneration, StaleMemberEpoch, UnknownMemberId
from tests.broker.groups.world import DAY, World

OUTSIDER = Committer()


def by(producer_id, who=OUTSIDER):
    return replace(who, producer=(producer_id, 0))


def end(world, producer_id, *, commit=True):
    world.ledger.offsets.end_transaction(producer_id, commit)


def is_unstable(world, name):
    return (name[:-1], int(name[-1])) in world.ledger.offsets.unstable("g")


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize("commit", [False, True])
def test_offsets_in_a_transaction_stay_hidden_and_unstable_until_its_marker(world, commit):
    world.commit(OUTSIDER, a0=1, a2=1)
    world.commit(by(7), a0=2, a1=2)
    end(world, 8)
    assert world.offsets() == {"a0": 1, "a2": 1}
    assert [is_unstable(world, name) for name in ("a0", "a1", "a2")] == [True, True, False]
    end(world, 7, commit=commit)
    end(world, 7, commit=not commit)
    assert world.offsets() == ({"a0": 2, "a1": 2, "a2": 1} if commit else {"a0": 1, "a2": 1})
    assert not is_unstable(world, "a0")


def test_of_all_that_commit_the_offset_that_is_latest_in_the_log_wins():
    for seed in range(300):
        world, random = World(), Random(seed)
        # Each record's producer while its transaction is open, and its offset.
        log = []
        for offset in range(20):
            producer = random.choice([None, 1, 2, 3])
            if producer is None or random.random() < 0.5:
                world.commit(OUTSIDER if producer is None else by(producer), a0=offset)
                log.append((producer, offset))
            else:
                commit = random.random() < 0.7
                end(world, producer, commit=commit)
                log = [(None if p == producer else p, at) for p, at in log if p != producer or commit]
            assert world.offsets().get("a0") == max((at for p, at in log if p is None), default=None), seed
            assert is_unstable(world, "a0") == any(p is not None for p, _ in log), seed


def test_a_stale_member_of_a_classic_group_is_fenced(world):
    world.classic().settle("ann", static=True)
    for who, error in [
        (Committer("ann", "ann-host", 0), IllegalGeneration),
        (Committer("bob", None, 1), UnknownMemberId),
        (Committer("bob", "ann-host", 1), FencedInstanceId),
    ]:
        with pytest.raises(error):
            world.commit(by(7, who), a0=1)
    assert not is_unstable(world, "a0")


def test_a_stale_member_of_a_consumer_group_is_fenced(world):
    ann = world.join("ann")
    stale = ann.committer
    _, bob = world.settle(ann, world.join("bob"))
    with pytest.raises(StaleMemberEpoch):
        world.commit(by(7, stale), **{min(bob.has): 1})
    world.commit(by(7, stale), **{min(ann.has): 2})
    world.commit(by(7), **{min(bob.has): 3})
    end(world, 7)
    assert sorted(world.offsets().values()) == [2, 3]


def test_the_commit_and_its_marker_take_effect_during_a_rebalance(world):
    group = world.classic().settle("ann")
    group.arrive("bob")
    world.commit(by(7, Committer("ann", None, 1)), a0=1)
    group.rejoin("ann")
    world.commit(by(7, Committer("ann", None, 2)), a1=2)
    end(world, 7)
    assert (world.group.state, world.offsets()) == (State.COMPLETING, {"a0": 1, "a1": 2})


def test_neither_a_partition_with_a_pending_offset_nor_its_group_expires(world):
    world.commit(OUTSIDER, a0=1, a1=1)
    world.commit(by(7), a0=2)
    world.commit(by(8), a2=2)
    world.expire_after(100 * DAY)
    assert world.offsets() == {"a0": 1}
    end(world, 7, commit=False)
    world.expire_after(1)
    assert (world.offsets(), world.group is None) == ({}, False)
    end(world, 8, commit=False)
    world.expire_after(1)
    assert world.group is None


@pytest.mark.parametrize("deleted", ["group", "offset", "topic"])
def test_a_marker_does_not_bring_back_what_was_deleted_while_it_was_pending(world, deleted):
    world.commit(by(7), a0=1)
    if deleted == "group":
        world.ledger.delete_group("g", 0)
    elif deleted == "offset":
        world.ledger.delete_offsets("g", [("a", 0)], 0)
    else:
        world.create("a", 4)
        world.ledger.drop_deleted_topics("g", 0)
    end(world, 7)
    assert not world.ledger.offsets.has_any("g")
    # Compaction needs the tombstone too.
    assert [value is None for key, value in world.log if key == world.log[0][0]] == [False, True]


def test_clearing_up_after_a_deleted_topic_spares_a_pending_offset_of_its_successor(world):
    world.commit(OUTSIDER, a0=1, a1=1)
    world.create("a", 4)
    world.commit(by(7), a0=2)
    world.ledger.drop_deleted_topics("g", 0)
    end(world, 7)
    assert world.offsets() == {"a0": 2}
    assert [decode_record(key, None)[0].partition for key, value in world.log if value is None] == [1]
