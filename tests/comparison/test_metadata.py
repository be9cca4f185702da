"""Metadata and DescribeTopicPartitions."""

import pytest

from klamm.protocol.messages import describe_topic_partitions as paged
from klamm.protocol.messages import metadata
from klamm.protocol.messages.describe_topic_partitions import Cursor
from klamm.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from tests.comparison.admin import ABSENT_ID, ILLEGAL_NAMES, by, codes, new_topic
from tests.comparison.admin import create as create_topics
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of

OWN = ("port", "cluster_id")
VERSIONS = metadata.API.versions


def ask(wire, version, topics, create=False, **fields):
    """Each topic is a name, an id, or a pair of both."""
    wanted = topics and [
        MetadataRequestTopic(*{str: (bytes(16), t), bytes: (t, None), tuple: t}[type(t)]) for t in topics
    ]
    response = wire.call(metadata.API, version, MetadataRequest(wanted, create or version < 4, **fields))
    response.topics = by("name", response.topics)
    for topic in response.topics:
        topic.partitions = by("partition_index", topic.partitions)
    return response


def page(wire, names, limit=2000, cursor=None):
    request = paged.DescribeTopicPartitionsRequest([paged.TopicRequest(n) for n in names], limit, cursor)
    return wire.call(paged.API, 0, request)


def partitions_on(response):
    return [(topic.name[-1], p.partition_index) for topic in response.topics for p in topic.partitions]


@pytest.fixture
def three_topics(both, topic_name):
    names = [f"{topic_name}-{letter}" for letter in "ace"]
    for name, partitions in zip(names, [3, 1, 2], strict=True):
        both.create_topic(name, partitions)
    return names


def test_every_version_describes_a_topic_once_however_often_it_is_named(both, topic_name):
    both.create_topic(topic_name, 3)
    answers = both.agree(lambda wire: {v: ask(wire, v, [topic_name] * 2) for v in VERSIONS}, ignore=OWN)
    for answer in answers.values():
        (topic,) = answer.topics
        assert [(p.leader_id, p.isr_nodes) for p in topic.partitions] == [(1, [1])] * 3


def test_an_empty_list_means_all_topics_in_version_0_and_none_later_where_null_means_all(both, topic_name):
    both.create_topic(topic_name)

    def scenario(wire):
        empty = [v for v in VERSIONS if ask(wire, v, []).topics]
        null = [v for v in VERSIONS[1:] if topic_name in [t.name for t in ask(wire, v, None).topics]]
        return empty, null

    assert both.agree(scenario) == ([0], list(VERSIONS[1:]))


def test_the_controller_is_a_listed_broker_at_an_address_that_works(both, broker):
    for answer in both.agree(lambda wire: [ask(wire, v, []) for v in VERSIONS[1:]], ignore=OWN):
        assert {b.node_id: (b.host, b.port) for b in answer.brokers}[answer.controller_id] == broker.address


@pytest.mark.parametrize("version", [0, 3, 4, 13])
def test_a_topic_that_is_being_auto_created_is_unknown_and_then_there(both, topic_name, version):
    def scenario(wire):
        first = ask(wire, version, [topic_name], create=True)
        wait_until(lambda: wire.describe(topic_name).error_code == 0)
        return first, ask(wire, version, [topic_name])

    first, later = both.agree(scenario, ignore=OWN)
    assert codes(first.topics + later.topics) == [3, 0]


def test_a_topic_is_not_auto_created_if_the_client_declines(both, topic_name):
    answers = both.agree(lambda wire: [ask(wire, v, [topic_name]) for v in VERSIONS[4:]], ignore=OWN)
    assert {answer.topics[0].error_code for answer in answers} == {3}
    both.create_topic(topic_name)


def test_a_topic_is_not_auto_created_if_the_broker_declines(new_broker):
    with Wire(new_broker(config={"auto.create.topics.enable": "false"}).address) as wire:
        assert [ask(wire, v, ["orders"], create=True).topics[0].error_code for v in (0, 13)] == [3, 3]
        assert ask(wire, 13, None).topics == []


@pytest.mark.parametrize("create", [True, False])
def test_an_illegal_name_is_an_invalid_topic(both, create):
    answers = both.agree(lambda wire: {v: ask(wire, v, ILLEGAL_NAMES, create) for v in VERSIONS}, ignore=OWN)
    assert all(codes(answer.topics) == [17] * len(ILLEGAL_NAMES) for answer in answers.values())


def test_a_topic_that_fails_does_not_affect_the_others(both, topic_name):
    both.create_topic(topic_name)
    answer = both.agree(lambda wire: ask(wire, 12, [topic_name, f"{topic_name}x", "~"]), ignore=OWN)
    assert [(t.error_code, len(t.partitions)) for t in answer.topics] == [(0, 1), (3, 0), (17, 0)]


def test_topics_are_found_by_id_from_version_12(both, topic_name):
    ids = both.create_topic(topic_name)

    def scenario(wire):
        cases = {
            "known": [ids[wire]],
            "twice": [ids[wire]] * 2,
            "absent": [ABSENT_ID],
            "both": [ABSENT_ID, ids[wire]],
            "beside a name": [ids[wire], "other"],
            "under another name": [(ids[wire], "other")],
        }
        return {(v, case): ask(wire, v, topics) for v in VERSIONS[10:] for case, topics in cases.items()}

    answers = both.agree(scenario, ignore=OWN)
    assert [(t.error_code, t.name, t.topic_id) for t in answers[12, "both"].topics] == [
        (100, None, ABSENT_ID),
        (0, topic_name, ids[both.klamm]),
    ]
    assert codes(answers[11, "known"].topics) == [42]


def test_a_topic_with_neither_name_nor_id_is_refused(both):
    both.agree(lambda wire: [ask(wire, v, [bytes(16)]) for v in (10, 11)])
    # From version 12, Kafka fails with UNKNOWN_SERVER_ERROR.
    assert [codes(ask(both.klamm, v, [bytes(16)]).topics) for v in VERSIONS[10:]] == [[42]] * 4


def test_authorized_operations_are_given_on_request(both, topic_name):
    ids = both.create_topic(topic_name)

    def scenario(wire):
        flags = {"include_topic_authorized_operations": True}
        answers = {
            v: ask(
                wire,
                v,
                [topic_name, "~", f"{topic_name}x"],
                include_cluster_authorized_operations=v <= 10,
                **flags,
            )
            for v in VERSIONS[8:]
        }
        return answers | {"ids": ask(wire, 13, [ids[wire], ABSENT_ID], **flags)}

    assert both.agree(scenario, ignore=OWN)[8].topics[0].topic_authorized_operations == 0b1101_1111_1000


def test_the_offsets_topic_is_internal(both):
    def scenario(wire):
        wait_until(lambda: codes(ask(wire, 13, ["__consumer_offsets"], create=True).topics) == [0])
        return ask(wire, 13, ["__consumer_offsets"]).topics + page(wire, ["__consumer_offsets"]).topics

    assert [(t.is_internal, len(t.partitions)) for t in both.agree(scenario)] == [(True, 50)] * 2


def test_a_partition_beyond_the_last_is_unknown_under_its_own_index(both, topic_name):
    both.create_topic(topic_name)
    refused = both.agree(lambda wire: wire.produce(topic_name, batch_of(b"v"), partition=7))
    assert (refused.index, refused.error_code, refused.base_offset) == (7, 3, -1)


def test_pages_of_any_size_hold_each_partition_once_and_in_order(both, three_topics):
    def pages(wire, limit):
        found = [page(wire, three_topics[::-1], limit)]
        while found[-1].next_cursor and len(found) < 10:
            found.append(page(wire, three_topics, limit, found[-1].next_cursor))
        return found

    for limit, found in both.agree(lambda wire: {n: pages(wire, n) for n in range(1, 8)}).items():
        held = [partitions_on(response) for response in found]
        assert max(map(len, held)) == min(limit, 6)
        assert [pair for pairs in held for pair in pairs] == [*zip("aaacee", [0, 1, 2, 0, 0, 1], strict=True)]


def test_a_page_holds_at_least_one_partition(both, three_topics):
    answers = both.agree(lambda wire: [page(wire, three_topics, limit) for limit in (0, -1)])
    assert [partitions_on(answer) for answer in answers] == [[("a", 0)]] * 2


def test_absent_and_illegal_topics_take_no_room_on_a_page(both, three_topics, topic_name):
    names = [*three_topics, *three_topics, f"{topic_name}-b", f"{topic_name}-z", "~"]
    answers = both.agree(lambda wire: {limit: page(wire, names, limit) for limit in range(1, 8)})
    assert codes(answers[7].topics) == [0, 3, 0, 0, 3, 17]
    # One that comes after a full page is left for the next, not dropped.
    assert answers[3].next_cursor == Cursor(f"{topic_name}-b", 0)
    # The empty name makes Kafka fail the whole request.
    assert codes(page(both.klamm, ["", three_topics[0]]).topics) == [17, 0]


def test_a_cursor_must_point_into_the_topics_that_were_asked_for(both, three_topics):
    a, c, _ = three_topics
    cursors = {
        "elsewhere": Cursor("other", 0),
        "negative": Cursor(a, -1),
        "end": Cursor(c, 1),
        "past": Cursor(c, 9),
    }
    answers = both.agree(lambda wire: {case: page(wire, three_topics, 5, at) for case, at in cursors.items()})
    assert codes(answers["elsewhere"].topics) == codes(answers["negative"].topics) == [42] * 3
    assert partitions_on(answers["end"]) == [("e", 0), ("e", 1)]


def test_with_no_names_all_topics_are_paged_from_the_cursor(both, three_topics, topic_name):
    cursors = [Cursor(three_topics[0], 2), Cursor(f"{topic_name}-b", 5)]
    answers = both.agree(lambda wire: [page(wire, [], 2, cursor) for cursor in cursors])
    assert [partitions_on(answer) for answer in answers] == [[("a", 2), ("c", 0)], [("c", 0), ("e", 0)]]


def test_a_known_partition_that_is_not_hosted_here_sends_the_client_elsewhere(new_broker):
    with Wire(new_broker("--brokers", "2").address) as wire:
        wait_until(lambda: len(ask(wire, 13, []).brokers) == 2)
        assert codes(create_topics(wire, new_topic("orders", -1, -1, [(0, [2])]))) == [0]
        produced, fetched = wire.produce("orders", batch_of(b"v")), wire.fetch("orders", 0)

    assert (produced.error_code, produced.base_offset) == (6, -1)
    assert (fetched.error_code, fetched.high_watermark) == (6, -1)
