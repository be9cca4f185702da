"""Every API, from callers with no rights or with too few. Kafka says which errors are right."""

import re
from pathlib import Path

import pytest

from klamm.broker.api.routes import ROUTES, guarded
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.acls import CLUSTER_NAME, Operation, Pattern, Resource
from tests.authorization.attempts import SECRET, Target, attempts, build, m, versions_of
from tests.authorization.site import DENIALS, allow, allow_all, errors_in, unique, values_of
from tests.comparison.conftest import plain
from tests.support.waiting import wait_until

BEFORE_LOGIN = (m.api_versions.API, m.sasl_handshake.API, m.sasl_authenticate.API)
OPERATIONS = ("authorized_operations", "topic_authorized_operations", "cluster_authorized_operations")


def walk(*targets):
    for api, request in attempts(*targets):
        for version in versions_of(api, request):
            yield api, version, request


def newest(*targets):
    for api, request in attempts(*targets):
        if api not in BEFORE_LOGIN:
            yield api, versions_of(api, request)[-1], request


def state(site, name):
    """All that a super user can learn of the things with that name."""
    target, both = Target(name, site.admin.describe(name).topic_id), [name, f"{name}.2"]
    asked = [(api, version, request) for api, version, request in newest(target) if name in repr(request)]
    readers = ("Describe", "Fetch", "ListOffsets", "OffsetFetch")
    seen = [site.admin.call(*each) for each in asked if each[0].name.startswith(readers)]
    users = [m.describe_user_scram_credentials.UserName(name)]
    quotas = [m.describe_client_quotas.ComponentData("user", 0, name)]
    for module, version, request in (
        (m.consumer_group_describe, 1, m.consumer_group_describe.ConsumerGroupDescribeRequest(both)),
        (m.describe_client_quotas, 1, m.describe_client_quotas.DescribeClientQuotasRequest(quotas)),
        (
            m.describe_user_scram_credentials,
            0,
            m.describe_user_scram_credentials.DescribeUserScramCredentialsRequest(users),
        ),
    ):
        seen.append(site.admin.call(module.API, version, request))
    return plain([seen, site.admin.describe(f"{name}.2"), sorted(site.acls())])


def test_the_walk_has_every_version_of_every_api():
    walked = {(api.name, version) for api, version, _ in walk(Target("a"))}
    assert walked == {(route.api.name, v) for route in ROUTES.values() for v in route.api.versions}


def test_a_user_without_rights_gets_kafkas_errors(agree):
    name, user = unique("kept"), unique("nobody")

    def scenario(site):
        target, wire = build(site, name), site.new_user(user)
        return [
            (api.name, version, sorted(set(errors_in(wire.call(api, version, request)))))
            for api, version, request in walk(target)
            # On a connection that has logged in, these begin a new login.
            if api not in BEFORE_LOGIN
        ]

    unrefused = {api for api, _, codes in agree(scenario) if not set(codes) & set(DENIALS)}
    listings = {"Metadata", "DescribeTopicPartitions", "ListGroups", "ListTransactions"}
    # The first versions of DescribeLogDirs have no place for the error, and are answered with nothing.
    assert unrefused == listings | {"DescribeCluster", "DescribeLogDirs"}


def test_a_user_without_rights_reads_nothing_changes_nothing_and_cannot_tell_what_exists(klamm_site):
    real, absent = build(klamm_site, unique("kept")), Target(unique("none"))
    klamm_site.add(allow(real.name, Operation.WRITE, Resource.TOPIC, real.name))
    wire = klamm_site.new_user(unique("nobody"))
    before = state(klamm_site, real.name), state(klamm_site, absent.name)
    assert SECRET in repr(before)

    for (api, version, request), (*_, other) in zip(
        walk(real), walk(absent._replace(producer=real.producer)), strict=True
    ):
        if api in BEFORE_LOGIN:
            continue
        response, to_other = wire.call(api, version, request), wire.call(api, version, other)
        text = repr(plain(response)) + repr(response)
        assert SECRET not in text, (api, version)
        for known in (real.name, repr(real.topic_id)):
            assert known not in text or known in repr(request), (api, version)
        # As in Kafka, an id that is in use is not said to be unknown. Nobody can guess one.
        if real.topic_id not in values_of(response, "topic_id"):
            assert repr(response).replace(real.name, absent.name) == repr(to_other), (api, version)
    assert (state(klamm_site, real.name), state(klamm_site, absent.name)) == before


def test_a_client_that_has_not_logged_in_is_hung_up_on(klamm_site):
    target = build(klamm_site, unique("kept"))
    before = state(klamm_site, target.name)
    for api, version, request in walk(target):
        if api not in BEFORE_LOGIN:
            with klamm_site.connect() as wire, pytest.raises(ConnectionError):
                wire.call(api, version, request)
    assert state(klamm_site, target.name) == before


def denials(wire, target, *others):
    """For each request: its denials, its authorized operations, and which targets it lists."""
    results = []
    for api, version, request in newest(target, *others):
        response = wire.call(api, version, request)
        codes = [code for code in errors_in(response) if code in DENIALS]
        is_listing = target.name not in repr(request) and api.name.startswith(("List", "Metadata"))
        operations = sorted(set(values_of(response, *OPERATIONS)))
        shown = is_listing and [each.name in repr(response) for each in (target, *others)]
        results.append((api.name, sorted(codes if others else set(codes)), operations, shown))
    return results


SINGLE = [operation for operation in Operation if operation <= Operation.IDEMPOTENT_WRITE]
RIGHTS = {
    **{f"{op.name}-cluster": [(op, Resource.CLUSTER)] for op in SINGLE},
    **{f"{op.name}-topic": [(op, Resource.TOPIC)] for op in SINGLE if op != Operation.CLUSTER_ACTION},
    **{
        f"{op.name}-group": [(op, Resource.GROUP)]
        for op in (Operation.READ, Operation.DELETE, Operation.DESCRIBE, Operation.ALTER_CONFIGS)
    },
    **{
        f"{op.name}-transaction": [(op, Resource.TRANSACTIONAL_ID)]
        for op in (Operation.WRITE, Operation.DESCRIBE)
    },
    "all-but-reading-the-topic": [
        (Operation.ALL, Resource.GROUP),
        (Operation.ALL, Resource.TRANSACTIONAL_ID),
        (Operation.DESCRIBE, Resource.TOPIC),
    ],
}


@pytest.mark.parametrize("rights", RIGHTS)
def test_each_right_opens_what_it_opens_in_kafka(agree, rights):
    name, user = unique("kept"), unique("ann")

    def scenario(site):
        target, wire = build(site, name), site.new_user(user)
        site.add(
            *(
                allow(user, op, kind, CLUSTER_NAME)
                if kind == Resource.CLUSTER
                else allow(user, op, kind, name, Pattern.PREFIXED)
                for op, kind in RIGHTS[rights]
            )
        )
        return denials(wire, target)

    agree(scenario)


def test_a_request_for_two_things_is_refused_only_for_the_forbidden_one(agree):
    own, other, user = unique("own"), unique("kept"), unique("ann")

    def scenario(site):
        targets, wire = [build(site, own), build(site, other)], site.new_user(user)
        site.add(*allow_all(user, own))
        before = state(site, other)
        results = denials(wire, *targets)
        assert state(site, other) == before
        wait_until(lambda: site.admin.describe(own).error_code == 3, "the allowed deletion")
        return results

    agree(scenario)


def test_without_an_authorizer_nothing_stands_before_the_handlers():
    assert guarded(ROUTES, BrokerConfig()) is ROUTES


def test_the_manual_lists_what_each_api_needs():
    manual = Path(__file__).parents[2].joinpath("docs/security.md").read_text(encoding="utf-8")
    table = manual.partition("### What each API needs")[2].partition("\n#")[0]
    rows = [row.split("|")[1:3] for row in table.splitlines() if row.startswith("|")][2:]
    listed = {
        api.strip(): set(re.findall(r"`(\w+ on \w+)`", text))
        for apis, text in rows
        for api in apis.split(",")
    }
    declared = {r.api.name: {str(need) for rule in r.rules for need in rule.needs} for r in ROUTES.values()}
    assert listed == declared
