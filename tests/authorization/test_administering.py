"""The APIs for ACLs, SCRAM credentials and quotas, beside Kafka's."""

import itertools

import pytest
from msgspec.structs import astuple, replace

from klamm.broker.metadata.acls import ANY, MATCH, Operation, Pattern, Resource
from klamm.errors import InvalidRequest, SecurityDisabled, UnacceptableCredential
from tests.authorization.attempts import Target, attempts, m
from tests.authorization.site import allow, deny, errors_in, unique, upsertion, values_of
from tests.comparison.conftest import Both, plain
from tests.support.waiting import wait_until
from tests.support.wire import Wire

READ, TOPIC = Operation.READ, Resource.TOPIC


def unordered(value):
    if isinstance(value, list):
        return sorted(map(unordered, value), key=repr)
    return {key: unordered(item) for key, item in value.items()} if isinstance(value, dict) else value


def call(site, module, request, version=-1):
    return unordered(plain(site.admin.call(module.API, module.API.versions[version], request)))


@pytest.mark.parametrize("version", [0, -1])
def test_filters_find_and_delete_the_same_acls(agree, version):
    user, name = unique("ann"), unique("orders")
    acls = [
        allow(user, READ, TOPIC, name),
        allow(user, Operation.ALL, TOPIC, name, host="10.0.0.1"),
        deny(user, READ, TOPIC, name[:8], Pattern.PREFIXED),
        allow(user, READ, TOPIC, name, Pattern.PREFIXED),
        allow(user, READ, TOPIC, "*"),
        allow(user, READ, Resource.GROUP, name),
        allow(user, Operation.ALTER, Resource.CLUSTER),
        allow(user, Operation.CREATE_TOKENS, Resource.GROUP, "x"),
    ]
    principal = f"User:{user}"
    filters = [
        (kind, named, pattern, principal, *rest)
        for kind, named, pattern in itertools.product((ANY, TOPIC), (None, name, "*"), (ANY, MATCH, *Pattern))
        for rest in ((None, ANY, ANY), ("*", READ, 3), ("10.0.0.1", Operation.ALL, ANY))
    ]

    def scenario(site):
        site.add(*acls, acls[0])
        found = [
            call(site, m.describe_acls, m.describe_acls.DescribeAclsRequest(*f), version) for f in filters
        ]
        overlapping = [
            (TOPIC, name, MATCH, principal, None, READ, ANY),
            (ANY, name, Pattern.LITERAL, principal, "*", ANY, ANY),
        ]
        request = m.delete_acls.DeleteAclsRequest([m.delete_acls.DeleteAclsFilter(*f) for f in overlapping])
        deleted = call(site, m.delete_acls, request, version)
        wait_until(lambda: {acl for acl in site.acls() if acl.principal == principal} == {acls[1], *acls[6:]})
        return found, deleted

    agree(scenario)


def test_a_bad_acl_is_refused_and_the_good_one_beside_it_is_made(agree):
    good = allow(unique("ann"), READ, TOPIC, "orders")
    faults = [
        {"resource_name": ""},
        {"resource_type": Resource.CLUSTER},
        {"principal": "ann"},
        {"principal": ""},
        {"host": ""},
        {"host": "10.0.0.0/8"},
        {"host": "10.0.0.0/33"},
        {"host": "10.0.0.1/8"},
        {"host": "::1/128"},
        {"host": "a/b"},
        {"host": "10.0.0.0/255.0.0.0"},
        {"host": "example.org"},
    ]

    def scenario(site):
        results = []
        for fault in faults:
            acls = [good, replace(good, **fault)]
            request = m.create_acls.CreateAclsRequest([m.create_acls.AclCreation(*astuple(a)) for a in acls])
            results.append((fault, values_of(site.admin.call(m.create_acls.API, 3, request), "error_code")))
            site.remove(*acls)
        return results

    assert all(codes[0] == 0 for _, codes in agree(scenario))


@pytest.mark.parametrize("field", ["resource_type", "pattern_type", "operation", "permission_type"])
@pytest.mark.parametrize("number", [0, ANY, 99])
def test_an_acl_with_a_number_that_means_nothing_is_refused(klamm_site, field, number):
    acl = replace(allow(unique("ann"), READ, TOPIC, "orders"), **{field: number})
    request = m.create_acls.CreateAclsRequest([m.create_acls.AclCreation(*astuple(acl))])
    assert errors_in(klamm_site.admin.call(m.create_acls.API, 3, request)) == [InvalidRequest.code]
    assert acl not in klamm_site.acls()


def test_without_an_authorizer_there_are_no_acls(broker, kafka):
    with Wire(broker.address) as ours, Wire(kafka.address) as theirs:
        for api, request in attempts(Target("a")):
            if api.name.endswith("Acls"):
                assert errors_in(Both(ours, theirs).same(api, 3, request)) == [SecurityDisabled.code]


def test_scram_credentials_are_set_shown_and_deleted(agree):
    altering, describing = m.alter_user_scram_credentials, m.describe_user_scram_credentials
    ann, bob, cat = unique("ann"), unique("bob"), unique("cat")
    gone = altering.ScramCredentialDeletion

    def scenario(site):
        def alter(deletions, upsertions):
            return call(site, altering, altering.AlterUserScramCredentialsRequest(deletions, upsertions))

        def describe(*users):
            users = [describing.UserName(user) for user in users]
            return call(site, describing, describing.DescribeUserScramCredentialsRequest(users))

        def wait_for(user, count):
            wait_until(lambda: len(describe(user)["results"][0]["credential_infos"]) == count)

        results = [
            alter([], [upsertion(ann), upsertion(bob, 2, 16384), upsertion(""), upsertion(cat, 3)]),
            alter([], [upsertion(cat, iterations=4095), upsertion(bob, iterations=16385)]),
            alter([gone(bob, 2)], [upsertion(bob), upsertion(cat), upsertion(cat, 2)]),
            alter([gone(ann, 2), gone(cat, 1), gone("", 1), gone(bob, 0)], []),
            alter([], [upsertion(ann, 2, 8192)]),
        ]
        wait_for(ann, 2)
        results += [describe(ann, bob, cat), describe(ann, ann, bob), alter([gone(ann, 1), gone(bob, 2)], [])]
        wait_for(bob, 0)
        everyone = [each for each in describe()["results"] if each["user"] in (ann, bob, cat)]
        return results, describe(ann, bob), everyone

    agree(scenario)


@pytest.mark.parametrize("fault", [{"salt": b""}, {"salted_password": b""}, {"mechanism": 2}])
def test_a_credential_that_no_password_gives_is_refused(klamm_site, fault):
    module = m.alter_user_scram_credentials
    request = module.AlterUserScramCredentialsRequest([], [replace(upsertion(unique("ann")), **fault)])
    assert errors_in(klamm_site.admin.call(module.API, 0, request)) == [UnacceptableCredential.code]


def alter_quotas(site, *entries, validate_only=False):
    """Each entry is an entity's parts and its edits, in which None removes a key."""
    quotas = m.alter_client_quotas
    wanted = [
        quotas.EntryData(
            [quotas.EntityData(*part) for part in parts],
            [quotas.OpData(key, value or 0.0, value is None) for key, value in edits],
        )
        for parts, edits in entries
    ]
    return call(site, quotas, quotas.AlterClientQuotasRequest(wanted, validate_only))


def describe_quotas(site, *components, strict=False):
    quotas = m.describe_client_quotas
    wanted = [quotas.ComponentData(*component) for component in components]
    return call(site, quotas, quotas.DescribeClientQuotasRequest(wanted, strict))


def test_quotas_are_set_found_and_removed(agree):
    ann, app = unique("ann"), unique("app")
    user, client, produce, consume = (
        ("user", ann),
        ("client-id", app),
        "producer_byte_rate",
        "consumer_byte_rate",
    )
    entities = [[user], [client], [user, client], [user, ("client-id", None)], [("user", None), client]]
    of_ann, of_app = ("user", 0, ann), ("client-id", 0, app)
    filters = [
        [of_ann],
        [of_app],
        [of_ann, of_app],
        [of_ann, ("client-id", 1, None)],
        [of_ann, ("client-id", 2, None)],
        [("user", 1, None), of_app],
        [("user", 2, None), of_app],
        [("ip", 2, None)],
    ]

    def scenario(site):
        results = [alter_quotas(site, *((e, [(produce, 1e6), (consume, 2e6)]) for e in entities))]
        results.append(alter_quotas(site, ([user], [(produce, 5.0)]), validate_only=True))
        results.append(alter_quotas(site, ([client], [(produce, None), (consume, 7.0)])))
        wait_until(lambda: "7.0" in repr(describe_quotas(site, of_app, strict=True)))
        results += [describe_quotas(site, *f, strict=strict) for f in filters for strict in (False, True)]
        alter_quotas(site, *((e, [(produce, None), (consume, None)]) for e in entities))
        wait_until(
            lambda: describe_quotas(site, of_ann)["entries"] == describe_quotas(site, of_app)["entries"] == []
        )
        return results

    agree(scenario)


def test_bad_quotas_and_bad_filters_are_refused(agree):
    user, key = ("user", unique("ann")), "producer_byte_rate"
    entries = [
        *(([user], [(key, value)]) for value in (0.0, -1.0, 1.5, 1e30, float("inf"))),
        *((parts, [(key, 1.0)]) for parts in ([], [("user", "")], [("team", "a")], [user, ("ip", "::1")])),
        ([user], [("speed", 1.0)]),
        ([user], [(key, 1.0), (key, 2.0)]),
    ]
    filters = [
        [("", 2, None)],
        [("team", 2, None)],
        [("user", 0, None)],
        [("user", 1, "a")],
        [("user", 3, None)],
        [("user", 2, None)] * 2,
        [("user", 2, None), ("ip", 2, None)],
    ]

    def scenario(site):
        altered = [alter_quotas(site, entry)["entries"][0] for entry in entries]
        return altered + [describe_quotas(site, *components) for components in filters]

    assert all(result["error_code"] for result in agree(scenario))


@pytest.mark.parametrize(
    "entry",
    [
        ([("user", "a")], [("request_percentage", 50.0)]),
        ([("user", "a")], [("producer_byte_rate", float("nan"))]),
        ([("ip", "10.0.0.1")], [("connection_creation_rate", 5.0)]),
    ],
)
def test_a_quota_that_would_not_be_enforced_is_refused(klamm_site, entry):
    assert alter_quotas(klamm_site, entry)["entries"][0]["error_code"] == InvalidRequest.code
