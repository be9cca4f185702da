"""What the arguments of `klamm acl` come to."""

from dataclasses import replace

import pytest

from klamm import Acl
from klamm.errors import ConfigError
from klamm.ops.acls import Selection, applies

ANN = Selection("ann", [], [], False, False, False, False, None)
ORDERS = [("topic", "orders")]


def test_a_role_gives_each_resource_its_own_operations():
    resources = [*ORDERS, ("group", "g"), ("transactional_id", "t")]
    rules = replace(ANN, resources=resources, is_producer=True, is_consumer=True).rules()
    assert sorted((rule.resource_name, rule.operation) for rule in rules) == [
        ("g", "read"),
        *[("orders", operation) for operation in ("create", "describe", "read", "write")],
        ("t", "describe"),
        ("t", "write"),
    ]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"resources": []}, "Name a resource"),
        ({"resources": [("group", "g")]}, "A group has no operation 'write'"),
        ({"resources": [("group", "g")], "operations": [], "is_producer": True}, "says nothing about"),
        ({"resources": [("topic", "orders*")]}, "no wildcard"),
        ({"resources": [("topic", "*")], "is_prefixed": True}, "no wildcard"),
        ({"principal": "user:ann"}, "match nobody"),
        ({"principal": ""}, "match nobody"),
        ({"host": "localhost"}, "an IP address"),
    ],
)
def test_a_rule_that_would_not_do_what_was_meant_is_refused(change, reason):
    with pytest.raises(ConfigError, match=reason):
        replace(ANN, **{"resources": ORDERS, "operations": ["write"]} | change).rules()


def test_removal_takes_what_the_same_arguments_add_and_no_more():
    base = replace(ANN, resources=ORDERS, operations=["DescribeConfigs"], host="*")
    selections = [
        base,
        replace(base, principal="*"),
        replace(base, is_prefixed=True),
        replace(base, is_denied=True),
        replace(base, host="127.0.0.2"),
        replace(base, operations=[], is_producer=True),
        replace(base, resources=[("topic", "*")]),
        replace(base, resources=[("cluster", "kafka-cluster"), ("group", "orders")], is_prefixed=True),
    ]
    existing = [rule for selection in selections for rule in selection.rules()]
    for selection in selections:
        assert selection.among(existing) == selection.rules()
    assert ANN.among(existing) == [
        r for r in existing if (r.principal, r.permission) == ("User:ann", "allow")
    ]


def test_a_listing_has_the_wildcards_and_prefixes_that_apply():
    exact = Acl("User:ann", "read", "topic", "orders")
    for change in ({}, {"principal": "User:*"}, {"resource_name": "*"}):
        assert applies(replace(exact, **change), "ann", ORDERS)
    assert applies(replace(exact, resource_name="ord", pattern_type="prefixed"), None, ORDERS)
    for change in ({"principal": "User:bob"}, {"resource_name": "ord"}, {"resource_type": "group"}):
        assert not applies(replace(exact, **change), "ann", ORDERS)
