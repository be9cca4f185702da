"""Where the request does not tell all: sessions, patterns, listings and topics made on first use."""

import pytest

from klamm.broker.metadata.acls import Operation, Pattern, Resource
from tests.authorization.attempts import build, m
from tests.authorization.site import (
    CLUSTER_DENIED,
    TOPIC_DENIED,
    allow,
    allow_all,
    deny,
    errors_in,
    unique,
    values_of,
)
from tests.support.transactions import RawProducer
from tests.support.waiting import wait_until
from tests.support.wire import batch_of, fetch_request, produce_request, records_in

READ, WRITE, TOPIC = Operation.READ, Operation.WRITE, Resource.TOPIC


@pytest.fixture
def user():
    return unique("ann")


def go_on(wire, session_id, epoch, version=12, **fields):
    request = m.fetch.FetchRequest(session_id=session_id, session_epoch=epoch, **fields)
    return wire.call(m.fetch.API, version, request)


def news(response):
    partitions = [each for topic in response.responses for each in topic.partitions]
    return response.error_code, [(p.error_code, [r.value for r in records_in(p.records)]) for p in partitions]


@pytest.mark.parametrize("version", [12, 17])
def test_a_fetch_session_follows_the_acls(agree, topic_name, user, version):
    right = allow(user, READ, TOPIC, topic_name)

    def scenario(site):
        topic_id, wire = site.admin.create_topic(topic_name), site.new_user(user)
        site.admin.produce(topic_name, batch_of(b"v"))
        topic = topic_id if version > 12 else topic_name
        waiting = {"min_bytes": 1, "max_wait_ms": 600_000}
        first = wire.call(m.fetch.API, version, fetch_request(topic, 0, session_epoch=0, **waiting))
        seen = [first, go_on(wire, first.session_id, 1, version, **waiting)]
        site.add(right)
        seen.append(go_on(wire, first.session_id, 2, version))
        seen.append(go_on(wire, first.session_id, 3, version, topics=fetch_request(topic, 1).topics))
        seen.append(go_on(wire, first.session_id, 4, version))
        site.remove(right)
        seen.append(go_on(wire, first.session_id, 5, version, **waiting))
        forgotten = [m.fetch.ForgottenTopic(topic_name, topic_id, [0])]
        seen.append(go_on(wire, first.session_id, 6, version, forgotten_topics_data=forgotten))
        return [news(response)[1] for response in seen]

    denied = [(TOPIC_DENIED, [])]
    assert agree(scenario) == [denied, denied, [(0, [b"v"])], [], [], denied, []]


def test_a_fetch_session_does_not_exist_for_another_user(klamm_site, topic_name, user):
    admin, wire = klamm_site.admin, klamm_site.new_user(user)
    admin.create_topic(topic_name)
    admin.produce(topic_name, batch_of(b"v"))
    for replica_id in (-1, 99):
        request = fetch_request(topic_name, 0, session_epoch=0, replica_id=replica_id)
        session_id = admin.call(m.fetch.API, 12, request).session_id
        assert news(go_on(wire, session_id, 1)) == (70, [])
        assert go_on(admin, session_id, 1, replica_id=replica_id).error_code == 0


def test_a_topic_is_made_on_first_use_only_for_one_who_may_create_it(agree, topic_name, user):
    def scenario(site):
        wire = site.new_user(user)
        site.add(allow(user, Operation.DESCRIBE, TOPIC, topic_name, Pattern.PREFIXED))

        def ask(name, creates=True):
            request = m.metadata.MetadataRequest([m.metadata.MetadataRequestTopic(name=name)], creates)
            return wire.call(m.metadata.API, 12, request).topics[0].error_code

        codes = [ask(topic_name), ask(topic_name, creates=False)]
        for name, right in (
            (f"{topic_name}.1", (TOPIC, f"{topic_name}.1")),
            (f"{topic_name}.2", (Resource.CLUSTER,)),
        ):
            site.add(allow(user, Operation.CREATE, *right))
            wait_until(lambda name=name: ask(name) == 0, "the topic")
        return codes, site.admin.describe(topic_name).error_code

    assert agree(scenario) == ([TOPIC_DENIED, 3], 3)


def test_a_pattern_matches_only_topics_that_its_member_may_describe(agree, topic_name, user):
    def scenario(site):
        build(site, unique("other"))
        ids = {site.admin.create_topic(f"{topic_name}.{end}"): end for end in ("open", "shut")}
        wire, module = site.new_user(user), m.consumer_group_heartbeat
        site.add(
            allow(user, READ, Resource.GROUP, topic_name), allow(user, READ, TOPIC, f"{topic_name}.open")
        )
        request = module.ConsumerGroupHeartbeatRequest(
            topic_name, "m", 0, None, None, 30_000, [], f"{topic_name}.*", None, []
        )

        def assigned():
            response = wire.call(module.API, 1, request)
            assert response.error_code == 0
            request.member_epoch = response.member_epoch
            return [ids[topic_id] for topic_id in values_of(response, "topic_id")]

        return wait_until(assigned, "an assignment")

    assert agree(scenario) == ["open"]


def test_a_group_or_a_transaction_does_not_give_its_topics_away(agree, user):
    name = unique("kept")

    def scenario(site):
        build(site, name)
        wire, beating = site.new_user(user), m.consumer_group_heartbeat
        site.add(*allow_all(user, name), deny(user, Operation.DESCRIBE, TOPIC, name))
        join = beating.ConsumerGroupHeartbeatRequest(name, "m", 0, None, None, 30_000, [name], None, None, [])
        wait_until(lambda: values_of(site.admin.call(beating.API, 1, join), "topic_id"), "an assignment")
        offsets = m.offset_fetch.OffsetFetchRequest(name, None)
        group = m.consumer_group_describe.ConsumerGroupDescribeRequest([name])
        transaction = m.describe_transactions.DescribeTransactionsRequest([name])
        return (
            wire.call(m.offset_fetch.API, 7, offsets).topics,
            wire.call(m.describe_transactions.API, 0, transaction).transaction_states[0].topics,
            wire.call(m.consumer_group_describe.API, 1, group),
        )

    offsets, enrolled, described = agree(scenario)
    assert (offsets, enrolled, errors_in(described), described.groups[0].members) == (
        [],
        [],
        [TOPIC_DENIED],
        [],
    )


def test_paging_through_topics_never_names_a_hidden_one(agree, topic_name, user):
    def scenario(site):
        for end in "abcde":
            site.admin.create_topic(f"{topic_name}.{end}")
        wire, module = site.new_user(user), m.describe_topic_partitions
        site.add(*(allow(user, READ, TOPIC, f"{topic_name}.{end}") for end in "bd"))
        first = wire.call(module.API, 0, module.DescribeTopicPartitionsRequest([], 1))
        return first, wire.call(
            module.API, 0, module.DescribeTopicPartitionsRequest([], 1, first.next_cursor)
        )

    assert [name[-1] for name in values_of(list(agree(scenario)), "name", "topic_name")] == ["b", "d", "d"]


def test_a_refused_write_without_acknowledgement_closes_the_connection(agree, topic_name, user):
    def scenario(site):
        site.admin.create_topic(topic_name)
        wire = site.new_user(user)
        wire.send(m.produce.API, 12, produce_request(topic_name, batch_of(b"v"), acks=0), expect_answer=False)
        return wire.is_closed_by_broker(), site.admin.values(topic_name)

    assert agree(scenario) == (True, [])


def test_a_client_cannot_enrol_an_internal_topic(agree, topic_name, user):
    def scenario(site):
        build(site, topic_name)
        wire = site.new_user(user)
        site.add(*allow_all(user, topic_name), allow(user, WRITE, TOPIC, "*"))
        producer = RawProducer(wire, f"{topic_name}.2")
        producer.start()
        return producer.enrol("__consumer_offsets"), producer.enrol(topic_name)

    assert agree(scenario) == (TOPIC_DENIED, 0)


def test_a_producer_id_goes_to_one_who_may_write_to_some_topic(agree, user):
    literal, prefixed = (user, WRITE, TOPIC, "ab"), (user, WRITE, TOPIC, "ab", Pattern.PREFIXED)
    cases = [
        ([allow(*literal)], 0),
        ([allow(*literal), deny(*literal)], CLUSTER_DENIED),
        ([allow(*literal), deny(user, Operation.ALL, TOPIC, "a", Pattern.PREFIXED)], CLUSTER_DENIED),
        ([allow(*prefixed), deny(*literal)], 0),
        ([allow(*prefixed), deny(user, WRITE, TOPIC, "*")], CLUSTER_DENIED),
        ([allow(user, WRITE, TOPIC, "*"), deny(*prefixed)], 0),
        ([allow(*literal, host="10.0.0.1")], CLUSTER_DENIED),
        ([allow(*literal, host="127.0.0.1")], 0),
        ([allow(*literal, host="127.0.0.0/8")], 0),
        ([allow(*literal, host="127.0.0.2/31")], CLUSTER_DENIED),
    ]

    def scenario(site):
        wire, codes = site.new_user(user), []
        wait_until(lambda: RawProducer(site.admin, None).initialize() == 0, "producer ids")
        for acls, _ in cases:
            site.add(*acls)
            codes.append(RawProducer(wire, None).initialize())
            site.remove(*acls)
        return codes

    assert agree(scenario) == [code for _, code in cases]
