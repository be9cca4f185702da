"""The authorizer's verdicts, without a broker."""

import asyncio
import logging
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from klamm.broker.api.guards.needs import DESCRIBE_TOPIC, READ_GROUP, READ_TOPIC, WRITE_TOPIC
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.acls import ANY, MATCH, AclFilter, Operation, Pattern, Permission, Resource
from klamm.broker.metadata.image import Acl, Image
from klamm.broker.security.authorizer import Authorizer
from klamm.broker.security.notices import LINES_A_SECOND
from tests.authorization.site import allow, deny
from tests.broker.groups.world import World
from tests.support.secured import STANDARD_AUTHORIZER

READ, TOPIC, HOST = Operation.READ, Resource.TOPIC, "10.0.0.1"


def authorizer(*acls, **config):
    return Authorizer(BrokerConfig(**config), SimpleNamespace(image=Image(acls=acls)))


def ann_may(acls, need=READ_TOPIC, name="orders", host=HOST, **config):
    return authorizer(*acls, **config).allows("User:ann", host, need, name)


@pytest.mark.parametrize(
    ("acl", "expected"),
    [
        (allow("ann", READ, TOPIC, "orders"), True),
        (allow("ann", READ, TOPIC, "order"), False),
        (allow("ann", READ, TOPIC, "order", Pattern.PREFIXED), True),
        (allow("ann", READ, TOPIC, "orders", Pattern.PREFIXED), True),
        (allow("ann", READ, TOPIC, "orders2", Pattern.PREFIXED), False),
        (allow("ann", READ, TOPIC, "*"), True),
        (allow("ann", READ, TOPIC, "*", Pattern.PREFIXED), False),
        (allow("ann", READ, TOPIC, "ord*"), False),
        (allow("*", READ, TOPIC, "orders"), True),
        (allow("Ann", READ, TOPIC, "orders"), False),
        (allow("ann", Operation.ALL, TOPIC, "orders"), True),
        (allow("ann", Operation.WRITE, TOPIC, "orders"), False),
        (allow("ann", READ, Resource.GROUP, "orders"), False),
    ],
)
def test_what_an_acl_covers(acl, expected):
    assert ann_may([acl]) is expected


@pytest.mark.parametrize(
    ("allowed", "host", "expected"),
    [
        (HOST, HOST, True),
        (HOST, "10.0.0.10", False),
        (HOST, f"::ffff:{HOST}", True),
        ("0:0:0:0:0:0:0:1", "::1", True),
        ("10.0.0.0/8", HOST, True),
        ("10.0.0.2/31", HOST, False),
        ("fd00::/8", "fd00::1", True),
        ("::/0", HOST, False),
        ("localhost", "127.0.0.1", False),
    ],
)
def test_a_host_is_a_range_or_an_address_in_any_spelling(allowed, host, expected):
    assert ann_may([allow("ann", READ, TOPIC, "orders", host=allowed)], host=host) is expected


def test_a_denial_wins_over_any_permission_but_not_over_a_super_user():
    acls = [allow("ann", READ, TOPIC, "orders"), deny("*", Operation.ALL, TOPIC, "o", Pattern.PREFIXED)]
    assert not ann_may(acls)
    assert ann_may(acls, super_users="User:CN=a,O=b; User:ann ;")


def test_reading_implies_describing_but_its_denial_does_not_deny_it():
    reads, writes = ("ann", READ, TOPIC, "orders"), ("ann", Operation.WRITE, TOPIC, "orders")
    assert ann_may([allow(*reads)], DESCRIBE_TOPIC)
    assert ann_may([allow(*writes), deny(*reads)], DESCRIBE_TOPIC)


def test_everyone_is_allowed_only_on_a_resource_without_any_acl():
    acls, lax = (
        [allow("bob", Operation.WRITE, TOPIC, "ord", Pattern.PREFIXED)],
        {"allow_everyone_if_no_acl_found": True},
    )
    assert not ann_may(acls, **lax)
    assert ann_may(acls, name="other", **lax)
    assert ann_may(acls, READ_GROUP, **lax)
    assert authorizer(*acls, **lax).allows_some("User:ann", HOST, WRITE_TOPIC)


NAMES = st.text("ab", min_size=1, max_size=3)
ACLS = st.builds(
    Acl,
    st.just(TOPIC),
    NAMES | st.just("*"),
    st.sampled_from(Pattern),
    st.sampled_from(["User:ann", "User:bob", "User:*"]),
    st.sampled_from(["*", HOST, "10.0.0.2"]),
    st.sampled_from([READ, Operation.WRITE, Operation.ALL]),
    st.sampled_from(Permission),
)


@given(st.lists(ACLS, max_size=12), NAMES)
def test_the_index_agrees_with_a_look_at_every_acl(acls, name):
    permissions = {
        acl.permission_type
        for acl in filter(AclFilter(TOPIC, name, MATCH, None, None, ANY, ANY).matches, acls)
        if acl.principal != "User:bob" and acl.host != "10.0.0.2" and acl.operation != Operation.WRITE
    }
    assert ann_may(acls, name=name) is (permissions == {Permission.ALLOW})


def test_a_check_takes_no_more_steps_among_many_unrelated_acls():
    def steps(others):
        acls = [allow("ann", READ, TOPIC, "orders")]
        for n in range(others):
            acls += [allow(n, READ, TOPIC, "orders"), deny("ann", READ, TOPIC, f"{n:05}", Pattern.PREFIXED)]
        judge, events = authorizer(*acls), []
        assert judge.allows("User:ann", HOST, READ_TOPIC, "orders")

        def trace(*event):
            events.append(event)
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        judge.allows("User:ann", HOST, READ_TOPIC, "orders")
        sys.settrace(previous)
        return len(events)

    assert steps(5000) == steps(1) > 0


def test_denials_are_logged_at_a_bounded_rate_and_each_on_one_line(caplog, monkeypatch):
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: SimpleNamespace(time=lambda: 1.0))
    judge = authorizer()
    with caplog.at_level(logging.INFO):
        for _ in range(1000):
            judge.log_denial("User:ann", HOST, READ_TOPIC, "a\nb", "Fetch")
    assert (
        caplog.messages
        == [r"Denied 'User:ann' from 10.0.0.1 Read on Topic 'a\nb', in Fetch."] * LINES_A_SECOND
    )


def test_a_pattern_follows_its_members_rights_and_gains_nothing_by_a_failover():
    world, visible = World(authorizer_class_name=STANDARD_AUTHORIZER), {"b"}
    for name in "bc":
        world.create(name, 1)
    bob = world.join("bob")
    ann = type(bob)(world, "ann", "", pattern="[b-d]")
    ann.subscription["may_see"] = visible.__contains__
    ann.join()
    assert ann.has == {"b0"}

    world.reload()
    world.create("d", 1)
    bob.follow()
    assert world.group.state.matches == {"[b-d]": {"b"}}
    visible.add("d")
    world.settle(ann, bob)
    assert ann.has == {"b0", "d0"}

    visible.remove("b")
    world.image = Image(
        topics=world.image.topics, topic_names=world.image.topic_names, acls=(deny("ann", READ, TOPIC, "b"),)
    )
    world.settle(ann, bob)
    assert ann.has == {"d0"}
