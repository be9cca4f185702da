"""The assignors' rules, over examples and over random groups."""

from hypothesis import given
from hypothesis import strategies as st

from klamm import TopicPartition
from klamm.client.consumer.assignors import ASSIGNORS, Member
from klamm.client.consumer.embedded_protocol import (
    read_assignment,
    read_subscription,
    write_assignment,
    write_subscription,
)


def member(name, topics="a", owned=(), generation=-1, instance_id=None):
    return Member(name, frozenset(topics), instance_id, [TopicPartition("a", n) for n in owned], generation)


def deal(assignor, members, **counts):
    shares = ASSIGNORS[assignor](members, counts)
    return {name: " ".join(f"{topic}{number}" for topic, number in share) for name, share in shares.items()}


def test_range_gives_each_member_the_same_run_of_every_topic():
    assert deal("range", [member("y", "ab"), member("x", "abc")], a=3, b=3) == {
        "x": "a0 a1 b0 b1",
        "y": "a2 b2",
    }


def test_round_robin_passes_over_members_that_lack_the_topic():
    members = [member("x", "ab"), member("y", "a"), member("z", "ab")]
    assert deal("roundrobin", members, a=4, b=2) == {"x": "a0 a3 b1", "y": "a1", "z": "a2 b0"}


def test_a_static_members_place_does_not_depend_on_its_member_id():
    members = [member("z", instance_id="1"), member("y", instance_id="2"), member("x")]
    assert deal("range", members, a=3) == {"z": "a0", "y": "a1", "x": "a2"}


def test_the_claim_of_the_later_generation_wins_and_a_tie_frees_the_partition():
    stale, fresh = member("x", owned=[0], generation=1), member("y", owned=[0], generation=2)
    assert deal("cooperative-sticky", [fresh, stale], a=2) == {"x": "a1", "y": "a0"}
    assert deal("cooperative-sticky", [fresh, stale._replace(generation=2)], a=1) == {"x": "", "y": ""}


counts = st.dictionaries(st.sampled_from("abc"), st.integers(1, 9))
subscriptions = st.lists(st.sets(st.sampled_from("abcd")), min_size=1, max_size=6)


def owning(members, shares):
    return [m._replace(owned=shares.get(m.id, []), generation=m.generation + 1) for m in members]


@given(st.sampled_from(list(ASSIGNORS)), counts, subscriptions)
def test_each_partition_goes_to_exactly_one_subscriber(assignor, counts, subscriptions):
    members = [member(str(number), topics) for number, topics in enumerate(subscriptions)]
    shares = ASSIGNORS[assignor](members, counts)
    wanted = sorted((t, n) for t in set().union(*subscriptions) & counts.keys() for n in range(counts[t]))
    assert sorted(partition for share in shares.values() for partition in share) == wanted
    assert all(partition.topic in m.topics for m in members for partition in shares[m.id])


@given(counts, st.integers(1, 6), st.integers(1, 6))
def test_sticky_evens_out_the_shares_with_the_fewest_moves(counts, before, after):
    old = ASSIGNORS["sticky"]([member(str(n), "abc") for n in range(before)], counts)
    new = ASSIGNORS["sticky"](owning([member(str(n), "abc") for n in range(after)], old), counts)

    each, extra = divmod(sum(counts.values()), after)
    assert sorted(map(len, new.values()), reverse=True) == [each + (n < extra) for n in range(after)]
    had = sorted((len(old.get(name, [])) for name in new), reverse=True)
    kept = sum(len(set(share) & set(old.get(name, []))) for name, share in new.items())
    assert kept == sum(min(size, each + (n < extra)) for n, size in enumerate(had))


@given(counts, subscriptions, subscriptions)
def test_a_cooperative_round_never_moves_an_owned_partition_and_the_rounds_end(counts, before, after):
    assign = ASSIGNORS["cooperative-sticky"]
    shares = assign([member(str(number), topics) for number, topics in enumerate(before)], counts)
    members = [member(str(number), topics) for number, topics in enumerate(after)]
    for _ in range(4):
        members = owning(members, shares)
        shares = assign(members, counts)
        for owner in members:
            assert not any(
                set(owner.owned) & set(share) for name, share in shares.items() if name != owner.id
            )
    assert shares == {m.id: m.owned for m in members}
    assert sum(map(len, shares.values())) == sum(counts.get(topic, 0) for topic in set().union(*after))


def test_a_later_version_and_unreadable_user_data_do_not_stop_a_leader():
    partitions = [TopicPartition("a", 1)]
    assert read_assignment(b"\x00\x09" + write_assignment(partitions)[2:] + b"more") == partitions
    assert read_assignment(b"") == []
    # Four bytes, which are a generation to one assignor and nonsense to the other.
    data = write_subscription("cooperative-sticky", ["a"], owned=partitions, previous=[], generation=5)
    assert read_subscription("sticky", "x", None, data) == Member("x", frozenset("a"), None, [], -1)
    assert read_subscription("cooperative-sticky", "x", None, b"\x00\x01" + data[2:]) == member(
        "x", "a", [1], 5
    )
