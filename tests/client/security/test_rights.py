"""ACLs, users and quotas through the admin client, and how the other clients take being refused or slowed."""

from dataclasses import replace

import pytest

import klamm
from klamm import Acl, Quota, UserListing, errors
from tests.support.logins import PASSWORD, login
from tests.support.waiting import wait_until


@pytest.fixture
def options(secured, user):
    return login(secured, "SASL_PLAINTEXT", "SCRAM-SHA-256", user)


@pytest.fixture
def allow(root, user):
    return lambda operation, kind, name: root.create_acls([Acl(f"User:{user}", operation, kind, name)])


def test_acls_are_created_found_and_deleted(root, topic_name):
    principal = f"User:{topic_name}"
    literal = Acl(principal, "read", "topic", "orders-eu")
    prefixed = Acl(principal, "describe_configs", "topic", "orders-", "prefixed", "deny", "127.0.0.2")
    everything = Acl(principal, "all", "topic", "*")
    others = [
        Acl(principal, "write", "transactional_id", "t"),
        Acl(principal, "alter", "cluster", "kafka-cluster"),
    ]
    rules = sorted([literal, prefixed, everything, *others])
    root.create_acls(rules)
    root.create_acls([literal])

    def found(**values):
        return root.list_acls(principal=principal, **values)

    assert found() == rules
    assert found(resource_name="orders-eu") == [literal]
    assert found(resource_name="orders-eu", pattern_type="match") == [everything, prefixed, literal]
    assert found(permission="deny") == found(host="127.0.0.2") == [prefixed]
    assert found(resource_type="cluster") == found(operation="alter") == others[1:]

    root.delete_acls([everything, replace(prefixed, host="*")])
    assert found() == [rule for rule in rules if rule != everything]
    root.delete_acls(rules)
    assert found() == []


def test_a_bad_acl_fails_alone(root, topic_name):
    good = Acl(f"User:{topic_name}", "read", "group", "g")
    bad = replace(good, resource_type="cluster")
    with pytest.raises(errors.PartialFailure) as failure:
        root.create_acls([bad, good])
    assert (list(failure.value.errors), list(failure.value.results)) == ([bad], [good])


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"host": None}, TypeError),
        ({"pattern_type": "match"}, ValueError),
        ({"operation": "any"}, ValueError),
    ],
)
def test_a_rule_cannot_be_used_as_a_filter_that_deletes_more(change, kind):
    with klamm.Admin("127.0.0.1:1") as admin, pytest.raises(kind, match=r"string|match|one of"):
        admin.delete_acls([replace(Acl("User:ann", "read", "topic", "t"), **change)])


def test_a_user_logs_in_with_the_last_password_until_deleted(secured, root, topic_name):
    name = f"{topic_name}=,"

    def can_log_in(mechanism, password):
        with klamm.Admin(**login(secured, "SASL_PLAINTEXT", mechanism, name, password)) as admin:
            try:
                return admin.list_topics() is not None
            except errors.SaslAuthenticationFailed:
                return False

    root.set_user_password(name, PASSWORD)
    root.set_user_password(name, "second", mechanisms=["SCRAM-SHA-512"], iterations=8192)
    assert root.list_users()[name] == UserListing(name, {"SCRAM-SHA-256": 4096, "SCRAM-SHA-512": 8192})
    # Kafka lists a change just before its logins follow it.
    wait_until(lambda: can_log_in("SCRAM-SHA-512", "second"), "the new password")
    assert can_log_in("SCRAM-SHA-256", PASSWORD)
    assert not can_log_in("SCRAM-SHA-512", PASSWORD)

    root.delete_user(name, mechanisms=["SCRAM-SHA-512"])
    assert list(root.list_users()[name].iterations) == ["SCRAM-SHA-256"]
    root.delete_user(name)
    assert name not in root.list_users()
    wait_until(lambda: not can_log_in("SCRAM-SHA-256", PASSWORD), "the user to be gone")
    root.delete_user(name, missing_ok=True)
    with pytest.raises(errors.ResourceNotFound, match="There is no user"):
        root.delete_user(name)


def test_quotas_are_set_listed_and_removed(root, topic_name):
    name = topic_name

    def ours():
        return [quota for quota in root.list_quotas() if name in (quota.user, quota.client_id)]

    root.alter_quota({"producer_byte_rate": 1000, "consumer_byte_rate": 2000}, user=name)
    root.alter_quota({"producer_byte_rate": 3000}, user="<default>", client_id=name)
    root.alter_quota({"producer_byte_rate": None}, user=name)
    root.alter_quota({"producer_byte_rate": 1}, client_id=name, validate_only=True)
    assert ours() == [
        Quota("<default>", name, None, {"producer_byte_rate": 3000}),
        Quota(name, None, None, {"consumer_byte_rate": 2000}),
    ]
    with pytest.raises(errors.InvalidRequest, match="bytes_a_day"):
        root.alter_quota({"bytes_a_day": 1}, user=name)
    for quota in ours():
        root.alter_quota(dict.fromkeys(quota.limits), user=quota.user, client_id=quota.client_id)
    assert ours() == []


def test_only_those_with_rights_on_the_cluster_manage_access(options, user):
    with klamm.Admin(**options) as admin:
        for call in (
            admin.list_acls,
            admin.list_users,
            admin.list_quotas,
            lambda: admin.set_user_password(user, "mine"),
            lambda: admin.delete_user(user),
            lambda: admin.alter_quota({"producer_byte_rate": None}, user=user),
        ):
            with pytest.raises(errors.ClusterAuthorizationFailed):
                call()
        with pytest.raises(errors.PartialFailure, match="CLUSTER_AUTHORIZATION_FAILED"):
            admin.create_acls([Acl(f"User:{user}", "all", "topic", "*")])


def test_a_refused_producer_goes_on_once_it_is_allowed(options, topic, allow):
    def cause():
        with pytest.raises(errors.DeliveryFailed) as failure:
            producer.send(topic, b"refused").result()
        assert not failure.value.maybe_written
        return type(failure.value.cause)

    with klamm.Producer(**options) as producer:
        assert cause() in (errors.TopicAuthorizationFailed, errors.ClusterAuthorizationFailed)
        allow("describe", "topic", topic)
        # An idempotent producer's id takes the right to write to some topic.
        assert cause() is errors.ClusterAuthorizationFailed
        allow("write", "topic", f"{topic}-other")
        assert cause() is errors.TopicAuthorizationFailed
        allow("write", "topic", topic)
        assert producer.send(topic, b"allowed").result().offset == 0


def test_a_refused_topic_aborts_the_transaction_and_spares_the_producer(options, topic, allow):
    with klamm.Producer(**options, transactional_id=topic) as producer:
        with pytest.raises(errors.TransactionalIdAuthorizationFailed):
            producer.init_transactions()
        allow("write", "transactional_id", topic)
        allow("describe", "topic", topic)
        with pytest.raises(errors.TransactionAborted, match="TOPIC_AUTHORIZATION"), producer.transaction():
            producer.send(topic, b"refused")
        allow("write", "topic", topic)
        with producer.transaction():
            delivery = producer.send(topic, b"allowed")
        assert delivery.result().offset == 0


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_refused_consumer_raises_and_goes_on_once_it_is_allowed(secured, options, topic, allow, protocol):
    with klamm.Producer(secured.servers("PLAINTEXT")) as producer:
        producer.send(topic, b"kept")

    def outcome():
        try:
            return [record.value for record in consumer.poll(timeout=0.1)]
        except (errors.TopicAuthorizationFailed, errors.GroupAuthorizationFailed) as error:
            return f"{error}"

    settings = {"group_id": topic, "group_protocol": protocol, "auto_offset_reset": "earliest"}
    with klamm.Consumer(**options, **settings, retry_backoff_max_ms=100) as consumer:
        consumer.subscribe([topic])
        wait_until(lambda: "TOPIC_AUTHORIZATION_FAILED" in outcome(), "the topic to be refused")
        allow("describe", "topic", topic)
        wait_until(lambda: "GROUP_AUTHORIZATION_FAILED" in outcome(), "the group to be refused")
        allow("read", "group", topic)
        wait_until(lambda: f"Reading {topic}-0: TOPIC_AUTH" in outcome(), "the fetch to be refused")
        allow("read", "topic", topic)
        wait_until(lambda: outcome() == [b"kept"], "the record")


def test_a_client_waits_out_a_throttle_that_outlasts_its_request_timeout(secured, root, topic):
    root.alter_quota({"producer_byte_rate": 10_000}, client_id=topic)
    options = {"client_id": topic, "request_timeout_ms": 2000, "retries": 0, "batch_size": 0}
    with klamm.Producer(secured.servers("PLAINTEXT"), **options) as producer:
        # The broker forgives some ten seconds' worth. The second is in flight when it stops reading.
        deliveries = [producer.send(topic, value) for value in (bytes(130_000), b"behind")]
        assert [delivery.result().offset for delivery in deliveries] == [0, 1]
